"""`profile`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from uavbench.cli import options
from uavbench.cli.options import DEFAULT_RESULTS, given, refuse
from uavbench.cli.run import BAD_INPUT, FAILED
from uavbench.errors import InputError
from uavbench.util.progress import say


def profile(
    names: Annotated[list[str], typer.Argument(metavar="MODEL...|SUITE", help="Models, or one suite.")],
    classes: options.Classes = None,
    image_size: options.ImageSize = None,
    args: options.ModelArgs = None,
    weights: options.WeightsFile = None,
    images: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Images to time on. Default: the suite's, or synthetic ones."),
    ] = None,
    precision: options.Precision = None,
    conf: Annotated[
        float | None, typer.Option(help="Confidence threshold. Default: 0.001, as in scoring.")
    ] = None,
    iou: Annotated[float | None, typer.Option(help="Of NMS. Default: 0.6.")] = None,
    slice_size: options.SliceSize = None,
    slice_overlap: options.SliceOverlap = None,
    counts_only: Annotated[bool, typer.Option("--counts-only", help="Time nothing.")] = False,
    detail: Annotated[
        bool, typer.Option("--detail", help="Also show GFLOPs by operator and by module.")
    ] = False,
    backend: Annotated[
        options.BackendName | None,
        typer.Option(help="Default: auto, the fastest here; for a suite, those that its tables show."),
    ] = None,
    device: options.Device = "auto",
    tables: options.Tables = None,
    seeds: options.Seeds = None,
    overrides: options.Overrides = None,
    results: options.Results = DEFAULT_RESULTS,
    as_json: options.Json = False,
) -> None:
    """Parameters, GFLOPs and end-to-end batch-1 latency."""
    from uavbench.config.suite import names_a_suite
    from uavbench.experiment.opening import open_grid
    from uavbench.report.formats.terminal import show
    from uavbench.report.profiles import profile_document, profile_tables
    from uavbench.runner.frames import images_in
    from uavbench.runner.profile_apart import profile_suite
    from uavbench.store.profile_records import under_one_backend
    from uavbench.tools.model_request import ModelRequest, inference_settings
    from uavbench.tools.profile import profile_models
    from uavbench.tools.suites import with_pretrained

    is_suite = any(map(names_a_suite, names))
    if is_suite and len(names) > 1:
        raise InputError("profile takes either models or one suite")
    slicing = {"slice_size": slice_size, "slice_overlap": slice_overlap}
    settings = given(precision=precision, conf=conf, iou=iou, **slicing)
    if counts_only:
        refuse("with --counts-only", images=images, **settings)
    if images:
        images_in(images, "--images")  # refused before any model is built
    if is_suite:
        of_a_model = {"classes": classes, "image_size": image_size, "arg": args, "weights": weights}
        refuse("on a suite, which has its own settings (see --set)", **of_a_model, **settings)
        grid = open_grid(names[0], results, tables, seeds, overrides)
        if named := [name for name, variant in grid.suite.variants.items() if variant.published_weights]:
            grid = with_pretrained(grid, named)
        found, failures = profile_suite(grid, device, backend, images, timed=not counts_only)
    else:
        refuse("without a suite", table=tables, seed=seeds, set=overrides)
        inference = inference_settings(**settings)
        requests = [ModelRequest.of(name, results, args, weights, classes, image_size) for name in names]
        if weights:
            for request in requests:
                request.require_weights()
        found, failures = profile_models(requests, inference, device, backend, images, timed=not counts_only)
    items = under_one_backend(found)
    if as_json:
        print(json.dumps([profile_document(item) for item in items], indent=2))
    elif items:
        for table in profile_tables(items, detail=detail):
            show(table)
    for name, failure in failures:
        say(f"{failure.log}{name} failed: {failure.message}", "red")
    if failures:
        raise typer.Exit(FAILED if all(failure.kind == "crash" for _, failure in failures) else BAD_INPUT)
