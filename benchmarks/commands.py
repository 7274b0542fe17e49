"""Whole-process time and memory of `predict` and `check`, the timer's own cost, and a 1080p frame to its label.

python -m benchmarks.commands BUNDLE DATA
"""

import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import typer

from edgebean.bundle.reading import Bundle
from edgebean.evaluate.latency import interleaved_ms
from edgebean.runtime.machine import cpu_name
from edgebean.runtime.ort_runner import OrtRunner
from edgebean.runtime.preprocess import preprocess
from edgebean.runtime.timing import time_frames
from tests.loopback import run_sshd

RUNS = 5


def main(bundle: Path, data: Path) -> None:
    """DATA has train, val and test, with 128 photos or so in test."""
    photos = sorted(data.glob("test/*/*"))
    print(f"{cpu_name()}\n\n| Command | Seconds | Host, MB | Device, MB |\n|---|--:|--:|--:|")
    check = ("check", bundle, "--json", "--frames")
    row("`--help`", "--help")
    row("`predict`, one photo", "predict", bundle, photos[0])
    row(f"`predict`, {len(photos)} photos", "predict", bundle, data / "test")
    with tempfile.TemporaryDirectory() as folder, run_sshd(Path(folder, "board")) as board:
        os.environ["EDGEBEAN_HOME"] = str(Path(folder, "local"))
        row(f"`check`, {len(photos)} frames", *check, data / "test")
        row("with a baseline bundle", *check, data / "test", "--baseline", bundle)
        os.environ.update(board.environment())
        row("over ssh on loopback, first time", *check, data / "test", "--device", board.address, runs=1)
        row("over ssh on loopback, again", *check, data / "test", "--device", board.address)
        for count in (1_000, 10_000):
            row(f"`check`, {count:,} frames", *check, distinct_frames(photos, count, Path(folder, str(count))), runs=1)
    print(f"\nThe timer's own cost: {timer_cost_ms() * 1000:.2f} µs a frame")
    frame_to_label(Bundle(bundle), data, photos)


def row(name: str, *arguments: object, runs: int = RUNS) -> None:
    measured = []
    for _ in range(runs):
        with tempfile.NamedTemporaryFile("r") as usage:
            # GNU time, because a child's own figure would include the memory of this process, which it forks from.
            command = ["/usr/bin/time", "-o", usage.name, "-f", "%M", Path(sys.executable).with_name("edgebean")]
            start = time.perf_counter()
            output = subprocess.check_output([*command, *map(str, arguments)])
            measured.append((time.perf_counter() - start, int(usage.read()) * 1024 / 1e6))
    seconds, memory = np.median(measured, axis=0)
    device = f"{json.loads(output)['after']['peak_memory_mb']:.0f}" if "--json" in arguments else ""
    print(f"| {name} | {seconds:.2f} | {memory:.0f} | {device} |", flush=True)


def distinct_frames(photos: list[Path], count: int, folder: Path) -> Path:
    """Bytes after a JPEG's end give each copy its own hash, so nothing is spared by a cache."""
    small = [
        (photo.parent.name, cv2.imencode(".jpg", cv2.resize(cv2.imread(photo), (320, 240)))[1]) for photo in photos
    ]
    for number, (label, jpeg) in zip(range(count), itertools.cycle(small)):
        (folder / label).mkdir(parents=True, exist_ok=True)
        (folder / label / f"{number}.jpg").write_bytes(jpeg.tobytes() + f"{count} {number}".encode())
    return folder


def timer_cost_ms() -> float:
    """What the timer reports for a model that does nothing."""
    logits = np.zeros(3)
    frames = itertools.repeat(np.zeros((8, 8, 3), np.uint8))
    return float(np.median(time_frames(lambda _: logits, 8, frames, 0.2, 1)["inference"]))


def frame_to_label(bundle: Bundle, data: Path, photos: list[Path]) -> None:
    from benchmarks.peer_graphs import peer_graphs, session

    cv2.setNumThreads(1)
    frames = itertools.cycle([cv2.resize(cv2.imread(photo), (1920, 1080)) for photo in photos[:8]])
    size, ours = bundle.manifest.preprocessing.size, OrtRunner(bundle.read("cpu/model.onnx"))
    mean, spread = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])

    def usual(model) -> int:
        rgb = cv2.cvtColor(cv2.resize(next(frames), (224, 224)), cv2.COLOR_BGR2RGB)
        planes = ((rgb.astype(np.float32) / 255 - mean) / spread).transpose(2, 0, 1)
        return model.run(None, {"x": planes[None]})[0].argmax()

    with redirect_stdout(sys.stderr):
        work = {name: partial(usual, session(path)) for name, path in peer_graphs(data).items()}
    peers = list(work)
    work["edgebean"] = lambda: ours.run(preprocess(next(frames), size, bgr=True)).argmax()
    work["preprocessing"] = lambda: preprocess(next(frames), size, bgr=True)
    times = {name: np.median(each) for name, each in interleaved_ms(work, rounds=30).items()}
    best = min(peers, key=times.get)
    print(
        f"\nA 1080p frame to its label, one thread: edgebean {times['edgebean']:.2f} ms, of which preprocessing "
        f"{times['preprocessing']:.2f}; {best} {times[best]:.2f} ms; {times[best] / times['edgebean']:.2f}x"
    )


if __name__ == "__main__":
    typer.run(main)
