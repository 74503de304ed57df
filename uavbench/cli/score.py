"""`score` and `compare`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

import typer

from uavbench.cli import options
from uavbench.cli.options import DatasetName, Json
from uavbench.errors import InputError
from uavbench.util.processes import without_collection
from uavbench.util.progress import say

_FORMS = "COCO results, a folder of VisDrone or YOLO text files, or a run's predictions-*.npz."
_PROTOCOLS = (
    "coco, coco-N (a cap of N), visdrone, voc07, voc12, uavdt, dota, ai-tod, ultralytics or ultralytics-8.3."
)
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


@without_collection()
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
    wanted_precision: Annotated[
        float | None,
        typer.Option(metavar="SHARE", help="Add each class's confidence for this precision, such as 0.9."),
    ] = None,
    wanted_recall: Annotated[
        float | None, typer.Option(metavar="SHARE", help="Add each class's confidence for this recall.")
    ] = None,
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
    from uavbench.scoring.coco_results import reading_ahead

    with reading_ahead(predictions) as reader:
        from uavbench.scoring.standalone import score_predictions

        result = score_predictions(
            dataset,
            predictions,
            split=split,
            protocols=protocols or ["coco"],
            intervals=intervals,
            analysis=analysis,
            wanted_precision=wanted_precision,
            wanted_recall=wanted_recall,
            verify=verify,
            file_order=file_order,
            first_class_id=first_class_id,
            image_ids=image_ids,
            reader=reader,
        )
    if as_json:
        content = {protocol: scores.model_dump() for protocol, scores in result.scores.items()}
        for protocol, goals in result.thresholds.items():
            content[protocol]["thresholds"] = {goal: asdict(found) for goal, found in goals.items()}
        _print_json(content, result.notes)
    else:
        from uavbench.report.formats.terminal import show
        from uavbench.report.scores import score_tables
        from uavbench.report.thresholds import threshold_table

        for table in score_tables(result.title, result.scores, result.notes):
            show(table)
        for protocol, goals in result.thresholds.items():
            for goal, found in goals.items():
                show(threshold_table(protocol, goal, found))
    if result.is_disputed:
        raise typer.Exit(1)


def compare(
    names: Annotated[
        list[str],
        typer.Argument(
            metavar="[DATASET] A B",
            help=f"The baseline A and the other detector B. Each is SUITE:VARIANT, or predictions: {_FORMS} "
            "A variant brings its own dataset.",
        ),
    ],
    more_a: Annotated[
        list[str] | None, typer.Option("--also-a", metavar="PATH", help="A with another seed. Repeatable.")
    ] = None,
    more_b: Annotated[
        list[str] | None, typer.Option("--also-b", metavar="PATH", help="B with another seed. Repeatable.")
    ] = None,
    split: SplitName = None,
    protocol: Annotated[str, typer.Option(metavar="NAME", help=_PROTOCOLS)] = "coco",
    first_class_id_a: FirstClassId = None,
    first_class_id_b: FirstClassId = None,
    image_ids: ImageIds = None,
    overrides: options.Overrides = None,
    results: options.Results = options.DEFAULT_RESULTS,
    as_json: Json = False,
) -> None:
    """Say whether the difference between two detectors is larger than the noise."""
    from uavbench.report.formats.terminal import show
    from uavbench.report.scores import comparison_table
    from uavbench.scoring.standalone import compare_predictions
    from uavbench.tools.compare import Sides, names_a_variant

    has_variant = any(map(names_a_variant, names[-2:]))
    if len(names) not in ((2, 3) if has_variant else (3,)):
        raise InputError("expected DATASET A B. DATASET may be left out if A or B is SUITE:VARIANT")
    if not has_variant:
        options.refuse("unless A or B is SUITE:VARIANT", set=overrides or None)
    sides = Sides(names[0] if len(names) == 3 else None, split, results, overrides or ())
    firsts = sides.predictions("A", [names[-2], *(more_a or [])])
    seconds = sides.predictions("B", [names[-1], *(more_b or [])])
    assert sides.dataset is not None
    result = compare_predictions(
        sides.dataset,
        firsts,
        seconds,
        split=sides.split,
        protocol=protocol,
        first_class_id_a=first_class_id_a,
        first_class_id_b=first_class_id_b,
        image_ids=image_ids,
    )
    notes = [*result.notes, *sides.notes]
    if as_json:
        figures = {name: figure.model_dump() for name, figure in result.differences.items()}
        _print_json({protocol: figures}, notes)
    else:
        show(comparison_table(result.title, protocol, result.differences, notes))


def _print_json(content: object, notes: list[str]) -> None:
    print(json.dumps(content, indent=1))
    for note in notes:
        say(note)
