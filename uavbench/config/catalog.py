"""The table of model families. It needs no torch, so that reports can compute run keys."""

import importlib.util
import pkgutil
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

from pydantic import Field, field_validator, model_validator

from uavbench.config.schema import ModelSpec, Optimizer, Settings
from uavbench.errors import InputError, unknown
from uavbench.util.yamlfile import typed

TIMM_BACKBONE = re.compile(r"timm:(\w[\w.-]{0,200})", re.ASCII)


class ModelArgs(Settings):
    """A model family's factory arguments."""

    # Arguments that change the training alone: weights trained with one value run under any other.
    TRAINING_ONLY: ClassVar[frozenset[str]] = frozenset()
    OPTIONS_OF: ClassVar[dict[str, tuple[str, ...]]] = {}  # a switch, and the arguments that need it on

    @model_validator(mode="after")
    def _every_option_has_an_effect(self) -> Self:
        for switch, options in self.OPTIONS_OF.items():
            for option in options:
                if option in self.model_fields_set and not getattr(self, switch):
                    raise ValueError(f"{option} has no effect without '{switch}: true'")
        return self


class BackboneArgs(ModelArgs):
    """The arguments of a family that takes one of its own backbones, or one of timm's as `timm:NAME`."""

    OWN_BACKBONES: ClassVar[tuple[str, ...]]
    TRAINING_ONLY = frozenset({"pretrained"})

    backbone: str
    pretrained: bool = True

    @field_validator("backbone")
    @classmethod
    def _backbone_is_known(cls, name: str) -> str:
        if name not in cls.OWN_BACKBONES and not TIMM_BACKBONE.fullmatch(name):
            raise ValueError(unknown("backbone", name, [*cls.OWN_BACKBONES, "timm:NAME"]))
        return name

    @model_validator(mode="after")
    def _pretrained_has_an_effect(self) -> Self:
        if "pretrained" in self.model_fields_set and not self.timm_name:
            raise ValueError("pretrained has no effect without 'backbone: timm:NAME'")
        return self

    @property
    def timm_name(self) -> str | None:
        """The backbone's name in timm, if it is one of timm's."""
        return None if self.backbone in self.OWN_BACKBONES else self.backbone.removeprefix("timm:")


class AdapterArgs(ModelArgs):
    """The arguments of a family whose models are named as `FAMILY:SOURCE`."""

    source: str = Field(min_length=1)  # what follows the colon in the model's name

    @property
    def is_checkpoint(self) -> bool:
        """Whether the model comes with trained weights."""
        return self.source.endswith(".pt")

    @property
    def must_be_file(self) -> bool:
        """Whether the source can only be a path."""
        return self.source.endswith((".pt", ".json")) or self.source.startswith((".", "/", "~"))

    @property
    def is_stock(self) -> bool:
        """Whether it is a name that the library itself defines."""
        return bool(re.fullmatch(r"[a-z0-9-]+", self.source)) and not self.is_checkpoint


class ExportedArgs(AdapterArgs):
    """The path of an exported file."""

    @property
    def is_checkpoint(self) -> bool:
        return True

    @property
    def must_be_file(self) -> bool:
        return True


@dataclass(frozen=True)
class Family:
    """All that the harness knows of a model family before it imports the family's network."""

    factory: str  # "module:function", called as function(num_classes=..., **args)
    args_class: str  # "module:Class", a subclass of `ModelArgs` in a module that needs no torch
    revision: int  # raise it when the same arguments start to give other outputs or losses
    models: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # each name's arguments
    recipe: Mapping[str, Any] = field(default_factory=dict)  # where it departs from `Recipe`'s defaults
    backbone_lr_factor: float = 1.0  # the recipe's default where the backbone is pretrained
    uses_nms: bool | None = None  # None if that differs among its models

    @property
    def args(self) -> type[ModelArgs]:
        """The class that checks the family's arguments."""
        return pkgutil.resolve_name(self.args_class)


