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
from uavbench.errors import InputError, raise_faults
from uavbench.util import stopping
from uavbench.util.progress import say

if TYPE_CHECKING:
    from uavbench.tools.predict import Outcome

Conf = Annotated[float, typer.Option(help="Detections below this confidence are dropped.")]
SplitName = Annotated[
    Literal["train", "val", "test"] | None, typer.Option(help="Of a dataset. Default: test.")
]
DEFAULT_WORST, DEFAULT_EXPLAINED = 12, 8


class Method(StrEnum):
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
    precision: Annotated[str | None, typer.Option(help="fp32 (default), bf16 or fp16.")] = None,
    backend: options.JobBackend = "auto",
    device: options.Device = "auto",
    results: options.Results = DEFAULT_RESULTS,
    as_json: options.Json = False,
) -> None:
    """Draw a trained model's detections on images and video, and write them as COCO JSON."""
    from uavbench.config.schema import Inference
    from uavbench.tools.footage import Footage
    from uavbench.util.yamlfile import blaming

    with blaming("option"):
        slicing = given(slice_size=slice_size, slice_overlap=slice_overlap)
        settings = Inference.from_user(
            given(conf=conf, iou=iou, max_det=max_det, precision=precision) | slicing
        )
    if not other:
        refuse("without --vs", vs_weights=other_weights)
    footage = Footage.of(sources, split)
    settings = settings.fitted_to(footage.most_objects())
    for sentence in footage.left_out:
        say(sentence, "yellow")
    if not footage.dataset:
        refuse("without labels; give a dataset as the source", worst=worst)
    requests = [options.model_request(model, results, args, weights, classes, image_size, seed)]
    if other:
        requests.append(replace(requests[0], name=other, args={}, weights=other_weights))
    if footage.dataset:
        requests = [replace(request, usual_classes=footage.dataset.manifest.classes) for request in requests]

    from uavbench.engine.devices import choose_device
    from uavbench.tools import predict as predicting
    from uavbench.util.memory import reuse_freed_memory

    reuse_freed_memory()
    most = DEFAULT_WORST if worst is None else worst
    job = predicting.Job(requests, footage, out, settings, choose_device(device), backend, not no_draw, most)
    try:
        with stopping.on(signal.SIGINT, signal.SIGTERM):
            outcome = predicting.predict(job)
    except stopping.Stopped:
        say("Stopped. If any frames were done, the files hold them.", "yellow")
        raise typer.Exit(128 + stopping.received[0]) from None
    if outcome.frames:
        _show(outcome, conf, as_json=as_json)
    raise_faults(outcome.faults)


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
    from uavbench.config.schema import Inference
    from uavbench.tools.footage import Footage
    from uavbench.util.yamlfile import blaming

    with blaming("option"):
        settings = Inference.from_user({"conf": conf})
    if methods and set(methods) == {Method.whfd}:
        refuse("on --method whfd", layer=layers, **{"class": only})
    footage = Footage.of(sources, split).without_videos()
    if not footage.items:
        raise InputError("explain takes images, not video")
    settings = settings.fitted_to(footage.most_objects())
    for sentence in footage.left_out:
        say(sentence, "yellow")
    request = options.model_request(model, results, args, weights, classes, image_size, seed)
    if footage.dataset:
        request = replace(request, usual_classes=footage.dataset.manifest.classes)

    from uavbench.engine.devices import choose_device
    from uavbench.runner.frames import spread
    from uavbench.tools import explain as explaining

    chosen = spread(footage.items, count or (DEFAULT_EXPLAINED if footage.dataset else len(footage.items)))
    if len(chosen) < len(footage.items):
        say(f"Explaining {len(chosen):,} of {len(footage.items):,} images; --count sets their number")
    footage = replace(footage, items=chosen)
    wanted = explaining.Wanted(methods or (), list(dict.fromkeys(layers or ())), only or ())
    explaining.explain(request, footage, out, wanted, settings, choose_device(device))


def _show(outcome: "Outcome", conf: float, *, as_json: bool) -> None:
    from uavbench.report.formats.terminal import show
    from uavbench.report.table import Row, Table

    tallies = outcome.models
    if as_json:
        for note in outcome.notes:
            say(note, "yellow")
        models = [
            {
                "model": t.model,
                "file": str(t.file),
                "backend": t.backend,
                "per_class": t.per_class,
                **t.verdicts,
                "frames_at_limit": t.full_frames,
                "recall_ceiling": t.recall_ceiling,
            }
            for t in tallies
        ]
        print(
            json.dumps({"folder": str(outcome.folder), "frames": outcome.frames, "models": models}, indent=2)
        )
        return
    names = dict.fromkeys(name for tally in tallies for name, _ in tally.per_class.most_common())
    counts = [(name, [tally.per_class[name] for tally in tallies]) for name in names]
    counts.append(("All detections", [tally.per_class.total() for tally in tallies]))
    counts += [
        (kind.replace("_", " ").capitalize(), [tally.verdicts[kind] for tally in tallies])
        for kind in tallies[0].verdicts
    ]
    rows = [Row([name, *(f"{count:,}" for count in own)]) for name, own in counts]
    note = f"At confidence {conf:g}"
    note += ", matched at IoU 0.5." if tallies[0].verdicts else "."
    if not names:
        note += " Nothing was detected; try a lower --conf."
    title, header = f"Detections in {outcome.frames:,} frames", ["", *(tally.model for tally in tallies)]
    show(Table(title, header, rows, notes=[note, *outcome.notes]))
    say(f"Wrote {outcome.folder}")
