"""The interface of a back end, with the behaviour that most of them share."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, runtime_checkable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from uavbench.config.schema import Inference, Precision, Resize
from uavbench.config.sizes import Size
from uavbench.data.images import GREY, Image, Placement, to_input_size
from uavbench.detector import Detector
from uavbench.engine.backends.agreement import BackendError, refusing, require_agreement
from uavbench.engine.devices import memory_format, to_input
from uavbench.util.decoding import Boxes, select

Network = Callable[[Tensor], Sequence[Tensor]]
CANDIDATE_NAMES = ("boxes", "scores")  # of a graph's outputs

# A batch is bounded by its pixels, so that memory holds at any input size.
BATCH_PIXELS = {"cpu": 2 * 640**2, "cuda": 16 * 640**2, "mps": 8 * 640**2}
MAX_BATCH = 16  # the images behind a batch may be far larger than the input


@runtime_checkable
class Selective(Protocol):
    """A network that saves work when it is told which candidates decoding would drop."""

    def above(self, image: Tensor, conf: float) -> Sequence[Tensor]:
        """Return the boxes and the scores of at least those candidates that score above `conf`."""


class Flat(nn.Module):
    """A detector as a function from images to a tuple of tensors, with as much decoding as fits in one."""

    def __init__(self, model: Detector, autocast: torch.dtype | None = None) -> None:
        super().__init__()
        self.model, self.autocast = model, autocast
        self.has_own_decoding = model.has_own_decoding

    def raw(self, images: Tensor) -> Any:
        """Return the output of the model's `forward`."""
        if self.autocast is None:
            return self.model(images)
        with torch.autocast(images.device.type, self.autocast, cache_enabled=False):
            return self.model(images)

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        raw = self.raw(images)
        return tuple(pytree.tree_leaves(raw)) if self.has_own_decoding else self.model.candidates(raw)


@dataclass(frozen=True)
class Runnable:
    """A network under a back end, and the way from its output to boxes."""

    model: Detector
    network: Callable[[Tensor], Any]
    to_raw: Callable[[Any], Any] | None = None  # for the model's `decode`; None if it gives candidates
    fixed_batch: int | None = None  # the number of images, if the network takes only one shape

    @torch.no_grad()
    def run(self, batch: Tensor, conf: float | None = None) -> Any:
        """Run the network. With `conf`, it may leave out the candidates that score lower."""
        if conf is not None and isinstance(self.network, Selective):
            return self.network.above(batch, conf)
        # A batch that is too small for it is filled up with its first image.
        if self.fixed_batch and (spare := self.fixed_batch - len(batch)):
            batch = torch.cat([batch, *itertools.repeat(batch[:1], spare)])
        return self.network(batch)

    def decode(self, output: Any, images: int, settings: Inference) -> list[Boxes]:
        """Turn the output for so many images into their boxes."""
        limits: dict[str, Any] = {"conf": settings.conf, "iou": settings.iou, "max_det": settings.max_det}
        if self.to_raw:
            found = self.model.decode(self.to_raw(output), **limits)
        else:
            pairs = zip(*output, strict=True)
            found = [select(xyxy, scores, self.model.selection, **limits) for xyxy, scores in pairs]
        return found[:images] if self.fixed_batch else found


@dataclass(frozen=True)
class Backend(ABC):
    """A way to run networks on one device, in one precision. A subclass needs only `build`."""

    name: str
    device: torch.device
    precision: Precision
    for_many_images: bool = False  # what counts is the time for all of them, and not that for each
    resizes_on_cuda: ClassVar[bool] = True  # whether images are sent to the GPU before they are resized

    @abstractmethod
    def build(self, flat: Flat, example: Tensor) -> Network:
        """Return a function that computes what `flat` does, for batches of the example's shape."""

    def why_unavailable(self) -> str | None:
        """Say why it cannot run on this device in this precision, or return None if it can."""
        return None

    @property
    def lanes(self) -> int:
        """How many threads may run its network at once, each on a batch of its own."""
        return 1

    def images_at_once(self, model: Detector, size: Size) -> int:
        """Return the batch size for a long job."""
        return min(max(1, BATCH_PIXELS[self.device.type] // size.area), MAX_BATCH)

    def to_batch(self, padded: Image, dtype: torch.dtype) -> Tensor:
        """Turn (B, H, W, 3) bytes into the network's input."""
        return to_input(torch.from_numpy(padded), self.device, dtype)

    def preprocess(
        self, images: Sequence[Image], size: Size, mode: Resize, dtype: torch.dtype
    ) -> tuple[Tensor, Sequence[Placement]]:
        """Resize images into one batch, and say where each lies in it."""
        if self.resizes_on_cuda and self.device.type == "cuda":
            parts = [to_input_size_on_device(image, size, mode, self.device, dtype) for image in images]
            return torch.cat([batch for batch, _ in parts]), [placement for _, placement in parts]
        padded, placements = zip(*(to_input_size(image, size, mode) for image in images), strict=True)
        return self.to_batch(np.stack(padded), dtype), placements

    @torch.no_grad()
    def prepare(self, flat: Flat, example: Tensor) -> Runnable:
        """Build the network. Raise `BackendError` unless it runs and gives what eager gives."""
        what = f"the {self.name} back end"
        with refusing(what):
            to_raw = pytree.tree_structure(flat.raw(example)).unflatten if flat.has_own_decoding else None
            expected = flat(example)
            network = self.build(flat, example)
            network(torch.zeros_like(example))  # so that one which is stuck on its first input shows
            found = network(example)
        require_agreement(what, flat.model, expected, found, self.device, self.precision, to_raw)
        return Runnable(flat.model, network, to_raw, len(example))


def refuse_if(name: str, reason: str | None) -> None:
    """Raise `BackendError` if there is a reason why the back end is not available."""
    if reason:
        raise BackendError(f"the {name} back end is not available: {reason}")


def to_input_size_on_device(
    image: Image, size: Size, mode: Resize, device: torch.device, dtype: torch.dtype
) -> tuple[Tensor, Placement]:
    """Do what `to_input_size` and `to_input` do, to within one grey level."""
    placement = Placement.of(image, size, mode)
    pixels = torch.from_numpy(image).to(device).permute(2, 0, 1)[None].float()
    resized = F.interpolate(pixels, placement.resized[::-1], mode="bilinear").round()
    top, bottom, left, right = placement.margins(size)
    padded = F.pad(resized, (left, right, top, bottom), value=GREY) / 255
    return padded.to(dtype, memory_format=memory_format(device)), placement
