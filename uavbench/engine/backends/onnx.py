"""What the back ends that run an ONNX graph share, and ONNX Runtime. They use as many threads as PyTorch."""

from abc import abstractmethod
from importlib.metadata import version
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack

from uavbench.config.catalog import missing_library
from uavbench.config.sizes import Size
from uavbench.data.images import Image
from uavbench.detector import Detector
from uavbench.engine import runtimes
from uavbench.engine.backends import graph_cache
from uavbench.engine.backends.base import CANDIDATE_NAMES, Backend, Flat, Network
from uavbench.engine.backends.fingerprint import fingerprint
from uavbench.engine.devices import synchronize
from uavbench.util.files import value_digest

_GRAPH_MAKERS = ("uavbench", "torch", "torchvision", "onnx", "onnx-ir", "onnxscript")


class Runtime(Backend):
    """A back end that can also run an exported file. The graph is float32, and the runtime lowers it."""

    @abstractmethod
    def load(self, graph: bytes, example: Tensor) -> Network:
        """Load a graph, to run on inputs of the example's shape."""

    @abstractmethod
    def why_no_graph(self) -> str | None:
        """Say why it cannot run a graph here, or return None if it can."""

    def why_unavailable(self) -> str | None:
        return missing_library("onnxscript") or self.why_no_graph()

    def images_at_once(self, model: Detector, size: Size) -> int:
        return 1

    def build(self, flat: Flat, example: Tensor) -> Network:
        return self.load(self._graph_of(flat, example), example)

    def _graph_of(self, flat: Flat, example: Tensor) -> bytes:
        """Exporting takes nearly all of the time that a runtime needs to start, so it is done once."""
        names = None if flat.has_own_decoding else CANDIDATE_NAMES
        exported = Flat(flat.model)
        versions = {name: version(name) for name in _GRAPH_MAKERS}
        key = value_digest([fingerprint(exported, example), names, runtimes.OPSET, versions])
        if not (graph := graph_cache.fetch(key)):
            graph = runtimes.to_onnx(exported, example, names).SerializeToString()
            graph_cache.keep(key, graph)
        return graph


class OnnxRuntime(Runtime):
    """Microsoft's runtime, for CPUs and CUDA."""

    @property
    def provider(self) -> str:
        """The name of the part of ONNX Runtime that does the work."""
        return f"{self.device.type.upper()}ExecutionProvider"

    def why_no_graph(self) -> str | None:
        if self.precision != "fp32":
            return "it takes its precision from the graph; export one with --precision fp16"
        return self._why_no_provider()

    def _why_no_provider(self) -> str | None:
        if message := missing_library("onnxruntime"):
            return message
        if self.device.type == "cpu":
            return None
        if self.provider in runtimes.library("onnxruntime").get_available_providers():
            return None
        return f"the installed onnxruntime has no {self.provider}; onnxruntime-gpu runs on CUDA"

    def to_batch(self, padded: Image, dtype: torch.dtype) -> Tensor:
        # In NumPy, since PyTorch's threads would spin on while the runtime's work.
        planes = padded.transpose(0, 3, 1, 2).astype(np.float32, order="C")
        return torch.from_numpy(np.divide(planes, 255, out=planes))

    def load(self, graph: bytes, example: Tensor) -> Network:
        options = {"device_id": self.device.index or 0} if self.device.type == "cuda" else {}
        return self._start(graph, example, [(self.provider, options)])

    def _start(self, graph: bytes, example: Tensor, providers: list[tuple[str, dict[str, Any]]]) -> Network:
        runtime, device, index = runtimes.library("onnxruntime"), self.device, self.device.index or 0
        options = runtime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
        options.add_session_config_entry("session.force_spinning_stop", "1")  # leave the cores to NMS
        options.add_free_dimension_override_by_name(runtimes.BATCH_AXIS, len(example))
        # By default it would print a message, and go on with another provider.
        session = runtime.InferenceSession(graph, options, providers=providers, enable_fallback=False)
        if self.provider not in session.get_providers():  # it leaves out one whose libraries are missing
            raise RuntimeError(f"onnxruntime could not start its {self.provider}")

        def run(batch: Tensor) -> list[Tensor]:
            # Bound by address, so that on a GPU nothing passes through the host.
            batch, binding = batch.float().contiguous(), session.io_binding()
            binding.bind_input("images", device.type, index, "float32", tuple(batch.shape), batch.data_ptr())
            for output in session.get_outputs():
                binding.bind_output(output.name, device.type, index)
            synchronize(device)
            session.run_with_iobinding(binding)
            return [from_dlpack(output).clone() for output in binding.get_outputs()]

        return run
