"""A transformer's layers, in the forms that ONNX Runtime runs fastest."""

from collections.abc import Iterator

import numpy as np

from edgebean.compress.graph import DQ, GraphEditor, Q

TANH_GELU_ERROR = 5e-4


def token_layers_as_gemm(graph: GraphEditor) -> None:
    """Left as MatMul and Add, ONNX Runtime joins the two into a Gemm of its own, which then runs in float."""
    shapes = graph.shapes()
    for product in graph.of_kind("MatMul"):
        tokens, weights = (graph.producer(name, DQ) for name in product.input)
        if tokens is None or weights is None or weights.input[0] not in graph.constants:
            continue
        depth, width = graph.constants[weights.input[0]].shape
        result, bias = product.output[0], []
        if add := graph.only_reader(result, "Add"):
            bias = [name for name in add.input if np.shape(graph.constants.get(name, 0)) == (width,)]
            result = add.output[0] if bias else result
        rows = graph.add(DQ, [graph.reshape(tokens.input[0], (-1, depth)), *tokens.input[1:]])
        turned = graph.add(DQ, [graph.constant(graph.constants[weights.input[0]].T), *weights.input[1:]], axis=0)
        output = graph.add("Gemm", [rows, turned, *bias], transB=1)
        if quantize := graph.only_reader(result, Q):
            output, result = graph.add(Q, [output, *quantize.input[1:]]), quantize.output[0]
        graph.redirect(result, graph.reshape(output, shapes[product.output[0]]))
    graph.nodes = graph.in_order()


def erf_gelus(graph: GraphEditor) -> Iterator[tuple[str, str]]:
    """The input and the output of each GELU, which PyTorch writes as x * (erf(x / sqrt 2) + 1) * 0.5."""
    for divide in graph.of_kind("Div"):
        if chain := graph.readers_in_turn(divide.output[0], "Erf", "Add", "Mul", "Mul"):
            _, add, gate, halve = chain
            numbers = [graph.constants.get(node.input[1], np.nan) for node in (divide, add, halve)]
            if divide.input[0] in gate.input and all(map(np.allclose, numbers, (2**0.5, 1, 0.5))):
                yield divide.input[0], halve.output[0]


def gelu_by_tanh(graph: GraphEditor) -> None:
    """GELU by tanh takes half the time of that by erf. It is used where a quantizer rounds far more coarsely."""

    def number(value: float) -> str:
        return graph.constant(np.float32(value))

    for x, result in erf_gelus(graph):
        if (quantize := graph.only_reader(result, Q)) and graph.scale_and_zero(quantize)[0] >= 4 * TANH_GELU_ERROR:
            # Spelt as ONNX Runtime knows it, so that it becomes one kernel.
            cubic = graph.add("Add", [x, graph.add("Mul", [graph.add("Pow", [x, number(3)]), number(0.044715)])])
            tanh = graph.add("Tanh", [graph.add("Mul", [cubic, number(np.sqrt(2 / np.pi))])])
            factors = graph.add("Mul", [x, number(0.5)]), graph.add("Add", [tanh, number(1)])
            quantize.input[0] = graph.add("Mul", factors)
    graph.nodes = graph.in_order()
