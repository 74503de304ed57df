"""`uavbench.load`: a trained model that finds objects in frames. `uavbench predict` uses it too."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, overload

import numpy as np
import torch
from numpy.typing import NDArray

from uavbench.config.backends import AUTO, BACKENDS
from uavbench.config.schema import Inference, Precision
from uavbench.data.windowed import AnyImage
from uavbench.engine.devices import choose_device
from uavbench.engine.predict import Predictor
from uavbench.errors import InputError, unknown
from uavbench.tools.image_reader import FrameSource, ImageReader, read_frame, read_frames
from uavbench.tools.model_request import UNTRAINED, ModelRequest, inference_settings
from uavbench.tools.named import NamedModel, open_model

FrameSources = list[Any] | tuple[Any, ...] | Iterator[Any]


@dataclass(frozen=True, eq=False)
class FrameDetections:
    """The detections in one frame."""

    xyxy: NDArray[np.floating[Any]]  # (N, 4): left, top, right and bottom, in the frame's own pixels
    scores: NDArray[np.floating[Any]]  # (N,)
    labels: NDArray[np.integer[Any]]  # (N,): indices into the model's `names`
    names: list[str]  # each detection's class

    def __len__(self) -> int:
        return len(self.scores)


class TrainedModel:
    """A model that is folded and set up on its device once, and then predicts with any thresholds."""

    def __init__(
        self,
        name: str,
        named: NamedModel,
        settings: Inference,
        device: torch.device,
        backend: str,
        passes: int,
    ) -> None:
        """`passes` is how often the network is expected to run. It decides what the back end `auto` is."""
        if not named.weights:
            raise InputError(UNTRAINED.format(name))
        self.name, self.names, self.image_size = name, list(named.classes), named.loaded.image_size
        self.reader = ImageReader(named.loaded.decoding)
        self._factory, self._assumptions = named.factory, named.assumptions
        self._loaded = named.loaded
        self._frames, self._full_frames_by_limit = 0, Counter[str]()
        with self._at_work():
            self.predictor = named.loaded.predictor(settings, device, backend, passes)

    def __repr__(self) -> str:
        return f"<{self.name}: {len(self.names)} classes, {self.image_size} px, {self.predictor.backend}>"

    @property
    def notes(self) -> list[str]:
        """What was assumed about the weights, and what there is to say about the frames so far."""
        return [*self._assumptions, *self.limit_notes(), *self.reader.notes()]

    @overload
    def predict(
        self,
        source: FrameSource,
        conf: float = ...,
        *,
        iou: float | None = ...,
        max_det: int | None = ...,
        slice_size: int | None = ...,
        slice_overlap: float | None = ...,
    ) -> FrameDetections: ...

    @overload
    def predict(
        self,
        source: FrameSources,
        conf: float = ...,
        *,
        iou: float | None = ...,
        max_det: int | None = ...,
        slice_size: int | None = ...,
        slice_overlap: float | None = ...,
    ) -> list[FrameDetections]: ...

    def predict(
        self,
        source: FrameSource | FrameSources,
        conf: float = 0.25,
        *,
        iou: float | None = None,
        max_det: int | None = None,
        slice_size: int | None = None,
        slice_overlap: float | None = None,
    ) -> FrameDetections | list[FrameDetections]:
        """Find the objects in an RGB uint8 array, a PIL image or an image file. A list gives a list.

        The options and their defaults are those of `uavbench predict`.
        """
        options = {"iou": iou, "max_det": max_det, "slice_size": slice_size, "slice_overlap": slice_overlap}
        given = {name: value for name, value in options.items() if value is not None}
        precision = self.predictor.settings.precision
        settings = inference_settings(conf=conf, precision=precision, **given).fitted_to(None)
        if isinstance(source, list | tuple | Iterator):
            return list(self.stream(read_frames(source, self.reader, self.frames_ahead(settings)), settings))
        (found,) = self._detect(self.predictor, [read_frame(source, self.reader)], settings)
        return found

    @cached_property
    def _for_many_frames(self) -> Predictor:
        """A runtime is set up either to answer one frame soonest, or to get through many."""
        own = self.predictor
        if not (own.one_at_a_time and BACKENDS[own.backend].runs_files):
            return own
        with self._at_work():
            return self._loaded.under(own.backend, own.settings, own.device)

    def frames_ahead(self, settings: Inference) -> int:
        """How many frames a reader should keep ready. A sliced frame alone keeps the network busy."""
        return 1 + (1 if settings.slice_size else self._for_many_frames.images_in_flight)

    def stream(self, images: Iterable[AnyImage], settings: Inference) -> Iterator[FrameDetections]:
        """Yield the objects of each decoded image. Raises `FloatingPointError` if the output is NaN."""
        return self._detect(self._for_many_frames, images, settings)

    def _detect(
        self, predictor: Predictor, images: Iterable[AnyImage], settings: Inference
    ) -> Iterator[FrameDetections]:
        full_before = predictor.full_frames
        predictor.settings = settings  # thresholds and tiles lie outside the folded or compiled network
        queries = predictor.queries_limit
        limit = f"its {queries:,} queries" if queries else f"--max-det {settings.max_det}"
        for xyxy, labels, scores in predictor.stream(images, turn=self._at_work):
            self._frames += 1
            self._full_frames_by_limit[limit] += predictor.full_frames - full_before
            full_before = predictor.full_frames
            yield FrameDetections(xyxy, scores, labels, [self.names[label] for label in labels.tolist()])

    def limit_notes(self) -> list[str]:
        """Say how often the cap or the model's queries left no room for more detections."""
        return [
            f"{self.name} reached {limit} in {count:,} of {self._frames:,} frames, "
            "so weaker detections may be missing."
            for limit, count in self._full_frames_by_limit.items()
            if count
        ]

    @contextmanager
    def _at_work(self) -> Iterator[None]:
        """Make the model's code importable and let cuDNN choose its kernels, in this block only."""
        before, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, True
        try:
            with self._factory:
                yield
        finally:
            torch.backends.cudnn.benchmark = before


def load(
    name: str | Path,
    *,
    weights: str | Path | None = None,
    args: Mapping[str, Any] | None = None,
    classes: int | str | Path | list[str] | None = None,
    image_size: int | str | None = None,
    seed: int | None = None,
    results: str | Path = "results",
    device: str | torch.device = "auto",
    backend: str = AUTO,
    precision: Precision = "fp32",
) -> TrainedModel:
    """Load a finished run as "SUITE:VARIANT", a .safetensors or .onnx file, or a model with its `weights`.

    The keywords are the options of `uavbench predict`. Raises `InputError` for bad input.
    """
    if backend not in (AUTO, *BACKENDS):
        raise InputError(unknown("back end", backend, [AUTO, *BACKENDS]))
    settings = inference_settings(precision=precision)
    weights = Path(weights) if weights else None
    request = ModelRequest.of(str(name), Path(results), args, weights, classes, image_size, seed)
    request.require_weights()
    where = choose_device(str(device))
    with open_model(request) as named:
        return TrainedModel(request.name, named, settings, where, backend, passes=1)
