"""From decoded images to boxes in their own pixels. Scoring, timing and `predict` share this one path."""

import copy
import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from uavbench.config.backends import EAGER
from uavbench.config.schema import ExportPrecision, Inference, Resize
from uavbench.config.sizes import Size
from uavbench.data.dataset import Sample
from uavbench.data.images import Image, Placement, to_input_size
from uavbench.data.raster import Window
from uavbench.data.synthetic import scene
from uavbench.data.windowed import AnyImage, open_image
from uavbench.detector import Boxes, Detector
from uavbench.engine import backends, slices
from uavbench.engine.backends.base import Flat
from uavbench.engine.devices import DTYPES, place, to_input
from uavbench.engine.exported import Exported
from uavbench.engine.slices import ImageBoxes
from uavbench.metrics.detections import Array, Detections, from_corners, image_indices
from uavbench.util.progress import read_ahead, say

Stage = Literal["preprocess", "network", "postprocess"]
Lap = Callable[[Stage], None]
Turn = Callable[[], AbstractContextManager[object]]


def deployed(model: Detector) -> Detector:
    """Return a folded copy for inference."""
    folded = copy.deepcopy(model).eval()
    folded.deploy()
    return folded.eval().requires_grad_(False)


def example_batch(
    size: Size, device: torch.device, dtype: torch.dtype = torch.float32, count: int = 1
) -> Tensor:
    """Make a scene without padding, whose equal pixels would give a DETR ties to break."""
    image = to_input_size(scene(512, 512, np.random.default_rng(0)).image, size, "stretch")[0]
    return to_input(torch.from_numpy(np.stack([image] * count)), device, dtype)


