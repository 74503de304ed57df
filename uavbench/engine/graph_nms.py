"""Adding the choice of detections to an ONNX graph, so that a program that runs it needs no NMS."""

from typing import Any

from uavbench.config.schema import Fraction
from uavbench.engine.runtimes import library
from uavbench.store.records import StoredPart
from uavbench.util.decoding import Selection

DETECTION_NAMES = ("boxes", "scores", "labels")

# Each rule turns all_scores, (B, A, C), into `kept`, where the pairs that it drops have the score 0.
_RULES: dict[Selection, str] = {
    "nms": """
        by_class = Transpose <perm = [0, 2, 1]> (all_scores)
        survivors = NonMaxSuppression(all_boxes, by_class, most, iou, conf)
        surviving_scores = GatherND(by_class, survivors)
        shape = Shape(by_class)
        zeros = ConstantOfShape(shape)
        kept_by_class = ScatterND(zeros, survivors, surviving_scores)
        kept = Transpose <perm = [0, 2, 1]> (kept_by_class)
    """,
    "best-class": """
        is_best = Hardmax <axis = 2> (all_scores)
        kept = Mul(all_scores, is_best)
    """,
    "best-pairs": "kept = Identity(all_scores)",
}
_BEST_OF_THE_KEPT = """
    pairs = Flatten <axis = 1> (kept)
    best_scores, best = TopK(pairs, most)
    is_confident = Greater(best_scores, conf)
    scores = Where(is_confident, best_scores, zero)
    labels = Mod(best, classes)
    anchors = Div(best, classes)
    rows = Unsqueeze(anchors, last_axis)
    boxes = GatherND <batch_dims = 1> (all_boxes, rows)
"""


class GraphNms(StoredPart):
    """The thresholds that are fixed in an exported graph."""

    conf: Fraction
    iou: Fraction
    max_det: int


def add_nms(graph: Any, rule: Selection, settings: GraphNms) -> None:
    """Change the outputs from candidates to `boxes`, `scores` and `labels` of the best detections.

    Every image gets the same number of rows, by falling score. The rows that it does not need score 0.
    """
    onnx = library("onnx")
    batch, anchors, classes = graph.graph.output[1].type.tensor_type.shape.dim
    most = min(settings.max_det, anchors.dim_value * classes.dim_value)
    rows = f"{batch.dim_param or batch.dim_value}, {most}"
    ending = onnx.parser.parse_graph(f"""
        nms (float all_boxes, float all_scores)
            => (float[{rows}, 4] boxes, float[{rows}] scores, int64[{rows}] labels)
        <
            float[1] conf = {{{settings.conf:.9f}}}, float[1] iou = {{{settings.iou:.9f}}},
            int64[1] most = {{{most}}}, int64[1] classes = {{{classes.dim_value}}},
            float[1] zero = {{0.0}}, int64[1] last_axis = {{2}}
        >
        {{ {_RULES[rule]} {_BEST_OF_THE_KEPT} }}
    """)
    ending = onnx.compose.add_prefix_graph(ending, "nms/", rename_inputs=False, rename_outputs=False)
    for node in graph.graph.node:
        for names in (node.input, node.output):
            names[:] = [f"all_{name}" if name in DETECTION_NAMES else name for name in names]
    graph.graph.node.extend(ending.node)
    graph.graph.initializer.extend(ending.initializer)
    del graph.graph.output[:]
    graph.graph.output.extend(ending.output)
