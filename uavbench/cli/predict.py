"""`predict` and `explain`."""

import json
import signal
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from uavbench.cli import options
from uavbench.cli.options import DEFAULT_RESULTS, given, refuse
from uavbench.errors import raise_faults
from uavbench.util import stopping
from uavbench.util.progress import say

if TYPE_CHECKING:
    from uavbench.tools.predict import Prediction

Conf = Annotated[float, typer.Option(help="Detections below this confidence are dropped.")]
SplitName = Annotated[
    Literal["train", "val", "test"] | None, typer.Option(help="Of a dataset. Default: test.")
]
DEFAULT_WORST = 12


class Method(StrEnum):
    """What `explain` can draw."""

    grad_cam = "grad-cam"
    grad_cam_plus_plus = "grad-cam++"
    layer_cam = "layer-cam"
    whfd = "whfd"


def predict(
    model: options.Model,
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="SOURCE...", help="Images, videos and folders; or a dataset, which has labels."
        ),
    ],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Default: a new folder, predictions.")
    ] = None,
    other: Annotated[
        str | None, typer.Option("--vs", metavar="MODEL", help="A second model, drawn beside the first.")
    ] = None,
    split: SplitName = None,
    worst: Annotated[
        int | None,
        typer.Option(min=0, max=100, help="With labels: images in the gallery of failures. Default: 12."),
    ] = None,
    no_draw: Annotated[
        bool, typer.Option("--no-draw", help="Draw no image or video but the gallery.")
    ] = False,
    conf: Conf = 0.25,
    iou: Annotated[float | None, typer.Option(help="Of NMS. Default: 0.6.")] = None,
    max_det: Annotated[
        int | None, typer.Option(help="The most detections in a frame. Default: as many as it needs.")
    ] = None,
    slice_size: options.SliceSize = None,
    slice_overlap: options.SliceOverlap = None,
    seed: options.RunSeed = None,
    weights: options.WeightsFile = None,
    other_weights: Annotated[
        Path | None, typer.Option("--vs-weights", metavar="FILE", help="For the second model.")
    ] = None,
    args: options.ModelArgs = None,
    classes: options.Classes = None,
    image_size: options.ImageSize = None,
    precision: options.Precision = None,
    backend: options.JobBackend = "auto",
    device: options.Device = "auto",
    results: options.Results = DEFAULT_RESULTS,
    as_json: options.Json = False,
) -> None:
    """Draw a trained model's detections on images and video, and write them as COCO JSON."""
    from uavbench.tools.footage import Footage
    from uavbench.tools.model_request import ModelRequest, inference_settings

    slicing = {"slice_size": slice_size, "slice_overlap": slice_overlap}
    chosen = given(conf=conf, iou=iou, max_det=max_det, precision=precision, **slicing)
    settings = inference_settings(**chosen)
    requests = [ModelRequest.of(model, results, args, weights, classes, image_size, seed)]
    if other:
        requests.append(replace(requests[0], name=other, args={}, weights=other_weights))
    else:
        refuse("without --vs", vs_weights=other_weights)
    for request in requests:
        request.require_weights()
    footage = Footage.of(sources, split)
    if not footage.dataset:
        refuse("without labels; give a dataset as the source", worst=worst)

    from uavbench.tools.predict import Prediction

    gallery_size = DEFAULT_WORST if worst is None else worst
    prediction = Prediction(footage, settings, draws=not no_draw, gallery_size=gallery_size)
    try:
        with stopping.on(signal.SIGINT, signal.SIGTERM):
            prediction.run(requests, out, device, backend)
    except stopping.Stopped:
        say("Stopped. If any frames were done, the files hold them.", "yellow")
        raise typer.Exit(128 + stopping.received[0]) from None
    if prediction.frames and as_json:
        _print_json(prediction)
    elif prediction.frames:
        _print_table(prediction)
    raise_faults(prediction.faults)


def explain(
    model: options.Model,
    sources: Annotated[
        list[str], typer.Argument(metavar="SOURCE...", help="Images and folders, or a dataset.")
    ],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Default: a new folder, explanations.")
    ] = None,
    methods: Annotated[
        list[Method] | None, typer.Option("--method", help="Repeatable. Default: all that the model has.")
    ] = None,
    layers: Annotated[
        list[str] | None,
        typer.Option("--layer", metavar="NAME", help="Such as neck. Default: the last before the scores."),
    ] = None,
    only: Annotated[
        list[str] | None, typer.Option("--class", metavar="NAME", help="Only this class. Repeatable.")
    ] = None,
    split: SplitName = None,
    count: Annotated[
        int | None, typer.Option(min=1, help="Images, spread evenly. Default: all, or 8 of a dataset.")
    ] = None,
    conf: Conf = 0.25,
    seed: options.RunSeed = None,
    weights: options.WeightsFile = None,
    args: options.ModelArgs = None,
    classes: options.Classes = None,
    image_size: options.ImageSize = None,
    device: options.Device = "auto",
    results: options.Results = DEFAULT_RESULTS,
) -> None:
    """Draw where a trained model looks: Grad-CAM, Grad-CAM++, LayerCAM, and the inside of WHFD."""
    from uavbench.tools.footage import Footage
    from uavbench.tools.model_request import ModelRequest, inference_settings

    settings = inference_settings(conf=conf)
    if methods and set(methods) == {Method.whfd}:
        refuse("on --method whfd", layer=layers, **{"class": only})
    request = ModelRequest.of(model, results, args, weights, classes, image_size, seed)
    request.require_weights()
    footage = Footage.of(sources, split).without_videos()

    from uavbench.tools.explain import explain_images

    explain_images(request, footage, out, settings, device, count, methods or (), layers or (), only or ())


def _print_json(prediction: "Prediction") -> None:
    for note in prediction.notes:
        say(note, "yellow")
    folder = prediction.folder.path
    models = [
        {
            "model": tally.model.name,
            "file": str(folder / f"predictions{tally.ending}"),
            "backend": tally.model.predictor.backend,
            "per_class": tally.per_class,
            **tally.verdicts,
            "frames_at_limit": tally.model.predictor.full_frames,
            "recall_ceiling": tally.recall_ceiling,
        }
        for tally in prediction.tallies
    ]
    print(json.dumps({"folder": str(folder), "frames": prediction.frames, "models": models}, indent=2))


def _print_table(prediction: "Prediction") -> None:
    from uavbench.report.formats.terminal import show
    from uavbench.report.phrases import plural
    from uavbench.report.table import Row, Table

    tallies = prediction.tallies
    names = dict.fromkeys(name for tally in tallies for name, _ in tally.per_class.most_common())
    counts = [(name, [tally.per_class[name] for tally in tallies]) for name in names]
    counts.append(("All detections", [tally.per_class.total() for tally in tallies]))
    counts += [
        (kind.replace("_", " ").capitalize(), [tally.verdicts[kind] for tally in tallies])
        for kind in tallies[0].verdicts
    ]
    rows = [Row([name, *(f"{count:,}" for count in own)]) for name, own in counts]
    note = f"At confidence {prediction.settings.conf:g}"
    note += ", matched at IoU 0.5." if tallies[0].verdicts else "."
    if not names:
        note += " Nothing was detected; try a lower --conf."
    header = ["", *(tally.model.name for tally in tallies)]
    show(
        Table(
            f"Detections in {plural(prediction.frames, 'frame')}",
            header,
            rows,
            notes=[note, *prediction.notes],
        )
    )
    say(f"Wrote the folder {prediction.folder.path}")
