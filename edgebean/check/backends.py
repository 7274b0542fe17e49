"""Put a bundle's model on a device, in the way that its backend needs."""

import logging
import threading
import time
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from edgebean import cache
from edgebean.bundle.manifest import REFERENCE_INPUTS, Graph, reference_file
from edgebean.bundle.reading import Bundle, host_runner
from edgebean.check.providers import cure_for_chip, load_on_phone
from edgebean.check.result import Loaded
from edgebean.device.android.phone import Phone
from edgebean.device.session import Session
from edgebean.errors import InputError
from edgebean.profiles import ANDROID, CPU, Profile
from edgebean.runtime.engines import Engines, key_of
from edgebean.runtime.ort_runner import OrtRunner
from edgebean.settings import validate

log = logging.getLogger(__name__)

PROGRESS_SECONDS = 10
# Loading TensorRT and CUDA from an SD card can be slow, and the agent is silent meanwhile.
TENSORRT_START_SECONDS = 180

_building: dict[str, threading.Lock] = defaultdict(threading.Lock)


@dataclass(frozen=True)
class Model:
    """A graph that is loaded on the device under `name`, and on the host to compare with."""

    name: str
    bundle: Bundle
    graph: Graph
    host: OrtRunner
    loaded: Loaded


def profile_in(bundle: Bundle, target: str) -> Profile:
    return validate(Profile, bundle.target(target.partition("@")[0]).profile, f"A target of {bundle.path}")


def profile_for(session: Session, bundle: Bundle, target: str | None) -> Profile:
    """The named target, or else the one for the device's chip. Neither a Jetson nor a phone gets `cpu` unasked."""
    device, is_phone = session.identity, isinstance(session, Phone)
    if target is not None:
        return profile_in(bundle, target)
    if device.chip is None:
        return profile_in(bundle, CPU)
    profiles = [profile_in(bundle, name) for name in bundle.manifest.targets]
    fitting = [each for each in profiles if each.chip == device.chip]
    fitting += [each for each in profiles if is_phone and each.backend == ANDROID and each.chip is None]
    if fitting:
        return fitting[0]
    cure = "Build for the board (see `edgebean targets`), or pass --target cpu."
    raise InputError(
        f"{session.name} is a {device.board} ({device.chip}), and {bundle.path} has no target for it: it has "
        f"{', '.join(bundle.manifest.targets)}.\n{cure_for_chip(device.chip) if is_phone else cure}"
    )


def load_model(
    session: Session, name: str, bundle: Bundle, profile: Profile, threads: int, provider: str | None = None
) -> Model:
    """On a phone, `provider` is the only one to try."""
    if isinstance(session, Phone):
        graph, loaded = load_on_phone(session, name, bundle, profile, threads, provider)
    elif profile.backend == ANDROID or provider:
        raise InputError(f"{session.name} is no phone, and a phone's target or provider needs one. Add --device adb://")
    else:
        graph, loaded = _load_on_board(session, name, bundle, profile, threads)
    return Model(name, bundle, graph, host_runner(bundle.read(graph.file), graph.model), loaded)


def _load_on_board(session: Session, name: str, bundle: Bundle, profile: Profile, threads: int) -> tuple[Graph, Loaded]:
    files = prepare(session, bundle, profile)
    preprocessing = bundle.manifest.preprocessing.model_dump(include={"size", "crop"})
    arguments = {"name": name, "backend": profile.backend, "threads": threads, **preprocessing, **files}
    reply = session.slow_call("load", arguments, _patience(profile), progress_log(session))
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


def prepare(session: Session, bundle: Bundle, profile: Profile) -> dict[str, Any]:
    """Copy a target's files to the device, with any engines built. Returns the hashes that name them there."""
    session.slow_call("require_fit", {"needs": profile.model_dump()}, _patience(profile))
    candidates = candidates_of(bundle, profile)
    for each in candidates:
        each["graph"], each["expected"] = session.push([bundle.read(each["graph"]), bundle.read(each["expected"])])
    files = {"candidates": candidates, "inputs": session.push([bundle.read(REFERENCE_INPUTS)])[0]}
    if profile.backend == "tensorrt":
        _share_engines(session, files)
    return files


def progress_log(session: Session) -> Any:
    """A handler for the device's news that says some of it, now and then."""
    start = last = time.monotonic()

    def note(text: str | None) -> None:
        nonlocal last
        if text and time.monotonic() - last > PROGRESS_SECONDS:
            last = time.monotonic()
            log.info("%s: %s (%.0f s)", session.name, text, last - start)

    return note


def _share_engines(session: Session, files: dict[str, Any]) -> None:
    """Through the host's cache, so that of identical boards only one builds, even when they are served at once."""
    platform = session.slow_call("platform", {}, TENSORRT_START_SECONDS)
    keys = [key_of(platform, each["graph"], each["precision"]) for each in files["candidates"]]
    ours = Engines(cache.folder("engines"))

    def offer_and_select() -> None:
        for key in session.call("lacking_engines", keys=keys):
            if engine := ours.get(key):
                session.call("adopt_engine", key=key, digest=session.push([engine])[0])
            else:
                log.info("%s: building an engine with TensorRT %s", session.name, platform["tensorrt"])
        built = session.slow_call("select_engine", files, TENSORRT_START_SECONDS, progress_log(session))["built"]
        for key, candidate in zip(keys, files["candidates"], strict=True):
            if candidate["precision"] in built or not ours.get(key):
                ours.put(key, session.slow_call("read_engine", {"key": key}, TENSORRT_START_SECONDS))

    with _building[key_of(keys)]:
        if not all(map(ours.get, keys)):
            return offer_and_select()
    offer_and_select()


def _patience(profile: Profile) -> float | None:
    return TENSORRT_START_SECONDS if profile.backend == "tensorrt" else None
