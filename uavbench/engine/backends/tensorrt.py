"""NVIDIA's TensorRT, through ONNX Runtime's provider. It has never been run on a GPU."""

import hashlib
import io
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from uavbench.engine.backends import graph_cache
from uavbench.engine.backends.base import Network
from uavbench.engine.backends.onnx import OnnxRuntime
from uavbench.engine.runtimes import library
from uavbench.util.files import value_digest


class TensorRt(OnnxRuntime):
    """Builds an engine for one GPU, which can take minutes, and keeps it in the cache."""

    @property
    def provider(self) -> str:
        return "TensorrtExecutionProvider"

    def why_no_graph(self) -> str | None:
        if self.device.type != "cuda":
            return "it needs a CUDA device"
        if self.precision == "bf16":
            return "it runs in fp32 or fp16"
        return self._why_no_provider()

    def load(self, graph: bytes, example: Tensor) -> Network:
        made_by = [library("onnxruntime").__version__, torch.cuda.get_device_name(self.device)]
        key = value_digest([hashlib.sha256(graph).hexdigest(), list(example.shape), self.precision, made_by])
        if engine := graph_cache.fetch(key):
            try:
                return self._load_with(engine, graph, example)[0]
            except Exception:  # such as an engine of another TensorRT, whose version the provider hides
                pass
        network, engine = self._load_with(None, graph, example)
        graph_cache.keep(key, engine)
        return network

    def _load_with(self, engine: bytes | None, graph: bytes, example: Tensor) -> tuple[Network, bytes]:
        """The provider writes its files in place, so it gets a folder of its own, which is then packed."""
        with tempfile.TemporaryDirectory() as folder:
            if engine:
                zipfile.ZipFile(io.BytesIO(engine)).extractall(folder)
            on_device: dict[str, Any] = {"device_id": self.device.index or 0}
            options = on_device | {
                "trt_fp16_enable": self.precision == "fp16",
                "trt_layer_norm_fp32_fallback": True,  # its squares overflow in fp16
                "trt_engine_cache_enable": True,
                "trt_engine_cache_path": folder,
            }
            # CUDA's provider takes the operators that TensorRT lacks.
            providers = [(self.provider, options), ("CUDAExecutionProvider", on_device)]
            network = self._start(graph, example, providers)
            network(example)  # the engine may be built only now
            packed = io.BytesIO()
            with zipfile.ZipFile(packed, "w") as archive:
                for path in Path(folder).iterdir():
                    archive.write(path, path.name)
        return network, packed.getvalue()
