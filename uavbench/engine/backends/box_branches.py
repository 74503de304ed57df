"""Rewriting an OpenVINO graph so that it computes a box only where a class score is high enough.

A YOLO's head has a branch of convolutions that gives a box for every cell, which is up to a quarter of the
network's arithmetic. Decoding then drops nearly all of those boxes for their low scores. The rewritten graph
computes the scores first, and runs the same convolutions on the cells that are left and their neighbours.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from uavbench.engine.runtimes import library

Node = Any  # OpenVINO is an optional library, so its types cannot be named here

ROWS_AT_ONCE = 16  # each new number of rows makes OpenVINO compile kernels, so it is rounded up to this
_CELL_BY_CELL = {"Add", "Clamp", "Gelu", "HSwish", "Multiply", "Relu", "Sigmoid", "Swish"}


@dataclass(frozen=True)
class _Layer:
    """A convolution, and the operations after it that treat each cell alone, such as its activation."""

    convolution: Node
    steps: list[Node]

    @property
    def last(self) -> Node:
        return self.steps[-1] if self.steps else self.convolution

    @property
    def weights(self) -> Any:
        """(out, in, kernel, kernel)."""
        return self.convolution.input_value(1).get_node().data

    @property
    def kernel(self) -> int:
        return self.weights.shape[-1]


def with_thresholds(original: Any) -> Any | None:
    """Copy a graph from one image to (boxes, scores), and give it a threshold for each anchor as an input.

    The box of an anchor with no score above its threshold is then NaN. Returns None if the graph has no such
    branches. This assumes that the anchors go row by row from the finest level to the coarsest, and that each
    box needs only its own cell. The caller must test that.
    """
    if any(node.get_type_name() == "FakeQuantize" for node in original.get_ops()):
        return None  # folding its constants would turn INT8 back into float32
    model, ops = original.clone(), library("openvino.opset13")
    library("openvino.passes").ConstantFolding().run_on_model(model)
    if any(output.get_partial_shape().is_dynamic for node in model.get_ops() for output in node.outputs()):
        return None
    boxes, scores = map(_source, model.get_results())
    _, anchors, classes = scores.get_output_shape(0)
    # Ultralytics' models join the boxes and the scores once more, so the scores are taken from before that.
    sigmoids = [node for node in model.get_ordered_ops() if node.get_type_name() == "Sigmoid"]
    layouts = ([1, anchors, classes], [1, classes, anchors])
    sigmoid = next((node for node in reversed(sigmoids) if _shape(node) in layouts), None)
    if sigmoid is None:
        return None
    for_scores = _ancestors(sigmoid)
    starts = [
        node
        for node in _ancestors(boxes) - for_scores
        if _is_plain_convolution(node) and _source(node) in for_scores
    ]
    starts.sort(key=_cells, reverse=True)
    if sum(map(_cells, starts)) != anchors:
        return None
    thresholds = ops.parameter([anchors], np.float32, name="thresholds")
    best_scores = ops.reduce_max(sigmoid, [0, 2 if _shape(sigmoid) == layouts[0] else 1])
    is_wanted = ops.convert(ops.greater(best_scores, thresholds), np.float32)
    by_level = ops.variadic_split(is_wanted, 0, [_cells(start) for start in starts]).outputs()
    for layers, wanted in zip([_branch(start) for start in starts], by_level, strict=True):
        _rewrite(layers, wanted)
    model.add_parameters([thresholds])
    model.validate_nodes_and_infer_types()
    return model


def _shape(node: Node) -> list[int]:
    return list(node.get_output_shape(0))


def _source(node: Node) -> Node:
    return node.input_value(0).get_node()


def _readers(node: Node) -> set[Node]:
    return {reader.get_node() for reader in node.output(0).get_target_inputs()}


def _cells(convolution: Node) -> int:
    _, _, rows, columns = convolution.get_output_shape(0)
    return rows * columns


def _ancestors(node: Node) -> set[Node]:
    found, left = {node}, [node]
    while left:
        new = {value.get_node() for value in left.pop().input_values()} - found
        found |= new
        left += new
    return found


def _is_plain_convolution(node: Node) -> bool:
    """Whether it has fixed float32 weights and a square kernel, and keeps the size of the map."""
    if node.get_type_name() != "Convolution":
        return False
    weights, given = node.input_value(1).get_node(), node.get_attributes()
    if weights.get_type_name() != "Constant" or weights.data.dtype != np.float32 or weights.data.ndim != 4:
        return False
    *_, height, width = weights.data.shape
    return (
        height == width
        and height % 2 == 1
        and given["strides"] == given["dilations"] == [1, 1]
        and given["pads_begin"] == given["pads_end"] == [height // 2] * 2
    )


def _is_one_value_a_channel(node: Node) -> bool:
    """Whether it is a constant, such as a bias, that is the same in every cell."""
    return node.get_type_name() == "Constant" and all(side == 1 for side in _shape(node)[-2:])


def _layer(convolution: Node) -> _Layer:
    """Follow the operations after it, up to the last one that is all that the rest of the graph reads."""
    nodes, layer = [convolution], _Layer(convolution, [])
    while step := next(_steps_after(nodes), None):
        nodes.append(step)
        if all(_readers(node) <= set(nodes) for node in nodes[:-1]):
            layer = _Layer(convolution, nodes[1:])
    return layer


def _steps_after(nodes: list[Node]) -> Iterator[Node]:
    inside = set(nodes)
    for reader in set().union(*map(_readers, nodes)) - inside:
        others = {value.get_node() for value in reader.input_values()} - inside
        if reader.get_type_name() in _CELL_BY_CELL and all(map(_is_one_value_a_channel, others)):
            yield reader


def _branch(start: Node) -> list[_Layer]:
    layers = [_layer(start)]
    while len(readers := list(_readers(layers[-1].last))) == 1 and _is_plain_convolution(readers[0]):
        layers.append(_layer(readers[0]))
    return layers


def _neighbours(rows: int, columns: int, kernel: int) -> Any:
    """(cells, kernel * kernel) indices of the cells under the kernel. Padding is the cell after the last."""
    cells = np.arange(rows * columns, dtype=np.int32).reshape(rows, columns)
    padded = np.pad(cells, kernel // 2, constant_values=cells.size)
    return np.lib.stride_tricks.sliding_window_view(padded, (kernel, kernel)).reshape(cells.size, -1).copy()


def _indices(wanted: Node) -> Node:
    """The cells of a mask. Cell 0 is repeated to round their number up, so there is always one."""
    ops = library("openvino.opset13")
    cells = ops.reshape(ops.non_zero(ops.reshape(wanted, [-1], False), "i32"), [-1], False)
    step = np.int32(ROWS_AT_ONCE)
    spare = ops.subtract(step, ops.floor_mod(ops.shape_of(cells, "i32"), step))
    return ops.concat([cells, ops.broadcast(np.int32(0), spare)], 0)


def _steps_on_rows(layer: _Layer, product: Node) -> Node:
    """Move the layer's bias and activation from the convolution's maps to (cells, channels) rows."""
    ops = library("openvino.opset13")
    layer.convolution.output(0).replace(product.output(0))
    for step in layer.steps:
        for socket in step.inputs():
            source = socket.get_source_output().get_node()
            if source.get_type_name() == "Constant" and _shape(source):
                socket.replace_source_output(ops.constant(source.data.reshape(1, -1).copy()).output(0))
        step.validate_and_infer_types()
    return layer.last if layer.steps else product


def _rewrite(layers: list[_Layer], wanted: Node) -> None:
    """Turn each convolution into a matrix product over the cells that the wanted ones depend on."""
    ops = library("openvino.opset13")
    features = layers[0].convolution.input_value(0)
    _, channels, rows, columns = features.get_shape()
    cells, wanted = rows * columns, ops.reshape(wanted, [1, 1, rows, columns], False)
    table = ops.reshape(ops.transpose(features, [0, 2, 3, 1]), [cells, channels], False)
    branch_readers = layers[-1].last.output(0).get_target_inputs()
    for number, layer in enumerate(layers, 1):
        reach = sum(later.kernel // 2 for later in layers[number:])
        window = {"pads_begin": [reach] * 2, "pads_end": [reach] * 2, "kernel_shape": [2 * reach + 1] * 2}
        chosen = _indices(ops.max_pool(wanted, [1, 1], [1, 1], **window).output(0) if reach else wanted)
        weights = layer.weights
        matrix = weights.transpose(0, 2, 3, 1).reshape(len(weights), -1).copy()
        padded = ops.concat([table, ops.constant(np.zeros((1, weights.shape[1]), np.float32))], 0)
        patches = ops.gather(padded, ops.gather(_neighbours(rows, columns, layer.kernel), chosen, 0), 0)
        product = ops.matmul(ops.reshape(patches, [-1, matrix.shape[1]], False), matrix, False, True)
        # NaN marks the cells that are left out, so that any use of one shows.
        unknown = np.full((cells, len(weights)), np.nan, np.float32)
        table = ops.scatter_update(unknown, chosen, _steps_on_rows(layer, product), 0)
    maps = ops.transpose(ops.reshape(table, [1, rows, columns, -1], False), [0, 3, 1, 2])
    for reader in branch_readers:
        reader.replace_source_output(maps.output(0))
