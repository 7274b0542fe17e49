"""What ONNX Runtime's NNAPI provider takes. The rules follow its builders, in `providers/nnapi/nnapi_builtin`."""

import numpy as np
from onnx import NodeProto

from edgebean.compile.mobile import quantizers_around
from edgebean.compress.graph import DQ, GraphEditor, Q, Shapes, attribute
from edgebean.profiles import Profile

# `GetQuantizedOpType` names these. Any other operator between DQ and Q goes to the CPU with them.
ON_INTEGERS = ("Add", "AveragePool", "Concat", "Conv", "Gemm", "MatMul", "Mul", "Reshape", "Transpose")
KEEP_THEIR_SCALE = ("AveragePool", "Reshape", "Transpose")
UNSUPPORTED_POOLING = ("ceil_mode", "count_include_pad", "storage_order")
MOST_DIMENSIONS = 4


def lower(graph: GraphEditor) -> None:
    """It takes MaxPool on bare integers only."""
    for pool in graph.of_kind("MaxPool"):
        if around := quantizers_around(graph, pool):
            (before,), after = around
            pool.input[0] = before.input[0]
            graph.redirect(after.output[0], pool.output[0])


def strays(graph: GraphEditor, _: Profile) -> list[str]:
    """One line for each operator that it would leave on the CPU."""
    shapes = graph.shapes()
    operators = (node for node in graph.in_order() if node.op_type not in (Q, DQ))
    return [f"{node.op_type}{why}" for node in operators if (why := _objection(graph, node, shapes)) is not None]


def _objection(graph: GraphEditor, node: NodeProto, shapes: Shapes) -> str | None:
    kind = node.op_type
    if kind not in (*ON_INTEGERS, "MaxPool"):
        return ""
    shape = shapes.get(node.output[0])
    if not shape or len(shape) > MOST_DIMENSIONS:
        return " with no fixed shape of up to four dimensions"
    if kind.endswith("Pool"):
        if option := next((name for name in UNSUPPORTED_POOLING if attribute(node, name)), None):
            return f" with {option}"
        if set(attribute(node, "dilations", [1])) != {1}:
            return " with dilation"
    if kind == "MaxPool":
        return None if graph.producer(node.input[0], Q, "MaxPool") else " that is not on bare integers"
    if not (around := quantizers_around(graph, node)):
        return " in float"
    before, after = around
    activations = [after, *(before[:1] if kind in ("Conv", "Gemm", "MatMul") else before)]
    ranges = [graph.scale_and_zero(each) for each in activations]
    if any(zero.dtype != np.uint8 or scale.size != 1 for scale, zero in ranges):
        return " whose activations are not uint8 with one scale"
    if kind in KEEP_THEIR_SCALE and ranges[0] != ranges[1]:
        return " that changes the scale"
    return _layer_objection(graph, node, before[1], shape) if kind in ("Conv", "Gemm", "MatMul") else None


def _layer_objection(graph: GraphEditor, node: NodeProto, weights: NodeProto, shape: list[int]) -> str | None:
    if (integers := graph.constants.get(weights.input[0])) is None:
        return " of two activations"
    scale, zero = graph.scale_and_zero(weights)
    if zero.dtype == np.int8 and zero.any():
        return " whose weights are not symmetric"
    if node.op_type == "Conv":
        is_grouped = attribute(node, "group", 1) > 1 and integers.shape[1] > 1
        if is_grouped and set(attribute(node, "dilations", [1])) != {1}:
            return " with both groups and dilation"
        return None if integers.ndim == 4 else " that is not 2-D"
    if scale.size > 1:
        return " with a scale for each channel"
    is_plain = (attribute(node, "transA", 0), attribute(node, "alpha", 1), attribute(node, "beta", 1)) == (0, 1, 1)
    return None if is_plain and len(shape) == 2 else " that is not a plain 2-D product"
