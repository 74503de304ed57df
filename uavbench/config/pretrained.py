"""The names of published weights, such as `coco:yolov13n`, and where they come from."""

import re
from pathlib import Path

from uavbench.config.catalog import checkpoint_of
from uavbench.config.schema import ModelSpec
from uavbench.errors import InputError, unknown

PICKLE_SUFFIXES = (".pt", ".pth")
COCO_LICENCE = "AGPL-3.0"
_ULTRALYTICS_SCALES = {
    "yolov5{}u": "nsmlx",
    "yolov8{}": "nsmlx",
    "yolov9{}": "tsmce",
    "yolov10{}": "nsmblx",
    "yolo11{}": "nsmlx",
    "yolo12{}": "nsmlx",
    "yolo26{}": "nsmlx",
}
# The release on GitHub that holds each model's NAME.pt.
COCO_RELEASES = dict.fromkeys(["yolov13n", "yolov13s"], "iMoonLab/yolov13/releases/download/yolov13") | {
    name.format(scale): "ultralytics/assets/releases/download/v8.4.0"
    for name, scales in _ULTRALYTICS_SCALES.items()
    for scale in scales
}
# These become folders, so no part may start with a dot.
_PART = r"\w[\w.+-]{0,99}"
_HUB_REPOSITORY = re.compile(rf"{_PART}/{_PART}", re.ASCII)
_HUB_FILE = re.compile(rf"hub:{_PART}(/{_PART}){{2,8}}", re.ASCII)


def published_weights(given: str, model: ModelSpec) -> str | None:
    """Return the full name of the weights that a model's `weights` names, or None if that is a file."""
    if given == "coco":
        given = f"coco:{_coco_model(model)}"
    kind, _, name = given.partition(":")
    if kind == "coco":
        name = name.removesuffix(".pt")
        if name not in COCO_RELEASES:
            raise InputError(unknown("weights", given, [f"coco:{own}" for own in COCO_RELEASES]))
        return f"coco:{name}"
    if kind == "hub" and name:
        if not _HUB_FILE.fullmatch(given):
            raise InputError(f"{given}: should name a file on the Hugging Face Hub, as hub:OWNER/NAME/FILE")
        return given
    return None


def _coco_model(model: ModelSpec) -> str:
    name = f"yolov13{model.args['scale']}" if model.family == "yolov13" else model.args.get("source")
    if name not in COCO_RELEASES:
        raise InputError(
            "no COCO weights are published for this model itself. If it is built on one that has some, name "
            "those, as in coco:yolov13n. Kestrel and RT-DETR can start from a `backbone: timm:NAME`"
        )
    return str(name)


def hub_checkpoint(model: ModelSpec, folder: Path) -> str | None:
    """Return `transformers:OWNER/NAME` if the model is that, and `folder` has nothing of that name."""
    source = checkpoint_of(model) if model.family == "transformers" else None
    if source and _HUB_REPOSITORY.fullmatch(source) and not (folder / source).exists():
        return f"transformers:{source}"
    return None