_WAVEUAV_BLOCKS = {"whfd": True, "amsb": True, "ffm": True, "csfm": True}
# A DETR does not learn under YOLO's optimiser.
_DETR_RECIPE = {
    "optimizer": {"kind": "adamw", "lr": 1e-4, "weight_decay": 1e-4},
    "clip_norm": 0.1,
    "loss_scale": "none",
}
# docs/kestrel.md gives the experiments behind these values.
_KESTREL_RECIPE = {
    "image_size": "by-objects",
    "crop_size": "auto",
    "epochs": 100,
    "batch_size": 8,
    "effective_batch_size": 8,
    "optimizer": {"kind": "adamw", "lr": 0.004, "weight_decay": 0.02},
    "schedule": "cosine",
    "ema_window": 0.05,
    "validate_every": 20,
    "augment": {"scale": 0.3, "turns": "auto"},
}

EXPORTED = "onnx"
FAMILIES = {
    "yolov13": Family(
        "uavbench.models.yolo.network:build",
        "uavbench.models.yolo.args:YoloArgs",
        revision=1,
        models={
            "yolov13n": {"scale": "n"},
            "yolov13s": {"scale": "s"},
            "waveuav-yolo": {"scale": "s", **_WAVEUAV_BLOCKS},
            "waveuav-yolo-n": {"scale": "n", **_WAVEUAV_BLOCKS},
        },
        uses_nms=True,
    ),
    "rtdetr": Family(
        "uavbench.models.rtdetr.network:build",
        "uavbench.models.rtdetr.args:DetrArgs",
        revision=1,
        models={
            "rtdetr-r18": {"backbone": "r18"},
            "rtdetr-r50": {"backbone": "r50"},
            "rtdetr-l": {"backbone": "l"},
            "cgwt-detr": {"backbone": "r50", "wtf": True, "cgd": True},
        },
        recipe=_DETR_RECIPE,
        backbone_lr_factor=0.1,
        uses_nms=False,
    ),
    "kestrel": Family(
        "uavbench.models.kestrel.network:build",
        "uavbench.models.kestrel.args:KestrelArgs",
        revision=1,
        models={"kestrel-n": {"scale": "n"}, "kestrel-s": {"scale": "s"}},
        recipe=_KESTREL_RECIPE,
        backbone_lr_factor=0.2,
        uses_nms=True,
    ),
    "ultralytics": Family(
        "uavbench.models.adapters.ultralytics:build", f"{__name__}:AdapterArgs", revision=1
    ),
    "transformers": Family(
        "uavbench.models.adapters.transformers:build",
        "uavbench.models.adapters.args:TransformersArgs",
        revision=1,
        recipe=_DETR_RECIPE,
        uses_nms=False,
    ),
    EXPORTED: Family("uavbench.engine.exported:build", f"{__name__}:ExportedArgs", revision=1),
}
# Each extra's libraries and how to install them. An adapter's library has its family's name.
EXTRAS = {
    "ultralytics": (("ultralytics",), "'ultralytics-opencv-headless>=8.4.190'"),
    "transformers": (("transformers",), "'transformers>=5.27'"),
    "export": (("onnx", "onnxscript", "onnxruntime", "openvino"), "onnx onnxscript onnxruntime openvino"),
    "slurm": (("submitit",), "submitit"),
}
USER_FACTORY = re.compile(r"(.+\.py|\w+(\.\w+)*):\w+")  # ./net.py:build or my_pkg.nets:build


def named_models() -> dict[str, str]:
    """Return the name of each built-in model, with that of its family."""
    return {model: name for name, family in FAMILIES.items() for model in family.models}


