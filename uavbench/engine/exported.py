"""An ONNX file that `export` wrote, as a model that can be scored and timed."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torch import Tensor

from uavbench.config.schema import RUNTIMES, ExportPrecision, Inference
from uavbench.detector import Boxes, Checkpoint, Detector, Target
from uavbench.engine import runtimes
from uavbench.engine.backends import BackendError, decode_candidates, require_agreement
from uavbench.engine.devices import CPU
from uavbench.engine.weights import HEADER_KEY, TrainedAs
from uavbench.errors import InputError
from uavbench.store.profile_records import Counts
from uavbench.util.decoding import Selection


class ExportHeader(TrainedAs):
    """In the file's metadata."""

    precision: ExportPrecision
    selection: Selection
    max_detections: int | None
    counts: Counts  # of the model that it was made from
    trained: bool


class Exported(Detector):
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


class LoadedGraph:
    """An exported file in a runtime. It stands where a `Tuned` model would."""

    def __init__(self, model: Exported, runtime: str, example: Tensor, settings: Inference) -> None:
        device = example.device
        if settings.precision != "fp32":
            raise InputError(f"{model.path}: has its own precision, so {settings.precision} has no effect")
        if runtime not in RUNTIMES:
            raise BackendError(f"{model.path}: runs in {' or '.join(RUNTIMES)}, not under {runtime}")
        if reason := runtimes.why_unavailable(runtime, device, "fp32"):
            raise BackendError(f"the {runtime} back end is not available: {reason}")
        self.model, self.run = model, runtimes.load(runtime, model.graph, device, images=len(example))
        # `export` held the graph to eager under this reference. Other kernels can get INT8 badly wrong.
        if (runtime, device) != ("onnxruntime", CPU):
            expected = runtimes.load("onnxruntime", model.graph, CPU)(example[:1].cpu())
            what, found = f"{model.path} under {runtime}", [output[-1:] for output in self.run(example)]
            require_agreement(what, model, expected, found, device, model.header.precision)

    def decode(self, outputs: Sequence[Tensor], settings: Inference) -> list[Boxes]:
        return decode_candidates(self.model, outputs, settings)


def build(*, num_classes: int | None, source: str) -> Detector:  # its classes are checked by name
    return Exported(Path(source))
