"""`profile`."""

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from uavbench.cli.options import DEFAULT_RESULTS, Device, Json, Overrides, Seeds, Tables, open_grid
from uavbench.errors import InputError


class Backend(StrEnum):
    eager = "eager"


def profile(
    names: Annotated[list[str], typer.Argument(metavar="MODEL...|SUITE", help="Models, or one suite.")],
    classes: Annotated[
        int | None, typer.Option(min=1, max=10_000, help="Default: the weights', or 10.")
    ] = None,
    image_size: Annotated[int | None, typer.Option(help="Default: the weights', or 640.")] = None,
    args: Annotated[
        list[str] | None,
        typer.Option("--arg", metavar="KEY=VALUE", help="A model argument, such as whfd=true."),
    ] = None,
    weights: Annotated[Path | None, typer.Option(metavar="FILE", help="A safetensors file.")] = None,
    images: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Images to time on. Default: the suite's, or synthetic ones."),
    ] = None,
    precision: Annotated[str | None, typer.Option(help="fp32 (default), bf16 or fp16.")] = None,
    conf: Annotated[
        float | None, typer.Option(help="Confidence threshold. Default: 0.001, as in scoring.")
    ] = None,
    counts_only: Annotated[bool, typer.Option("--counts-only", help="Time nothing.")] = False,
    detail: Annotated[
        bool, typer.Option("--detail", help="Also show GFLOPs by operator and by module.")
    ] = False,
    _backend: Annotated[
        Backend, typer.Option("--backend", help="eager: plain PyTorch, folded.")
    ] = Backend.eager,
    device: Device = "auto",
    tables: Tables = None,
    seeds: Seeds = None,
    overrides: Overrides = None,
    results: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where a suite's profiles are stored.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Parameters, GFLOPs and end-to-end batch-1 latency."""
    from uavbench.catalog import FAMILIES, resolve_model
    from uavbench.files import bundled
    from uavbench.schema import Inference, Recipe
    from uavbench.yamlfile import blaming, parse_assignments

    is_suite = [
        name in bundled("suite")
        or (name.lower().endswith((".yaml", ".yml")) and name.split(":")[0] not in FAMILIES)
        for name in names
    ]
    if any(is_suite) and len(names) > 1:
        raise InputError("profile takes either models or one suite")
    if counts_only:
        _refuse("with --counts-only", images=images, precision=precision, conf=conf)
    if any(is_suite):
        given = {"classes": classes, "image_size": image_size, "arg": args, "weights": weights}
        _refuse("on a suite, which has its own settings (see --set)", **given, precision=precision, conf=conf)
        grid = open_grid(names[0], results or DEFAULT_RESULTS, tables, seeds, overrides)
    else:
        _refuse("without a suite", table=tables, seed=seeds, set=overrides, results=results)
        with blaming("--arg"):
            specs = [resolve_model(name, parse_assignments("--arg", args or ())) for name in names]
        with blaming("option"):
            inference = Inference.model_validate(_given(precision=precision, conf=conf))
            Recipe.model_validate(_given(image_size=image_size))

    from uavbench.engine.devices import choose_device
    from uavbench.memory import reuse_freed_memory
    from uavbench.report.profiles import profile_document, profile_tables
    from uavbench.report.terminal import show
    from uavbench.runner.profile import Frames, profile_model, profile_suite

    reuse_freed_memory()
    where = choose_device(device)
    frames = Frames.of_folder(images) if images else None
    if any(is_suite):
        items = profile_suite(grid, where, frames, timed=not counts_only)
    else:
        frames = None if counts_only else frames or Frames.synthetic()
        items = [
            profile_model(
                name,
                spec,
                classes=classes,
                image_size=image_size,
                weights_path=weights,
                inference=inference,
                device=where,
                frames=frames,
            )
            for name, spec in zip(names, specs, strict=True)
        ]
    if as_json:
        print(json.dumps([profile_document(item) for item in items], indent=2))
    else:
        for table in profile_tables(items, detail=detail):
            show(table)


def _given(**options: object) -> dict[str, object]:
    return {name: value for name, value in options.items() if value is not None}


def _refuse(when: str, **options: object) -> None:
    for name in _given(**options):
        raise InputError(f"--{name.replace('_', '-')} has no effect {when}")
