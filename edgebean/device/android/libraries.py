"""ONNX Runtime's and Qualcomm's libraries for a phone, from the pinned archives or the user's own."""

import hashlib
import logging
import zipfile
import zlib
from collections.abc import Sequence
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from edgebean import cache
from edgebean.device.android.providers import PINNED, Library
from edgebean.errors import InputError
from edgebean.profiles import ANDROID
from edgebean.runtime.files import sha256_of, write_whole

log = logging.getLogger(__name__)

REPOSITORY = "https://repo.maven.apache.org/maven2"
SILENCE_SECONDS = 30
FOLDER = "jni/arm64-v8a/"
ONNX_RUNTIME = "libonnxruntime.so"
QNN = ("libonnxruntime_providers_qnn.so", "libQnnHtp.so", "libQnnSystem.so")


def key_for(htp: int | None, archives: Sequence[Path]) -> str:
    """It changes whenever `libraries_for` would give other files."""
    return repr((htp, [*map(sha256_of, archives)] or PINNED))


def libraries_for(htp: int | None, archives: Sequence[Path]) -> dict[str, bytes]:
    """By name. With `htp`, those of that NPU too. Given `archives`, nothing is downloaded, and QNN's may be absent."""
    archives = archives or [fetch(library) for library in PINNED if htp or not library.for_qnn]
    wanted = {ONNX_RUNTIME}
    if htp:
        wanted |= {*QNN, "libQnnHtpPrepare.so", f"libQnnHtpV{htp}Stub.so", f"libQnnHtpV{htp}Skel.so"}
    found: dict[str, bytes] = {}
    for path in archives:
        try:
            with zipfile.ZipFile(path) as archive:
                found |= {name: archive.read(FOLDER + name) for name in wanted if FOLDER + name in archive.namelist()}
        except (OSError, zipfile.BadZipFile, zlib.error) as error:
            raise InputError(f"{path} is not a whole Android archive: {error}. Download it again.") from None
    if ONNX_RUNTIME not in found:
        raise InputError(f"No --aar file holds {FOLDER}{ONNX_RUNTIME}. Add {url_of(PINNED[0])}")
    return found


def url_of(library: Library) -> str:
    group, name, version = library.coordinates.split(":")
    return f"{REPOSITORY}/{group.replace('.', '/')}/{name}/{version}/{name}-{version}.aar"


def cached(library: Library) -> Path | None:
    path = _place_of(library)
    return path if path.exists() and sha256_of(path) == library.sha256 else None


def fetch(library: Library) -> Path:
    if path := cached(library):
        return path
    url = url_of(library)
    log.info("Downloading %s, once", url)
    try:
        with urlopen(url, timeout=SILENCE_SECONDS) as response:
            content = response.read()
    except (OSError, HTTPException) as error:
        raise InputError(
            f"{url} could not be downloaded: {error}.\nConnect, or fetch it elsewhere and give it with --aar FILE."
        ) from None
    if hashlib.sha256(content).hexdigest() != library.sha256:
        raise InputError(
            f"{url} does not have the SHA-256 that edgebean pins, so it was not kept.\n"
            "Check for a proxy that alters downloads, or give a copy that you trust with --aar FILE."
        )
    write_whole(_place_of(library), content)
    return _place_of(library)


def _place_of(library: Library) -> Path:
    return cache.folder(ANDROID) / url_of(library).rpartition("/")[2]
