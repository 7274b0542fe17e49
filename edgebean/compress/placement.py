"""Where the quantizers go. NNCF's own choice suits OpenVINO, and would leave convolutions in float elsewhere."""

from collections.abc import Collection, Iterator
from typing import Any

from nncf.common.graph import NNCFGraph, NNCFGraphEdge, NNCFNode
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
ADDS = {"add", "iadd", "radd"}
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
        layers = [node for node in nncf_graph.topological_sort() if _kind(node) in (CONVOLUTION, LINEAR)]
        if self._scheme.symmetric:
            activations = QuantizerConfig(8, QuantizationScheme.SYMMETRIC, signedness_to_force=True)
            if {"softmax", "layer_norm"} <= {_kind(node) for node in nncf_graph.get_all_nodes()}:
                # In a transformer, the encoder's linear layers only: they are the ones that read tokens.
                layers = [
                    node for node in layers if _kind(node) == LINEAR and len(_input(nncf_graph, node).tensor_shape) > 2
                ]
            others = _skip_inputs(nncf_graph, layers)
        else:
            activations = QuantizerConfig(8, QuantizationScheme.ASYMMETRIC)
            others = _kernel_outputs(nncf_graph)
        for node in layers:
            add(WeightQuantizationInsertionPoint(node.node_name), weights, node)
        # At the producer, so that all who read a tensor see the same integers.
        for node in dict.fromkeys([*(_input(nncf_graph, layer).from_node for layer in layers), *others]):
            add(ActivationQuantizationInsertionPoint(node.node_name), activations, node)
        return setup


def _kernel_outputs(graph: NNCFGraph) -> Iterator[NNCFNode]:
    """ONNX Runtime runs a convolution or a pool on integers only if its output is quantized too.

    A transformer's residual stream is neither, so it stays in float.
    """
    yield from graph.get_input_nodes()
    for node in graph.topological_sort():
        if _kind(node) == CONVOLUTION:
            yield _after_clamp(graph, node)
        if _kind(node) in POOLS:
            yield node


def _skip_inputs(graph: NNCFGraph, layers: Collection[NNCFNode]) -> Iterator[NNCFNode]:
    """TensorRT fuses a residual add into the convolution before it only if the other input is quantized."""
    for node in graph.topological_sort():
        if _kind(node) in ADDS and len(edges := graph.get_input_edges(node)) == 2:
            sources = [edge.from_node for edge in edges]
            for branch, skip in (sources, sources[::-1]):
                if _kind(branch) == CONVOLUTION and branch in layers:
                    yield skip
                    break


def _input(graph: NNCFGraph, node: NNCFNode) -> NNCFGraphEdge:
    return graph.get_input_edge_by_port_id(node, 0)


def _after_clamp(graph: NNCFGraph, node: NNCFNode) -> NNCFNode:
    readers = graph.get_next_nodes(node)
    return readers[0] if len(readers) == 1 and _kind(readers[0]) in CLAMPS else node


def _kind(node: NNCFNode) -> str:
    return node.node_type.strip("_")
