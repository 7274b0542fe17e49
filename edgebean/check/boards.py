"""Put a target on a board, with its TensorRT engines if it has any."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from edgebean import cache
from edgebean.bundle.manifest import REFERENCE_INPUTS, Graph, reference_file
from edgebean.bundle.reading import Bundle
from edgebean.check.result import Loaded
from edgebean.device.board import Board
from edgebean.profiles import Profile
from edgebean.runtime.engines import Engines, key_of

log = logging.getLogger(__name__)

PROGRESS_SECONDS = 10
# Loading TensorRT and CUDA from an SD card can be slow, and the agent is silent meanwhile.
TENSORRT_START_SECONDS = 180

_building: dict[str, threading.Lock] = defaultdict(threading.Lock)


def load_on_board(board: Board, name: str, bundle: Bundle, profile: Profile, threads: int) -> tuple[Graph, Loaded]:
    files = prepare(board, bundle, profile)
    preprocessing = bundle.manifest.preprocessing.model_dump(include={"size", "crop"})
    arguments = {"name": name, "backend": profile.backend, "threads": threads, **preprocessing, **files}
    reply = board.slow_call("load", arguments, _patience(profile), progress_log(board))
    choice = reply.pop("choice")
    graph = next(graph for graph in bundle.target(profile.name).graphs if graph.precision == choice["chosen"])
    return graph, Loaded(
        target=profile.name,
        file=graph.file,
        sha256=bundle.manifest.files[graph.file],
        precision=graph.precision,
        engines=choice.get("trials", []),
        threads=threads,
        **reply,
    )


def candidates_of(bundle: Bundle, profile: Profile) -> list[dict[str, str]]:
    """For each precision, the bundle's files that the device needs."""
    return [
        {"precision": graph.precision, "graph": graph.file, "expected": reference_file(graph.model)}
        for graph in bundle.target(profile.name).graphs
    ]


def require_fit(board: Board, profile: Profile) -> None:
    board.slow_call("require_fit", {"needs": profile.model_dump()}, _patience(profile))


def prepare(board: Board, bundle: Bundle, profile: Profile) -> dict[str, Any]:
    """Copy a target's files to the device, with any engines built. Returns the hashes that name them there."""
    require_fit(board, profile)
    candidates = candidates_of(bundle, profile)
    for each in candidates:
        each["graph"], each["expected"] = board.push([bundle.read(each["graph"]), bundle.read(each["expected"])])
    files = {"candidates": candidates, "inputs": board.push([bundle.read(REFERENCE_INPUTS)])[0]}
    if profile.backend == "tensorrt":
        _share_engines(board, files)
    return files


def progress_log(board: Board) -> Callable[[str | None], None]:
    """A handler for the device's news that says some of it, now and then."""
    start = last = time.monotonic()

    def note(text: str | None) -> None:
        nonlocal last
        if text and time.monotonic() - last > PROGRESS_SECONDS:
            last = time.monotonic()
            log.info("%s: %s (%.0f s)", board.name, text, last - start)

    return note


def _share_engines(board: Board, files: dict[str, Any]) -> None:
    """Through the host's cache, so that of identical boards only one builds, even when they are served at once."""
    platform = board.slow_call("platform", {}, TENSORRT_START_SECONDS)
    keys = [key_of(platform, each["graph"], each["precision"]) for each in files["candidates"]]
    ours = Engines(cache.folder("engines"))

    def offer_and_select() -> None:
        for key in board.call("lacking_engines", keys=keys):
            if engine := ours.get(key):
                board.call("adopt_engine", key=key, digest=board.push([engine])[0])
            else:
                log.info("%s: building an engine with TensorRT %s", board.name, platform["tensorrt"])
        built = board.slow_call("select_engine", files, TENSORRT_START_SECONDS, progress_log(board))["built"]
        for key, candidate in zip(keys, files["candidates"], strict=True):
            if candidate["precision"] in built or not ours.get(key):
                ours.put(key, board.slow_call("read_engine", {"key": key}, TENSORRT_START_SECONDS))

    with _building[key_of(keys)]:
        if not all(map(ours.get, keys)):
            return offer_and_select()
    offer_and_select()


def _patience(profile: Profile) -> float | None:
    return TENSORRT_START_SECONDS if profile.backend == "tensorrt" else None
