"""Build each precision's engine, and keep the fastest that agrees with the host.

The work runs in a child process. A build can take all of a board's memory, and then the child is what the kernel
kills; and the memory of the builder never counts towards the model's.
"""

import collections
import ctypes
import itertools
import json
import os
import re
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import Any, Callable, Deque, Dict, List, Tuple

import numpy as np

from .engines import Engines, key_of, platform
from .faults import Fault
from .files import sha256_of
from .protocol import MARK, encode
from .reference import runner_agrees
from .timing import time_frames
from .trt_builder import build_engine
from .trt_runner import StaleEngine, TrtRunner

MOST_BUILD_SECONDS = 7200
TIMING_ROUNDS, TIMING_SECONDS = 8, 0.03
PR_SET_PDEATHSIG = 1
MEMORY_CURE = "Stop the desktop (`sudo systemctl isolate multi-user.target`), add swap, or choose a smaller model."

# Each has a "precision", and the paths of its "graph" and of its "expected" outputs.
Candidates = List[Dict[str, str]]


def select(engines: Engines, candidates: Candidates, inputs: str, tick: Callable[[str], None]) -> Dict[str, Any]:
    """The trial of each precision under "trials", the "chosen" one's precision and its engine's "key"."""
    here = platform()
    keys = [key_of(here, sha256_of(Path(each["graph"])), each["precision"]) for each in candidates]
    stored = engines.get(key_of(keys))
    if stored and all(engines.get(key) for key in keys):
        return dict(json.loads(stored.decode()), built=[])
    trials = _in_child({"folder": str(engines.folder), "candidates": candidates, "keys": keys, "inputs": inputs}, tick)
    built = [trial["precision"] for trial in trials if trial.pop("built")]
    fit = [trial for trial in trials if trial["agrees"]]
    if not fit:
        raise Fault(
            f"No engine from TensorRT {here['tensorrt']} gives the bundle's reference outputs. "
            "Do not ship this model there. Try another JetPack or another backbone."
        )
    best = min(fit, key=lambda trial: trial["ms"])
    choice = {"chosen": best["precision"], "key": best["key"], "trials": trials}
    engines.put(key_of(keys), json.dumps(choice).encode())
    return dict(choice, built=built)


def _in_child(job: Dict[str, Any], tick: Callable[[str], None]) -> List[Dict[str, Any]]:
    child: Any = subprocess.Popen(
        [sys.executable, "-c", f"import {__name__} as selection; selection.main()", json.dumps(job)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        cwd="/",
        env=dict(os.environ, PYTHONPATH=os.pathsep.join(map(os.path.abspath, sys.path))),
    )
    news: Dict[str, Any] = {"tick": "starting"}
    log: Deque[str] = collections.deque(maxlen=8)

    def listen() -> None:
        for line in child.stdout:
            if MARK in line:
                news.update(json.loads(line.split(MARK, 1)[1].decode()))
            else:
                log.append(line.decode(errors="replace").strip())

    listener = threading.Thread(target=listen, daemon=True)
    listener.start()
    deadline = time.monotonic() + MOST_BUILD_SECONDS
    while listener.is_alive():
        tick(news["tick"])
        listener.join(1)
        if time.monotonic() > deadline:
            child.kill()
            raise Fault(f"The build took over {MOST_BUILD_SECONDS // 3600} hours. {MEMORY_CURE}")
    killed = child.wait() == -signal.SIGKILL
    if "result" in news:
        return news["result"]
    if killed or re.search(r"(?i)out ?of ?memory|insufficient memory|bad_alloc|MemoryError", " ".join(log)):
        raise Fault(f"The engine build ran out of memory. {MEMORY_CURE}")
    raise Fault("\n  ".join([news.get("error", "TensorRT crashed. Try another JetPack or another backbone."), *log]))


def main() -> None:
    def tell(**fields: Any) -> None:
        os.write(1, encode(fields))

    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    # If memory runs out, this process goes, and not the model that is in service.
    Path("/proc/self/oom_score_adj").write_text("1000")
    try:
        tell(result=_try_each(progress=lambda text: tell(tick=text), **json.loads(sys.argv[1])))
    except Fault as fault:
        tell(error=str(fault))


def _try_each(
    folder: str, candidates: Candidates, keys: List[str], inputs: str, progress: Callable[[str], None]
) -> List[Dict[str, Any]]:
    pictures = np.load(inputs, allow_pickle=False)
    runners, trials = [], []
    for candidate, key in zip(candidates, keys):
        runner, built = _load_or_build(Engines(Path(folder)), key, candidate, progress)
        agrees = runner_agrees(runner, pictures, np.load(candidate["expected"], allow_pickle=False))
        runners.append(runner)
        trials.append(
            {
                "precision": candidate["precision"],
                "key": key,
                "built": built,
                "agrees": agrees,
                "int8_share": runner.int8_share(),
            }
        )
    progress("timing")
    rounds = [
        [
            np.median(
                time_frames(runner.run, pictures.shape[1], itertools.cycle(pictures), TIMING_SECONDS, 5)["inference"]
            )
            for runner in runners
        ]
        for _ in range(TIMING_ROUNDS)
    ]
    return [dict(trial, ms=float(ms)) for trial, ms in zip(trials, np.median(rounds, axis=0))]


def _load_or_build(
    engines: Engines, key: str, candidate: Dict[str, str], progress: Callable[[str], None]
) -> Tuple[TrtRunner, bool]:
    engine = engines.get(key)
    if engine:
        try:
            return TrtRunner(engine), False
        except StaleEngine:
            pass
    title = "building " + candidate["precision"].upper()
    progress(title)
    timings = engines.folder / ("timings-" + key_of(platform()))
    graph = Path(candidate["graph"]).read_bytes()
    engine = build_engine(graph, candidate["precision"], timings, lambda text: progress(f"{title}, {text}"))
    engines.put(key, engine)
    return TrtRunner(engine), True
