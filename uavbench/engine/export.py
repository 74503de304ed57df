"""A model as an ONNX file, in float32, float16 or calibrated INT8."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from uavbench.config.backends import REFERENCE_RUNTIME
from uavbench.data.images import Image, to_input_size
from uavbench.detector import Detector
from uavbench.engine import backends, runtimes
from uavbench.engine.backends.agreement import BackendError, first_line, refusing, require_agreement
from uavbench.engine.backends.base import CANDIDATE_NAMES, Flat
from uavbench.engine.devices import CPU, to_input
from uavbench.engine.exported import ExportHeader
from uavbench.engine.graph_nms import add_nms
from uavbench.engine.predict import deployed, example_batch
from uavbench.engine.weights import HEADER_KEY
from uavbench.errors import InputError
from uavbench.util.files import atomic_write


def export(model: Detector, header: ExportHeader, path: Path, calibration: Iterable[Image] = ()) -> None:
    """Write a graph from `images`, (B, 3, H, W) RGB in [0, 1], to `boxes` and `scores`."""
    if model.has_own_decoding:
        raise InputError(
            "the model has a decode() of its own, which a file cannot hold; give it candidates() in its place"
        )
    flat, example = Flat(deployed(model).float()), example_batch(header.image_size, CPU)
    graph = _any_batch_graph(flat, example) if header.any_batch else _graph(flat, example)
    _require_agreement(graph, flat, example)
    if header.precision == "fp16":
        graph = _to_float16(graph)
    elif header.precision == "int8":
        graph = _to_int8(
            graph, (to_input_size(image, header.image_size, header.resize)[0] for image in calibration)
        )
    if header.nms:
        add_nms(graph, header.selection, header.nms)
    if not all(output.isfinite().all() for output in _run(graph, example)):
        raise BackendError(f"in {header.precision}, the graph's output is not finite")
    runtimes.library("onnx").helper.set_model_props(graph, {HEADER_KEY: header.model_dump_json()})
    with atomic_write(path) as file:
        file.write(graph.SerializeToString())


def _graph(flat: Flat, example: Tensor, *, any_batch: bool = False) -> Any:
    try:
        return runtimes.to_onnx(flat, example, CANDIDATE_NAMES, any_batch=any_batch)
    except torch.onnx.OnnxExporterError as error:
        raise BackendError(f"the model cannot be exported: {first_line(error)}") from error


def _any_batch_graph(flat: Flat, example: Tensor) -> Any:
    images = torch.cat([example, example.flip(2), example.flip(3)])  # they differ, so that a mix-up shows
    try:
        graph = _graph(flat, images[:2], any_batch=True)  # the exporter takes a size of 1 to be fixed
    except BackendError:
        # Some versions of torch refuse such a model, and others fix the size. Any other fault recurs here.
        graph = _graph(flat, images[:2])
    if not graph.graph.input[0].type.tensor_type.shape.dim[0].dim_param:
        raise BackendError(
            "the model's code fixes the batch size, as a loop over the images does; "
            "change that, or leave out --any-batch"
        )
    _require_agreement(graph, flat, images)
    return graph


@torch.no_grad()
def _require_agreement(graph: Any, flat: Flat, images: Tensor) -> None:
    require_agreement("the exported graph", flat.model, flat(images), _run(graph, images), CPU, "fp32")


def _run(graph: Any, example: Tensor) -> Sequence[Tensor]:
    with refusing(REFERENCE_RUNTIME):
        return backends.runtime(REFERENCE_RUNTIME, CPU).load(graph.SerializeToString(), example)(example)


def _convolutions(graph: Any) -> list[Any]:
    """Those of features. One that reads a softmax is Ultralytics' way to take a box side's expected value."""
    shares: set[str] = set()
    for node in graph.graph.node:
        if node.op_type == "Softmax" or (
            node.op_type in ("Transpose", "Reshape") and node.input[0] in shares
        ):
            shares.update(node.output)
    return [node for node in graph.graph.node if node.op_type == "Conv" and node.input[0] not in shares]


def _after_the_convolutions(graph: Any) -> list[str]:
    """The nodes that lead to no convolution. They compute positions and scores, which need float32."""
    feeding = {node.output[0] for node in _convolutions(graph)}
    later = []
    for node in reversed(graph.graph.node):
        if not feeding.isdisjoint(node.output):
            feeding.update(node.input)
        else:
            later.append(node.name)
    return later


def _to_float16(graph: Any) -> Any:
    convert = runtimes.library("onnxruntime.transformers.float16").convert_float_to_float16
    ir = runtimes.library("onnx_ir")
    with runtimes.quietly():
        halved = ir.from_proto(
            convert(graph, keep_io_types=True, node_block_list=_after_the_convolutions(graph))
        )
    halved.graph.sort()  # the converter appends its casts at the end
    return ir.to_proto(halved)


def _to_int8(graph: Any, images: Iterator[Image]) -> Any:
    """Quantise each convolution's input and weights. All else stays float32, so runtimes agree on it."""
    quantization = runtimes.library("onnxruntime.quantization")
    batches = (to_input(torch.from_numpy(image[np.newaxis]), CPU).contiguous().numpy() for image in images)
    inputs = ({"images": batch} for batch in batches)
    shapes = {tensor.name: tensor.dims for tensor in graph.graph.initializer}
    convolutions = [node for node in _convolutions(graph) if node.input[1] in shapes]
    # Depthwise ones gain nothing.
    chosen = [node.name for node in convolutions if shapes[node.input[1]][1] > 1]
    with tempfile.TemporaryDirectory() as folder, runtimes.quietly():
        quantization.quantize_static(
            graph,
            Path(folder, "int8.onnx"),
            SimpleNamespace(get_next=lambda: next(inputs, None)),
            op_types_to_quantize=["Conv"],
            nodes_to_quantize=chosen,
            per_channel=True,
            reduce_range=True,  # 7-bit weights: without VNNI, sums of 8-bit products saturate
            activation_type=quantization.QuantType.QUInt8,
            extra_options={"OpTypesToExcludeOutputQuantization": ["Conv"], "QuantizeBias": False},
        )
        return runtimes.library("onnx").load(Path(folder, "int8.onnx"))
