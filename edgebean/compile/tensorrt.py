"""TensorRT: explicit Q/DQ in INT8, with an FP16 graph beside it."""

from collections.abc import Iterator

import numpy as np
from onnx import NodeProto, TensorProto

from edgebean.bundle.manifest import FLOAT, Graph
from edgebean.compile.half import layer_norm_parts, to_half
from edgebean.compress.graph import DQ, GraphEditor, Q, attribute
from edgebean.errors import QualityError, listing
from edgebean.profiles import Profile
from edgebean.runtime.preprocess import INPUT
from edgebean.runtime.trt_builder import KEEP_FP32
from edgebean.runtime.versions import version_of

UINT8_INPUT_SINCE = (8, 5)
# Older ones take the precision from the builder's flags, so they get the plain float graph.
TYPED_GRAPHS_SINCE = (10, 0)
NEWEST_OPSET = {(8, 5): 13, (8, 6): 16}
OPERATORS_SINCE = {"HardSwish": (8, 5), "LayerNormalization": (8, 6)}


def graphs(profile: Profile) -> list[Graph]:
    half = Graph(file=f"{profile.name}/model.fp16.onnx", model=FLOAT, precision="fp16")
    return (
        [Graph(file=f"{profile.name}/model.onnx", model="tensorrt", precision="int8"), half] if profile.int8 else [half]
    )


def lower(source: bytes, profile: Profile, precision: str) -> bytes:
    graph = GraphEditor(source)
    oldest, newest = map(version_of, profile.tensorrt)
    if oldest < UINT8_INPUT_SINCE:
        graph.model.graph.input[0].type.tensor_type.elem_type = TensorProto.FLOAT
        graph.redirect(graph.readers(INPUT)[0].output[0], INPUT)
    fragile = layer_norm_parts(graph)
    for node in fragile:
        node.name = KEEP_FP32 + node.name
    if precision == "int8":
        _quantize_weights_in_the_graph(graph)
    elif newest >= TYPED_GRAPHS_SINCE:
        to_half(graph, {node.output[0] for node in fragile})
    return graph.to_bytes()


def lint(compiled: bytes, profile: Profile) -> None:
    graph = GraphEditor(compiled)
    faults = [
        *_version_faults(graph, profile),
        *_quantizer_faults(graph, profile),
        *_placement_faults(graph),
        *_half_faults(graph),
    ]
    if faults:
        raise QualityError(
            f"TensorRT would refuse this graph for {profile.name}, or run it wrongly:\n"
            f"{listing(dict.fromkeys(faults), 8)}\n"
            "Run `compress` again for this target, or choose another backbone."
        )


def _quantize_weights_in_the_graph(graph: GraphEditor) -> None:
    """Float weights behind a Q/DQ pair are the one form that every TensorRT reads."""
    for node in graph.of_kind(DQ):
        if (integers := graph.constants.get(node.input[0])) is not None:
            axis = attribute(node, "axis", 0)
            scale = graph.constants[node.input[1]].reshape([-1 if each == axis else 1 for each in range(integers.ndim)])
            node.input[0] = graph.add(Q, [graph.constant(integers * scale), *node.input[1:]], axis=axis)


def _version_faults(graph: GraphEditor, profile: Profile) -> Iterator[str]:
    name, oldest = profile.tensorrt[0], version_of(profile.tensorrt[0])
    opset = graph.model.opset_import[0].version
    if any(oldest < before and opset > most for before, most in NEWEST_OPSET.items()):
        yield f"opset {opset} is too new for TensorRT {name}"
    for kind, since in OPERATORS_SINCE.items():
        if oldest < since and graph.of_kind(kind):
            yield f"TensorRT {name} has no {kind}"
    if graph.model.graph.input[0].type.tensor_type.elem_type == TensorProto.UINT8:
        if oldest < UINT8_INPUT_SINCE:
            yield f"TensorRT {name} takes no uint8 input"
        if any(reader.op_type != "Cast" for reader in graph.readers(INPUT)):
            yield "a uint8 input must go straight into Cast"


def _quantizer_faults(graph: GraphEditor, profile: Profile) -> Iterator[str]:
    for node in graph.of_kind(Q, DQ):
        if not profile.int8:
            yield f"{profile.name} has no INT8"
        if len(node.input) < 3 or not {*node.input[1:]} <= graph.constants.keys():
            yield f"{node.name} needs a constant scale and zero point"
            continue
        scale, zero = graph.scale_and_zero(node)
        if zero.dtype == np.int32:
            yield f"{node.name} dequantizes int32; a bias must stay float"
        elif zero.dtype != np.int8 or zero.any():
            # TensorRT reads a uint8 zero point as int8 and clips half the range.
            yield f"the zero point of {node.name} must be int8 and 0"
        if not (np.isfinite(scale) & (scale > 0)).all():
            yield f"the scale of {node.name} must be finite and positive"
        quantize = graph.producer(node.input[0], Q)
        if quantize is not None and not np.array_equal(graph.constants.get(quantize.input[1], 0), scale):
            yield f"{node.name} and its QuantizeLinear must share one scale"
        weights = graph.constants.get((quantize or node).input[0])
        if weights is None and scale.size != 1:
            yield f"the activation at {node.name} must have one scale"
        if weights is not None and node.op_type == DQ:
            for reader in graph.readers(node.output[0]):
                axis = int(reader.op_type == "MatMul" or (reader.op_type == "Gemm" and not attribute(reader, "transB")))
                if scale.shape != weights.shape[axis : axis + 1] or attribute(node, "axis", 1) != axis:
                    yield f"the weights of {reader.name} must have one scale for each output channel"


def _placement_faults(graph: GraphEditor) -> Iterator[str]:
    def is_quantized(node: NodeProto | None) -> bool:
        return node is not None and graph.producer(node.input[1], DQ) is not None

    is_transformer = bool(graph.of_kind("Softmax") and layer_norm_parts(graph))
    for add in graph.of_kind("Add"):
        if any(name in graph.constants for name in add.input):
            continue
        quantized_inputs = any(graph.producer(name, DQ) for name in add.input)
        if is_transformer and quantized_inputs:
            yield f"{add.name} is quantized, which ruins a transformer's accuracy"
        if (
            not is_transformer
            and not quantized_inputs
            and any(is_quantized(graph.producer(name, "Conv")) for name in add.input)
        ):
            yield f"the skip input of {add.name} must be quantized, or the add runs in float between two reformats"
    if is_transformer and any(map(is_quantized, graph.of_kind("Conv"))):
        yield "in a transformer, only the encoder's linear layers may be quantized"


def _half_faults(graph: GraphEditor) -> Iterator[str]:
    types = graph.types()
    for node in layer_norm_parts(graph):
        if types.get(node.output[0]) != TensorProto.FLOAT or not node.name.startswith(KEEP_FP32):
            yield f"{node.name} is part of a LayerNorm, and must be kept in FP32"
    if any(value.dtype == np.float16 and not np.isfinite(value).all() for value in graph.constants.values()):
        yield "a weight is too large for FP16"
