"""An ONNX file that `export` wrote, as a model that can be scored and timed."""

from pathlib import Path
from typing import Any

from torch import Tensor

from uavbench.config.backends import BACKENDS, REFERENCE_RUNTIME
from uavbench.config.schema import RUNTIMES, ExportPrecision, Precision
from uavbench.detector import Checkpoint, Detector, Target
from uavbench.engine import backends, runtimes
from uavbench.engine.backends.agreement import BackendError, require_agreement
from uavbench.engine.backends.base import Runnable, refuse_if
from uavbench.engine.devices import CPU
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
        self.checkpoint = Checkpoint(header.classes, header.image_size, header.resize)

    def forward(self, images: Tensor) -> Any:
        raise InputError(f"{self.path}: is a graph, which only {' or '.join(RUNTIMES)} can run")

    def loss(self, images: Tensor, targets: list[Target]) -> dict[str, Tensor]:
        raise InputError(f"{self.path}: an exported file cannot be trained")

    def under(self, name: str, example: Tensor, precision: Precision) -> Runnable:
        """Load the graph into a runtime. Raise `BackendError` unless it agrees with the reference runtime."""
        device = example.device
        if precision != "fp32":
            raise InputError(f"{self.path}: has its own precision, so {precision} has no effect")
        if not BACKENDS[name].runs_files:
            raise BackendError(f"{self.path}: runs in {' or '.join(RUNTIMES)}, not under {name}")
        runtime, reference = backends.runtime(name, device), backends.runtime(REFERENCE_RUNTIME, CPU)
        refuse_if(name, runtime.why_no_graph())
        network = runtime.load(self.graph, len(example))
        # `export` held the graph to eager under this reference. Other kernels can get INT8 badly wrong.
        if runtime != reference:
            expected = reference.load(self.graph)(example[:1].cpu())
            what, found = f"{self.path} under {name}", [output[-1:] for output in network(example)]
            require_agreement(what, self, expected, found, device, self.header.precision)
        return Runnable(self, network, fixed_batch=len(example))


def build(*, num_classes: int | None, source: str) -> Detector:  # its classes are checked by name
    """Open an exported file."""
    return Exported(Path(source))
