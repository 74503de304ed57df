"""Options that several commands share."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from uavbench.grid import Grid

DEFAULT_RESULTS = Path("results")

SuiteName = Annotated[str, typer.Argument(metavar="SUITE", help="A bundled suite's name, or a YAML file.")]
DatasetName = Annotated[
    str,
    typer.Argument(metavar="DATASET", help="A built-in name, a card, a YOLO data.yaml or a COCO JSON file."),
]
Results = Annotated[Path, typer.Option(metavar="DIR", help="Folder of records and tables.")]
Tables = Annotated[
    list[str] | None, typer.Option("--table", metavar="NAME", help="Only this table. Repeatable.")
]
Seeds = Annotated[
    list[int] | None, typer.Option("--seed", metavar="N", help="In place of the suite's seeds. Repeatable.")
]
Overrides = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="KEY=VALUE",
        help="Change every recipe (epochs=30, optimizer.lr=1e-3) or the evaluation (evaluation.split=val).",
    ),
]
Device = Annotated[str, typer.Option(help="auto (CUDA if there is one, else CPU), cpu, cuda, cuda:N or mps.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]


def open_grid(
    suite: str,
    results: Path,
    tables: Sequence[str] | None,
    seeds: Sequence[int] | None,
    overrides: Sequence[str] | None,
) -> "Grid":
    from uavbench.grid import Grid
    from uavbench.suite import load_suite

    return Grid(load_suite(suite, tables=tables or (), seeds=seeds or (), overrides=overrides or ()), results)
