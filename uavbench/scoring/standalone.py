"""Scoring outside a suite: what `score` and `compare` are given, and one set of predictions' figures."""

import gc
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from uavbench.config.schema import Split
from uavbench.data.cards import load_card
from uavbench.errors import InputError
from uavbench.metrics.analysis import MAX_VALUES, analyse, unsliced
from uavbench.metrics.detections import Detections, Truth
from uavbench.metrics.evaluation import Evaluation
from uavbench.metrics.protocols import rules_of
from uavbench.metrics.scores import SIZES, TINY_SIZES, score
from uavbench.metrics.statistics import interval
from uavbench.scoring.compare import Difference, compare, observe
from uavbench.scoring.image_keys import Reading
from uavbench.scoring.omissions import ceiling_note, ignored_notes, listing
from uavbench.scoring.predictions import read_predictions
from uavbench.scoring.truth import load_truth
from uavbench.store.records import Scores
from uavbench.util.memory import reuse_freed_memory

_HARDLY_ANY = 0.005  # AP50
_OFF_THE_OBJECTS = "Are they for these images, in their pixels, and with their columns in the right order?"


@dataclass
class Inputs:
    truth: Truth
    title: str
    notes: list[str]  # for the reader of the scores
    predictions: list[Detections]
    is_disputed: bool = False  # by pycocotools


def load_inputs(
    dataset: str, split: Split | None, given: Sequence[tuple[Path, int | None]], image_ids: Reading | None
) -> Inputs:
    """Each set of predictions comes with the id of its first class, if the user has stated one."""
    reuse_freed_memory()
    gc.disable()  # parsing makes millions of objects and no cycles, which the collector would keep walking
    try:
        card = load_card(dataset)
        truth, title, notes = load_truth(card, split)
        _refuse_only_crowds(title, truth)
        notes += ignored_notes(truth)
        predictions = [
            read_predictions(path, truth, card, first_class_id, image_ids, notes.append)
            for path, first_class_id in given
        ]
    finally:
        gc.enable()
    return Inputs(truth, title, notes, predictions)


def _refuse_only_crowds(title: str, truth: Truth) -> None:
    if truth.ignored.all() and (count := int((truth.labels >= 0).sum())):
        raise InputError(
            f"{title}: all {count:,} boxes are marked iscrowd or ignored, so nothing is scored. CVAT marks "
            "every mask so. If they are single objects, set iscrowd to 0 in the labels."
        )


def compare_under(
    protocol: str, inputs: Inputs, firsts: Sequence[Path], seconds: Sequence[Path]
) -> dict[str, Difference]:
    """Compare the two sides, whose predictions are in `inputs` in this order."""
    a, b = inputs.predictions[: len(firsts)], inputs.predictions[len(firsts) :]
    for paths, sets in ((firsts, a), (seconds, b)):
        for one, other in itertools.combinations(range(len(sets)), 2):
            if sets[one].equals(sets[other]):
                raise InputError(
                    f"the same predictions are given twice for one side, as {paths[one]} and {paths[other]}, "
                    "which would hide the spread of seeds"
                )
    found = compare(a, b, inputs.truth, rules_of(protocol))
    if figure := found.get("ap50"):
        if figure.recall_ceiling:
            inputs.notes.append(ceiling_note(protocol, figure.cap, figure.recall_ceiling))
        for name, side, sets in (("A", figure.a, a), ("B", figure.b, b)):
            if side.mean < _HARDLY_ANY and any(map(len, sets)):
                inputs.notes.append(f"Hardly a detection of {name} is on an object. {_OFF_THE_OBJECTS}")
    return found


def score_under(
    protocol: str, inputs: Inputs, *, intervals: bool, analysis: bool, verify: bool, file_order: bool
) -> Scores:
    """Score the one set of predictions, and add to the notes what a reader should know."""
    truth, (detections,) = inputs.truth, inputs.predictions
    rules = replace(rules_of(protocol), cap_by_file_order=file_order and protocol == "visdrone")
    evaluation = Evaluation(detections, truth, rules)
    scores = score(evaluation, SIZES | TINY_SIZES if analysis else SIZES)
    if len(detections) and scores.ap50 is not None and scores.ap50 < _HARDLY_ANY:
        inputs.notes.append(f"Hardly a detection is on an object. {_OFF_THE_OBJECTS}")
    if scores.recall_ceiling:
        inputs.notes.append(ceiling_note(protocol, scores.cap, scores.recall_ceiling))
    if rules.ignored == "toolkit" and (count := int(evaluation.truth.ignored.sum())):
        inputs.notes.append(
            f"{protocol} counts the {count:,} ignored boxes as missed, so no detector can score 100."
        )
    if analysis:
        scores.analysis = analyse(evaluation, scores.confidence or 0)
        if left_out := unsliced(evaluation.truth):
            inputs.notes.append(
                f"There is no AP by these, which have over {MAX_VALUES} values: {listing(left_out)}."
            )
    if intervals:
        found = {
            name: interval([run], truth.scenes.group_count)
            for name, run in observe(evaluation, scores).items()
        }
        scores.intervals = {name: (both.low, both.high) if both else None for name, both in found.items()}
    if verify and protocol.startswith("coco") and scores.cap:
        from uavbench.scoring.verify import TOLERANCE, largest_difference, with_pycocotools  # slow to import

        gap = scores.pycocotools_difference = largest_difference(
            scores, with_pycocotools(detections, truth, scores.cap)
        )
        inputs.is_disputed |= gap > TOLERANCE
        inputs.notes.append(
            f"pycocotools {'DISAGREES' if gap > TOLERANCE else 'agrees'} on {protocol}: gap {gap:.1g}."
        )
    return scores
