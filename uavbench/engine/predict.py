"""From decoded images to boxes in their own pixels. Scoring and timing share these three stages."""

import copy
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch import Tensor

from uavbench.data.dataset import Sample
from uavbench.data.images import Image, Placement, to_square
from uavbench.detector import Detector
from uavbench.engine.devices import DTYPES, place, to_input
from uavbench.metrics.detections import Array, Detections, from_corners, image_indices
from uavbench.schema import Inference, Resize

# A batch is bounded by its pixels, so that memory holds at any input size.
BATCH_PIXELS = {"cpu": 2 * 640**2, "cuda": 16 * 640**2, "mps": 8 * 640**2}

ImageBoxes = tuple[Array, Array, Array]  # corners, labels and scores


def deployed(model: Detector) -> Detector:
    """A folded copy for inference."""
    folded = copy.deepcopy(model).eval()
    folded.deploy()
    return folded.eval().requires_grad_(False)


class Predictor:
    def __init__(
        self,
        model: Detector,
        image_size: int,
        settings: Inference,
        device: torch.device,
        resize: Resize = "letterbox",
    ) -> None:
        self.image_size, self.settings, self.device = image_size, settings, device
        self.resize = resize
        self.uses_autocast = model.needs_autocast and settings.precision != "fp32"
        self.dtype = torch.float32 if self.uses_autocast else DTYPES[settings.precision]
        self.model = place(deployed(model), device, self.dtype)

    def preprocess(self, images: Sequence[Image]) -> tuple[Tensor, Sequence[Placement]]:
        squares, placements = zip(
            *(to_square(image, self.image_size, self.resize) for image in images), strict=True
        )
        return to_input(torch.from_numpy(np.stack(squares)), self.device, self.dtype), placements

    @torch.inference_mode()
    def network(self, batch: Tensor) -> Any:
        with torch.autocast(self.device.type, DTYPES[self.settings.precision], enabled=self.uses_autocast):
            return self.model(batch)

    @torch.inference_mode()
    def postprocess(self, raw: Any, placements: Sequence[Placement]) -> list[ImageBoxes]:
        found = self.model.decode(
            raw, conf=self.settings.conf, iou=self.settings.iou, max_det=self.settings.max_det
        )
        return [
            (
                placement.to_original(boxes.xyxy.float().cpu().numpy()).astype(np.float32),
                boxes.labels.long().cpu().numpy(),
                boxes.scores.float().cpu().numpy(),
            )
            for boxes, placement in zip(found, placements, strict=True)
        ]

    def __call__(self, images: Sequence[Image]) -> list[ImageBoxes]:
        batch, placements = self.preprocess(images)
        return self.postprocess(self.network(batch), placements)

    def detect(
        self, samples: Sequence[Sample], on_images: Callable[[int], None] = lambda _: None
    ) -> Detections:
        size = max(1, BATCH_PIXELS[self.device.type] // self.image_size**2)
        found: list[ImageBoxes] = []
        with ThreadPoolExecutor() as pool:
            for start in range(0, len(samples), size):
                batch, placements = self.preprocess(
                    list(pool.map(Sample.read, samples[start : start + size]))
                )
                raw = self.network(batch)
                # Decoding would drop a NaN score as too low, and the run would seem to have found nothing.
                if _has_nan(raw):
                    raise FloatingPointError(f"the network's output is NaN in {self.settings.precision}")
                found += self.postprocess(raw, placements)
                on_images(len(found))
        xyxy, labels, scores = (np.concatenate(parts) for parts in zip(*found, strict=True))
        if not (np.isfinite(xyxy).all() and np.isfinite(scores).all()):
            raise FloatingPointError(f"the model gave NaN or infinite boxes in {self.settings.precision}")
        return Detections(
            image_indices([len(boxes) for boxes, _, _ in found]), from_corners(xyxy), labels, scores
        )


def _has_nan(raw: Any) -> bool:
    if isinstance(raw, Tensor):
        return bool(raw.isnan().any())
    parts = raw.values() if isinstance(raw, Mapping) else raw if isinstance(raw, list | tuple) else ()
    return any(map(_has_nan, parts))
