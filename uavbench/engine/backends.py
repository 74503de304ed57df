"""The ways to run a folded network that are faster than plain PyTorch, and the check that they agree."""

import copy
import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from uavbench.config.catalog import missing_library
from uavbench.config.schema import BACKENDS, RUNTIMES, Inference, Precision
from uavbench.detector import Detector
from uavbench.engine import runtimes
from uavbench.engine.runtimes import Network
from uavbench.errors import InputError
from uavbench.util.decoding import Boxes, select

# What `auto` chooses among. Those that start soonest or are most often fastest come first.
CANDIDATES = {"cpu": ("openvino", "onnxruntime"), "cuda": ("cuda-graph", "compile"), "mps": ()}
# Of the mean difference from eager's output, over its mean size. Rounding stays far below these.
TOLERANCE = {"fp32": 1e-3, "tf32": 0.05, "fp16": 0.05, "bf16": 0.25, "int8": 0.5}
GRAPH_WARM_UP = 3

_compiled: "weakref.WeakSet[Tuned]" = weakref.WeakSet()  # those in use


class BackendError(InputError):
    """A back end cannot run this model, or does not give eager's output."""


def why_unavailable(backend: str, device: torch.device, precision: Precision) -> str | None:
    if backend in RUNTIMES:
        return missing_library("onnxscript") or runtimes.why_unavailable(backend, device, precision)
    return "it needs a CUDA device" if backend == "cuda-graph" and device.type != "cuda" else None


def require(backend: str, device: torch.device, precision: Precision) -> None:
    assert backend in BACKENDS
    if reason := why_unavailable(backend, device, precision):
        raise BackendError(f"the {backend} back end is not available: {reason}")


def candidates(device: torch.device, precision: Precision) -> list[str]:
    return [name for name in CANDIDATES[device.type] if not why_unavailable(name, device, precision)]


def runtimes_for(device: torch.device) -> list[str]:
    """Those that can run an exported file. ONNX Runtime is always listed, to say what it lacks."""
    return [
        name
        for name in RUNTIMES
        if name == "onnxruntime" or not runtimes.why_unavailable(name, device, "fp32")
    ]


class Flat(nn.Module):
    """A detector as a function from images to a tuple of tensors, with as much decoding as fits in one."""

    def __init__(self, model: Detector, autocast: torch.dtype | None = None) -> None:
        super().__init__()
        self.model, self.autocast = model, autocast
        self.has_own_decoding = model.has_own_decoding

    def raw(self, images: Tensor) -> Any:
        if self.autocast is None:
            return self.model(images)
        with torch.autocast(images.device.type, self.autocast, cache_enabled=False):
            return self.model(images)

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        raw = self.raw(images)
        return tuple(pytree.tree_leaves(raw)) if self.has_own_decoding else self.model.candidates(raw)


class Tuned:
    """A folded model under a back end, for batches of the example's shape."""

    def __init__(self, backend: str, eager: Flat, example: Tensor, precision: Precision) -> None:
        """`eager` is as the eager back end runs it. Raises `BackendError`."""
        self.model = eager.model
        try:
            with torch.no_grad():
                self._structure = (
                    pytree.tree_structure(eager.raw(example)) if eager.has_own_decoding else None
                )
                expected = eager(example)
                self.run = _build(backend, eager, example, precision)
                self.run(torch.zeros_like(example))  # so that one which is stuck on its first input shows
                found = self.run(example)
        except Exception as error:
            cause = str(error.__cause__ or error).strip().partition("\n")[0]
            raise BackendError(f"the {backend} back end cannot run this model: {cause}") from error
        if backend == "compile":
            _compiled.add(self)
        require_agreement(f"the {backend} back end", self.model, expected, found, example.device, precision)

    def decode(self, outputs: Sequence[Tensor], settings: Inference) -> list[Boxes]:
        if self._structure is None:
            return decode_candidates(self.model, outputs, settings)
        raw = pytree.tree_unflatten(outputs, self._structure)
        return self.model.decode(raw, conf=settings.conf, iou=settings.iou, max_det=settings.max_det)


def decode_candidates(model: Detector, outputs: Sequence[Tensor], settings: Inference) -> list[Boxes]:
    return [
        select(xyxy, scores, model.selection, conf=settings.conf, iou=settings.iou, max_det=settings.max_det)
        for xyxy, scores in zip(*outputs, strict=True)
    ]


def require_agreement(
    what: str,
    model: Detector,
    expected: Sequence[Tensor],
    found: Sequence[Tensor],
    device: torch.device,
    precision: str,
) -> None:
    # On CUDA, float32 convolutions may round to TF32.
    limit = TOLERANCE["tf32" if (precision, device.type) == ("fp32", "cuda") else precision]
    is_ranked = model.selection != "nms" or model.has_own_decoding
    for wanted, given in zip(expected, found, strict=True):
        difference = _difference(wanted.double().cpu(), given.double().cpu(), is_ranked=is_ranked)
        if not difference <= limit:
            raise BackendError(
                f"{what} does not give the expected output: they differ by {difference:.2%}, "
                f"and rounding explains {limit:.1%}"
            )


def _difference(wanted: Tensor, given: Tensor, *, is_ranked: bool) -> float:
    if wanted.shape != given.shape:
        return float("inf")
    errors = [(wanted - given).abs().mean()]
    if is_ranked and wanted.ndim == 3:
        # A DETR ranks its queries, so near ties come in another order, and at the cut others are chosen.
        nearest = torch.cdist(wanted, given, p=1).amin(dim=2) / wanted.shape[2]
        errors.append(nearest.median() if given.isfinite().all() else errors[0])
    return float(
        min(errors) / wanted.abs().mean().clamp(min=1e-3)
    )  # runtimes approximate tiny scores coarsely


def _build(backend: str, eager: Flat, example: Tensor, precision: Precision) -> Network:
    flat = copy.deepcopy(eager)
    if backend in RUNTIMES:
        flat.autocast = None  # the graph is float32, and the runtime lowers it
        graph = runtimes.to_onnx(flat.float(), example[:1].float()).SerializeToString()
        run = runtimes.load(backend, graph, example.device, precision, len(example))
        return lambda images: run(images.float())
    network: Network = flat
    if backend == "compile":
        if not _compiled:  # past eight models of one class, it would go back to eager without a word
            torch.compiler.reset()
        # Freezing treats the weights as constants, to pack them and fuse what follows a convolution.
        with torch._inductor.config.patch(freezing=True):
            network = torch.compile(flat, dynamic=False)
            network(example)
    return _CudaGraph(network, example) if example.is_cuda else network


class _CudaGraph:
    """Every kernel of one pass, recorded once and then launched as one."""

    def __init__(self, network: Network, example: Tensor) -> None:
        self._network = network  # the graph refers to its weights by address
        self._input, self._graph = example.clone(), torch.cuda.CUDAGraph()
        with torch.cuda.device(example.device):
            side = torch.cuda.Stream()
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):  # libraries choose their kernels and take memory on first use
                for _ in range(GRAPH_WARM_UP):
                    network(self._input)
                # A network that waits for the device is refused here, since a failed capture leaves a mess.
                torch.cuda.set_sync_debug_mode("error")
                try:
                    network(self._input)
                finally:
                    torch.cuda.set_sync_debug_mode("default")
                with torch.cuda.graph(self._graph, stream=side):
                    self._outputs = network(self._input)
            torch.cuda.current_stream().wait_stream(side)

    def __call__(self, images: Tensor) -> list[Tensor]:
        with torch.cuda.device(images.device):
            self._input.copy_(images)
            self._graph.replay()
            return [output.clone() for output in self._outputs]
