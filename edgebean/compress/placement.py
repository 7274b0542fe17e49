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
from nncf.torch.function_hook import get_hook_storage

from edgebean.compress.schemes import Scheme

CONVOLUTION, LINEAR = "conv2d", "linear"
# A range that starts at zero does their work, so they cost nothing.
CLAMPS = {"relu", "relu6", "hardtanh"}
ADDS = {"add", "iadd", "radd"}
POOLS = {"adaptive_avg_pool2d", "avg_pool2d"}
AVERAGES = {*POOLS, "mean"}
OTHER_ARITHMETIC = {"mul", "imul", "cat", "batch_norm", "sigmoid", "hardsigmoid", "hardswish", "silu", "gelu"}
# They pass integers on unchanged.
MOVES = {"flatten", "reshape", "view", "permute", "transpose", "contiguous", "dropout", "max_pool2d", "pad"}


class SchemeQuantization(MinMaxQuantization):
    def __init__(self, scheme: Scheme, **options: Any) -> None:
        super().__init__(**options)
        self._scheme = scheme
        # Each average, and the node whose scale it must keep.
        self._ties: dict[NNCFNode, NNCFNode] = {}

    def find_quantization_setup(self, model: object, nncf_graph: NNCFGraph) -> SingleConfigQuantizerSetup:
        scheme, graph, setup = self._scheme, nncf_graph, SingleConfigQuantizerSetup()

        def add(point: Any, config: QuantizerConfig, node: NNCFNode) -> None:
            setup.add_independent_quantization_point(SingleConfigQuantizationPoint(point, config, [node.node_name]))

        layers = [node for node in graph.topological_sort() if _kind(node) in (CONVOLUTION, LINEAR)]
        if scheme.symmetric:
            activations = QuantizerConfig(8, QuantizationScheme.SYMMETRIC, signedness_to_force=True)
            if _is_transformer(graph):
                layers = [node for node in layers if _reads_tokens(graph, node)]
            outputs = list(_skip_inputs(graph, layers))
        else:
            activations = QuantizerConfig(8, QuantizationScheme.ASYMMETRIC)
            outputs = list(_every_output(graph, layers) if scheme.throughout else _kernel_outputs(graph))
        fed = layers
        if scheme.throughout:
            fed = [layer for layer in layers if _source(graph, layer) not in outputs]
            averages = (node for node in outputs if _kind(node) in AVERAGES)
            self._ties = {node: source for node in averages if (source := _source(graph, node)) in outputs}
        for node in layers:
            # NNAPI's fully connected layer takes one scale.
            one_scale = scheme.throughout and _kind(node) == LINEAR and not _reads_tokens(graph, node)
            weights = QuantizerConfig(scheme.weight_bits, QuantizationScheme.SYMMETRIC, True, not one_scale, True)
            add(WeightQuantizationInsertionPoint(node.node_name), weights, node)
        # At the producer, so that all who read a tensor see the same integers.
        for node in dict.fromkeys([*(_input(graph, layer).from_node for layer in fed), *outputs]):
            add(ActivationQuantizationInsertionPoint(node.node_name), activations, node)
        return setup

    def apply(self, model: Any, *arguments: Any, **options: Any) -> Any:
        """NNAPI's average has one scale in and out, so training must see that."""
        quantized = super().apply(model, *arguments, **options)
        hooks = get_hook_storage(model.model)
        for pair in self._ties.items():
            average, source = (hooks.get_submodule(f"post_hooks.{node.node_name}__0.0") for node in pair)
            average.load_state_dict(source.state_dict())
        return quantized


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
            if _kind(source := _input(graph, node).from_node) in {*ADDS, *CLAMPS} and not _is_transformer(graph):
                yield source


def _every_output(graph: NNCFGraph, layers: Collection[NNCFNode]) -> Iterator[NNCFNode]:
    """In a transformer, only those of the layers: eight bits cannot hold the outliers of its residual stream."""
    yield from graph.get_input_nodes()
    others = () if _is_transformer(graph) else {*ADDS, *AVERAGES, *CLAMPS, *OTHER_ARITHMETIC}
    for node in graph.topological_sort():
        if node in layers or _kind(node) in others:
            yield _after_clamp(graph, node)


def _skip_inputs(graph: NNCFGraph, layers: Collection[NNCFNode]) -> Iterator[NNCFNode]:
    """TensorRT fuses a residual add into the convolution before it only if the other input is quantized."""
    for node in graph.topological_sort():
        if _kind(node) in ADDS and len(edges := graph.get_input_edges(node)) == 2:
            sources = [edge.from_node for edge in edges]
            for branch, skip in (sources, sources[::-1]):
                if _kind(branch) == CONVOLUTION and branch in layers:
                    yield skip
                    break


def _is_transformer(graph: NNCFGraph) -> bool:
    return {"softmax", "layer_norm"} <= {_kind(node) for node in graph.get_all_nodes()}


def _reads_tokens(graph: NNCFGraph, node: NNCFNode) -> bool:
    """Whether it is a linear layer of an encoder, and not the classifier."""
    return _kind(node) == LINEAR and len(_input(graph, node).tensor_shape) > 2


def _source(graph: NNCFGraph, node: NNCFNode) -> NNCFNode:
    """The node that computed the values which this one reads."""
    source = _input(graph, node).from_node
    return _source(graph, source) if _kind(source) in MOVES else source


def _input(graph: NNCFGraph, node: NNCFNode) -> NNCFGraphEdge:
    return graph.get_input_edge_by_port_id(node, 0)


def _after_clamp(graph: NNCFGraph, node: NNCFNode) -> NNCFNode:
    readers = graph.get_next_nodes(node)
    return readers[0] if len(readers) == 1 and _kind(readers[0]) in CLAMPS else node


def _kind(node: NNCFNode) -> str:
    return node.node_type.strip("_")
