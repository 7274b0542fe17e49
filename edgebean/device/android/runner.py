"""Build the native runner for arm64 Android, with the clang and lld of the `ziglang` package and no NDK."""

import hashlib
import re
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from edgebean import cache
from edgebean.errors import DeviceError, InputError
from edgebean.profiles import ANDROID
from edgebean.runtime.files import write_whole
from edgebean.settings import shipped

SOURCES = shipped("targets") / ANDROID
PORTABLE = ("runner", "model", "preprocess")
# A fused multiply-add would round the resizing's weights otherwise than the host does.
OPTIONS = ("-O3", "-ffreestanding", "-ffp-contract=off", "-Wall", "-Wextra")
FOR_ANDROID = ("--target=aarch64-linux-android29", "-nostdinc", "-fPIC", "-fno-stack-protector")
# Newer phones have pages of 16 kB.
LINKING = ("-pie", "--dynamic-linker=/system/bin/linker64", "-z", "max-page-size=16384", "-z", "now", "--strip-all")
INSTALL_CURE = 'In edgebean\'s folder, run: pip install ".[android]"'


def can_build() -> bool:
    return find_spec("ziglang") is not None


def android_runner() -> bytes:
    sources = [path.read_bytes() for path in sorted(SOURCES.glob("*.[ch]"))]
    key = hashlib.sha256(b"".join([*sources, Path(__file__).read_bytes()])).hexdigest()
    if not (path := cache.folder(ANDROID) / f"runner-{key}").exists():
        if not can_build():
            raise InputError(f"A phone needs a small program, and this host has no compiler for it.\n{INSTALL_CURE}")
        with tempfile.TemporaryDirectory() as folder:
            write_whole(path, _build(Path(folder)))
    return path.read_bytes()


def _build(folder: Path) -> bytes:
    def zig(*arguments: object) -> None:
        command = [sys.executable, "-m", "ziglang", *map(str, arguments)]
        if (done := subprocess.run(command, cwd=folder, capture_output=True, text=True)).returncode:
            raise DeviceError(f"The phone's runner could not be built:\n{done.stderr}{INSTALL_CURE}")

    # The linker needs only the names of the phone's own libraries, and of what they export.
    names = re.findall(r"^extern .*?(\w+)\(", (SOURCES / "system.h").read_text(), re.MULTILINE)
    for library in ("libc", "libdl"):
        own = (name for name in names if name.startswith("dl") == (library == "libdl"))
        (folder / f"{library}.c").write_text("".join(f"void {name}(void) {{}}\n" for name in own))
    parts = (*PORTABLE, "start")
    for source in ("libc.c", "libdl.c", *(SOURCES / f"{part}.c" for part in parts)):
        zig("clang", *FOR_ANDROID, *OPTIONS, "-c", source)
    for library in ("libc", "libdl"):
        zig("ld.lld", "-shared", "-soname", f"{library}.so", f"{library}.o", "-o", f"{library}.so")
    zig("ld.lld", *LINKING, *(f"{part}.o" for part in parts), "libc.so", "libdl.so", "-o", "runner")
    return (folder / "runner").read_bytes()