def resolve_model(name: str, args: Mapping[str, Any]) -> ModelSpec:
    """Apply `args` to a named model. Raises pydantic's ValidationError for bad arguments."""
    prefix, _, source = name.partition(":")
    if prefix in FAMILIES and issubclass(FAMILIES[prefix].args, AdapterArgs):
        family_name, preset = prefix, {"source": source}
    elif name.lower().endswith(".onnx"):
        family_name, preset = EXPORTED, {"source": name}
    elif USER_FACTORY.fullmatch(name):
        return ModelSpec(family=name.removeprefix("./"), revision=0, args=typed(dict(args)))
    elif family_name := named_models().get(name, ""):
        preset = dict(FAMILIES[family_name].models[name])
    else:
        forms = ["ultralytics:NAME", "transformers:NAME", "./FILE.py:FUNCTION", "FILE.onnx"]
        raise InputError(unknown("model", name, [*named_models(), *forms]))
    family = FAMILIES[family_name]
    resolved = family.args.model_validate(preset | dict(args))
    return ModelSpec(family=family_name, revision=family.revision, args=resolved.changed())


def all_args(model: ModelSpec) -> dict[str, Any]:
    """The model's arguments with their defaults filled in. The options of a block that is off are None."""
    if model.family not in FAMILIES:
        return model.args
    args = FAMILIES[model.family].args.model_validate(model.args)
    values = args.model_dump()
    for switch, options in args.OPTIONS_OF.items():
        if not values[switch]:
            values |= dict.fromkeys(options)
    if isinstance(args, BackboneArgs) and not args.timm_name:
        values["pretrained"] = None
    return values


def architecture(model: ModelSpec) -> dict[str, Any]:
    """What must be equal for one model's weights to mean the same in another."""
    idle = FAMILIES[model.family].args.TRAINING_ONLY if model.family in FAMILIES else frozenset()
    args = {name: value for name, value in model.args.items() if name not in idle}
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
    """Return the arguments of an adapter's model, or None for any other model."""
    args = FAMILIES[model.family].args.model_validate(model.args) if model.family in FAMILIES else None
    return args if isinstance(args, AdapterArgs) else None


def pretrained_backbone(model: ModelSpec) -> str | None:
    """Return timm's name for the model's backbone, if that starts from pretrained weights."""
    match = TIMM_BACKBONE.fullmatch(str(model.args.get("backbone")))
    # What a user's own factory does with its arguments is not known, so there it has to be stated.
    return match[1] if match and model.args.get("pretrained", model.family in FAMILIES) is True else None


def own_box_loss(model: ModelSpec) -> str | None:
    """Return the name of the user's function that a built-in model takes as its box loss."""
    name = str(model.args.get("box_loss"))
    return name if model.family in FAMILIES and USER_FACTORY.fullmatch(name) else None


def checkpoint_of(model: ModelSpec) -> str | None:
    """The trained weights that an adapter's model comes with."""
    args = adapter_args(model)
    return args.source if args and args.is_checkpoint else None


def missing_extra(model: ModelSpec) -> str | None:
    """What to tell users whose model needs a library that they do not have."""
    return missing_library(model.family)


def missing_library(name: str) -> str | None:
    """Say how to install an extra's library, or return None if it is there."""
    for extra, (libraries, requirements) in EXTRAS.items():
        if name in libraries and not importlib.util.find_spec(name):
            return f"the '{extra}' extra is not installed. Install it with: pip install {requirements}"
    return None


def recipe_defaults(model: ModelSpec, optimizer_kind: str | None) -> dict[str, Any]:
    """Return the family's recipe. Its optimiser's settings are left out if the user chose another kind."""
    defaults = dict(FAMILIES[model.family].recipe) if model.family in FAMILIES else {}
    if optimizer_kind not in (None, Optimizer(**defaults.get("optimizer", {})).kind):
        defaults.pop("optimizer", None)
    if model.family in FAMILIES and pretrained_backbone(model):
        factor = FAMILIES[model.family].backbone_lr_factor
        defaults["optimizer"] = defaults.get("optimizer", {}) | {"backbone_lr_factor": factor}
    return defaults
