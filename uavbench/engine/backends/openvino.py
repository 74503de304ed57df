"""The OpenVINO back end."""

import functools
import queue
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from uavbench.config.catalog import missing_library
from uavbench.data.images import Image
from uavbench.engine.backends import box_branches
from uavbench.engine.backends.base import CANDIDATE_NAMES, Network
from uavbench.engine.backends.onnx import Runtime
from uavbench.engine.runtimes import library

MAX_STREAMS = 16  # each holds a frame and the network's working memory
_TYPES = {"fp32": "f32", "bf16": "bf16", "fp16": "f16"}
_JUST_BELOW = 0.99  # of a threshold, so that rounding cannot lose a box whose score lies on it
_PROBED_SHARE = 0.02  # of the anchors: so few that most of them have no probed neighbour

Array = NDArray[Any]


@functools.cache
def core() -> Any:
    """Return OpenVINO's one `Core` for this process.

    Each `Core` swaps the stack on which signals are handled. If two are freed in the order in which they
    were made, that stack is gone, and the next Ctrl-C crashes the process.
    """
    return library("openvino").Core()


class OpenVino(Runtime):
    """Intel's runtime, for CPUs."""

    def why_no_graph(self) -> str | None:
        if message := missing_library("openvino"):
            return message
        if self.device.type != "cpu":
            return "it runs on --device cpu"
        if self.precision == "fp32":
            return None
        offered = core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        if self.precision.upper() in offered:
            return None
        return f"this processor does not compute in {self.precision}"

    @property
    def lanes(self) -> int:
        # It gets more from its cores with an image for each than by sharing one.
        return min(torch.get_num_threads(), MAX_STREAMS) if self.for_many_images else 1

    def to_batch(self, padded: Image, dtype: torch.dtype) -> Tensor:
        # In NumPy, since PyTorch's threads would spin on while the runtime's work.
        return torch.from_numpy(np.divide(padded, 255, dtype=np.float32)).permute(0, 3, 1, 2)

    def load(self, graph: bytes, example: Tensor) -> Network:
        model = core().read_model(graph)
        model.reshape(list(example.shape))  # a file's batch size may be open
        gives_candidates = [output.any_name for output in model.outputs] == list(CANDIDATE_NAMES)
        if not (self.for_many_images and gives_candidates):
            return _Streams(self._compile(model), self.lanes)
        if self.precision == "fp32" and (rewritten := box_branches.with_thresholds(model)):
            network = _Candidates(self._compile(rewritten), self.lanes)
            if network.skipping_changes_nothing(example):
                return network
        return _Candidates(self._compile(model), self.lanes)

    def _compile(self, model: Any) -> Any:
        openvino = library("openvino")
        # Its convolutions want the channels last, as an image has them.
        steps = library("openvino.preprocess").PrePostProcessor(model)
        steps.input(0).tensor().set_layout(openvino.Layout("NHWC"))
        steps.input(0).model().set_layout(openvino.Layout("NCHW"))
        options = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_PRECISION_HINT": _TYPES[self.precision],  # or it would take bf16 where it can
            "INFERENCE_NUM_THREADS": torch.get_num_threads(),
            "NUM_STREAMS": self.lanes,
            "ENABLE_CPU_PINNING": False,
        }
        return core().compile_model(steps.build(), "CPU", options)


class _Streams:
    """A compiled graph for one image, which several threads may call at once."""

    def __init__(self, compiled: Any, lanes: int) -> None:
        self._idle: queue.SimpleQueue[Any] = queue.SimpleQueue()
        for _ in range(lanes):
            self._idle.put(compiled.create_infer_request())

    def __call__(self, image: Tensor) -> list[Tensor]:
        return [torch.from_numpy(output) for output in self._infer(image)]

    def _infer(self, image: Tensor, *more_inputs: Array) -> list[Array]:
        pixels = np.ascontiguousarray(image.float().numpy().transpose(0, 2, 3, 1))
        request = self._idle.get()
        try:
            request.start_async([pixels, *more_inputs], share_inputs=True)
            request.wait()
            return [tensor.data.copy() for tensor in request.output_tensors]
        finally:
            self._idle.put(request)


class _Candidates(_Streams):
    """A graph that gives boxes and scores. If it takes thresholds, it skips the boxes that score lower."""

    def __init__(self, compiled: Any, lanes: int) -> None:
        super().__init__(compiled, lanes)
        self._anchors = compiled.input(1).shape[0] if len(compiled.inputs) > 1 else None

    def __call__(self, image: Tensor) -> list[Tensor]:
        return [torch.from_numpy(output) for output in self._infer_above(image, -1)]

    def above(self, image: Tensor, conf: float) -> list[Tensor]:
        """Return only the candidates with a score above `conf`, or one that is NaN."""
        boxes, scores = self._infer_above(image, _JUST_BELOW * conf)
        anchors = np.unique(np.flatnonzero(~(scores <= conf)) // scores.shape[2])
        return [torch.from_numpy(boxes[:, anchors]), torch.from_numpy(scores[:, anchors])]

    def skipping_changes_nothing(self, image: Tensor) -> bool:
        """Ask for a few anchors alone. They must come out as they do among all, and so must every score."""
        boxes, scores = self._infer_above(image, -1)
        is_probed = np.random.default_rng(0).random(len(scores[0])) < _PROBED_SHARE
        is_probed[-1] = True  # the coarsest level may have few anchors
        just_below = np.nextafter(_JUST_BELOW * scores[0].max(axis=1), -1)
        few_boxes, same_scores = self._infer(image, np.where(is_probed, just_below, 2).astype(np.float32))
        has_same_boxes = np.allclose(few_boxes[:, is_probed], boxes[:, is_probed], rtol=0, atol=0.01)
        return has_same_boxes and np.array_equal(same_scores, scores)

    def _infer_above(self, image: Tensor, threshold: float) -> list[Array]:
        if self._anchors is None:
            return self._infer(image)
        return self._infer(image, np.full(self._anchors, threshold, np.float32))
