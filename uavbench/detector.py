"""The interface between the harness and any network."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from uavbench.schema import Resize


@dataclass(frozen=True)
class Target:
    """One image's objects: (N, 4) corners in input pixels and (N,) class indices. N may be 0."""

    xyxy: Tensor
    labels: Tensor


@dataclass(frozen=True)
class Boxes:
    """One image's detections by falling score: (N, 4) corners in input pixels, (N,) classes and scores."""

    xyxy: Tensor
    labels: Tensor
    scores: Tensor


@dataclass(frozen=True)
class Checkpoint:
    """What a model that was built from another program's checkpoint was trained on."""

    classes: list[str]
    image_size: int | None = None
    resize: Resize = "letterbox"


class Detector(nn.Module, ABC):
    """A network with its loss and decoding. Resizing, mapping back, scoring and timing are the harness's."""

    max_detections: int | None = None  # the most objects that it can find in one image, such as its queries
    needs_autocast = False  # for 16-bit inference, keep the weights in float32 and use autocast
    checkpoint: Checkpoint | None = None

    @abstractmethod
    def forward(self, images: Tensor) -> Any:
        """The network alone, on (B, 3, H, W) RGB in [0, 1]. FLOPs are counted here."""

    @abstractmethod
    def loss(self, images: Tensor, targets: list[Target]) -> dict[str, Tensor]:
        """Run the network and return its weighted loss terms, on a scale that does not grow with B."""

    @abstractmethod
    def decode(self, raw: Any, *, conf: float, iou: float, max_det: int) -> list[Boxes]:
        """Turn the output of `forward` into each image's detections."""

    def start_epoch(self, epoch: int, epochs: int) -> None:
        """Called before each epoch, counted from 0, for a loss that changes over the run."""

    def deploy(self) -> None:
        """Fold layers for inference. The output stays the same, and the model can no longer be trained."""

    def translate_weights(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        """Rename another program's tensors to the names of this model's `state_dict`."""
        return tensors
