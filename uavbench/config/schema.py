"""The settings that decide a result."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    ValidationError,
    model_validator,
)
from pydantic_core import InitErrorDetails, PydanticCustomError

from uavbench.config.backends import BACKENDS
from uavbench.config.sizes import DEFAULT_SIZE, CropSize, InputSize, Size, TrainingSize
from uavbench.errors import InputError, unknown

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")
Precision = Literal["fp32", "bf16", "fp16"]
Resize = Literal["letterbox", "stretch"]
ExportPrecision = Literal["fp32", "fp16", "int8"]
RUNTIMES = tuple(name for name, row in BACKENDS.items() if row.runs_files)

PROTOCOLS = (
    "coco",
    "visdrone",
    "voc07",
    "voc12",
    "ultralytics",
    "ultralytics-8.3",
    "uavdt",
    "dota",
    "ai-tod",
)
COCO_CAP = 500  # detections for each image and class; COCO's own 100 is too few for aerial images
# Labels that are no class of the dataset.
IGNORED_REGION = -1  # a detection of any class inside it costs nothing
UNSCORED_OBJECT = -2  # an object of no scored class; a detection on it is a false alarm

LEFT_TO_DATA = ("auto", "by-objects")  # values of a recipe that a run replaces when it has seen its dataset
MAX_DETECTIONS = 30_000  # in one pass of a network
Fraction = Annotated[float, Field(ge=0, le=1)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
SliceSize = Annotated[int, Field(ge=32, le=16_384)]  # the side of a tile, in the image's own pixels


def is_protocol(name: str) -> bool:
    """Say whether the name is that of a scoring protocol."""
    return name in PROTOCOLS or bool(re.fullmatch(r"coco-[1-9][0-9]{0,6}", name))  # with another cap


def known_protocol(name: str) -> str:
    """Return the name, or raise `ValueError` if it names no protocol."""
    if not is_protocol(name):
        raise ValueError(unknown("protocol", name, [*PROTOCOLS, "coco-100"]))
    return name


def known_device(name: str) -> str:
    """Return the name, or raise `InputError` if it names no kind of device."""
    if not re.fullmatch(r"auto|cpu|mps|cuda(:[0-9]{1,4})?", name):
        raise InputError(f"--device {name}: expected auto, cpu, cuda, cuda:N or mps")
    return name


Protocol = Annotated[str, AfterValidator(known_protocol)]


class Settings(BaseModel):
    """Immutable settings that refuse unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _keys_are_known(cls, given: Any) -> Any:
        """As `extra="forbid"` does, but naming the key that may have been meant."""
        known = [field.alias or name for name, field in cls.model_fields.items()]
        strays = [key for key in given if key not in known] if isinstance(given, dict) else []
        if strays:
            findings = []
            for key in strays:
                text = {"text": unknown("key", key, known)}
                error = PydanticCustomError("unknown_key", "{text}", text)
                findings.append(InitErrorDetails(type=error, loc=(key,), input=key))
            raise ValidationError.from_exception_data(cls.__name__, findings)
        return given

    def changed(self) -> dict[str, JsonValue]:
        """What differs from the defaults. Keys hash this, so a new option leaves old keys as they were."""
        return self.model_dump(mode="json", exclude_defaults=True)


class Optimizer(Settings):
    """The optimiser and its settings."""

    kind: Literal["sgd", "adamw"] = "sgd"
    lr: float = Field(default=0.01, gt=0)
    momentum: float = Field(default=0.937, ge=0, lt=1)  # AdamW's first beta
    weight_decay: float = Field(default=0.0005, ge=0)
    backbone_lr_factor: float = Field(default=1.0, gt=0)

    @model_validator(mode="before")
    @classmethod
    def _adamw_defaults(cls, given: Any) -> Any:
        if isinstance(given, dict) and given.get("kind") == "adamw":
            return {"lr": 0.001, "momentum": 0.9} | given
        return given


