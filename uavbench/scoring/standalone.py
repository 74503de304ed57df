"""Score saved predictions, or compare two detectors' predictions, outside a suite."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from uavbench.config.schema import Split, known_protocol
from uavbench.data.cards import load_card
from uavbench.errors import InputError
from uavbench.metrics.analysis import analyse
from uavbench.metrics.evaluation import MatchedSplit
from uavbench.metrics.protocols import Rules, rules_of
from uavbench.metrics.scores import SIZES, TINY_SIZES, score
from uavbench.metrics.statistics import interval
from uavbench.metrics.thresholds import Goal, Thresholds, thresholds_for
from uavbench.scoring.coco_results import ResultsReader, read_coco_results
from uavbench.scoring.compare import Difference, compare, observe
from uavbench.scoring.image_keys import Reading
from uavbench.scoring.notes import comparison_notes, coverage_note, protocol_notes, score_notes
from uavbench.scoring.predictions import read_predictions
from uavbench.scoring.truth import load_truth
from uavbench.scoring.verify import TOLERANCE, can_verify, largest_difference, with_pycocotools
from uavbench.store.records import Scores


@dataclass(frozen=True)
class ScoreResult:
    """The scores under each protocol, with the name of the split and what their reader should know."""

    title: str
    scores: dict[str, Scores]
    notes: list[str]
    thresholds: dict[str, dict[Goal, Thresholds]] = field(default_factory=dict)  # by protocol, if asked for

    @property
    def ap(self) -> float | None:
        """The AP under the first protocol, from 0 to 1."""
        return next(iter(self.scores.values())).ap

    @property
    def ap50(self) -> float | None:
        """The AP50 under the first protocol, from 0 to 1."""
        return next(iter(self.scores.values())).ap50

    @property
    def is_disputed(self) -> bool:
        """Whether pycocotools was asked to verify the scores, and disagrees."""
        return any((own.pycocotools_difference or 0) > TOLERANCE for own in self.scores.values())


@dataclass(frozen=True)
class ComparisonResult:
    """The differences in AP, AP50 and AP75, with the name of the split and what their reader should know."""

    title: str
    differences: dict[str, Difference]
    notes: list[str]


def score_predictions(
    dataset: str | Path,
    predictions: str | Path,
    *,
    split: Split | None = None,
    protocols: Sequence[str] = ("coco",),
    intervals: bool = False,
    analysis: bool = False,
    wanted_precision: float | None = None,
    wanted_recall: float | None = None,
    verify: bool = False,
    file_order: bool = False,
    first_class_id: int | None = None,
    image_ids: Reading | None = None,
    reader: ResultsReader = read_coco_results,
) -> ScoreResult:
    """Score any framework's saved predictions. The options are those of `uavbench score`.

    The command gives a `reader` that has started on the file already.
    """
    rules = {name: _rules(name) for name in ([protocols] if isinstance(protocols, str) else protocols)}
    if not rules:
        raise InputError("--protocol: name at least one protocol")
    if verify and not any(map(can_verify, rules)):
        raise InputError("--verify checks the coco protocol; add --protocol coco")
    if file_order:
        if "visdrone" not in rules:
            raise InputError("--file-order has no effect without --protocol visdrone")
        rules["visdrone"] = replace(rules["visdrone"], cap_by_file_order=True)
    goals = _goals(wanted_precision, wanted_recall)
    card = load_card(str(dataset))
    truth, title, notes = load_truth(card, split)
    detections = read_predictions(
        Path(predictions), truth, card, first_class_id, image_ids, notes.append, reader
    )
    found, thresholds = {}, {}
    for protocol in rules:
        evaluation = MatchedSplit(detections, truth, rules[protocol])
        scores = found[protocol] = score(evaluation, SIZES | TINY_SIZES if analysis else SIZES)
        if analysis:
            scores.analysis = analyse(evaluation, scores.confidence or 0)
        if goals:
            thresholds[protocol] = {
                goal: thresholds_for(evaluation.whole, goal, goals[goal]) for goal in goals
            }
        if intervals:
            figures, groups = observe(evaluation, scores), truth.scenes.group_count
            scores.intervals = {name: interval([figure], groups) for name, figure in figures.items()}
        if verify and can_verify(protocol) and scores.cap:
            theirs = with_pycocotools(detections, truth, scores.cap, protocol)
            scores.pycocotools_difference = largest_difference(scores, theirs)
        notes += score_notes(protocol, scores, detections, evaluation.truth)
    notes += protocol_notes(rules)
    if intervals:
        notes.append(coverage_note(truth.scenes, covers_seeds=False))
    return ScoreResult(title, found, list(dict.fromkeys(notes)), thresholds)


def compare_predictions(
    dataset: str | Path,
    a: Sequence[Path],
    b: Sequence[Path],
    *,
    split: Split | None = None,
    protocol: str = "coco",
    first_class_id_a: int | None = None,
    first_class_id_b: int | None = None,
    image_ids: Reading | None = None,
) -> ComparisonResult:
    """Compare B with the baseline A, as `uavbench compare` does. Each side has predictions for each seed."""
    rules, card = _rules(protocol), load_card(str(dataset))
    truth, title, notes = load_truth(card, split)
    sides = []
    for paths, first_class_id in ((a, first_class_id_a), (b, first_class_id_b)):
        seeds = [read_predictions(p, truth, card, first_class_id, image_ids, notes.append) for p in paths]
        for one, other in itertools.combinations(range(len(seeds)), 2):
            if seeds[one].equals(seeds[other]):
                raise InputError(
                    f"the same predictions are given twice for one side, as {paths[one]} and {paths[other]}, "
                    "which would hide the spread of seeds"
                )
        sides.append(seeds)
    found = compare(sides[0], sides[1], truth, rules)
    if found:
        notes += comparison_notes(protocol, found.get("ap50", found["ap"]), *sides)
    notes += protocol_notes([protocol])
    covers_seeds = min(len(a), len(b)) > 1
    coverage = [coverage_note(truth.scenes, covers_seeds=covers_seeds)]
    if not covers_seeds:
        coverage.append(
            "To learn which detector is better, give two or more seeds on each side (--also-a, --also-b)."
        )
    return ComparisonResult(title, found, [*coverage, *dict.fromkeys(notes)])


def _goals(precision: float | None, recall: float | None) -> dict[Goal, float]:
    given: dict[Goal, float | None] = {"precision": precision, "recall": recall}
    goals = {goal: wanted for goal, wanted in given.items() if wanted is not None}
    for goal, wanted in goals.items():
        if not 0 < wanted <= 1:
            raise InputError(f"--wanted-{goal} {wanted:g}: should be above 0 and at most 1, such as 0.9")
    return goals


def _rules(protocol: str) -> Rules:
    try:
        return rules_of(known_protocol(protocol))
    except ValueError as error:
        raise InputError(f"--protocol: {error}") from error
