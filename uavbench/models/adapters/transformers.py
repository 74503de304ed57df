"""DETR, Deformable DETR, RT-DETR and D-FINE from Hugging Face's transformers, under uavbench's harness."""

import functools
import importlib
import math
import os
import re
from types import MethodType, ModuleType
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from uavbench.config.extras import require_library
from uavbench.config.sizes import STRIDE, Size
from uavbench.detector import Checkpoint, Detector, Target
from uavbench.errors import InputError, unknown
from uavbench.models.adapters.args import PRESETS, TransformersArgs
from uavbench.models.boxes import extent, to_centred, to_corners
from uavbench.models.layers import merge_point_branch
from uavbench.models.rtdetr.attention import at_least_float32
from uavbench.models.rtdetr.denoising import MAX_OBJECTS, shuffled_if_crowded

# By default, the image processors of the first kind stretch the image and do not normalise it.
# Those of the second kind keep its shape, and use ImageNet's mean and deviation.
REAL_TIME_TYPES, CLASSIC_TYPES = ("d_fine", "rt_detr", "rt_detr_v2"), ("deformable_detr", "detr")
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
# The modules whose output is a position, or sets the type of the anchors.
POSITION_MODULES = re.compile(
    r"(.*\.)?((decoder_input_proj|bbox_embed)\.\d+|(enc|pre)_bbox_head|bbox_predictor|integral|reference_points)"
)


@functools.cache
def _library() -> ModuleType:
    require_library("transformers")
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    os.environ["TRANSFORMERS_DISABLE_TORCH_CHECK"] = "1"  # shape checks that wait for a GPU and do not export
    library = importlib.import_module("transformers")
    library.logging.set_verbosity_error()
    library.logging.disable_progress_bar()
    return library


