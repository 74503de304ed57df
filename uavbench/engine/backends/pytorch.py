"""The back ends that are part of PyTorch."""

import weakref

import torch
from torch import Tensor

from uavbench.engine.backends.base import Backend, Flat, Network, Runnable

GRAPH_WARM_UP = 3

_compiled: "weakref.WeakSet[Network]" = weakref.WeakSet()  # those in use


class Eager(Backend):
    """The model as it is. It takes batches of any size, and there is nothing to check it against."""

    resizes_on_cuda = False

    def build(self, flat: Flat, example: Tensor) -> Network:
        return torch.inference_mode()(flat.raw)

    def prepare(self, flat: Flat, example: Tensor) -> Runnable:
        return Runnable(flat.model, self.build(flat, example), to_raw=lambda raw: raw)


class CudaGraph(Backend):
    """Eager's kernels, launched as one."""

    def why_unavailable(self) -> str | None:
        return None if self.device.type == "cuda" else "it needs a CUDA device"

    def build(self, flat: Flat, example: Tensor) -> Network:
        if _waits_for_the_device(flat, example):  # it is not tried, since a failed capture leaves a mess
            raise RuntimeError("it waits for the GPU in the middle of a pass, which a CUDA graph cannot hold")
        return _Recording(flat, example)


class Compile(Backend):
    """`torch.compile`. On CUDA its kernels are launched as one too, where the model allows that."""

    def build(self, flat: Flat, example: Tensor) -> Network:
        if not _compiled:  # past eight models of one class, it would go back to eager without a word
            torch.compiler.reset()
        # Freezing treats the weights as constants, to pack them and fuse what follows a convolution.
        with torch._inductor.config.patch(freezing=True):
            network = torch.compile(flat, dynamic=False)
            network(example)
        _compiled.add(network)
        if self.device.type == "cuda" and not _waits_for_the_device(network, example):
            return _Recording(network, example)
        return network


def _waits_for_the_device(network: Network, example: Tensor) -> bool:
    """Whether a pass reads from the GPU or copies to it, as Deformable DETR does with its maps' sizes."""
    for _ in range(GRAPH_WARM_UP):  # the first passes may wait, while libraries choose their kernels
        network(example)
    mode = torch.cuda.get_sync_debug_mode()
    torch.cuda.set_sync_debug_mode("error")
    try:
        network(example)
    except RuntimeError as error:
        if "synchronizing CUDA operation" not in str(error):
            raise
        return True
    finally:
        torch.cuda.set_sync_debug_mode(mode)
    return False


class _Recording:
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
                with torch.cuda.graph(self._graph, stream=side):
                    self._outputs = network(self._input)
            torch.cuda.current_stream().wait_stream(side)

    def __call__(self, images: Tensor) -> list[Tensor]:
        with torch.cuda.device(images.device):
            self._input.copy_(images)
            self._graph.replay()
            return [output.clone() for output in self._outputs]