class Augmentation(Settings):
    """How strongly and how often training images are changed."""

    mosaic: Fraction = 1.0
    mixup: Fraction = 0.0
    close_mosaic: int = Field(default=10, ge=0)  # the last epochs, which have no mosaic or mixup
    scale: float = Field(default=0.5, ge=0, lt=1)
    translate: float = Field(default=0.1, ge=0, le=0.5)
    degrees: float = Field(default=0.0, ge=0, le=180)
    shear: float = Field(default=0.0, ge=0, le=30)
    hue: Fraction = 0.015
    saturation: Fraction = 0.7
    brightness: Fraction = 0.4
    flip_horizontal: Fraction = 0.5
    flip_vertical: Fraction = 0.0
    turns: bool | Literal["auto"] = False  # by a random number of quarter turns
    erasing: Fraction = 0.0


def _module_names(given: Any) -> list[str]:
    """Take a list, or text such as "backbone,neck" from `--set`. Their order must not change a run's key."""
    names = re.findall(r"[^\s,\[\]]+", given) if isinstance(given, str) else given
    if not isinstance(names, list | tuple) or any(not isinstance(n, str) or n.isdecimal() for n in names):
        raise ValueError("should be names of modules, such as [backbone] or [backbone.stem, neck]")
    return sorted(set(names))


