"""Fetch, on the host, the wheels that a device with no internet needs."""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from edgebean.errors import DeviceError

PACKAGES = {"numpy": "numpy", "cv2": "opencv-python-headless", "onnxruntime": "onnxruntime"}
OLDEST_GLIBC_MINOR = 17
DOWNLOAD_SECONDS = 900


def download_wheel(module: str, survey: dict[str, Any], architecture: str) -> bytes:
    """The newest wheel for the device's Python and C library, through the host's pip and its settings."""
    package = PACKAGES[module]
    if survey["bits"] != 64 or not survey["glibc"]:
        raise DeviceError(f"There is no {package} wheel for a 32-bit system or one without glibc. Use a 64-bit Linux.")
    newest = int(survey["glibc"].split(".")[1])
    platforms = [f"manylinux_2_{minor}" for minor in range(newest, OLDEST_GLIBC_MINOR - 1, -1)] + ["manylinux2014"]
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary=:all:", "--dest", folder]
        command += ["--disable-pip-version-check", "--python-version", survey["python"], package]
        command += [f"--platform={platform}_{architecture}" for platform in platforms]
        done = subprocess.run(command, capture_output=True, text=True, timeout=DOWNLOAD_SECONDS)
        if done.returncode:
            raise DeviceError(
                f"pip could not fetch {package} for Python {survey['python']} on {architecture}:\n"
                f"  {done.stderr.strip().splitlines()[-1]}\nCheck that this host has pip and reaches a package index."
            )
        return next(Path(folder).iterdir()).read_bytes()
