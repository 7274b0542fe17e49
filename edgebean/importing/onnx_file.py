"""An ONNX classifier from any framework, with channels first or last."""

import json
from ast import literal_eval
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper

from edgebean.errors import InputError
from edgebean.importing.labels import stored_labels
from edgebean.importing.source import NORMALIZATIONS, OnnxModel, Source
from edgebean.runtime.ort_runner import session_options

QUANTIZED = ("Quantize", "Dequantize", "QLinear", "Integer")
PROBE_SIZE = 224
HINT = (
    "Keras: 0..255 if the model rescales inside, as EfficientNet does; -1..1 for MobileNet; caffe for ResNet and VGG. "
    "PyTorch: mostly imagenet."
)


def onnx_source(path: Path) -> Source:
    model, session = _load(path)
    if any(mark in node.op_type for node in model.graph.node for mark in QUANTIZED):
        raise InputError(f"{path} is already quantized. Import the float model that it was made from.")
    inputs = session.get_inputs()
    shape = [side if isinstance(side, int) else None for side in inputs[0].shape] if len(inputs) == 1 else []
    channels_last = len(shape) == 4 and shape[1] != 3
    sides = set(shape[1:3] if channels_last else shape[2:])
    if len(shape) != 4 or 3 not in (shape[1], shape[3]) or len(sides) != 1 or shape[0] not in (1, None):
        found = ", ".join(f"{each.name} {each.shape}" for each in inputs)
        raise InputError(
            f"{path} takes {found}.\nExport it with one input, a square RGB picture: [1, 3, S, S] or [1, S, S, 3]."
        )
    dtype = {"tensor(float)": np.float32, "tensor(uint8)": np.uint8}.get(inputs[0].type)
    if dtype is None:
        raise InputError(f"{path} takes {inputs[0].type}. Export it in float32.")
    (fixed_size,) = sides

    def run(photo: np.ndarray) -> np.ndarray:
        photo = photo.transpose(0, 2, 3, 1) if channels_last else photo
        try:
            answer = session.run(None, {inputs[0].name: (photo.round() if dtype is np.uint8 else photo).astype(dtype)})
        except Exception as error:  # ONNX Runtime's errors share no base class.
            raise InputError(f"{path} cannot take {photo.shape[2]} pixels: {error}\nGive another --size.") from None
        if np.ndim(answer[0]) < 2 or np.size(answer[0]) != np.shape(answer[0])[1]:
            raise InputError(f"{path} answers with {np.shape(answer[0])}. A classifier gives one score for each class.")
        return answer[0].reshape(1, -1)

    def at_size(size: int) -> OnnxModel:
        return OnnxModel(_with_planar_input(model, inputs[0].name, size, channels_last), run)

    declared = session.get_outputs()[0].shape[1:]
    if len(declared) == 1 and isinstance(declared[0], int):
        outputs = declared[0]
    else:
        outputs = run(np.zeros((1, 3, fixed_size or PROBE_SIZE, fixed_size or PROBE_SIZE))).size
    metadata = {entry.key: _parsed(entry.value) for entry in model.metadata_props}
    known: dict[str, Any] = {"size": fixed_size} if fixed_size else {}
    if dtype is np.uint8:
        known |= NORMALIZATIONS["0..255"]
    if model.producer_name == "edgebean" and isinstance(metadata.get("preprocessing"), dict):
        known["crop"] = metadata["preprocessing"].get("crop")
    # One output is the score of the second of two classes.
    return Source("onnx", "onnx", max(2, outputs), at_size, stored_labels(metadata), known, HINT)


def _load(path: Path) -> tuple[onnx.ModelProto, onnxruntime.InferenceSession]:
    try:
        # onnx reads side files of weights from the model's own folder only.
        model = onnx.load(path, format="protobuf")
        options = session_options()
        options.log_severity_level = 4
        return model, onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    except Exception as error:  # Those of protobuf, onnx and ONNX Runtime share no base class.
        raise InputError(
            f"{path} cannot be read as ONNX: {str(error)[:300]}\n"
            "Copy it again, with its .data file if it has one. It must use standard operators, and be under 2 GB."
        ) from None


def _with_planar_input(source: onnx.ModelProto, name: str, size: int, channels_last: bool) -> onnx.ModelProto:
    model = onnx.ModelProto()
    model.CopyFrom(source)
    graph, planes = model.graph, f"{name}/planes"
    # Old exporters list the weights as inputs too, which would keep them from being constants.
    del graph.input[:], graph.value_info[:], graph.output[1:]
    graph.input.append(helper.make_tensor_value_info(planes, TensorProto.FLOAT, (1, 3, size, size)))
    order = (0, 2, 3, 1) if channels_last else (0, 1, 2, 3)
    graph.node.insert(0, helper.make_node("Transpose", [planes], [name], perm=order))
    model.ir_version = max(model.ir_version, 4)
    return model


def _parsed(text: str) -> Any:
    """Metadata is JSON, or a Python literal as Ultralytics writes it."""
    for parse in (json.loads, literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError):
            return parse(text)
    return text
