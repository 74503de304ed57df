"""`score` and `compare`."""

import gc
import json
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from uavbench.cli.options import DatasetName, Json
from uavbench.errors import InputError

if TYPE_CHECKING:
    from uavbench.metrics.detections import Detections, Truth

_FORMS = "COCO results, a folder of VisDrone or YOLO text files, or a run's predictions-*.npz."
_PROTOCOLS = "coco, coco-N (a cap of N), visdrone, voc07, voc12, ultralytics or ultralytics-8.3."
SplitName = Annotated[
    Literal["train", "val", "test"] | None,
    typer.Option(help="Default: test, or the COCO file that is named."),
]
FirstClassId = Annotated[
    int | None, typer.Option(min=0, max=1, help="The predictions number the classes in order, from this.")
]


def score(
    dataset: DatasetName,
    predictions: Annotated[Path, typer.Argument(metavar="PREDICTIONS", help=_FORMS)],
    split: SplitName = None,
    protocols: Annotated[
        list[str] | None,
        typer.Option("--protocol", metavar="NAME", help=f"{_PROTOCOLS} Repeatable. Default: coco."),
    ] = None,
    intervals: Annotated[bool, typer.Option("--intervals", help="Add 95% intervals.")] = False,
    analysis: Annotated[
        bool,
        typer.Option("--analyse", help="Add AP by size and condition, errors, confusions and PR curves."),
    ] = False,
    verify: Annotated[
        bool, typer.Option("--verify", help="Work out coco again with pycocotools. Slow.")
    ] = False,
    file_order: Annotated[
        bool,
        typer.Option("--file-order", help="For visdrone, keep each image's first rows as the toolkit does."),
    ] = False,
    first_class_id: FirstClassId = None,
    as_json: Json = False,
) -> None:
    """Score any framework's saved predictions."""
    from uavbench.metrics import scores as scoring
    from uavbench.metrics.analysis import analyse
    from uavbench.metrics.evaluation import Evaluation
    from uavbench.metrics.protocols import rules_of
    from uavbench.metrics.statistics import interval
    from uavbench.scoring.compare import observe

    names = [_protocol(name) for name in dict.fromkeys(protocols or ["coco"])]
    if verify and not any(name.startswith("coco") for name in names):
        raise InputError("--verify checks the coco protocol; add --protocol coco")
    if file_order and "visdrone" not in names:
        raise InputError("--file-order has no effect without --protocol visdrone")
    truth, title, notes, (detections,) = _load(dataset, split, [(predictions, first_class_id)])

    found, agrees = {}, True
    for name in names:
        rules = replace(rules_of(name), cap_by_file_order=file_order and name == "visdrone")
        evaluation = Evaluation(detections, truth, rules)
        own = found[name] = scoring.score(
            evaluation, scoring.SIZES | (scoring.TINY_SIZES if analysis else {})
        )
        if analysis:
            own.analysis = analyse(evaluation, own.confidence or 0)
        if intervals:
            bounds = {
                key: interval([run], truth.scenes.group_count)
                for key, run in observe(evaluation, own).items()
            }
            own.intervals = {key: (both.low, both.high) if both else None for key, both in bounds.items()}
        if verify and name.startswith("coco") and rules.cap:
            from uavbench.scoring.verify import TOLERANCE, largest_difference, with_pycocotools

            gap = own.pycocotools_difference = largest_difference(
                own, with_pycocotools(detections, truth, rules.cap)
            )
            agrees &= gap <= TOLERANCE
            notes.append(
                f"pycocotools {'agrees' if gap <= TOLERANCE else 'DISAGREES'} on {name}: gap {gap:.1g}."
            )

    if len(detections) and all(own.ap50 is not None and own.ap50 < 0.005 for own in found.values()):
        notes.append(
            "Hardly a detection is on an object. Are they for these images, and in their own pixels?"
        )
    if as_json:
        print(json.dumps({name: own.model_dump() for name, own in found.items()}, indent=1))
        _say(notes)
    else:
        from uavbench.report.scores import resampling_note, score_tables
        from uavbench.report.terminal import show

        notes += [resampling_note(len(truth.scenes.ids), truth.scenes.group_count)] * intervals
        for table in score_tables(title, found, notes):
            show(table)
    if not agrees:
        raise typer.Exit(1)


def compare(
    dataset: DatasetName,
    a: Annotated[Path, typer.Argument(metavar="A", help=f"The baseline's predictions: {_FORMS}")],
    b: Annotated[Path, typer.Argument(metavar="B", help="The other detector's.")],
    more_a: Annotated[
        list[Path] | None, typer.Option("--also-a", help="A with another seed. Repeatable.")
    ] = None,
    more_b: Annotated[
        list[Path] | None, typer.Option("--also-b", help="B with another seed. Repeatable.")
    ] = None,
    split: SplitName = None,
    protocol: Annotated[str, typer.Option(metavar="NAME", help=_PROTOCOLS)] = "coco",
    first_class_id_a: FirstClassId = None,
    first_class_id_b: FirstClassId = None,
    as_json: Json = False,
) -> None:
    """Say whether the difference between two sets of predictions is larger than the noise."""
    from uavbench.metrics.protocols import rules_of
    from uavbench.report.scores import comparison
    from uavbench.report.terminal import show
    from uavbench.scoring import compare as comparing

    protocol, firsts, seconds = _protocol(protocol), [a, *(more_a or [])], [b, *(more_b or [])]
    for side in (firsts, seconds):
        if len({path.resolve() for path in side}) < len(side):
            raise InputError(
                "the same predictions are given twice for one side, which would hide the spread of seeds"
            )
    given = [(path, first_class_id_a) for path in firsts] + [(path, first_class_id_b) for path in seconds]
    truth, title, notes, sets = _load(dataset, split, given)
    found = comparing.compare(sets[: len(firsts)], sets[len(firsts) :], truth, rules_of(protocol))
    if as_json:
        print(json.dumps({protocol: {name: figure.model_dump() for name, figure in found.items()}}, indent=1))
        _say(notes)
    else:
        sides = [f"{name}: {', '.join(map(str, paths))}" for name, paths in (("A", firsts), ("B", seconds))]
        show(comparison(title, protocol, found, truth.scenes, [*sides, *notes]))


def _protocol(name: str) -> str:
    from uavbench.schema import known_protocol

    try:
        return known_protocol(name)
    except ValueError as error:
        raise InputError(f"--protocol: {error}") from error


def _load(
    dataset: str, split: Literal["train", "val", "test"] | None, given: list[tuple[Path, int | None]]
) -> tuple["Truth", str, list[str], list["Detections"]]:
    from uavbench.data.cards import load_card
    from uavbench.memory import reuse_freed_memory
    from uavbench.scoring.predictions import read_predictions
    from uavbench.scoring.truth import load_truth

    reuse_freed_memory()
    gc.disable()  # parsing makes millions of objects and no cycles, which the collector would keep walking
    try:
        card = load_card(dataset)
        truth, title, notes = load_truth(card, split)
        sets = [read_predictions(path, truth, card, first_class_id) for path, first_class_id in given]
    finally:
        gc.enable()
    count = len(truth.scenes.ids)
    for (path, _), found in zip(given, sets, strict=True):
        if silent := count - found.image_count():
            notes.append(f"{path} has no detection for {silent:,} of the {count:,} images.")
    return truth, title, notes, sets


def _say(notes: list[str]) -> None:
    from uavbench.progress import say

    for note in notes:
        say(note)
