"""`score` and `compare`."""

import json
from pathlib import Path
from typing import Annotated, Literal

import typer

from uavbench.cli.options import DatasetName, Json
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
            verify=verify,
            file_order=file_order,
            first_class_id=first_class_id,
            image_ids=image_ids,
            reader=reader,
        )
    if as_json:
        _print_json({name: scores.model_dump() for name, scores in result.scores.items()}, result.notes)
    else:
        from uavbench.report.formats.terminal import show
        from uavbench.report.scores import score_tables

        for table in score_tables(result.title, result.scores, result.notes):
            show(table)
    if result.is_disputed:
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
    from uavbench.report.scores import comparison_table
    from uavbench.scoring.standalone import compare_predictions

    firsts, seconds = [a, *(more_a or [])], [b, *(more_b or [])]
    result = compare_predictions(
        dataset,
        firsts,
        seconds,
        split=split,
        protocol=protocol,
        first_class_id_a=first_class_id_a,
        first_class_id_b=first_class_id_b,
        image_ids=image_ids,
    )
    if as_json:
        figures = {name: figure.model_dump() for name, figure in result.differences.items()}
        _print_json({protocol: figures}, result.notes)
    else:
        sides = [f"{name}: {', '.join(map(str, paths))}" for name, paths in (("A", firsts), ("B", seconds))]
        show(comparison_table(result.title, protocol, result.differences, [*result.notes, *sides]))


def _print_json(content: object, notes: list[str]) -> None:
    print(json.dumps(content, indent=1))
    for note in notes:
        say(note)
