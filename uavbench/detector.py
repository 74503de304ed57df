"""The interface between the harness and any network."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from uavbench.config.schema import Resize
from uavbench.config.sizes import Size
from uavbench.util.decoding import Boxes as Boxes
from uavbench.util.decoding import Selection, select


@dataclass(frozen=True)
class Target:
    """One image's objects: (N, 4) corners in input pixels and (N,) class indices. N may be 0."""

    xyxy: Tensor
    labels: Tensor
    host_xyxy: Tensor | None = None  # on CUDA, a copy that a loss can read without waiting for the GPU


@dataclass(frozen=True)
class Checkpoint:
    """What a model that was built from another program's checkpoint was trained on."""

    classes: list[str]
    image_size: Size | None = None
    resize: Resize = "letterbox"
    unfilled: tuple[str, ...] = ()  # the model's tensors that it did not fill, such as new class layers


class Detector(nn.Module, ABC):
    """A network with its loss and decoding. Resizing, mapping back, scoring and timing are the harness's."""

    max_detections: int | None = None  # the most objects that it can find in one image, such as its queries
    needs_autocast = False  # for 16-bit inference, keep the weights in float32 and use autocast
    selection: Selection = "nms"
    checkpoint: Checkpoint | None = None

    @abstractmethod
    def forward(self, images: Tensor) -> Any:
        """The network alone, on (B, 3, H, W) RGB in [0, 1]. FLOPs are counted here."""

    @abstractmethod
    def loss(self, images: Tensor, targets: list[Target]) -> dict[str, Tensor]:
        """Run the network and return its weighted loss terms, on a scale that does not grow with B."""

    def candidates(self, raw: Any) -> tuple[Tensor, Tensor]:
        """The output of `forward` as (B, A, 4) corners in input pixels and (B, A, C) scores in [0, 1]."""
        raise NotImplementedError(f"{type(self).__name__} needs a candidates() or a decode() method")

    def candidates_above(self, raw: Any, conf: float) -> Iterator[tuple[Tensor, Tensor]]:
        """Each image's candidates. An override may leave out those with no score above `conf`."""
        return zip(*self.candidates(raw), strict=True)

    def decode(self, raw: Any, *, conf: float, iou: float, max_det: int) -> list[Boxes]:
        """Turn the output of `forward` into each image's detections. Override it for another rule."""
        images = self.candidates_above(raw, conf)
        return [select(*image, self.selection, conf=conf, iou=iou, max_det=max_det) for image in images]

    @property
    def has_own_decoding(self) -> bool:
        """Whether a subclass overrides `decode`."""
        return getattr(self.decode, "__func__", None) is not Detector.decode

    def start_epoch(self, epoch: int, epochs: int) -> None:
        """Called before each epoch, counted from 0, for a loss that changes over the run."""

    def deploy(self) -> None:
        """Fold layers for inference. The output stays the same, and the model can no longer be trained."""

    def static_parts(self) -> list[nn.Module]:
        """The modules to compile for training. Their shapes must not depend on the labels."""
        return [self]

    def feature_layers(self) -> list[str]:
        """The modules whose maps `explain` weighs by default: best, the last before the class scores."""
        return []

    def translate_weights(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        """Rename another program's tensors to the names of this model's `state_dict`."""
        return tensors
