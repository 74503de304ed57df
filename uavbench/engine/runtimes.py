"""ONNX: making a graph from a module, and running one in ONNX Runtime or OpenVINO."""

import contextlib
import copy
import importlib
import importlib.util
import io
import logging
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.dlpack import from_dlpack

from uavbench.config.catalog import missing_library
from uavbench.config.schema import Precision
from uavbench.engine.devices import synchronize
from uavbench.errors import InputError

Network = Callable[[Tensor], Sequence[Tensor]]

OPSET = 18
MAX_STREAMS = 8
_OPENVINO_TYPES = {"fp32": "f32", "bf16": "bf16", "fp16": "f16"}


def library(name: str) -> ModuleType:
    """Import a library of the `export` extra. Two of them report to their makers unless told not to."""
    if message := missing_library(name.partition(".")[0]):
        raise InputError(message)
    os.environ |= {"OPENVINO_TELEMETRY_OPTOUT": "1", "ORT_DISABLE_TELEMETRY": "1"}
    module = importlib.import_module(name)
    if name == "onnxruntime":
        module.disable_telemetry_events()  # on Windows, the variable does not cover all
    return module


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Exporters log every step, some of it to stdout, which must stay clear for --json."""
    logging.disable(logging.ERROR)
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            contextlib.redirect_stdout(io.StringIO()),
            contextlib.redirect_stderr(io.StringIO()),
        ):
            yield
    finally:
        logging.disable(logging.NOTSET)


def to_onnx(module: nn.Module, example: Tensor, output_names: Sequence[str] | None = None) -> Any:
    """The module's graph, for inputs of the example's shape."""
    library("onnxscript")
    with quietly(), torch.no_grad():
        program = torch.onnx.export(
            copy.deepcopy(module).float().eval(),  # tracing must leave nothing behind in the model
            (example.float().contiguous(),),
            input_names=["images"],
            output_names=output_names,
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    graph = program.model_proto
    # The exporter notes source lines and their paths, which are no business of whoever gets the file.
    body = graph.graph
    for part in (body, *body.node, *body.input, *body.output, *body.value_info, *body.initializer):
        part.ClearField("metadata_props")
    return graph


def why_unavailable(runtime: str, device: torch.device, precision: Precision) -> str | None:
    if message := missing_library(runtime):
        return message
    if runtime == "openvino":
        if device.type != "cpu":
            return "it runs on --device cpu"
        if precision == "fp32":
            return None
        offered = library("openvino").Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        return None if precision.upper() in offered else f"this processor does not compute in {precision}"
    if precision != "fp32":
        return "it takes its precision from the graph; export one with --precision fp16"
    if device.type != "cpu" and _provider(device) not in library("onnxruntime").get_available_providers():
        return f"the installed onnxruntime does not run on {device.type}; onnxruntime-gpu runs on CUDA"
    return None


def images_at_once(runtime: str) -> int:
    """For a long job. OpenVINO gets more from its cores with an image for each than by sharing one."""
    return min(torch.get_num_threads(), MAX_STREAMS) if runtime == "openvino" else 1


def load(
    runtime: str, graph: bytes, device: torch.device, precision: Precision = "fp32", images: int = 1
) -> Network:
    """A graph for one image, to run on so many at once, with as many threads as PyTorch has."""
    return _openvino(graph, precision, images) if runtime == "openvino" else _onnxruntime(graph, device)


def _openvino(graph: bytes, precision: Precision, streams: int) -> Network:
    core = library("openvino").Core()
    options = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": _OPENVINO_TYPES[precision],  # by default it would take bf16 where it can
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),
        "NUM_STREAMS": streams,
        "ENABLE_CPU_PINNING": False,
    }
    compiled = core.compile_model(core.read_model(graph), "CPU", options)
    requests = [compiled.create_infer_request() for _ in range(streams)]

    def run(images: Tensor) -> list[Tensor]:
        batch = images.contiguous().numpy()
        for index, request in enumerate(requests):
            request.start_async(batch[index : index + 1], share_inputs=True)
        for request in requests:
            request.wait()
        parts = zip(*(request.output_tensors for request in requests), strict=True)
        return [torch.from_numpy(np.concatenate([tensor.data for tensor in part])) for part in parts]

    return run


def _provider(device: torch.device) -> str:
    return f"{device.type.upper()}ExecutionProvider"


def _onnxruntime(graph: bytes, device: torch.device) -> Network:
    runtime = library("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
    options.add_session_config_entry("session.force_spinning_stop", "1")  # leave the cores to NMS
    index = device.index or 0
    provider = (_provider(device), {"device_id": index} if device.type == "cuda" else {})
    session = runtime.InferenceSession(graph, options, providers=[provider])
    if _provider(device) not in session.get_providers():  # it falls back to the CPU by itself
        raise RuntimeError(f"onnxruntime could not start on {device}")

    def run(images: Tensor) -> list[Tensor]:
        # Bound by address, so that on a GPU nothing passes through the host.
        images, binding = images.contiguous(), session.io_binding()
        binding.bind_input("images", device.type, index, "float32", tuple(images.shape), images.data_ptr())
        for output in session.get_outputs():
            binding.bind_output(output.name, device.type, index)
        synchronize(device)
        session.run_with_iobinding(binding)
        return [from_dlpack(output).clone() for output in binding.get_outputs()]

    return run
