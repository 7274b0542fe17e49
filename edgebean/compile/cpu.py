"""ONNX Runtime on a CPU."""

from collections import Counter

import numpy as np
import onnx

from edgebean.bundle.manifest import Graph
from edgebean.compile.class_token import keep_class_token_only
from edgebean.compile.integer import quantize_biases, read_pixels_as_quantized
from edgebean.compile.stem import widen_stem
from edgebean.compile.tokens import gelu_by_tanh, token_layers_as_gemm
from edgebean.compress.graph import DQ, GraphEditor
from edgebean.compress.simplify import optimized
from edgebean.errors import QualityError
from edgebean.profiles import CPU, Profile

FLOAT_CONVOLUTIONS = ("Conv", "FusedConv", "NhwcConv", "NhwcFusedConv")
# Two products with a full uint8 activation must fit the int16 that x86 without VNNI adds them in.
LARGEST_WEIGHT = np.iinfo(np.int16).max // (2 * 255)


def graphs(profile: Profile) -> list[Graph]:
    return [Graph(file=f"{profile.name}/model.onnx", model=CPU, precision="int8")]


def lower(source: bytes, *_: object) -> bytes:
    graph = GraphEditor(source)
    read_pixels_as_quantized(graph)
    keep_class_token_only(graph)
    gelu_by_tanh(graph)
    token_layers_as_gemm(graph)
    quantize_biases(graph)
    widen_stem(graph)
    return graph.to_bytes()


def lint(compiled: bytes, *_: object) -> None:
    graph = GraphEditor(compiled)
    for node in graph.of_kind(DQ):
        weights = graph.constants.get(node.input[0])
        if weights is not None and weights.dtype == np.int8 and np.abs(weights.astype(int)).max() > LARGEST_WEIGHT:
            raise QualityError("The graph has 8-bit weights, which overflow on x86 without VNNI. Run `compress` again.")
    kernels = kernels_of(compiled)
    if in_float := sum(kernels[kind] for kind in FLOAT_CONVOLUTIONS):
        raise QualityError(
            f"ONNX Runtime would run {in_float} of {len(graph.of_kind('Conv'))} convolutions in float.\n"
            "Choose a backbone of plain convolutions, such as a MobileNet, a ResNet or an EfficientNet."
        )
    if in_float := kernels["Gemm"] + kernels["FusedGemm"]:
        raise QualityError(f"ONNX Runtime would run {in_float} linear layers in float. Choose another backbone.")


def kernels_of(graph: bytes) -> Counter[str]:
    """The operators that ONNX Runtime really runs, after its own optimizer."""
    return Counter(node.op_type for node in onnx.load_from_string(optimized(graph, portable=False)).graph.node)
