"""`predict` on a folder beside Pillow with timm's transform and ONNX Runtime, and a 1080p frame to its label.

python -m benchmarks.predicting BUNDLE DATA
"""

import itertools
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
import timm
import torch
import typer
from PIL import Image

from benchmarks.copies import copy_of
from benchmarks.peer_graphs import peer_graphs
from benchmarks.peer_training import SIZE
from edgebean import api
from edgebean.bundle.reading import Bundle
from edgebean.evaluate.latency import interleaved_ms
from edgebean.runtime.machine import cpu_name
from edgebean.runtime.ort_runner import OrtRunner, session_options
from edgebean.runtime.preprocess import preprocess
from edgebean.runtime.timing import time_frames

CORES = len(os.sched_getaffinity(0))
PHONE_PHOTOS = 12


def main(bundle: Path, data: Path, rounds: int = 5) -> None:
    """DATA has train, val and test. The peers come from the cache of benchmarks.peers."""
    torch.set_num_threads(1)
    size, peers = Bundle(bundle).manifest.preprocessing.size, peer_graphs(data)
    blank = {"x": np.zeros((1, 3, SIZE, SIZE), np.float32)}
    times = interleaved_ms({name: partial(_session(path).run, None, blank) for name, path in peers.items()}, 3)
    peer = min(times, key=lambda name: np.median(times[name]))

    as_floats = timm.data.create_transform(SIZE, interpolation="bicubic")
    as_bytes = timm.data.create_transform(size, interpolation="bicubic", normalize=False)
    theirs = partial(_usual, peers[peer], lambda image: as_floats(image).numpy())
    same = partial(_usual, bundle / "cpu/model.onnx", lambda image: as_bytes(image).permute(1, 2, 0).numpy())
    # Each of the usual ways gets the better of one thread and all.
    ways = {
        "edgebean": [lambda photos: list(api.predict(bundle, *photos))],
        f"A loop, with {peer} at {SIZE}": [partial(theirs, threads) for threads in {1, CORES}],
        "A loop, with edgebean's model": [partial(same, threads) for threads in {1, CORES}],
        "A thread pool, with edgebean's model": [partial(same, 1, workers=CORES)],
    }
    held_out = sorted([*data.glob("val/*/*"), *data.glob("test/*/*")])
    phone = sorted(copy_of(data, "0.1@12mp").glob("train/*/*"))[:PHONE_PHOTOS]
    rates = [_photos_a_second(ways, photos, rounds) for photos in (held_out, phone)]
    print(f"{cpu_name()}, {CORES} cores; photos a second, and how many times as fast edgebean is\n")
    print("| | 500 pixels | 12 megapixels |\n|---|--:|--:|")
    for name in ways:
        cells = (f"{np.median(each[name]):.1f}, {np.median(each['edgebean'] / each[name]):.2f}x" for each in rates)
        print(f"| {name} | {' | '.join(cells)} |")
    print(f"\nThe timer's own cost: {_timer_cost_ms() * 1000:.2f} µs a frame")
    _frame_to_label(Bundle(bundle), peer, peers[peer], sorted(data.glob("test/*/*"))[:8])


def _session(graph: Path, threads: int = 1) -> onnxruntime.InferenceSession:
    return onnxruntime.InferenceSession(graph, session_options(threads), providers=["CPUExecutionProvider"])


def _usual(graph: Path, transform: Callable, threads: int, photos: list[Path], workers: int = 0) -> list[int]:
    """Like `predict`, it loads its model for each folder."""
    model = _session(graph, threads)
    name = model.get_inputs()[0].name

    def label(photo: Path) -> int:
        return model.run(None, {name: transform(Image.open(photo).convert("RGB"))[None]})[0].argmax()

    if not workers:
        return list(map(label, photos))
    with ThreadPoolExecutor(workers) as pool:
        return list(pool.map(label, photos))


def _photos_a_second(ways: dict[str, list[Callable]], photos: list[Path], rounds: int) -> dict[str, np.ndarray]:
    """Each way's rate in each round. They take turns."""
    rates = {way: [] for settings in ways.values() for way in settings}
    for _ in range(rounds):
        for way, found in rates.items():
            start = time.perf_counter()
            way(photos)
            found.append(len(photos) / (time.perf_counter() - start))
    return {name: max((np.array(rates[way]) for way in settings), key=np.median) for name, settings in ways.items()}


def _timer_cost_ms() -> float:
    """What the timer reports for a model that does nothing."""
    logits = np.zeros(3)
    frames = itertools.repeat(np.zeros((8, 8, 3), np.uint8))
    return float(np.median(time_frames(lambda _: logits, 8, frames, 0.2, 1)["inference"]))


def _frame_to_label(bundle: Bundle, peer: str, graph: Path, photos: list[Path]) -> None:
    cv2.setNumThreads(1)
    frames = itertools.cycle([cv2.resize(cv2.imread(photo), (1920, 1080)) for photo in photos])
    size, ours, theirs = bundle.manifest.preprocessing.size, OrtRunner(bundle.read("cpu/model.onnx")), _session(graph)
    mean, spread = np.float32(timm.data.IMAGENET_DEFAULT_MEAN), np.float32(timm.data.IMAGENET_DEFAULT_STD)

    def usual() -> int:
        rgb = cv2.cvtColor(cv2.resize(next(frames), (SIZE, SIZE)), cv2.COLOR_BGR2RGB)
        planes = ((rgb.astype(np.float32) / 255 - mean) / spread).transpose(2, 0, 1)
        return theirs.run(None, {"x": planes[None]})[0].argmax()

    work = {
        peer: usual,
        "edgebean": lambda: ours.run(preprocess(next(frames), size, bgr=True)).argmax(),
        "preprocessing": lambda: preprocess(next(frames), size, bgr=True),
    }
    times = {name: np.median(each) for name, each in interleaved_ms(work, rounds=30).items()}
    print(
        f"\nA 1080p frame to its label, one thread: edgebean {times['edgebean']:.2f} ms, of which preprocessing "
        f"{times['preprocessing']:.2f}; {peer} {times[peer]:.2f} ms; {times[peer] / times['edgebean']:.2f}x"
    )


if __name__ == "__main__":
    typer.run(main)
