"""Exact rewrites that leave a traced graph with only the work that depends on the picture."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from edgebean.compress.graph import DQ, GraphEditor, Q, attribute
from edgebean.runtime.ort_runner import session_options
from edgebean.runtime.preprocess import INPUT


def optimized(graph: bytes, *, portable: bool = True, without: Sequence[str] = ()) -> bytes:
    """As ONNX Runtime rewrites it: with standard operators only, or else for this CPU."""
    with tempfile.TemporaryDirectory() as folder:
        options = session_options()
        options.log_severity_level = 4
        options.optimized_model_filepath = str(Path(folder, "optimized.onnx"))
        if portable:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"], disabled_optimizers=without)
        return Path(options.optimized_model_filepath).read_bytes()


def fold_constants(graph: GraphEditor) -> None:
    """Tracing leaves arithmetic on shapes and weights, which a phone's compiler may not take. Quantizers stay."""
    varying, needed = {INPUT}, set()
    for node in graph.in_order():
        if node.op_type in (Q, DQ) or (node.op_type != "Shape" and not varying.isdisjoint(node.input)):
            varying.update(node.output)
            needed.update(node.input)
    if not (fixed := sorted(needed - varying - graph.constants.keys() - {""})):
        return
    model = graph.as_model()
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, fixed))
    options = session_options()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    values = session.run(fixed, {INPUT: np.zeros(session.get_inputs()[0].shape, np.uint8)})
    graph.constants.update(zip(fixed, values, strict=True))
    graph.nodes = [node for node in graph.nodes if node.output[0] in varying]


def fold_padding(graph: GraphEditor) -> None:
    """TensorFlow's uneven padding is a step of its own in torch, which would run in float between integer kernels."""
    for convolution in graph.of_kind("Conv"):
        dequantize = graph.producer(convolution.input[0], DQ)
        quantize = None if dequantize is None else graph.producer(dequantize.input[0], Q)
        padding = graph.producer((quantize or convolution).input[0], "Pad")
        if padding is None or attribute(padding, "mode", b"constant") != b"constant":
            continue
        amounts = graph.constants[padding.input[1]].reshape(2, -1)
        if (
            amounts[:, :2].any()
            or amounts.min() < 0
            or any(graph.constants[name] for name in padding.input[2:] if name)
        ):
            continue
        source = padding.input[0]
        if quantize is not None and not _is_rounded_as(graph, source, quantize):
            source = graph.add(DQ, [graph.add(Q, [source, *quantize.input[1:]]), *quantize.input[1:]])
        pads = amounts[:, 2:].flatten() + attribute(convolution, "pads", [0] * 4)
        graph.replace(convolution, [source, *convolution.input[1:]], pads=pads.tolist())


def drop_covered_clamps(graph: GraphEditor) -> None:
    """Remove each ReLU or ReLU6 whose quantizer already clips at least as tightly."""
    for clamp in graph.of_kind("Relu", "Clip"):
        if (quantize := graph.only_reader(clamp.output[0], Q)) is None:
            continue
        scale, zero = graph.scale_and_zero(quantize)
        bounds = [graph.constants.get(name) for name in clamp.input[1:]] or [np.array(0), np.array(np.inf)]
        if len(bounds) != 2 or bounds[0] is None or bounds[1] is None:
            continue
        levels = np.iinfo(zero.dtype)
        if (
            np.rint(bounds[0] / scale) + int(zero) <= levels.min
            and np.rint(bounds[1] / scale) + int(zero) >= levels.max
        ):
            quantize.input[0] = clamp.input[0]


def _is_rounded_as(graph: GraphEditor, tensor: str, quantize: onnx.NodeProto) -> bool:
    earlier = graph.producer(tensor, DQ)
    return earlier is not None and graph.scale_and_zero(earlier) == graph.scale_and_zero(quantize)
