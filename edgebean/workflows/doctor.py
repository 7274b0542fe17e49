"""What a device has and lacks."""

import logging
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from edgebean.device.session import Identity, connect
from edgebean.device.transports import LOCAL
from edgebean.device.wheels import PACKAGES, download_wheel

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


def doctor(device: str = LOCAL, *, install: bool = False) -> list[Finding]:
    """`install` brings missing libraries over from the host, into edgebean's own folder on the device."""
    with connect(device) as session:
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
    cure = None if survey["free_mb"] >= LEAST_FREE_MB else f"Free at least {LEAST_FREE_MB} MB there."
    findings.append(Finding("storage", f"{survey['free_mb']:,.0f} MB free in {survey['home']}", cure))
    return findings
