"""Each peer in float and in INT8: by ONNX Runtime's static quantization, and by NNCF for OpenVINO."""

import logging
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import timm
import torch
from onnxruntime import quantization
from onnxruntime.quantization import CalibrationMethod, QuantType

from benchmarks.peer_runtimes import OPENVINO, ORT, Runnable, session
from benchmarks.peer_training import PEERS, SIZE, SIZES, load_split, peer_cache, stem_of, trained_peer
from benchmarks.peer_ultralytics import ARCHITECTURE, export_yolo
from edgebean.evaluate.latency import interleaved_ms
from edgebean.runtime.files import write_whole

__all__ = ["Peer", "all_peers", "peer_graphs", "session"]

MOBILENET_V1, YOLO = "MobileNetV1", "YOLOv8n-cls"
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
# NNCF's preset and overflow fix: its defaults, and what its guide advises where those lose accuracy.
NNCF_SETTINGS = {
    "NNCF, defaults": ("performance", "first_layer_only"),
    "NNCF, mixed, 7-bit weights": ("mixed", "enable"),
}


@dataclass(frozen=True)
class Peer:
    family: str
    size: int
    precision: str
    model: Runnable
    trained: bool = True


class Batches(quantization.CalibrationDataReader):
    def __init__(self, inputs: np.ndarray) -> None:
        self._inputs = iter(inputs)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(({"x": pixels[None]} for pixels in self._inputs), None)


def all_peers(data: Path) -> list[Peer]:
    """All but the choice of settings is cached."""
    runtimes = (ORT, OPENVINO)
    peers = [peer for size in SIZES for peer in _timm_peers(data, size, runtimes)]
    source = _exported(peer_cache(data) / f"{ARCHITECTURE}.onnx", partial(export_yolo, _classes(data), SIZE))
    return [*peers, *_forms(YOLO, source, data, SIZE, runtimes, trained=False), _mobilenet_v1(data)]


def peer_graphs(data: Path) -> dict[str, Path]:
    """The timm peers at 224 for ONNX Runtime, by name."""
    peers = [*_timm_peers(data, SIZE, [ORT]), _mobilenet_v1(data)]
    return {f"{peer.family}, {peer.precision}" + ", untrained" * (not peer.trained): peer.model.path for peer in peers}


def _timm_peers(data: Path, size: int, runtimes) -> Iterator[Peer]:
    for family, backbone in PEERS.items():
        export = partial(_export, partial(trained_peer, backbone, data, size), size)
        source = _exported(peer_cache(data) / f"{stem_of(backbone, size)}.onnx", export)
        yield from _forms(family, source, data, size, runtimes)


def _mobilenet_v1(data: Path) -> Peer:
    export = partial(_export, partial(timm.create_model, "mobilenetv1_100", num_classes=_classes(data)), SIZE)
    source = _exported(peer_cache(data) / "mobilenetv1.onnx", export)
    return Peer(MOBILENET_V1, SIZE, "float", Runnable(source), trained=False)


def _classes(data: Path) -> int:
    return int(load_split(data / "val", size=SIZE)[1].max()) + 1


def _forms(family: str, source: Path, data: Path, size: int, runtimes, trained: bool = True) -> Iterator[Peer]:
    val = [part.numpy() for part in load_split(data / "val", size=size)]
    for runtime in runtimes:
        quantize, settings = (_quantized, SETTINGS) if runtime == ORT else (_quantized_by_nncf, NNCF_SETTINGS)
        if not trained:
            # Its ranges do not matter, and a histogram of them takes long.
            settings = [setting for setting in settings if not setting.startswith("Percentile")]
        candidates = {setting: Runnable(quantize(source, setting, data, size), runtime) for setting in settings}
        scores = {setting: model.correct(*val) if trained else 0 for setting, model in candidates.items()}
        best = _best_setting(candidates, scores, val[0][:1])
        print(f"{family} at {size}: {best}", file=sys.stderr)
        yield Peer(family, size, "float", Runnable(source, runtime), trained)
        yield Peer(family, size, "INT8", candidates[best], trained)


def _best_setting(candidates: dict[str, Runnable], scores: dict[str, int], batch: np.ndarray) -> str:
    """The fastest of those within one validation photo of the most accurate, on this CPU."""
    near = [setting for setting, score in scores.items() if score >= max(scores.values()) - 1]
    if len(near) == 1:
        return near[0]
    times = interleaved_ms({setting: partial(candidates[setting].load(), batch) for setting in near}, rounds=8)
    fastest = min(np.median(each) for each in times.values())
    return max((setting for setting in near if np.median(times[setting]) < 1.05 * fastest), key=scores.get)


def _export(create: Callable[[], torch.nn.Module], size: int, path: Path) -> None:
    example = (torch.zeros(1, 3, size, size),)
    torch.onnx.export(create().eval(), example, path, input_names=["x"], opset_version=17, dynamo=False)


def _exported(path: Path, export: Callable[[Path], None]) -> Path:
    if not path.exists():
        with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
            raw, clean = Path(folder, "raw.onnx"), Path(folder, "clean.onnx")
            export(raw)
            quantization.quant_pre_process(raw, clean, skip_symbolic_shape=True)
            write_whole(path, clean.read_bytes())
    return path


def _calibration_inputs(data: Path, size: int) -> np.ndarray:
    return load_split(data / "train", CALIBRATION_PHOTOS, size)[0].numpy()


def _quantized(source: Path, setting: str, data: Path, size: int) -> Path:
    path = source.with_name(f"{source.stem} {setting}.onnx")
    if not path.exists():
        logging.getLogger().setLevel(logging.ERROR)
        batches = Batches(_calibration_inputs(data, size))
        with tempfile.TemporaryDirectory() as folder:
            made = Path(folder, "int8.onnx")
            quantization.quantize_static(
                source, made, batches, per_channel=True, activation_type=QuantType.QUInt8, **SETTINGS[setting]
            )
            write_whole(path, made.read_bytes())
    return path


def _quantized_by_nncf(source: Path, setting: str, data: Path, size: int) -> Path:
    path = source.with_name(f"{source.stem} {setting}.xml")
    if not path.exists():
        import nncf
        import openvino

        preset, overflow_fix = NNCF_SETTINGS[setting]
        model = nncf.quantize(
            openvino.Core().read_model(source),
            nncf.Dataset(list(_calibration_inputs(data, size)[:, None])),
            preset=nncf.QuantizationPreset(preset),
            subset_size=CALIBRATION_PHOTOS,
            advanced_parameters=nncf.AdvancedQuantizationParameters(overflow_fix=nncf.OverflowFix(overflow_fix)),
        )
        with tempfile.TemporaryDirectory() as folder:
            openvino.save_model(model, Path(folder, "int8.xml"), compress_to_fp16=False)
            for suffix in (".bin", ".xml"):
                write_whole(path.with_suffix(suffix), Path(folder, f"int8{suffix}").read_bytes())
    return path
