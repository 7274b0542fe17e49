"""A phone's target, without a phone: each graph's accuracy, and what the runner and adb add. About 40 s.

EDGEBEAN_TEST_ADB=... python -m benchmarks.android BUNDLE TEST_PHOTOS --target snapdragon-888

The runner is built for the host and reached through real adb and adbd, so each time here is the host's.
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import typer

from edgebean import api
from edgebean.bundle.manifest import FLOAT, graph_file
from edgebean.bundle.reading import Bundle, host_runner
from edgebean.check.frames import frames_in
from edgebean.check.latency import time_blocks
from edgebean.check.loading import load_model, profile_in
from edgebean.device.android.libraries import ONNX_RUNTIME
from edgebean.device.android.phone import Phone
from edgebean.device.connection import connect
from edgebean.runtime.ort_runner import session_options
from edgebean.runtime.preprocess import preprocess
from tests import fake_phone

ROUNDS, BLOCK_SECONDS, REPEATS = 60, 0.05, 3


def main(bundle: Path, photos: Path, target: str = "snapdragon-888") -> None:
    """TEST_PHOTOS has a folder for each class."""
    opened = Bundle(bundle)
    accuracy(opened, photos, target)
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        library = next(Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so.*"))
        aars = [fake_phone.write_aar(Path(folder, "whole.aar"), {ONNX_RUNTIME: library.read_bytes()})]
        with fake_phone.run_phone(Path(folder), patch) as phone:
            phone.set_properties({"ro.soc.model": profile_in(opened, target).chip})
            beside_onnx_runtime(opened, photos, target, phone.address, aars)
            repeat_checks(patch, bundle, frames=photos, target=target, device=phone.address, aars=aars, provider="cpu")


def accuracy(bundle: Bundle, photos: Path, target: str) -> None:
    labels, steps = bundle.manifest.labels, bundle.manifest.preprocessing
    frames = list(frames_in(photos, labels, None))
    inputs = [preprocess(frame.picture, steps.size, crop=steps.crop) for frame in frames]
    truth = [labels.index(str(frame.label)) for frame in frames]
    built = bundle.target(target)
    for file, model in [(graph_file(FLOAT), FLOAT), *((graph.file, graph.model) for graph in built.graphs)]:
        right = (host_runner(bundle.read(file), model).run_each(inputs).argmax(1) == truth).sum()
        print(f"{file}: {right}/{len(frames)} on the host")
    if built.simulation:
        print(built.simulation["summary"])


def beside_onnx_runtime(bundle: Bundle, photos: Path, target: str, address: str, aars: list[Path]) -> None:
    """Against the quickest direct call from Python, with its buffers bound, after the same preprocessing."""
    steps, frame = bundle.manifest.preprocessing, next(frames_in(photos, bundle.manifest.labels, None))
    with connect(address, aars) as session:
        model = load_model(session, "ours", bundle, profile_in(bundle, target), 1, "cpu")
        session.hold([frame])
        direct = onnxruntime.InferenceSession(bundle.read(model.graph.file), session_options())
        pixels = preprocess(frame.picture, steps.size, crop=steps.crop)[None]
        binding = direct.io_binding()
        binding.bind_cpu_input("pixels", pixels)
        binding.bind_output("logits")
        rounds = []
        for _ in range(ROUNDS):
            (ours,) = time_blocks(session, ["ours"], BLOCK_SECONDS)
            stamps = []
            for _ in ours.inference:
                start = time.perf_counter()
                preprocess(frame.picture, steps.size, crop=steps.crop)
                middle = time.perf_counter()
                direct.run_with_iobinding(binding)
                stamps.append((middle - start, time.perf_counter() - middle))
            rounds.append((ours.median("preprocess"), ours.median("inference"), *1000 * np.median(stamps, axis=0)))
    resizing, inference, opencv, directly = np.array(rounds).T
    ratio = np.median(inference / directly)
    print(f"Inference: runner {np.median(inference):.3f} ms, direct {np.median(directly):.3f} ms, {ratio - 1:+.1%}")
    print(f"Preprocessing: runner {np.median(resizing):.3f} ms, OpenCV {np.median(opencv):.3f} ms")


def repeat_checks(patch: pytest.MonkeyPatch, bundle: Path, **options: object) -> None:
    measuring, untimed = [], Phone.time

    def timed(*arguments: object) -> object:
        blocks = untimed(*arguments)
        measuring.append(sum(sum(block["preprocess"]) + sum(block["inference"]) for block in blocks) / 1000)
        return blocks

    patch.setattr(Phone, "time", timed)
    for number in range(1 + REPEATS):
        measuring.clear()
        start = time.perf_counter()
        result = api.check(bundle, fps=0, **options)
        added = time.perf_counter() - start - sum(measuring)
        print(
            f"{'Repeat' if number else 'First'} check of {result.agreement.count} frames: {sum(measuring):.2f} s "
            f"of measuring, {added:.2f} s more, {result.bytes_sent:,} bytes pushed"
        )


if __name__ == "__main__":
    typer.run(main)
