"""`score` and `compare`."""

import json
from pathlib import Path
from typing import Annotated, Literal

import typer

from uavbench.cli.options import DatasetName, Json
from uavbench.errors import InputError

_FORMS = "COCO results, a folder of VisDrone or YOLO text files, or a run's predictions-*.npz."
_PROTOCOLS = "coco, coco-N (a cap of N), visdrone, voc07, voc12, ultralytics or ultralytics-8.3."
SplitName = Annotated[
    Literal["train", "val", "test"] | None,
    typer.Option(help="Default: test, or the COCO file that is named."),
]
FirstClassId = Annotated[
    int | None, typer.Option(min=0, max=1, help="The predictions number the classes in order, from this.")
]
ImageIds = Annotated[
    Literal["id", "stem"] | None,
    typer.Option(help="What an image_id is, where it could be the labels' id or the file's stem."),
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
    image_ids: ImageIds = None,
    as_json: Json = False,
) -> None:
    """Score any framework's saved predictions."""
    from uavbench.scoring.standalone import load_inputs, score_under

    names = [_protocol(name) for name in dict.fromkeys(protocols or ["coco"])]
    if verify and not any(name.startswith("coco") for name in names):
        raise InputError("--verify checks the coco protocol; add --protocol coco")
    if file_order and "visdrone" not in names:
        raise InputError("--file-order has no effect without --protocol visdrone")
    inputs = load_inputs(dataset, split, [(predictions, first_class_id)], image_ids)
    options = {"intervals": intervals, "analysis": analysis, "verify": verify, "file_order": file_order}
    found = {name: score_under(name, inputs, **options) for name in names}
    truth, title, notes = inputs.truth, inputs.title, list(dict.fromkeys(inputs.notes))
    if intervals:
        from uavbench.report.scores import coverage_note

        notes.append(coverage_note(truth.scenes, covers_seeds=False))
    if as_json:
        print(json.dumps({name: own.model_dump() for name, own in found.items()}, indent=1))
        _say(notes)
    else:
        from uavbench.report.formats.terminal import show
        from uavbench.report.scores import score_tables

        for table in score_tables(title, found, notes):
            show(table)
    if inputs.is_disputed:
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
    image_ids: ImageIds = None,
    as_json: Json = False,
) -> None:
    """Say whether the difference between two sets of predictions is larger than the noise."""
    from uavbench.report.formats.terminal import show
    from uavbench.report.scores import comparison, coverage_note
    from uavbench.scoring.standalone import compare_under, load_inputs

    protocol, firsts, seconds = _protocol(protocol), [a, *(more_a or [])], [b, *(more_b or [])]
    given = [(path, first_class_id_a) for path in firsts] + [(path, first_class_id_b) for path in seconds]
    inputs = load_inputs(dataset, split, given, image_ids)
    found = compare_under(protocol, inputs, firsts, seconds)
    covers_seeds = bool(more_a and more_b)
    notes = [coverage_note(inputs.truth.scenes, covers_seeds=covers_seeds)]
    if not covers_seeds:
        notes.append(
            "To learn which detector is better, give two or more seeds on each side (--also-a, --also-b)."
        )
    notes += dict.fromkeys(inputs.notes)
    if as_json:
        print(json.dumps({protocol: {name: figure.model_dump() for name, figure in found.items()}}, indent=1))
        _say(notes)
    else:
        sides = [f"{name}: {', '.join(map(str, paths))}" for name, paths in (("A", firsts), ("B", seconds))]
        show(comparison(inputs.title, protocol, found, [*notes, *sides]))


def _protocol(name: str) -> str:
    from uavbench.config.schema import known_protocol

    try:
        return known_protocol(name)
    except ValueError as error:
        raise InputError(f"--protocol: {error}") from error


def _say(notes: list[str]) -> None:
    from uavbench.util.progress import say

    for note in notes:
        say(note)
