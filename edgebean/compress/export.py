"""A network as a standard ONNX file that stands alone: uint8 pixels in, logits out, labels inside."""

import io
import json
import warnings

import numpy as np
import torch
from onnx import TensorProto, helper

from edgebean.bundle.manifest import Manifest
from edgebean.compress.graph import DQ, INPUT, OUTPUT, GraphEditor, Q, attribute
from edgebean.compress.rounding import Rounding
from edgebean.errors import InputError
from edgebean.train.network import PIXEL_CENTRE, Network

# The newest that TensorRT 8.2 reads, and the oldest with a scale for each channel.
OPSET = 13
NORMALIZED = "normalized"


def export(network: Network, manifest: Manifest) -> bytes:
    size = manifest.preprocessing.size
    graph = GraphEditor(_trace(network, size, manifest.recipe["backbone"]))
    _take_pixels(graph, size, network.pixel_scale)
    for_weights = [part for part in network.modules() if isinstance(part, Rounding) and part.scale.ndim]
    _store_weights_as_integers(graph, max((int(part.levels[1]) for part in for_weights), default=0))
    _drop_covered_clamps(graph)
    graph.model.graph.output[0].CopyFrom(
        helper.make_tensor_value_info(OUTPUT, TensorProto.FLOAT, (1, len(manifest.labels)))
    )
    helper.set_model_props(
        graph.model, {"labels": json.dumps(manifest.labels), "preprocessing": manifest.preprocessing.model_dump_json()}
    )
    return graph.to_bytes()


def _trace(network: Network, size: int, backbone: str) -> bytes:
    buffer = io.BytesIO()
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        try:
            torch.onnx.export(
                network.body.eval(),
                (torch.zeros(1, 3, size, size),),
                buffer,  # type: ignore[arg-type]
                input_names=[NORMALIZED],
                output_names=[OUTPUT],
                opset_version=OPSET,
                dynamo=False,
            )
        except torch.onnx.OnnxExporterError as error:
            cause = str(error).splitlines()[0]
            raise InputError(f"{backbone} cannot be written as ONNX: {cause}\nChoose another backbone.") from None
    return buffer.getvalue()


def _take_pixels(graph: GraphEditor, size: int, pixel_scale: float) -> None:
    graph.model.graph.input[0].CopyFrom(helper.make_tensor_value_info(INPUT, TensorProto.UINT8, (1, size, size, 3)))
    # TensorRT lets a uint8 input into Cast only.
    planes = graph.add("Transpose", [graph.add("Cast", [INPUT], to=TensorProto.FLOAT)], perm=(0, 3, 1, 2))
    centred = graph.add("Sub", [planes, graph.constant(np.float32(PIXEL_CENTRE))])
    graph.redirect(NORMALIZED, graph.add("Mul", [centred, graph.constant(np.float32(pixel_scale))]))


def _store_weights_as_integers(graph: GraphEditor, largest: int) -> None:
    """QuantizeLinear clips at 8 bits only, so the narrower range that training kept to is applied here."""
    for quantize in graph.of_kind(Q):
        if quantize.input[0] not in graph.constants:
            continue
        weights = graph.constants[quantize.input[0]]
        scale, _ = graph.scale_and_zero(quantize)
        integers = (
            np.rint(weights / scale.reshape(-1, *[1] * (weights.ndim - 1))).clip(-largest, largest).astype(np.int8)
        )
        (dequantize,) = graph.readers(quantize.output[0])
        dequantize.input[0] = graph.constant(integers)
        # A linear layer on tokens comes out as MatMul behind a Transpose, which would hide the integers from it.
        if (turn := graph.only_reader(dequantize.output[0], "Transpose")) and attribute(turn, "perm") == [1, 0]:
            turned = graph.add(DQ, [graph.constant(integers.T), *dequantize.input[1:]], axis=1)
            graph.redirect(turn.output[0], turned)


def _drop_covered_clamps(graph: GraphEditor) -> None:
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
