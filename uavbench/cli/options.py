"""Options that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from uavbench.config.backends import AUTO, BACKENDS
from uavbench.errors import InputError

DEFAULT_RESULTS = Path("results")


def _known_device(name: str) -> str:
    """Refuse a misspelt device before the command imports torch."""
    from uavbench.config.schema import known_device  # --help does without its classes

    return known_device(name)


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
Device = Annotated[
    str,
    typer.Option(
        callback=_known_device, help="auto (CUDA if there is one, else CPU), cpu, cuda, cuda:N or mps."
    ),
]
if TYPE_CHECKING:
    BackendName = str
else:
    BackendName = Literal[(AUTO, *BACKENDS)]
JobBackend = Annotated[
    BackendName, typer.Option(help="auto: a tuned one where the job is long enough to pay for it.")
]
Model = Annotated[
    str,
    typer.Argument(
        metavar="MODEL",
        help="A finished run as SUITE:VARIANT, a .safetensors or .onnx file, or a model's name.",
    ),
]
RunSeed = Annotated[int | None, typer.Option(help="Of SUITE:VARIANT. Default: the first that has finished.")]
WeightsFile = Annotated[
    Path | None, typer.Option(metavar="FILE", help="A .safetensors or .pt file for the model named, or coco.")
]
ModelArgs = Annotated[
    list[str] | None, typer.Option("--arg", metavar="KEY=VALUE", help="A model argument, such as whfd=true.")
]
Classes = Annotated[
    str | None,
    typer.Option(
        metavar="N|DATASET", help="Their number, or a dataset for their names. Default: the weights', or 10."
    ),
]
ImageSize = Annotated[
    str | None,
    typer.Option(metavar="SIZE", help="640, or 640x384 for a rectangle. Default: the weights', or 640."),
]
SliceSize = Annotated[
    int | None, typer.Option(metavar="PIXELS", help="Also look at each frame in square tiles of this side.")
]
SliceOverlap = Annotated[
    float | None, typer.Option(metavar="SHARE", help="Of neighbouring tiles. Default: 0.2.")
]
Precision = Annotated[str | None, typer.Option(help="fp32 (default), bf16 or fp16.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]


def given(**options: object) -> dict[str, object]:
    """Keep the options that the user gave."""
    return {name: value for name, value in options.items() if value is not None}


def refuse(when: str, **options: object) -> None:
    """Refuse the first of these options that the user gave, since it would have no effect."""
    if names := list(given(**options)):
        raise InputError(f"--{names[0].replace('_', '-')} has no effect {when}")
