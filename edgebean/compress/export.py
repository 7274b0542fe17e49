"""A network as a standard ONNX file that stands alone: uint8 pixels in, logits out, labels inside."""

import io
import json
import warnings

import numpy as np
import torch
from onnx import TensorProto, helper

from edgebean.bundle.manifest import Manifest
from edgebean.compress.graph import DQ, GraphEditor, Q, attribute
from edgebean.compress.rounding import Rounding
from edgebean.compress.simplify import drop_covered_clamps, fold_constants, fold_padding
from edgebean.errors import InputError
from edgebean.runtime.preprocess import INPUT, OUTPUT
from edgebean.train.network import PIXEL_CENTRE, Network

# The newest that TensorRT 8.2 reads, and the oldest with a scale for each channel.
OPSET = 13
NORMALIZED = "normalized"


def export(network: Network, manifest: Manifest) -> bytes:
    size = manifest.preprocessing.size
    graph = GraphEditor(trace(network.body, size, OPSET, manifest.recipe["backbone"]))
    _take_pixels(graph, size, network.pixel_scale)
    graph.model.graph.output[0].CopyFrom(
        helper.make_tensor_value_info(OUTPUT, TensorProto.FLOAT, (1, len(manifest.labels)))
    )
    fold_constants(graph)
    fold_padding(graph)
    for_weights = [part for part in network.modules() if isinstance(part, Rounding) and part.scale.ndim]
    _store_weights_as_integers(graph, max((int(part.levels[1]) for part in for_weights), default=0))
    drop_covered_clamps(graph)
    helper.set_model_props(
        graph.model, {"labels": json.dumps(manifest.labels), "preprocessing": manifest.preprocessing.model_dump_json()}
    )
    return graph.to_bytes()


def trace(model: torch.nn.Module, size: int, opset: int, backbone: str) -> bytes:
    buffer = io.BytesIO()
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        try:
            torch.onnx.export(
                model.eval(),
                (torch.zeros(1, 3, size, size),),
                buffer,  # type: ignore[arg-type]
                input_names=[NORMALIZED],
                output_names=[OUTPUT],
                opset_version=opset,
                dynamo=False,
            )
        except RuntimeError as error:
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
        if quantize.input[0] not in graph.constants or graph.constants[quantize.input[2]].dtype != np.int8:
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
