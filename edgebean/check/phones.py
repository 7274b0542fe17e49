"""Try each provider of a phone, and keep the fastest that agrees with the host."""

from typing import Any

import numpy as np

from edgebean.bundle.manifest import REFERENCE_INPUTS, Graph, reference_file
from edgebean.bundle.reading import Bundle
from edgebean.check.frames import Frame, reference_frames
from edgebean.check.latency import time_blocks
from edgebean.check.result import Loaded, ProviderTrial
from edgebean.device.android.phone import Phone
from edgebean.errors import DeviceError, InputError, listing
from edgebean.profiles import ANDROID, Profile, context_file, target_for_phone
from edgebean.runtime.reference import agrees

ROUNDS, BLOCK_SECONDS, LEAST_IN_BLOCK = 5, 0.03, 2


def load_on_phone(
    phone: Phone, name: str, bundle: Bundle, profile: Profile, threads: int, only: str | None
) -> tuple[Graph, Loaded]:
    graphs = _graphs_to_try(phone, bundle, profile, only)
    frames = list(reference_frames(bundle.read_array(REFERENCE_INPUTS)))
    htp = profile.htp if "qnn" in graphs else None
    trials: list[ProviderTrial] = []
    running: dict[str, tuple[ProviderTrial, dict[str, Any]]] = {}
    for provider, graph in graphs.items():
        # Libraries of another release may refuse the stored context. The same NPU then compiles the graph itself.
        files = [context_file(profile.name), graph.file] if provider == "qnn" else [graph.file]
        for file in filter(bundle.manifest.files.__contains__, files):
            trials.append(trial := ProviderTrial(provider=provider, file=file))
            if facts := _start(phone, trial, bundle, graph, htp, threads, frames):
                running[provider] = trial, facts
                break
    if not running:
        raise DeviceError(
            f"No provider runs this model on {phone.name}:\n{listing(trials)}\n"
            f"Try another --provider or --aar. If its files may be damaged, remove {phone.storage.home} there."
        )

    # A baseline is loaded while the check's own frames are held.
    held = phone.held
    phone.hold(frames[:1])
    rounds = [time_blocks(phone, list(running), BLOCK_SECONDS, LEAST_IN_BLOCK) for _ in range(ROUNDS)]
    phone.hold(held)
    medians = np.median([[block.median("inference") for block in blocks] for blocks in rounds], axis=0)
    for (trial, _), ms in zip(running.values(), medians, strict=True):
        trial.ms = float(ms)
    # If none agrees, the check goes on with one that does not, and fails on it.
    best, facts = min(running.values(), key=lambda each: (not each[0].agrees, each[0].ms))
    phone.rename(best.provider, name)
    for provider in running:
        phone.unload(provider)
    return graphs[best.provider], Loaded(
        target=profile.name,
        file=best.file,
        sha256=bundle.manifest.files[best.file],
        precision=graphs[best.provider].precision,
        engines=[],
        provider=best.provider,
        providers=trials,
        threads=threads,
        load_ms=facts["load_ms"],
        details={"runtime": f"ONNX Runtime {facts['version']}"},
    )


def cure_for_chip(chip: str | None) -> str:
    return f"Build with `--target {target_for_phone(chip).name}`, or use a phone with the target's chip."


def _graphs_to_try(phone: Phone, bundle: Bundle, profile: Profile, only: str | None) -> dict[str, Graph]:
    device = phone.identity
    if profile.backend != ANDROID or profile.chip not in (None, device.chip):
        raise InputError(
            f"The target {profile.name} is for {f'a {profile.chip}' if profile.chip else 'a board or a PC'}, and "
            f"{phone.name} is a {device.board} ({device.chip}).\n{cure_for_chip(device.chip)}"
        )
    graphs = {str(graph.provider): graph for graph in bundle.target(profile.name).graphs}
    if only and only not in graphs:
        raise InputError(f'{profile.name} has no graph for the provider "{only}". Choose one of {", ".join(graphs)}.')
    return {only: graphs[only]} if only else graphs


def _start(
    phone: Phone, trial: ProviderTrial, bundle: Bundle, graph: Graph, htp: int | None, threads: int, frames: list[Frame]
) -> dict[str, Any] | None:
    """Load the trial's file under its provider's name, and note whether it agrees or why it was refused."""
    installed = phone.install(bundle.read(trial.file), htp)
    try:
        facts = phone.load(trial.provider, trial.provider, installed, bundle.manifest, threads)
        logits = phone.classify(trial.provider, frames, cropped=True)
    except DeviceError as error:
        phone.unload(trial.provider)
        phone.adb.shell("true")  # A lost phone is no provider's fault, and ends the check here.
        trial.refusal = _in_short(str(error).removeprefix(f"{phone.name}: "))
        return None
    trial.agrees = bool(agrees(bundle.read_array(reference_file(graph.model)), logits).all())
    return facts


def _in_short(refusal: str) -> str:
    if "fallback to CPU EP has been explicitly disabled" in refusal:
        return "it would leave operators on the CPU, or the phone has no driver for it"
    if refusal.startswith("The connection to"):
        return " ".join(["it crashed.", *map(str.strip, refusal.splitlines()[1:-1])])
    return " ".join(refusal.split())[:300]
