"""The libraries that a device has, and a folder of our own for those that it lacks."""

import importlib
import os
import platform
import shutil
import sys
import zipfile
from pathlib import Path
from typing import Any, Dict

MODULES = ("numpy", "cv2", "onnxruntime", "tensorrt")


def own_folder(home: Path) -> Path:
    return home / "python{}.{}".format(*sys.version_info)


def use_own_folder(home: Path) -> None:
    # Last, so that JetPack's OpenCV, which has GStreamer, is never shadowed by a wheel, which has not.
    sys.path.extend(str(path) for path in sorted(own_folder(home).glob("[!.]*")) if str(path) not in sys.path)
    importlib.invalidate_caches()


def survey() -> Dict[str, Any]:
    versions, problems = {}, {}
    for name in MODULES:
        try:
            versions[name] = importlib.import_module(name).__version__
        except Exception as error:  # A broken library can raise anything, and reporting that is the job here.
            problems[name] = str(error).strip().split("\n")[0]
    build = sys.modules["cv2"].getBuildInformation() if "cv2" in versions else ""
    return {
        "python": platform.python_version(),
        "glibc": os.confstr("CS_GNU_LIBC_VERSION") if platform.libc_ver()[0] == "glibc" else None,
        "bits": 64 if sys.maxsize > 2**32 else 32,
        "versions": versions,
        "problems": problems,
        "gstreamer": any("GStreamer" in line and "YES" in line for line in build.splitlines()),
    }


def install(home: Path, name: str, wheel: Path) -> None:
    """Unpack a wheel, which needs no pip. Each package has a folder, which appears whole or not at all."""
    folder = own_folder(home) / name
    aside = folder.with_name("." + name)
    shutil.rmtree(str(aside), ignore_errors=True)
    with zipfile.ZipFile(str(wheel)) as archive:
        archive.extractall(str(aside))
    shutil.rmtree(str(folder), ignore_errors=True)
    aside.rename(folder)
    use_own_folder(home)
