"""edgebean beside timm and ONNX Runtime: the same photos, one run, timed in turn.

python -m benchmarks.peers DATA BUNDLE...
"""

import sys
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

import numpy as np
import typer

from benchmarks.peer_graphs import correct, peer_graphs, session
from benchmarks.peer_training import load_split
from edgebean import api, cache
from edgebean.bundle.reading import Bundle
from edgebean.data.decode import read_photo
from edgebean.data.folders import scan
from edgebean.evaluate.latency import interleaved_ms
from edgebean.runtime.machine import cpu_name
from edgebean.runtime.preprocess import preprocess

ROUNDS = 40
ACCURACY_BAR = 0.93
OURS = "edgebean, INT8"
SPLITS = ("val", "test")


def main(data: Path, bundles: list[Path] | None = typer.Argument(None)) -> None:  # noqa: B008
    """DATA has train, val and test. With no BUNDLE, one is built. With several, their accuracy is averaged."""
    if not bundles:
        bundles = [cache.folder("benchmark-bundle")]
        api.build(data, bundles[0])
    with redirect_stdout(sys.stderr):
        graphs = {OURS: bundles[0] / "cpu/model.onnx", **peer_graphs(data)}
    theirs = {split: [part.numpy() for part in load_split(data / split)] for split in SPLITS}
    ours = {split: _our_inputs(Bundle(bundles[0]), data / split) for split in SPLITS}
    scores = {
        name: [correct(path, *theirs[split]) for split in SPLITS]
        for name, path in graphs.items()
        if name != OURS and "untrained" not in name
    }
    scores[OURS] = [np.mean([correct(path / "cpu/model.onnx", *ours[split]) for path in bundles]) for split in SPLITS]

    runs = {}
    for name, path in graphs.items():
        for threads in (1, 2):
            model = session(path, threads)
            pixels = (ours if name == OURS else theirs)["test"][0][:1]
            runs[name, threads] = partial(model.run, None, {model.get_inputs()[0].name: pixels})
    times = interleaved_ms(runs, ROUNDS)

    val_count, test_count = (len(theirs[split][1]) for split in SPLITS)
    print(f"{cpu_name()}; batch 1; medians of {ROUNDS} rounds\n")
    print(f"| Model | val, of {val_count} | test, of {test_count} | MB | 1 thread, ms | 2 threads, ms |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, path in graphs.items():
        right = " | ".join(f"{count:.4g}" for count in scores[name]) if name in scores else " | "
        latency = " | ".join(f"{np.median(times[name, threads]):.2f}" for threads in (1, 2))
        print(f"| {name} | {right} | {path.stat().st_size / 1e6:.2f} | {latency} |")

    peers = {name: test / test_count for name, (_, test) in scores.items() if name != OURS}
    rivals = [name for name, accuracy in peers.items() if accuracy >= min(ACCURACY_BAR, max(peers.values()))]
    for threads in (1, 2):
        rival = min(rivals, key=lambda name: np.median(times[name, threads]))
        low, middle, high = np.quantile(times[rival, threads] / times[OURS, threads], (0.25, 0.5, 0.75))
        print(f"\n{threads} thread(s): {middle:.2f}x as fast as {rival} (quartiles {low:.2f} to {high:.2f})")


def _our_inputs(bundle: Bundle, folder: Path) -> tuple[np.ndarray, np.ndarray]:
    photos = scan(folder).photos
    inputs = [preprocess(read_photo(photo.path), bundle.manifest.preprocessing.size) for photo in photos]
    return np.stack(inputs), np.array([bundle.manifest.labels.index(photo.label) for photo in photos])


if __name__ == "__main__":
    typer.run(main)
