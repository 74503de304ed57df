"""The back ends that run an ONNX graph, with as many threads as PyTorch has."""

from abc import abstractmethod

import numpy as np
import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack

from uavbench.config.catalog import missing_library
from uavbench.config.sizes import Size
from uavbench.data.images import Image
from uavbench.detector import Detector
from uavbench.engine.backends.base import Backend, Flat, Network
from uavbench.engine.devices import synchronize
from uavbench.engine.runtimes import library, to_onnx

MAX_STREAMS = 8
_OPENVINO_TYPES = {"fp32": "f32", "bf16": "bf16", "fp16": "f16"}


class Runtime(Backend):
    """A back end that can also run an exported file. The graph is float32, and the runtime lowers it."""

    @abstractmethod
    def load(self, graph: bytes, images: int = 1) -> Network:
        """Load a graph for one image, to run on so many at once."""

    @abstractmethod
    def why_no_graph(self) -> str | None:
        """Say why it cannot run a graph here, or return None if it can."""

    def why_unavailable(self) -> str | None:
        return missing_library("onnxscript") or self.why_no_graph()

    def images_at_once(self, model: Detector, size: Size) -> int:
        return 1

    def to_batch(self, padded: Image, dtype: torch.dtype) -> Tensor:
        # In NumPy, since PyTorch's threads would spin on while the runtime's work.
        planes = padded.transpose(0, 3, 1, 2).astype(np.float32, order="C")
        return torch.from_numpy(np.divide(planes, 255, out=planes))

    def build(self, flat: Flat, example: Tensor) -> Network:
        run = self.load(to_onnx(Flat(flat.model), example[:1]).SerializeToString(), len(example))
        return lambda images: run(images.float())


class OpenVino(Runtime):
    """Intel's runtime, for CPUs."""

    def why_no_graph(self) -> str | None:
        if message := missing_library("openvino"):
            return message
        if self.device.type != "cpu":
            return "it runs on --device cpu"
        if self.precision == "fp32":
            return None
        offered = library("openvino").Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        if self.precision.upper() in offered:
            return None
        return f"this processor does not compute in {self.precision}"

    def images_at_once(self, model: Detector, size: Size) -> int:
        # It gets more from its cores with an image for each than by sharing one. But the outputs are then
        # joined by their first axis, which only `candidates` promises to be the image's.
        return 1 if model.has_own_decoding else min(torch.get_num_threads(), MAX_STREAMS)

    def load(self, graph: bytes, images: int = 1) -> Network:
        core = library("openvino").Core()
        options = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_PRECISION_HINT": _OPENVINO_TYPES[self.precision],  # or it would take bf16 where it can
            "INFERENCE_NUM_THREADS": torch.get_num_threads(),
            "NUM_STREAMS": images,
            "ENABLE_CPU_PINNING": False,
        }
        compiled = core.compile_model(core.read_model(graph), "CPU", options)
        requests = [compiled.create_infer_request() for _ in range(images)]

        def run(batch: Tensor) -> list[Tensor]:
            pixels = batch.contiguous().numpy()
            for index, request in enumerate(requests):
                request.start_async(pixels[index : index + 1], share_inputs=True)
            for request in requests:
                request.wait()
            parts = zip(*(request.output_tensors for request in requests), strict=True)
            return [torch.from_numpy(np.concatenate([tensor.data for tensor in part])) for part in parts]

        return run


class OnnxRuntime(Runtime):
    """Microsoft's runtime, for CPUs and CUDA."""

    @property
    def _provider(self) -> str:
        return f"{self.device.type.upper()}ExecutionProvider"

    def why_no_graph(self) -> str | None:
        if message := missing_library("onnxruntime"):
            return message
        if self.precision != "fp32":
            return "it takes its precision from the graph; export one with --precision fp16"
        if self.device.type == "cpu" or self._provider in library("onnxruntime").get_available_providers():
            return None
        return f"the installed onnxruntime does not run on {self.device.type}; onnxruntime-gpu runs on CUDA"

    def load(self, graph: bytes, images: int = 1) -> Network:
        runtime, device = library("onnxruntime"), self.device
        options = runtime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
        options.add_session_config_entry("session.force_spinning_stop", "1")  # leave the cores to NMS
        index = device.index or 0
        provider = (self._provider, {"device_id": index} if device.type == "cuda" else {})
        session = runtime.InferenceSession(graph, options, providers=[provider])
        if self._provider not in session.get_providers():  # it falls back to the CPU by itself
            raise RuntimeError(f"onnxruntime could not start on {device}")

        def run(batch: Tensor) -> list[Tensor]:
            # Bound by address, so that on a GPU nothing passes through the host.
            batch, binding = batch.contiguous(), session.io_binding()
            binding.bind_input("images", device.type, index, "float32", tuple(batch.shape), batch.data_ptr())
            for output in session.get_outputs():
                binding.bind_output(output.name, device.type, index)
            synchronize(device)
            session.run_with_iobinding(binding)
            return [from_dlpack(output).clone() for output in binding.get_outputs()]

        return run
