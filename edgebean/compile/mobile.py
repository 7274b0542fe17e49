"""Rewrites that leave only what a phone's accelerators take: static shapes, and Q/DQ around each operator."""

import numpy as np
import onnx
from onnx import NodeProto

from edgebean.compile.half import layer_norm_parts
from edgebean.compile.integer import quantize_biases
from edgebean.compile.tokens import erf_gelus, token_layers_as_gemm
from edgebean.compress.graph import DQ, GraphEditor, Q, Shapes, attribute
from edgebean.compress.simplify import optimized
from edgebean.runtime.preprocess import INPUT

# The first with LayerNormalization and Gelu as single operators.
FUSED_OPSET = 20
QUANTIZER_MOVERS = (
    "DoubleQDQPairsRemover",
    "MatMulAddFusion",
    "QDQPropagationTransformer",
    "TransposeOptimizer",
    "WeightBiasQuantization",
)
MOVES = ("MaxPool", "Pad", "Reshape", "Transpose")


def lower_for_phones(source: bytes) -> bytes:
    graph = _simplified(source)
    _dequantize_the_pixels(graph)
    shapes = graph.shapes()
    _averages_as_pools(graph, shapes)
    _flatten_as_reshape(graph, shapes)
    token_layers_as_gemm(graph)
    _dequantize_before_reshapes(graph)
    _quantize_gates(graph)
    _hard_gates_as_arithmetic(graph)
    _keep_integers_through_moves(graph)
    graph = GraphEditor(graph.to_bytes())
    quantize_biases(graph)
    return graph.to_bytes()


def quantizers_around(graph: GraphEditor, node: NodeProto) -> tuple[list[NodeProto], NodeProto] | None:
    """The DQ of each value that it computes with, and its Q, if it has them all. Then it runs on integers."""
    operands = node.input[:1] if node.op_type in (*MOVES, "Resize") else node.input
    before = [source for name in operands if (source := graph.producer(name, DQ))]
    after = graph.only_reader(node.output[0], Q)
    return (before, after) if after and len(before) == len(operands) else None


def _simplified(source: bytes) -> GraphEditor:
    """ONNX Runtime's first level of optimization folds the shape arithmetic, and writes standard operators only."""
    graph = GraphEditor(source)
    model = onnx.load_from_string(source)
    if layer_norm_parts(graph) or graph.of_kind("Erf"):
        model = onnx.version_converter.convert_version(model, FUSED_OPSET)
        model.ir_version = onnx.helper.find_min_ir_version_for(model.opset_import)
        model = onnx.load_from_string(_with_gelu(GraphEditor(model.SerializeToString())))
    model.graph.CopyFrom(onnx.load_from_string(optimized(model.SerializeToString(), without=QUANTIZER_MOVERS)).graph)
    return GraphEditor(model.SerializeToString())


def _with_gelu(graph: GraphEditor) -> bytes:
    """ONNX Runtime does not recognize its parts behind a DQ."""
    for x, result in erf_gelus(graph):
        graph.redirect(result, graph.add("Gelu", [x]))
    return graph.to_bytes()


def _dequantize_the_pixels(graph: GraphEditor) -> None:
    """The pixels are the first quantizer's own integers. NNAPI takes no integer input without its scale."""
    first = graph.first_quantizer()
    first.input[0] = graph.add("Transpose", [graph.add(DQ, [INPUT, *first.input[1:]])], perm=(0, 3, 1, 2))


def _averages_as_pools(graph: GraphEditor, shapes: Shapes) -> None:
    for node in graph.of_kind("GlobalAveragePool", "ReduceMean"):
        shape = shapes[node.input[0]]
        axes = graph.constants[node.input[1]] if len(node.input) > 1 else attribute(node, "axes", (2, 3))
        if len(shape) == 4 and {axis % 4 for axis in axes} == {2, 3} and attribute(node, "keepdims", 1):
            graph.redirect(node.output[0], graph.add("AveragePool", node.input[:1], kernel_shape=shape[2:]))
    for node in graph.of_kind("AveragePool"):
        if not any(attribute(node, "pads", ())):
            # With no padding it changes nothing, but NNAPI refuses it.
            for found in node.attribute:
                if found.name == "count_include_pad":
                    found.i = 0


def _flatten_as_reshape(graph: GraphEditor, shapes: Shapes) -> None:
    for node in graph.of_kind("Flatten"):
        graph.redirect(node.output[0], graph.reshape(node.input[0], shapes[node.output[0]]))


def _dequantize_before_reshapes(graph: GraphEditor) -> None:
    """On an NPU, integers go nowhere without their scale."""
    for node in graph.of_kind(DQ):
        if reshape := graph.producer(node.input[0], "Reshape"):
            values = graph.add(DQ, [reshape.input[0], *node.input[1:]])
            node.input[0] = graph.add(Q, [graph.add("Reshape", [values, reshape.input[1]]), *node.input[1:]])


def _quantize_gates(graph: GraphEditor) -> None:
    """SiLU and HardSwish are exported as x times a gate, and training has no quantizer between the two."""
    for node in graph.of_kind("Sigmoid", "HardSigmoid"):
        if graph.producer(node.input[0], DQ) and not graph.only_reader(node.output[0], Q):
            _requantize_output(graph, node, graph.constant(np.float32(1 / 255)), graph.constant(np.uint8(0)))


def _hard_gates_as_arithmetic(graph: GraphEditor) -> None:
    """NNAPI has no HardSigmoid. It is (x + 3) / 6 between 0 and 1, and a quantizer's range does the clipping."""

    def fixed(value: float) -> str:
        parts = np.full(1, 255, np.uint8), np.float32(value / 255), np.uint8(0)
        return graph.add(DQ, [graph.constant(part) for part in parts])

    for node in graph.of_kind("HardSigmoid"):
        if quantizers_around(graph, node):
            slope, offset = attribute(node, "alpha", 0.2), attribute(node, "beta", 0.5)
            shifted = graph.add("Add", [node.input[0], fixed(offset / slope)])
            span = graph.constant(np.float32(1 / slope / 255)), graph.constant(np.uint8(0))
            graph.redirect(node.output[0], graph.add("Mul", [_requantize(graph, shifted, *span), fixed(slope)]))


def _keep_integers_through_moves(graph: GraphEditor) -> None:
    for node in graph.in_order():
        source = graph.producer(node.input[0], DQ)
        if node.op_type in MOVES and source and not graph.only_reader(node.output[0], Q):
            _requantize_output(graph, node, *source.input[1:])


def _requantize_output(graph: GraphEditor, node: NodeProto, *scale_and_zero: str) -> None:
    readers = graph.readers(node.output[0])
    rounded = _requantize(graph, node.output[0], *scale_and_zero)
    for reader in readers:
        reader.input[:] = [rounded if name == node.output[0] else name for name in reader.input]


def _requantize(graph: GraphEditor, tensor: str, *scale_and_zero: str) -> str:
    return graph.add(DQ, [graph.add(Q, [tensor, *scale_and_zero]), *scale_and_zero])
