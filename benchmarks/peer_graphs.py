"""Each peer as ONNX: in float, and after ONNX Runtime's static quantization at its best settings."""

import logging
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import timm
import torch
from onnxruntime import quantization
from onnxruntime.quantization import CalibrationMethod, QuantType

from benchmarks.peer_training import PEERS, SIZE, load_split, peer_cache, trained_peer
from edgebean.evaluate.latency import interleaved_ms
from edgebean.runtime.files import write_whole
from edgebean.runtime.ort_runner import session_options

CALIBRATION_PHOTOS = 48
SETTINGS = {
    f"{method.name}, {bits}-bit weights, {operators}": {
        "calibrate_method": method,
        "reduce_range": bits == 7,
        "op_types_to_quantize": None if operators == "all operators" else ["Conv", "Gemm"],
    }
    for method, bits, operators in [
        (CalibrationMethod.MinMax, 8, "all operators"),
        (CalibrationMethod.MinMax, 7, "all operators"),
        (CalibrationMethod.Percentile, 8, "all operators"),
        (CalibrationMethod.Percentile, 7, "all operators"),
        (CalibrationMethod.MinMax, 7, "weighted operators only"),
    ]
}


class Batches(quantization.CalibrationDataReader):
    def __init__(self, inputs: np.ndarray) -> None:
        self._inputs = iter(inputs)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(({"x": pixels[None]} for pixels in self._inputs), None)


def session(path: Path, threads: int = 1) -> onnxruntime.InferenceSession:
    options = session_options(threads)
    # An idle session's spinning threads would take a core from the next one to be timed.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def correct(path: Path, inputs: np.ndarray, classes: np.ndarray) -> int:
    model = session(path)
    name = model.get_inputs()[0].name
    return sum(int(model.run(None, {name: x[None]})[0].argmax() == y) for x, y in zip(inputs, classes, strict=True))


def peer_graphs(data: Path) -> dict[str, Path]:
    """The files by the name that each has in the table. All but the choice of settings is cached."""
    folder = peer_cache(data)
    val = [part.numpy() for part in load_split(data / "val")]
    graphs = {}
    for name, backbone in PEERS.items():
        graphs[f"{name}, float"] = source = folder / f"{backbone}.onnx"
        if not source.exists():
            _export(trained_peer(backbone, data), source)
        candidates = {setting: _quantized(source, setting, data) for setting in SETTINGS}
        best = _best_setting(candidates, *val)
        print(f"{name}: {best}", file=sys.stderr)
        graphs[f"{name}, INT8"] = candidates[best]
    graphs["MobileNetV1, float, untrained"] = untrained = folder / "mobilenetv1.onnx"
    if not untrained.exists():
        _export(timm.create_model("mobilenetv1_100", num_classes=int(val[1].max()) + 1).eval(), untrained)
    return graphs


def _best_setting(candidates: dict[str, Path], inputs: np.ndarray, classes: np.ndarray) -> str:
    """The fastest of those within one validation photo of the most accurate, on this CPU."""
    scores = {setting: correct(path, inputs, classes) for setting, path in candidates.items()}
    near = [setting for setting, score in scores.items() if score >= max(scores.values()) - 1]
    runs = {setting: partial(session(candidates[setting]).run, None, {"x": inputs[:1]}) for setting in near}
    times = interleaved_ms(runs, rounds=10)
    fastest = min(np.median(each) for each in times.values())
    return max((setting for setting in near if np.median(times[setting]) < 1.05 * fastest), key=scores.get)


def _export(model: torch.nn.Module, path: Path) -> None:
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        raw, clean = Path(folder, "raw.onnx"), Path(folder, "clean.onnx")
        torch.onnx.export(
            model, (torch.zeros(1, 3, SIZE, SIZE),), raw, input_names=["x"], opset_version=17, dynamo=False
        )
        quantization.quant_pre_process(raw, clean, skip_symbolic_shape=True)
        write_whole(path, clean.read_bytes())


def _quantized(source: Path, setting: str, data: Path) -> Path:
    path = source.with_name(f"{source.stem} {setting}.onnx")
    if not path.exists():
        logging.getLogger().setLevel(logging.ERROR)
        inputs = load_split(data / "train", most=CALIBRATION_PHOTOS)[0].numpy()
        with tempfile.TemporaryDirectory() as folder:
            made = Path(folder, "int8.onnx")
            quantization.quantize_static(
                source, made, Batches(inputs), per_channel=True, activation_type=QuantType.QUInt8, **SETTINGS[setting]
            )
            write_whole(path, made.read_bytes())
    return path
