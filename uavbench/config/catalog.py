"""Names and arguments of the built-in models. Free of torch, so that reports can compute run keys."""

import importlib.util
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from uavbench.config.schema import ModelSpec, Settings
from uavbench.errors import InputError, unknown
from uavbench.util.yamlfile import typed

Wavelet = Literal["haar", "db3", "db4", "sym2"]
FfmNorm = Literal["mean", "sum", "softmax"]


class ModelArgs(Settings):
    """A model family's factory arguments."""

    # Arguments that change the loss alone: weights trained with one value run under any other.
    LOSS_ONLY: ClassVar[frozenset[str]] = frozenset()
    OPTIONS_OF: ClassVar[dict[str, tuple[str, ...]]] = {}  # a switch, and the arguments that need it on

    @model_validator(mode="after")
    def _every_option_has_an_effect(self) -> Self:
        for switch, options in self.OPTIONS_OF.items():
            for option in options:
                if option in self.model_fields_set and not getattr(self, switch):
                    raise ValueError(f"{option} has no effect without '{switch}: true'")
        return self


class YoloArgs(ModelArgs):
    LOSS_ONLY = frozenset({"nwd", "nwd_weight", "nwd_constant"})
    OPTIONS_OF = {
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
    def _amsb_has_a_branch(self) -> Self:
        if not (self.amsb_square or self.amsb_asymmetric):
            raise ValueError("C2f_AMSB needs a branch: keep amsb_square or amsb_asymmetric on")
        return self


class DetrArgs(ModelArgs):
    OPTIONS_OF = {"wtf": ("wavelet",)}

    backbone: Literal["r18", "r50", "l"]
    wtf: bool = False
    wavelet: Wavelet = "haar"
    cgd: bool = False
    queries: int = Field(default=300, ge=1, le=10_000)
    width: int = Field(default=256, ge=32, le=2048, multiple_of=32)  # a ResNet backbone scales with it
    decoder_layers: int | None = Field(default=None, ge=1, le=24)

    @property
    def depth(self) -> int:
        return self.decoder_layers or (3 if self.backbone == "r18" else 6)


class AdapterArgs(ModelArgs):
    source: str = Field(min_length=1)  # what follows the colon in the model's name

    @property
    def is_checkpoint(self) -> bool:
        """Whether the model comes with trained weights."""
        return self.source.endswith(".pt")

    @property
    def must_be_file(self) -> bool:
        return self.source.endswith((".pt", ".json")) or self.source.startswith((".", "/", "~"))

    @property
    def is_stock(self) -> bool:
        """Whether it is a name that the library itself defines."""
        return bool(re.fullmatch(r"[a-z0-9-]+", self.source)) and not self.is_checkpoint


class ExportedArgs(AdapterArgs):
    @property
    def is_checkpoint(self) -> bool:
        return True

    @property
    def must_be_file(self) -> bool:
        return True


class TransformersArgs(AdapterArgs):
    PRESETS: ClassVar[tuple[str, ...]] = ("dfine-s", "deformable-detr")

    config: Annotated[dict[str, Any], BeforeValidator(typed)] = {}  # changes to the model's own config

    @property
    def is_checkpoint(self) -> bool:
        return self.source not in self.PRESETS and not self.source.endswith(".json")


@dataclass(frozen=True)
class Family:
    factory: str  # "module:function", called as function(num_classes=..., **args)
    args: type[ModelArgs]
    revision: int  # raise it when the same arguments start to give other outputs or losses
    is_detr: bool = False


EXPORTED = "onnx"
FAMILIES = {
    "yolov13": Family("uavbench.models.yolo.network:build", YoloArgs, revision=1),
    "rtdetr": Family("uavbench.models.rtdetr.network:build", DetrArgs, revision=1, is_detr=True),
    "ultralytics": Family(
        "uavbench.models.adapters.ultralytics:build",
        AdapterArgs,
        revision=1,
    ),
    "transformers": Family(
        "uavbench.models.adapters.transformers:build",
        TransformersArgs,
        revision=1,
        is_detr=True,
    ),
    EXPORTED: Family("uavbench.engine.exported:build", ExportedArgs, revision=1),
}
# Each extra's libraries and how to install them. An adapter's library has its family's name.
EXTRAS = {
    "ultralytics": (("ultralytics",), "'ultralytics-opencv-headless>=8.4.190'"),
    "transformers": (("transformers",), "'transformers>=5.27'"),
    "export": (("onnx", "onnxscript", "onnxruntime", "openvino"), "onnx onnxscript onnxruntime openvino"),
    "slurm": (("submitit",), "submitit"),
}

_WAVEUAV_BLOCKS = {"whfd": True, "amsb": True, "ffm": True, "csfm": True}
MODELS: dict[str, tuple[str, dict[str, Any]]] = {
    "yolov13n": ("yolov13", {"scale": "n"}),
    "yolov13s": ("yolov13", {"scale": "s"}),
    "waveuav-yolo": ("yolov13", {"scale": "s", **_WAVEUAV_BLOCKS}),
    "waveuav-yolo-n": ("yolov13", {"scale": "n", **_WAVEUAV_BLOCKS}),
    "rtdetr-r18": ("rtdetr", {"backbone": "r18"}),
    "rtdetr-r50": ("rtdetr", {"backbone": "r50"}),
    "rtdetr-l": ("rtdetr", {"backbone": "l"}),
    "cgwt-detr": ("rtdetr", {"backbone": "r50", "wtf": True, "cgd": True}),
}


USER_FACTORY = re.compile(r"(.+\.py|\w+(\.\w+)*):\w+")  # ./net.py:build or my_pkg.nets:build


def resolve_model(name: str, args: Mapping[str, Any]) -> ModelSpec:
    """Apply `args` to a named model. Raises pydantic's ValidationError for bad arguments."""
    prefix, _, source = name.partition(":")
    if prefix in FAMILIES and issubclass(FAMILIES[prefix].args, AdapterArgs):
        family_name, preset = prefix, {"source": source}
    elif name.lower().endswith(".onnx"):
        family_name, preset = EXPORTED, {"source": name}
    elif USER_FACTORY.fullmatch(name):
        return ModelSpec(family=name.removeprefix("./"), revision=0, args=typed(dict(args)))
    elif name in MODELS:
        family_name, preset = MODELS[name]
    else:
        forms = ["ultralytics:NAME", "transformers:NAME", "./FILE.py:FUNCTION", "FILE.onnx"]
        raise InputError(unknown("model", name, [*MODELS, *forms]))
    family = FAMILIES[family_name]
    resolved = family.args.model_validate(preset | dict(args))
    return ModelSpec(family=family_name, revision=family.revision, args=resolved.changed())


def all_args(model: ModelSpec) -> dict[str, Any]:
    """The model's arguments with their defaults filled in. The options of a block that is off are None."""
    if model.family not in FAMILIES:
        return model.args
    args = FAMILIES[model.family].args.model_validate(model.args)
    idle = [
        option
        for switch, options in args.OPTIONS_OF.items()
        if not getattr(args, switch)
        for option in options
    ]
    return args.model_dump() | dict.fromkeys(idle)


def architecture(model: ModelSpec) -> dict[str, Any]:
    """What must be equal for one model's weights to mean the same in another."""
    loss_only = FAMILIES[model.family].args.LOSS_ONLY if model.family in FAMILIES else frozenset()
    args = {name: value for name, value in model.args.items() if name not in loss_only}
    # A user's file may have moved since.
    return {"family": model.family.rpartition("/")[2], "revision": model.revision, **args}


def revision_marks(modules: Iterable[str] | None = None) -> dict[str, str]:
    """The families' revisions as entries among a run's sources: all, or those whose code `modules` are."""
    packages = None if modules is None else {module.rpartition(".")[0] for module in modules}
    return {
        f"uavbench's {name}": f"revision {family.revision}"
        for name, family in FAMILIES.items()
        if name != EXPORTED and (packages is None or family.factory.rpartition(".")[0] in packages)
    }


def adapter_args(model: ModelSpec) -> AdapterArgs | None:
    args = FAMILIES[model.family].args.model_validate(model.args) if model.family in FAMILIES else None
    return args if isinstance(args, AdapterArgs) else None


def checkpoint_of(model: ModelSpec) -> str | None:
    """The trained weights that an adapter's model comes with."""
    args = adapter_args(model)
    return args.source if args and args.is_checkpoint else None


def missing_extra(model: ModelSpec) -> str | None:
    """What to tell users whose model needs a library that they do not have."""
    return missing_library(model.family)


def missing_library(name: str) -> str | None:
    for extra, (libraries, requirements) in EXTRAS.items():
        if name in libraries and not importlib.util.find_spec(name):
            return f"the '{extra}' extra is not installed. Install it with: pip install {requirements}"
    return None


def recipe_defaults(model: ModelSpec, optimizer_kind: str | None) -> dict[str, Any]:
    """Where a family departs from `Recipe`'s defaults: a DETR does not learn under YOLO's optimiser."""
    if model.family not in FAMILIES or not FAMILIES[model.family].is_detr:
        return {}
    adamw = {} if optimizer_kind == "sgd" else {"kind": "adamw", "lr": 1e-4, "weight_decay": 1e-4}
    return {"optimizer": adamw, "clip_norm": 0.1, "loss_scale": "none"}
