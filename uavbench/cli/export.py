"""`export`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from uavbench.cli import options
from uavbench.errors import InputError
from uavbench.util.progress import say


def export(
    model: options.Model,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Default: MODEL-PRECISION.onnx.")] = None,
    precision: Annotated[Literal["fp32", "fp16", "int8"], typer.Option(help="Of the convolutions.")] = "fp32",
    calibration: Annotated[
        str | None,
        typer.Option(metavar="DATASET|DIR", help="For INT8: a dataset's train split, or a folder of images."),
    ] = None,
    any_batch: Annotated[
        bool, typer.Option("--any-batch", help="The file takes any number of images at once, not only one.")
    ] = False,
    nms: Annotated[bool, typer.Option("--nms", help="The file gives final detections.")] = False,
    conf: Annotated[float | None, typer.Option(help="With --nms: the lowest score. Default: 0.25.")] = None,
    iou: Annotated[float | None, typer.Option(help="With --nms: its IoU threshold. Default: 0.6.")] = None,
    max_det: Annotated[
        int | None, typer.Option(help="With --nms: the most detections in an image. Default: 300.")
    ] = None,
    seed: options.RunSeed = None,
    weights: options.WeightsFile = None,
    args: options.ModelArgs = None,
    classes: options.Classes = None,
    image_size: options.ImageSize = None,
    results: options.Results = options.DEFAULT_RESULTS,
) -> None:
    """Write a model as an ONNX file, which can then be scored, profiled and used like any model."""
    if out and (out.suffix.lower() != ".onnx" or out.is_dir()):
        raise InputError(f"--out {out}: expected a file that ends in .onnx")
    if calibration and precision != "int8":
        raise InputError("--calibration has no effect without --precision int8")
    if precision == "int8" and not calibration:
        raise InputError(
            "INT8 needs --calibration: a dataset, whose train split is used, or a folder of images"
        )
    from uavbench.tools.model_request import ModelRequest, inference_settings

    thresholds = options.given(conf=conf, iou=iou, max_det=max_det)
    if not nms:
        options.refuse("without --nms", **thresholds)
    settings = inference_settings(**{"conf": 0.25} | thresholds) if nms else None
    request = ModelRequest.of(model, results, args, weights, classes, image_size, seed)

    from uavbench.tools.export import export_model

    out = export_model(request, precision, calibration, out, any_batch=any_batch, nms=settings)
    say(f"Wrote {out} ({out.stat().st_size / 1e6:.1f} MB)")