class Predictor:
    """Finds the objects in images with one model, under one back end."""

    def __init__(
        self,
        model: Detector,
        image_size: Size,
        settings: Inference,
        device: torch.device,
        resize: Resize = "letterbox",
        backend: str = EAGER,
        *,
        one_at_a_time: bool = False,
    ) -> None:
        """Raises `BackendError` unless the back end runs the model and agrees with eager."""
        if isinstance(model, Exported) and backend in backends.runtimes_for(device):
            device = _where_files_run(device)
        self.image_size, self.settings, self.device = image_size, settings, device
        self.resize, self.backend, self.one_at_a_time = resize, backend, one_at_a_time
        self.full_frames = 0  # those so far in which `max_det` or the model's queries were used up
        self._backend = backends.named(backend, device, settings.precision, for_many_images=not one_at_a_time)
        self.batch_size = 1 if one_at_a_time else self._backend.images_at_once(model, image_size)
        if device.type == "cuda":  # always, so that no timing depends on what ran before it
            torch.backends.cudnn.benchmark = True
        lowered = DTYPES[settings.precision]
        autocast = lowered if model.needs_autocast and settings.precision != "fp32" else None
        self.dtype = torch.float32 if autocast else lowered
        example = example_batch(image_size, device, self.dtype, self.batch_size)
        if isinstance(model, Exported):
            self.runnable = model.under(self._backend, example)
        else:
            backends.require(backend, device, settings.precision)
            flat = Flat(place(deployed(model), device, self.dtype), autocast)
            self.runnable = self._backend.prepare(flat, example)
        self.model = self.runnable.model

    @property
    def images_in_flight(self) -> int:
        """How many images it works on at once. A reader should keep so many ready."""
        return self.batch_size * self._backend.lanes

    @property
    def exported_as(self) -> ExportPrecision | None:
        """An exported file's precision, where that is not float32."""
        precision = self.model.header.precision if isinstance(self.model, Exported) else "fp32"
        return None if precision == "fp32" else precision

    def __call__(self, images: Sequence[AnyImage], lap: Lap | None = None) -> list[ImageBoxes]:
        """Find each image's boxes. `lap` is told when a stage ends; without it, NaN is looked for too."""
        return list(self.stream(images, lap))

    def stream(
        self, images: Iterable[AnyImage], lap: Lap | None = None, turn: Turn = nullcontext
    ) -> Iterator[ImageBoxes]:
        """Yield each image's boxes in order. Only the few images that are being worked on are in memory.

        The model's own code runs inside `turn`, and the code that makes the images runs outside of it.
        """
        settings, done = self.settings, lap or (lambda _: None)
        if isinstance(self.model, Exported):
            self.model.require_thresholds(settings)
        # Each image that is under way has its windows here, and the scale of its first view.
        begun: deque[tuple[list[Window], Array]] = deque()

        def views() -> Iterator[Image]:
            for image in images:
                windows = slices.windows(image.shape[1], image.shape[0], settings)
                begun.append((windows, slices.whole_view_scale(image)))
                yield from slices.views(image, windows)

        found = self._boxes_of(views(), settings, lap, turn)
        for xyxy, labels, scores in found:
            seen, scale = begun.popleft()
            by_view = [(xyxy * scale, labels, scores)]
            if len(seen) > 1:
                by_view += slices.gathered(itertools.islice(found, len(seen) - 1))
            merged = slices.merge(seen, by_view, settings)
            done("postprocess")
            self.full_frames += self._is_full(by_view, merged)
            yield merged

    def _boxes_of(
        self, views: Iterator[Image], settings: Inference, lap: Lap | None, turn: Turn
    ) -> Iterator[ImageBoxes]:
        """With several lanes, threads keep the network busy while this one decodes what they have done."""
        done, lanes = lap or (lambda _: None), self._backend.lanes
        batches = iter(lambda: list(itertools.islice(views, self.batch_size)), [])
        if lanes == 1:
            outputs: Iterator[Any] = (self._run(batch, settings.conf, done, turn) for batch in batches)
        else:  # such a network is a graph, which runs none of the model's code
            run = partial(self._run, conf=settings.conf, done=done, turn=nullcontext)
            outputs = read_ahead(run, batches, 2 * lanes)
        for raw, placements in outputs:
            # Decoding would drop a NaN score as too low, and the model would seem to have found nothing.
            if not lap and _has_nan(raw):
                raise FloatingPointError(f"the network's output is NaN in {settings.precision}")
            with turn(), torch.inference_mode():
                decoded = self.runnable.decode(raw, len(placements), settings)
                found = [self._on_host(*pair) for pair in zip(decoded, placements, strict=True)]
            done("postprocess")
            yield from found

    def _run(
        self, pixels: Sequence[Image], conf: float, done: Lap, turn: Turn
    ) -> tuple[Any, Sequence[Placement]]:
        batch, placements = self._backend.preprocess(pixels, self.image_size, self.resize, self.dtype)
        done("preprocess")
        with turn():
            raw = self.runnable.run(batch, conf)
        done("network")
        return raw, placements

    @property
    def queries_limit(self) -> int | None:
        """The model's queries, if they are used up before `max_det` is."""
        queries = self.model.max_detections
        return queries if queries and queries <= self.settings.max_det else None

    def _is_full(self, by_view: Sequence[ImageBoxes], merged: ImageBoxes) -> bool:
        most_in_a_view = max(len(scores) for _, _, scores in by_view)
        if most_in_a_view >= (self.queries_limit or self.settings.max_det):
            return True
        return len(merged[2]) >= slices.frame_cap(len(by_view), self.settings)

    def detect(
        self, samples: Sequence[Sample], on_images: Callable[[int], None] = lambda _: None
    ) -> Detections:
        """Find the boxes of all samples. `on_images` is told how many are done."""

        def read(sample: Sample) -> AnyImage:
            return open_image(sample.path, sample.decoding) if self.settings.slice_size else sample.read()

        found = []
        for boxes in self.stream(read_ahead(read, samples, self.images_in_flight + 1)):
            found.append(boxes)
            on_images(len(found))
        return as_detections(found)

    def _on_host(self, boxes: Boxes, placement: Placement) -> ImageBoxes:
        columns = (boxes.xyxy, boxes.labels[:, None], boxes.scores[:, None])
        rows = torch.cat([column.float() for column in columns], dim=1).cpu().numpy()  # one wait, not three
        if not np.isfinite(rows).all():
            raise FloatingPointError(f"the model gave NaN or infinite boxes in {self.settings.precision}")
        return placement.to_original(rows[:, :4]).astype(np.float32), rows[:, 4].astype(np.int64), rows[:, 5]


def _where_files_run(device: torch.device) -> torch.device:
    chosen = backends.device_for_files(device)
    if chosen != device:
        say(
            f"  The installed onnxruntime cannot use {device}, so the exported file runs on the CPU", "yellow"
        )
    return chosen


def as_detections(found: Sequence[ImageBoxes]) -> Detections:
    """Join the boxes of several images into one table."""
    xyxy, labels, scores = (np.concatenate(parts) for parts in zip(*found, strict=True))
    return Detections(
        image_indices([len(boxes) for boxes, _, _ in found]), from_corners(xyxy), labels, scores
    )


def _has_nan(raw: Any) -> bool:
    if isinstance(raw, Tensor):
        return bool(raw.isnan().any())
    parts = raw.values() if isinstance(raw, Mapping) else raw if isinstance(raw, list | tuple) else ()
    return any(map(_has_nan, parts))
