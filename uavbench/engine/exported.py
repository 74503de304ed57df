"""An ONNX file that `export` wrote, as a model that can be scored and timed."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from uavbench.config.backends import REFERENCE_RUNTIME
from uavbench.config.schema import RUNTIMES, ExportPrecision, Inference
from uavbench.detector import Checkpoint, Detector, Target
from uavbench.engine import backends, runtimes
from uavbench.engine.backends.agreement import BackendError, refusing, require_agreement
from uavbench.engine.backends.base import Backend, Network, Runnable, refuse_if
from uavbench.engine.backends.onnx import Runtime
from uavbench.engine.devices import CPU
from uavbench.engine.graph_nms import GraphNms
from uavbench.engine.weights import HEADER_KEY, TrainedAs
from uavbench.errors import InputError
from uavbench.store.profile_records import ModelCounts
from uavbench.util.decoding import Selection


class ExportHeader(TrainedAs):
    """In the file's metadata."""

    precision: ExportPrecision
    selection: Selection
    max_detections: int | None
    counts: ModelCounts  # of the model that it was made from
    trained: bool
    any_batch: bool = False  # it takes any number of images at once, and not only one
    nms: GraphNms | None = None  # it gives detections, and not candidates


class Exported(Detector):
    """A model that is only a graph and its header."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path, self.graph = path, path.read_bytes()
        onnx, protobuf = runtimes.library("onnx"), runtimes.library("google.protobuf.message")
        try:
            metadata = {entry.key: entry.value for entry in onnx.load_from_string(self.graph).metadata_props}
        except protobuf.DecodeError as error:
            raise InputError(f"{path}: not a whole ONNX file") from error
        if HEADER_KEY not in metadata:
            raise InputError(
                f"{path}: was not written by `uavbench export`, so its classes and outputs are not known. "
                "Export the model that it came from, or score its saved predictions"
            )
        self.header = header = ExportHeader.parse(metadata[HEADER_KEY], path)
        self.selection, self.max_detections = header.selection, header.max_detections
        if header.nms:  # the graph has chosen already, and each of its rows is one detection
            self.selection, self.max_detections = "best-class", header.nms.max_det
        self.checkpoint = Checkpoint(header.classes, header.image_size, header.resize)

    def forward(self, images: Tensor) -> Any:
        raise InputError(f"{self.path}: is a graph, which only {' or '.join(RUNTIMES)} can run")

    def loss(self, images: Tensor, targets: list[Target]) -> dict[str, Tensor]:
        raise InputError(f"{self.path}: an exported file cannot be trained")

    def under(self, backend: Backend, example: Tensor) -> Runnable:
        """Load the graph into a runtime. Raise `BackendError` unless it agrees with the reference runtime."""
        if backend.precision != "fp32":
            raise InputError(f"{self.path}: has its own precision, so {backend.precision} has no effect")
        if not isinstance(backend, Runtime):
            raise BackendError(f"{self.path}: runs in {' or '.join(RUNTIMES)}, not under {backend.name}")
        refuse_if(backend.name, backend.why_no_graph())
        what = f"{self.path} under {backend.name}"
        with refusing(what):
            network = self._load(backend, example)
            found = network(example)
        # `export` held the graph to eager under this reference. Other kernels can get INT8 badly wrong.
        if (backend.name, backend.device) != (REFERENCE_RUNTIME, CPU):
            reference = backends.runtime(REFERENCE_RUNTIME, CPU)
            expected = self._load(reference, example)(example.cpu())
            require_agreement(what, self, expected, found, backend.device, self.header.precision)
        return Runnable(self, network, fixed_batch=len(example))

    def require_thresholds(self, settings: Inference) -> None:
        """Refuse thresholds that the NMS inside the graph would silently overrule."""
        nms = self.header.nms
        if nms and (settings.conf < nms.conf or (self.header.selection == "nms" and settings.iou != nms.iou)):
            raise InputError(
                f"{self.path}: has NMS inside, with conf {nms.conf:g} and iou {nms.iou:g}, so it cannot run "
                f"with conf {settings.conf:g} and iou {settings.iou:g}. "
                "Give the file's own values, or export it without --nms"
            )

    def _load(self, runtime: Runtime, example: Tensor) -> Network:
        """Return a network that gives candidates, whether or not the graph has NMS inside."""
        network = runtime.load(self.graph, example)
        if not self.header.nms:
            return network
        classes = torch.arange(len(self.header.classes), device=runtime.device)

        def as_candidates(images: Tensor) -> tuple[Tensor, Tensor]:
            boxes, scores, labels = network(images)
            return boxes, scores[..., None] * (labels[..., None] == classes)

        return as_candidates


def build(*, num_classes: int | None, source: str) -> Detector:  # its classes are checked by name
    """Open an exported file."""
    return Exported(Path(source))
