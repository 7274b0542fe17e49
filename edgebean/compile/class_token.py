"""A vision transformer's classifier reads one token, so its last block need not compute the others."""

import numpy as np
from onnx import NodeProto

from edgebean.compress.graph import DQ, GraphEditor, Q, Shapes, attribute

ELEMENTWISE = (Q, DQ, "Add", "Div", "Erf", "Mul", "Pow", "Relu", "Sqrt", "Sub", "Tanh")


def keep_class_token_only(graph: GraphEditor) -> None:
    """Walk back from where the first token is taken, through each node that treats tokens apart. It is exact."""
    shapes, nodes = graph.shapes(), graph.in_order()
    # For each node that will compute the first token alone, the token axis of each input that has one.
    narrowed: dict[str, dict[str, int]] = {}
    for node in reversed(nodes):
        if not all(name in shapes for name in (*node.input, *node.output) if name):
            continue
        if node.op_type == "Gather" and np.array_equal(graph.constants.get(node.input[1], -1), 0):
            rank = len(shapes[node.input[0]])
            narrowed[node.output[0]] = {node.input[0]: attribute(node, "axis", 0) % rank - rank}
            continue
        wanted = {narrowed.get(reader.output[0], {}).get(node.output[0]) for reader in graph.readers(node.output[0])}
        if len(wanted) == 1 and (axis := wanted.pop()) and (axes := _token_axes(node, axis, shapes)):
            narrowed[node.output[0]] = axes
            if node.op_type == "Reshape":
                shape = np.array(shapes[node.output[0]])
                shape[axis] = 1
                node.input[1] = graph.constant(shape)
    gathers = {node.output[0] for node in graph.of_kind("Gather")}
    for node in nodes:
        for name, axis in narrowed.get(node.output[0], {}).items():
            if node.op_type != "Gather" and (name not in narrowed or name in gathers):
                first = _first_token(graph, name, axis)
                node.input[:] = [first if each == name else each for each in node.input]


def _first_token(graph: GraphEditor, tensor: str, axis: int) -> str:
    if dequantize := graph.producer(tensor, DQ):  # Its reader must still see integers.
        return graph.add(DQ, [_first_token(graph, dequantize.input[0], axis), *dequantize.input[1:]])
    return graph.add("Slice", [tensor, *(graph.constant(np.array([each])) for each in (0, 1, axis))])


def _token_axes(node: NodeProto, axis: int, shapes: Shapes) -> dict[str, int]:
    """Where the tokens on the output's `axis`, counted from the end, lie in the inputs. Empty if they are mixed."""
    source, kind = node.input[0] if node.input else "", node.op_type
    if kind in ELEMENTWISE:
        return {name: axis for name in node.input if len(shapes[name]) >= -axis and shapes[name][axis] > 1}
    rank = len(shapes[node.output[0]])
    along_the_last = (kind == "Softmax" and attribute(node, "axis", -1) in (-1, rank - 1)) or (
        kind == "ReduceMean" and attribute(node, "axes") == [-1] and attribute(node, "keepdims", 1)
    )
    if (along_the_last and axis < -1) or (kind == "MatMul" and axis == -2 and node.input[1] != source):
        return {source: axis}
    if kind == "Transpose":
        return {source: attribute(node, "perm")[axis] - rank}
    if kind == "Reshape" and shapes[source][: rank + axis + 1] == shapes[node.output[0]][: rank + axis + 1]:
        return {source: rank + axis - len(shapes[source])}
    return {}
