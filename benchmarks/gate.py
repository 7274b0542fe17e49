"""How often the latency gate is right, on a quiet machine and beside a busy process.

python -m benchmarks.gate BUNDLE FRAMES
"""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import typer
from edgegate import compare, config, measure
from onnx import TensorProto

from edgebean.bundle.reading import Bundle
from edgebean.bundle.writing import edit
from edgebean.check.answers import TIMING_FRAMES, hold_for_timing
from edgebean.check.frames import Frame, frames_in
from edgebean.check.gate import against_bundle
from edgebean.check.latency import time_blocks
from edgebean.check.loading import load_model, profile_in
from edgebean.compress.graph import GraphEditor
from edgebean.device.connection import connect
from edgebean.evaluate.latency import interleaved_ms
from edgebean.runtime.machine import cpu_name
from edgebean.runtime.ort_runner import OrtRunner
from edgebean.runtime.preprocess import INPUT

TOLERANCE, SLOWDOWN, TIME_LIMIT = 0.05, 1.10, 20
MEAN_RUNS = 100
MODEL = "cpu/model.onnx"
# Bursts of work on every core, through the caches, as a compiler or another job makes them.
NEIGHBOUR = """
import os, random, threading, time, numpy as np
def work():
    data = np.ones(4_000_000)
    while True:
        end = time.monotonic() + random.uniform(0.05, 0.6)
        while time.monotonic() < end:
            np.sqrt(data, out=data)
        time.sleep(random.uniform(0, 0.2))
for _ in range(os.cpu_count()):
    threading.Thread(target=work).start()
"""


def main(bundle: Path, frames: Path, runs: int = 100) -> None:
    """Each run starts a new agent and loads both models anew, then runs the gate as `check` does."""
    old = Bundle(bundle)
    held = list(islice(frames_in(frames, old.manifest.labels, None), TIMING_FRAMES))
    with tempfile.TemporaryDirectory() as folder:
        slower, ratio = slowed_copy(old, Path(folder, "slower"))
        print(f"{cpu_name()}; the slower model takes {ratio - 1:+.1%}\n")
        others = "Means: fail | edgegate: fail | edgegate, no floor: fail"
        print(f"| New model | Machine | pass | fail | inconclusive | Median time, s | {others} |")
        print("|---|---|--:|--:|--:|--:|--:|--:|--:|")
        for machine, load in (("quiet", nullcontext), ("busy", busy_neighbour)):
            for name, new in (("the same", old), ("10% slower", slower)):
                with load():
                    ours, means, seconds = zip(*(one_run(new, old, held) for _ in range(runs)), strict=True)
                    theirs = [edgegate_run(new, old, Path(folder)) for _ in range(runs)]
                gate, (with_floor, without) = Counter(ours), np.sum(theirs, axis=0)
                print(
                    f"| {name} | {machine} | {gate['pass']} | {gate['fail']} | {gate['inconclusive']} "
                    f"| {np.median(seconds):.1f} | {means.count('fail')} | {with_floor} | {without} |",
                    flush=True,
                )


def one_run(new: Bundle, old: Bundle, frames: list[Frame]) -> tuple[str, str, float]:
    """The gate's verdict, that of a plain comparison of means, and the gate's seconds."""
    with connect("local") as session:
        for name, bundle in (("new", new), ("old", old)):
            load_model(session, name, bundle, profile_in(bundle, "cpu"), 1)
        hold_for_timing(session, frames)
        start = time.monotonic()
        ratios, _ = against_bundle(session, "new", "old", TOLERANCE, TIME_LIMIT)
        seconds = time.monotonic() - start
        before, after = (np.mean(block.inference) for block in time_blocks(session, ["old", "new"], 0, MEAN_RUNS))
    verdicts = {ratio.verdict(TOLERANCE) for ratio in ratios.values()}
    verdict = next(each for each in ("fail", "inconclusive", "pass") if each in verdicts)
    return verdict, "fail" if after > before * (1 + TOLERANCE) else "pass", seconds


def edgegate_run(new: Bundle, old: Bundle, folder: Path) -> list[bool]:
    """Whether edgegate fails it at 5%: with its default floor of 0.5 ms under a regression, and with none."""
    results = []
    for bundle in (old, new):
        shape = [1, *[bundle.manifest.preprocessing.size] * 2, 3]
        model = {
            "path": str(bundle.path.resolve() / MODEL),
            "backend": "onnxruntime",
            "input": {"shape": shape, "dtype": "uint8"},
        }
        (folder / "edgegate.yaml").write_text(json.dumps({"version": 1, "model": model}))
        results.append(measure.run(config.load(folder / "edgegate.yaml")))
    limit = {"latency_p99_regression_pct": 100 * TOLERANCE}
    return [
        compare.status(compare.evaluate(results[1], limit | floor, results[0])) == "fail"
        for floor in ({}, {"latency_regression_floor_ms": 0})
    ]


def slowed_copy(bundle: Bundle, path: Path) -> tuple[Bundle, float]:
    """The same model with real extra work in its graph, sized by measuring."""
    source, pixels = bundle.read(MODEL), bundle.read_array("reference/inputs.npy")[0]
    amount = 10_000.0
    for _ in range(8):
        graph = with_extra_work(source, int(amount))
        times = interleaved_ms({each: partial(OrtRunner(each).run, pixels) for each in (source, graph)}, rounds=40)
        ratio = float(np.median(times[graph] / times[source]))
        if abs(ratio - SLOWDOWN) < 0.003:
            break
        amount *= np.clip((SLOWDOWN - 1) / max(ratio - 1, 0.01), 0.25, 4)
    with edit(shutil.copytree(bundle.path, path)) as draft:
        draft.write(MODEL, graph)
    return Bundle(path), ratio


def with_extra_work(source: bytes, values: int) -> bytes:
    graph = GraphEditor(source)
    brightest = graph.add("ReduceMax", [graph.add("Cast", [INPUT], to=TensorProto.FLOAT)], keepdims=0)
    work = graph.add(
        "Sin", [graph.add("Mul", [brightest, graph.constant(np.linspace(0, 0.01, values, dtype=np.float32))])]
    )
    nothing = graph.add("Mul", [graph.add("ReduceSum", [work], keepdims=0), graph.constant(np.float32(1e-30))])
    graph.append_to_output("Add", nothing)
    return graph.to_bytes()


@contextmanager
def busy_neighbour() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", NEIGHBOUR]) as process:
        try:
            yield
        finally:
            process.kill()


if __name__ == "__main__":
    typer.run(main)
