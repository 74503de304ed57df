"""Names and arguments of the built-in models. Free of torch, so that reports can compute run keys."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from uavbench.errors import InputError, unknown
from uavbench.schema import ModelSpec, Settings
from uavbench.yamlfile import typed

Wavelet = Literal["haar", "db4", "sym2"]
FfmNorm = Literal["mean", "sum", "softmax"]


class ModelArgs(Settings):
    """A model family's factory arguments."""

    # Arguments that change the loss alone: weights trained with one value run under any other.
    LOSS_ONLY: ClassVar[frozenset[str]] = frozenset()


class YoloArgs(ModelArgs):
    LOSS_ONLY = frozenset({"nwd", "nwd_weight", "nwd_constant"})
    OPTIONS_OF: ClassVar[dict[str, tuple[str, ...]]] = {
        "whfd": ("wavelet", "whfd_pointwise"),
        "amsb": ("amsb_square", "amsb_asymmetric"),
        "ffm": ("ffm_norm",),
        "nwd": ("nwd_weight", "nwd_constant"),
    }

    scale: Literal["n", "s"]
    whfd: bool = False
    wavelet: Wavelet = "haar"
    whfd_pointwise: bool = True
    amsb: bool = False
    amsb_square: bool = True
    amsb_asymmetric: bool = True
    ffm: bool = False
    ffm_norm: FfmNorm = "mean"
    csfm: bool = False
    nwd: bool = False
    nwd_weight: float = Field(default=0.5, gt=0, le=1)
    nwd_constant: float = Field(default=12.8, gt=0)

    @model_validator(mode="after")
    def _every_option_has_an_effect(self) -> Self:
        for switch, options in self.OPTIONS_OF.items():
            for option in options:
                if option in self.model_fields_set and not getattr(self, switch):
                    raise ValueError(f"{option} has no effect without '{switch}: true'")
        if not (self.amsb_square or self.amsb_asymmetric):
            raise ValueError("C2f_AMSB needs a branch: keep amsb_square or amsb_asymmetric on")
        return self


@dataclass(frozen=True)
class Family:
    factory: str  # "module:function", called as function(num_classes=..., **args)
    args: type[ModelArgs]
    revision: int  # raise it when the same arguments start to give other outputs or losses


FAMILIES = {"yolov13": Family("uavbench.models.yolo.network:build", YoloArgs, revision=1)}

_WAVEUAV_BLOCKS = {"whfd": True, "amsb": True, "ffm": True, "csfm": True}
MODELS: dict[str, tuple[str, dict[str, Any]]] = {
    "yolov13n": ("yolov13", {"scale": "n"}),
    "yolov13s": ("yolov13", {"scale": "s"}),
    "waveuav-yolo": ("yolov13", {"scale": "s", **_WAVEUAV_BLOCKS}),
    "waveuav-yolo-n": ("yolov13", {"scale": "n", **_WAVEUAV_BLOCKS}),
}


USER_FACTORY = re.compile(r"(.+\.py|\w+(\.\w+)*):\w+")  # ./net.py:build or my_pkg.nets:build


def resolve_model(name: str, args: Mapping[str, Any]) -> ModelSpec:
    """Apply `args` to a named model. Raises pydantic's ValidationError for bad arguments."""
    if USER_FACTORY.fullmatch(name):
        return ModelSpec(family=name.removeprefix("./"), revision=0, args=typed(dict(args)))
    if name not in MODELS:
        raise InputError(unknown("model", name, MODELS))
    family_name, preset = MODELS[name]
    family = FAMILIES[family_name]
    resolved = family.args.model_validate(preset | dict(args))
    return ModelSpec(family=family_name, revision=family.revision, args=resolved.changed())


def all_args(model: ModelSpec) -> dict[str, Any]:
    """The model's arguments with their defaults filled in."""
    if model.family not in FAMILIES:
        return model.args
    return FAMILIES[model.family].args.model_validate(model.args).model_dump()


def architecture(model: ModelSpec) -> dict[str, Any]:
    """What must be equal for one model's weights to mean the same in another."""
    loss_only = FAMILIES[model.family].args.LOSS_ONLY if model.family in FAMILIES else frozenset()
    args = {name: value for name, value in model.args.items() if name not in loss_only}
    return {"family": model.family, "revision": model.revision, **args}
