"""Rewrites for backends that run the whole graph in uint8."""

import numpy as np

from edgebean.compress.graph import DQ, GraphEditor
from edgebean.runtime.preprocess import INPUT

# Leaves the other half of an int32 for the sum of products.
LARGEST_BIAS = 2**30


def read_pixels_as_quantized(graph: GraphEditor) -> None:
    """The pixels are the first quantizer's own integers, so the float steps before it can go."""
    graph.redirect(graph.first_quantizer().output[0], graph.add("Transpose", [INPUT], perm=(0, 3, 1, 2)))


def quantize_biases(graph: GraphEditor) -> None:
    for node in graph.of_kind("Conv", "Gemm"):
        source, weights = (graph.producer(name, DQ) for name in node.input[:2])
        if source is None or weights is None or len(node.input) < 3:
            continue
        bias = graph.constants[node.input[2]].astype(np.float64)
        input_scale, weight_scale = graph.constants[source.input[1]], graph.constants[weights.input[1]]
        # A dead channel's weights are nearly zero, and on their scale its bias would overflow.
        floor = np.abs(bias) / input_scale / LARGEST_BIAS
        safe_scale = np.maximum(weight_scale, floor if weight_scale.ndim else floor.max()).astype(np.float32)
        if (safe_scale != weight_scale).any():
            integers = graph.constants[weights.input[0]]
            shrink = (weight_scale / safe_scale).reshape(-1, *[1] * (integers.ndim - 1))
            weights.input[:2] = [graph.constant(np.rint(integers * shrink).astype(np.int8)), graph.constant(safe_scale)]
        scale = input_scale * safe_scale
        inputs = [np.rint(bias / scale).astype(np.int32), scale, np.zeros(scale.shape, np.int32)]
        node.input[2] = graph.add(DQ, [graph.constant(value) for value in inputs], axis=0)
