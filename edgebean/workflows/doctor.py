"""What a device has and lacks."""

import logging
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from edgebean.device.android import libraries, readings
from edgebean.device.android.phone import Phone, heat_of
from edgebean.device.android.providers import PINNED
from edgebean.device.connection import connect
from edgebean.device.session import Identity
from edgebean.device.transports import LOCAL
from edgebean.device.wheels import PACKAGES, download_wheel
from edgebean.errors import EdgebeanError
from edgebean.profiles import target_for_phone

log = logging.getLogger(__name__)

LEAST_FREE_MB = 300
# Importing or unpacking a large library on an SD card.
SLOW_SECONDS = 180


@dataclass(frozen=True)
class Finding:
    subject: str
    found: str
    # None when all is well.
    cure: str | None = None
    required: bool = True


def doctor(device: str = LOCAL, *, install: bool = False, aars: Sequence[str | Path] = ()) -> list[Finding]:
    """`install` brings missing libraries over from the host, into edgebean's own folder on the device.

    For a phone, it downloads them to the host. `aars` replace those downloads.
    """
    with connect(device, aars) as session:
        if isinstance(session, Phone):
            return list(_phone_findings(session, install))
        identity, survey = session.identity, session.slow_call("survey", {}, SLOW_SECONDS)
        for module in PACKAGES if install else ():
            # Surveyed anew each time, since one library may fail only for want of another.
            if module in survey["problems"]:
                log.info("Installing %s on %s", PACKAGES[module], device)
                (digest,) = session.push([download_wheel(module, survey, identity.architecture)])
                session.slow_call("install", {"name": module, "digest": digest}, SLOW_SECONDS)
                survey = session.slow_call("survey", {}, SLOW_SECONDS)
    findings = _device_findings(identity, survey, device)
    if device == LOCAL:
        trains = all(map(find_spec, ("torch", "timm", "nncf")))
        cure = None if trains else 'To build models here: pip install ".[train]"'
        findings.append(Finding("training", "installed" if trains else "not installed", cure, required=False))
    return findings


def _device_findings(identity: Identity, survey: dict[str, Any], device: str) -> list[Finding]:
    findings = [
        Finding("device", f"{identity.board or identity.name}: {identity.cpu}, {identity.cores} cores"),
        Finding("python", survey["python"]),
    ]
    cure: str | None
    for module, package in PACKAGES.items():
        if module in survey["versions"]:
            findings.append(Finding(package, survey["versions"][module]))
        else:
            cure = f"Run `edgebean doctor --device {device} --install`."
            needed = module != "onnxruntime" or not identity.chip
            findings.append(Finding(package, survey["problems"][module], cure, required=needed))
    if "tensorrt" in survey["versions"]:
        findings.append(Finding("TensorRT", survey["versions"]["tensorrt"]))
    else:
        cure = "Run `sudo apt install nvidia-jetpack` there." if identity.chip else "Only NVIDIA targets need it."
        findings.append(Finding("TensorRT", survey["problems"]["tensorrt"], cure, required=bool(identity.chip)))
    cure = None if survey["gstreamer"] else "Only CSI cameras and pipelines need it. Use the system's OpenCV for those."
    findings.append(Finding("GStreamer", "in OpenCV" if survey["gstreamer"] else "not in OpenCV", cure, required=False))
    return [*findings, _storage(survey["free_mb"], survey["home"])]


def _phone_findings(phone: Phone, install: bool) -> Iterator[Finding]:
    identity = phone.identity
    profile = target_for_phone(identity.chip)
    yield Finding("device", f"{identity.board}: {identity.chip}, {identity.cores} cores, {identity.system}")
    yield Finding("target", f"{profile.name}, with {', '.join(profile.providers)}")
    yield _storage(phone.storage.free_bytes() / 1e6, phone.storage.home)
    yield _tried("runner", "starts on the phone", phone.start_control)
    if phone.aars:
        yield _tried("ONNX Runtime", "in the given archives", lambda: libraries.libraries_for(profile.htp, phone.aars))
    for library in () if phone.aars else PINNED:
        if profile.htp or not library.for_qnn:
            path = libraries.fetch(library) if install else libraries.cached(library)
            cure = None if path else "The first check downloads it; so does `doctor --install`."
            yield Finding(library.coordinates, "downloaded" if path else "not downloaded", cure, required=False)
    state = readings.state(phone.adb)
    heat = heat_of(state)
    found = f"{state['battery_percent']}% charged, {heat or 'cool'}"
    yield Finding("battery", found, heat and "A check waits until the phone has cooled.", required=False)
    cure = None if shutil.which("scrcpy") else "Install scrcpy 2.2 or later for live frames, or use `--camera app`."
    yield Finding("scrcpy", "not installed" if cure else "installed", cure, required=False)


def _tried(subject: str, success: str, attempt: Callable[[], object]) -> Finding:
    try:
        attempt()
    except EdgebeanError as error:
        return Finding(subject, "not ready", str(error))
    return Finding(subject, success)


def _storage(free_mb: float, home: str) -> Finding:
    cure = None if free_mb >= LEAST_FREE_MB else f"Free at least {LEAST_FREE_MB} MB there."
    return Finding("storage", f"{free_mb:,.0f} MB free in {home}", cure)
