"""Where the quantizers go. NNCF's own choice suits OpenVINO, and would leave convolutions in float elsewhere."""

from collections.abc import Iterator
from typing import Any

from nncf.common.graph import NNCFGraph, NNCFNode
from nncf.common.quantization.quantizer_setup import (
    ActivationQuantizationInsertionPoint,
    SingleConfigQuantizationPoint,
    SingleConfigQuantizerSetup,
    WeightQuantizationInsertionPoint,
)
from nncf.common.quantization.structs import QuantizationScheme, QuantizerConfig
from nncf.quantization.algorithms.min_max.algorithm import MinMaxQuantization

from edgebean.compress.schemes import Scheme

CONVOLUTION, LINEAR = "conv2d", "linear"
# A range that starts at zero does their work, so they cost nothing.
CLAMPS = {"relu", "relu6", "hardtanh"}
POOLS = {"adaptive_avg_pool2d", "avg_pool2d"}


class SchemeQuantization(MinMaxQuantization):
    def __init__(self, scheme: Scheme, **options: Any) -> None:
        super().__init__(**options)
        self._scheme = scheme

    def find_quantization_setup(self, model: object, nncf_graph: NNCFGraph) -> SingleConfigQuantizerSetup:
        setup = SingleConfigQuantizerSetup()

        def add(point: Any, config: QuantizerConfig, node: NNCFNode) -> None:
            setup.add_independent_quantization_point(SingleConfigQuantizationPoint(point, config, [node.node_name]))

        weights = QuantizerConfig(self._scheme.weight_bits, QuantizationScheme.SYMMETRIC, True, True, narrow_range=True)
        activations = QuantizerConfig(8, QuantizationScheme.ASYMMETRIC)
        for node in nncf_graph.topological_sort():
            if _kind(node) in (CONVOLUTION, LINEAR):
                add(WeightQuantizationInsertionPoint(node.node_name), weights, node)
        for node in dict.fromkeys(_quantized_outputs(nncf_graph)):
            add(ActivationQuantizationInsertionPoint(node.node_name), activations, node)
        return setup


def _quantized_outputs(graph: NNCFGraph) -> Iterator[NNCFNode]:
    """A convolution is an integer kernel only if both its input and its output are quantized.

    In a transformer this quantizes the inputs of the linear layers, and leaves the residual stream in float.
    """
    yield from graph.get_input_nodes()
    for node in graph.topological_sort():
        if _kind(node) in (CONVOLUTION, LINEAR):
            yield graph.get_input_edge_by_port_id(node, 0).from_node
        if _kind(node) == CONVOLUTION:
            yield _after_clamp(graph, node)
        if _kind(node) in POOLS:
            yield node


def _after_clamp(graph: NNCFGraph, node: NNCFNode) -> NNCFNode:
    readers = graph.get_next_nodes(node)
    return readers[0] if len(readers) == 1 and _kind(readers[0]) in CLAMPS else node


def _kind(node: NNCFNode) -> str:
    return node.node_type.strip("_")
