"""The agent's requests that run a model or a camera."""

import itertools
import time
from pathlib import Path
from typing import Any, Callable, Dict, Iterator, List, Optional, Tuple

import cv2
import numpy as np

from .camera import Source, open_source
from .capture import as_jpeg, distinct_frames
from .engines import Engines, platform
from .faults import Fault
from .power import watts
from .preprocess import preprocess
from .runners import prepare_runner
from .selection import Candidates, select
from .store import Store
from .timing import Yardstick, paced, time_frames

YARDSTICK = "yardstick"


class Bench:
    def __init__(self, store: Store, engines: Path, tick: Callable[..., None]) -> None:
        self._store, self._engines, self._tick = store, Engines(engines), tick
        self._models: Dict[str, Tuple[Any, int, Optional[float]]] = {YARDSTICK: (Yardstick(), 32, None)}
        self._held: List[np.ndarray] = []
        self._source: Optional[Source] = None
        self._distinct: Iterator[Tuple[float, np.ndarray]] = iter(())

    def load(
        self,
        name: str,
        backend: str,
        candidates: Candidates,
        inputs: str,
        size: int,
        threads: int,
        crop: Optional[float] = None,
    ) -> Dict[str, Any]:
        cv2.setNumThreads(threads)
        load, choice = prepare_runner(backend, *self._paths(candidates, inputs), self._engines, self._tick, threads)
        start = time.perf_counter()
        runner = load()
        runner.run(np.zeros((size, size, 3), np.uint8))
        self._models[name] = runner, size, crop
        return {"load_ms": 1000 * (time.perf_counter() - start), "details": runner.describe(), "choice": choice}

    def platform(self) -> Dict[str, Any]:
        return platform()

    def lacking_engines(self, keys: List[str]) -> List[str]:
        return [key for key in keys if not self._engines.get(key)]

    def adopt_engine(self, key: str, digest: str) -> None:
        self._engines.put(key, self._store.path(digest).read_bytes())

    def read_engine(self, key: str) -> Optional[bytes]:
        return self._engines.get(key)

    def select_engine(self, candidates: Candidates, inputs: str) -> Dict[str, Any]:
        return select(self._engines, *self._paths(candidates, inputs), self._tick)

    def classify(self, name: str, digests: List[str], cropped: bool) -> List[List[float]]:
        runner, size, crop = self._models[name]
        crop = None if cropped else crop
        return [runner.run(preprocess(self._decode(digest), size, True, crop)).tolist() for digest in digests]

    def hold(self, digests: List[str]) -> None:
        """Keep these frames decoded, to time with."""
        self._held = [self._decode(digest) for digest in digests]

    def time(self, names: List[str], seconds: float, least: int, fps: Optional[float]) -> List[Dict[str, Any]]:
        """One block for each name, in order. With `fps`, frames come at that rate, or from the camera if it is open."""
        blocks = []
        for name in names:
            self._tick()
            runner, size, crop = self._models[name]
            frames: Iterator[np.ndarray] = itertools.cycle(self._held)
            if fps and self._source and self._source.live:
                frames = (picture for _, picture in iter(self._source.read, None))
            elif fps:
                frames = paced(frames, fps)
            blocks.append(dict(time_frames(runner.run, size, frames, seconds, least, crop), watts=watts()))
        return blocks

    def open_camera(self, source: str, interval: float, patience: float) -> Dict[str, Any]:
        self._source = camera = open_source(source)
        self._distinct = distinct_frames(camera, interval, patience, self._tick)
        return {"name": camera.name, "fps": camera.fps, "live": camera.live}

    def next_frame(self) -> bytes:
        """A JPEG, or nothing when the source has no more to give."""
        return next((as_jpeg(picture) for _, picture in self._distinct), b"")

    def close_camera(self) -> None:
        if self._source:
            self._source.close()
        self._source = None

    def _paths(self, candidates: Candidates, inputs: str) -> Tuple[Candidates, str]:
        """From hashes to the files in the store."""

        def path(digest: str) -> str:
            return str(self._store.path(digest))

        stored = [dict(each, graph=path(each["graph"]), expected=path(each["expected"])) for each in candidates]
        return stored, path(inputs)

    def _decode(self, digest: str) -> np.ndarray:
        self._tick()
        picture = cv2.imdecode(np.fromfile(str(self._store.path(digest)), np.uint8), cv2.IMREAD_COLOR)
        if picture is None:
            raise Fault("OpenCV on the device cannot decode a frame. Run `edgebean doctor` on the device.")
        return picture