class Recipe(Settings):
    """How a model is trained."""

    image_size: TrainingSize = DEFAULT_SIZE
    crop_size: CropSize | None = None  # train on crops of the resized images
    slice_size: SliceSize | None = None  # train on tiles, as sliced inference cuts them
    resize: Resize = "letterbox"
    epochs: int = Field(default=300, ge=1, le=100_000)
    batch_size: int = Field(default=16, ge=1, le=65_536)
    effective_batch_size: int = Field(default=64, ge=1)  # reached by accumulating gradients
    loss_scale: Literal["batch", "none"] = "batch"  # "batch" multiplies the loss by the number of images
    precision: Precision = "fp32"
    optimizer: Optimizer = Optimizer()
    schedule: Literal["linear", "cosine"] = "linear"
    final_lr_fraction: Fraction = 0.01
    warmup_epochs: float = Field(default=3.0, ge=0)
    warmup_min_batches: int = Field(default=100, ge=0)
    warmup_batches: int | None = Field(default=None, ge=0)  # in place of the two above
    warmup_bias_lr: float = Field(default=0.0, ge=0)  # where the biases' rate starts
    clip_norm: float = Field(default=10.0, gt=0)
    ema_decay: float = Field(default=0.9999, ge=0, lt=1)
    ema_window: float | None = Field(default=None, gt=0, le=1)  # the share of the steps so far to average
    balance_classes: Fraction = 0.0  # 1 draws every class about equally often
    validate_every: int = Field(default=1, ge=1)
    patience: int | None = Field(default=None, ge=1)  # the epochs without a better val AP that end a run
    ignored_regions: Literal["background", "mask"] = "background"  # "mask" paints them grey
    freeze: Annotated[tuple[str, ...], BeforeValidator(_module_names)] = ()
    augment: Augmentation = Augmentation()

    @model_validator(mode="after")
    def _warmup_settings_have_an_effect(self) -> Self:
        given = self.changed().keys()
        if self.warmup_batches is not None and (idle := given & {"warmup_epochs", "warmup_min_batches"}):
            raise ValueError(f"{min(idle)} has no effect beside warmup_batches; remove one")
        if 0 in (self.warmup_epochs, self.warmup_batches):
            for key in ("warmup_min_batches", "warmup_bias_lr"):
                if key in given and getattr(self, key):
                    raise ValueError(f"{key} has no effect without a warm-up; remove it")
        return self

    @model_validator(mode="after")
    def _crop_settings_have_an_effect(self) -> Self:
        crop, size = self.crop_size, self.image_size
        if crop and "translate" in self.augment.changed():
            raise ValueError("augment.translate has no effect with crop_size, since crops lie anywhere")
        if (
            isinstance(crop, Size)
            and isinstance(size, Size)
            and (crop.width > size.width or crop.height > size.height)
        ):
            raise ValueError(f"crop_size {crop} does not fit into image_size {size}")
        return self

    @property
    def size(self) -> Size:
        """The input size, in a recipe that has been fitted to its dataset."""
        assert isinstance(self.image_size, Size)
        return self.image_size

    @property
    def crop(self) -> Size | None:
        """The size of the crops if there are any, in a recipe that has been fitted to its dataset."""
        assert self.crop_size != "auto"
        return self.crop_size

    def left_to_data(self) -> list[str]:
        """List the dotted keys whose values follow from the dataset."""
        return [key for key, value in flatten(self.changed()).items() if value in LEFT_TO_DATA]

    def asked_warmup(self, batches_per_epoch: int) -> int:
        """The batches of warm-up that the settings ask for, however short the run is."""
        if self.warmup_batches is not None:
            return self.warmup_batches
        if not self.warmup_epochs:
            return 0
        return max(round(self.warmup_epochs * batches_per_epoch), self.warmup_min_batches)

    def applied_warmup(self, batches_per_epoch: int) -> int:
        """The batches of warm-up that a run gets. The default minimum takes at most a third of the run."""
        total = batches_per_epoch * self.epochs
        fitted = self
        if "warmup_min_batches" not in self.changed():
            fitted = self.model_copy(update={"warmup_min_batches": min(self.warmup_min_batches, total // 3)})
        length = fitted.asked_warmup(batches_per_epoch)
        return length if length < total else total // 3


class Inference(Settings):
    """How a trained network's output becomes boxes."""

    conf: float = Field(default=0.001, ge=0, lt=1)
    iou: Fraction = 0.6
    max_det: int = Field(default=300, ge=1, le=MAX_DETECTIONS)
    max_det_grows: bool = False  # with the crowding of the data, and with the tiles of a sliced image
    precision: Precision = "fp32"
    slice_size: SliceSize | None = None
    slice_overlap: float = Field(default=0.2, ge=0, le=0.75)

    @model_validator(mode="after")
    def _overlap_has_an_effect(self) -> Self:
        if not self.slice_size and "slice_overlap" in self.changed():
            raise ValueError("slice_overlap has no effect without slice_size")
        return self

    @classmethod
    def from_user(cls, given: Any) -> Self:
        """Settings as a user gave them: unless they state `max_det`, it follows the data."""
        settings = cls.model_validate(given)
        if settings.model_fields_set & {"max_det", "max_det_grows"}:
            return settings
        return settings.model_copy(update={"max_det_grows": True})

    def fitted_to(self, most_objects: int | None) -> Self:
        """The settings for images with up to so many objects each, or None if that is not known."""
        if not self.max_det_grows:
            return self
        # Twice as many, since a real detector also gives false alarms that outrank some of its hits.
        wanted = MAX_DETECTIONS if most_objects is None else min(2 * most_objects, MAX_DETECTIONS)
        return self.model_copy(update={"max_det": max(self.max_det, wanted)})


class Evaluation(Inference):
    """The settings of inference, and the split that is scored."""

    split: Split = "test"

    @property
    def inference(self) -> Inference:
        return Inference(**self.model_dump(exclude={"split"}))


class ModelSpec(Settings):
    """A network in canonical form: every name for the same network gives the same spec."""

    family: str
    revision: int
    args: dict[str, JsonValue]


class RunSettings(Settings):
    """All that decides which weights a run ends with."""

    model: ModelSpec
    dataset: str
    card: str  # digest of the dataset's card
    weights: str | None = None  # digest of the initial weights
    recipe: Recipe | None = None  # None: the weights are scored as they are
    seed: Seed | None = None
    image_size: InputSize | None = None  # without a recipe; None: the size the weights were trained at


def flatten(settings: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings by dotted key."""
    parts = (
        flatten(v, f"{prefix}{k}.") if isinstance(v, dict) else {prefix + k: v} for k, v in settings.items()
    )
    return {key: value for part in parts for key, value in part.items()}