class TransformersDetector(Detector):
    """One of the library's detectors, with its own loss."""

    needs_autocast = True  # with 16-bit weights, D-FINE's deformable sampling gives NaN
    mean: Tensor
    deviation: Tensor

    def __init__(self, network: Any, processor: dict[str, Any]) -> None:
        super().__init__()
        self.network = network
        self.max_detections = network.config.num_queries
        for name, module in network.named_modules():
            if POSITION_MODULES.fullmatch(name):
                module.forward = MethodType(_forward_in_float32, module)
        # The first DETR has one more class, "no object", and gives each query a single class.
        self.uses_softmax = network.config.model_type == "detr"
        self.selection = "best-class" if self.uses_softmax else "best-pairs"
        mean, deviation = (0.0, 0.0, 0.0), (1.0, 1.0, 1.0)
        if processor.get("do_normalize", network.config.model_type in CLASSIC_TYPES):
            mean = processor.get("image_mean") or IMAGENET[0]
            deviation = processor.get("image_std") or IMAGENET[1]
        self.register_buffer("mean", torch.tensor(mean).view(-1, 1, 1))
        self.register_buffer("deviation", torch.tensor(deviation).view(-1, 1, 1))

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        output = self._run(images)
        return to_corners(at_least_float32(output.pred_boxes)) * extent(images), output.logits

    def loss(self, images: Tensor, targets: list[Target]) -> dict[str, Tensor]:
        # The library makes denoising queries of every label that it is given.
        size, most = extent(images), max(MAX_OBJECTS, self.network.config.num_queries)
        labels = [
            {"class_labels": target.labels[:most], "boxes": to_centred(target.xyxy[:most] / size)}
            for target in map(shuffled_if_crowded, targets)
        ]
        try:
            return {"total": self._run(images, labels=labels).loss}
        except ValueError as error:
            if not str(error).startswith("boxes1 must be in"):
                raise
            # Its matcher refuses NaN boxes. Whether the run can go on is for the trainer to say.
            return {"total": math.nan * torch.stack([weight.sum() for weight in self.parameters()]).sum()}

    def _run(self, images: Tensor, **options: Any) -> Any:
        config, (height, width) = self.network.config, images.shape[-2:]
        cells = sum(height * width // stride**2 for stride in getattr(config, "feat_strides", ()))
        if 0 < cells < config.num_queries:
            raise InputError(
                f"at {width} x {height}, this model has {cells} positions to choose from, fewer than its "
                f"{config.num_queries} queries; raise image_size"
            )
        return self.network((images - self.mean) / self.deviation, **options)

    def candidates(self, raw: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        boxes, logits = raw
        if self.uses_softmax:
            return boxes, logits.float().softmax(dim=-1)[..., :-1]
        return boxes, logits.float().sigmoid()

    def static_parts(self) -> list[nn.Module]:
        return [self.network.model.backbone]

    def deploy(self) -> None:
        """Fold batch norms and parallel branches, as is done for every other model."""
        _thaw_norms(self)
        for module in list(self.eval().modules()):
            for conv_name, norm_name in [("conv", "norm"), ("convolution", "normalization")]:
                conv, norm = getattr(module, conv_name, None), getattr(module, norm_name, None)
                if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                    setattr(module, conv_name, fuse_conv_bn_eval(conv, norm))
                    setattr(module, norm_name, nn.Identity())
        for name, block in list(self.network.named_modules()):
            if type(block).__name__.endswith("RepVggBlock"):
                merge_point_branch(block.conv1.conv, block.conv2.conv)
                self.network.set_submodule(name, nn.Sequential(block.conv1, block.activation))


def _forward_in_float32(module: nn.Module, *inputs: Tensor) -> Tensor:
    device = inputs[0].device.type
    if not torch.is_autocast_enabled(device):  # an exported graph is to hold no autocast region
        return type(module).forward(module, *inputs)
    with torch.autocast(device, enabled=False):
        return type(module).forward(module, *map(at_least_float32, inputs))


def _thaw_norms(model: nn.Module) -> None:
    """Turn the library's frozen batch norms into ordinary ones with the same values."""
    for name, module in list(model.named_modules()):
        if type(module).__name__.endswith("FrozenBatchNorm2d"):
            state = module.state_dict()
            norm = nn.BatchNorm2d(len(state["weight"])).to(state["weight"].device)
            norm.load_state_dict(state, strict=False)
            model.set_submodule(name, norm)


def build(*, num_classes: int | None, source: str, config: dict[str, Any] | None = None) -> Detector:
    """From a preset's name or a `config.json`, untrained; or from a checkpoint's folder or Hub name."""
    library = _library()
    try:
        settings = library.AutoConfig.for_model(**PRESETS[source]) if source in PRESETS else None
        settings = settings or library.AutoConfig.from_pretrained(source, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"transformers:{source}: not one of {', '.join(PRESETS)}, a config.json, a checkpoint's "
            "folder, or a Hub model that can be reached"
        ) from error
    if settings.model_type not in (*REAL_TIME_TYPES, *CLASSIC_TYPES):
        raise InputError(
            f"{source}: is a {settings.model_type}; "
            "only DETR, Deformable DETR, RT-DETR and D-FINE are supported"
        )
    for key, value in (config or {}).items():
        if key not in settings.to_dict():
            raise InputError(f"args.config: {unknown('key', key, settings.to_dict())}")
        setattr(settings, key, value)
    classes = [settings.id2label[index] for index in range(settings.num_labels)]
    settings.num_labels = num_classes or len(classes)
    if not TransformersArgs(source=source).is_checkpoint:
        return TransformersDetector(_untrained(settings), {})

    try:
        network, report = library.AutoModelForObjectDetection.from_pretrained(
            source,
            config=settings,
            ignore_mismatched_sizes=settings.num_labels != len(classes),
            output_loading_info=True,
            dtype=torch.float32,
        )
    except (OSError, RuntimeError) as error:
        raise InputError(f"{source}: its weights cannot be loaded: {error}") from error
    if missing := sorted(report["missing_keys"]):
        raise InputError(f"{source}: has no weights for {missing[0]} and {len(missing) - 1} more")
    try:
        processor, _ = library.ImageProcessingMixin.get_image_processor_dict(source)
    except OSError:  # saved without its image processor
        processor = {}
    model = TransformersDetector(network.train(), processor)
    is_stretched = settings.model_type in REAL_TIME_TYPES
    unfilled = tuple(f"network.{name}" for name, *_ in report["mismatched_keys"])
    model.checkpoint = Checkpoint(
        classes,
        _input_size(settings.model_type, processor),
        "stretch" if is_stretched else "letterbox",
        unfilled,
    )
    return model


def _input_size(model_type: str, processor: dict[str, Any]) -> Size | None:
    """The input that a checkpoint's image processor makes, with sides that our inputs can have."""
    size = processor.get("size") or {}
    if isinstance(size, int):  # as older releases of the library saved it
        size = {"shortest_edge": size, "longest_edge": processor.get("max_size")}
    sides: list[Any] = [size.get("width"), size.get("height")]
    if model_type == "detr" and not all(sides):  # in this input, a wide image has the processor's own scale
        sides = [size.get("longest_edge"), size.get("shortest_edge")]
    return Size(*(STRIDE * math.ceil(side / STRIDE) for side in sides)) if all(sides) else None


def _untrained(settings: Any) -> Any:
    network = _library().AutoModelForObjectDetection.from_config(settings, dtype=torch.float32)
    # The library expects a pretrained backbone and freezes parts of it, which would then stay random.
    _thaw_norms(network)
    network.model.backbone.requires_grad_(True)
    if settings.model_type == "deformable_detr":
        for head in network.class_embed:  # the paper's prior of 1%, which the library leaves out
            nn.init.constant_(head.bias, -math.log(99))
    return network.train()
