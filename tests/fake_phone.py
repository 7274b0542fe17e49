"""Debian's real adb and adbd, with the runner built for the host.

That adbd asks for no key, and listens on every interface and on vsock. So both run in a network namespace of their
own that has loopback only, behind a shim that refuses vsock. Android's own commands are scripts in fakes/phone.
"""

import os
import shlex
import shutil
import subprocess
import tempfile
import zipfile
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import onnxruntime
import pytest

from edgebean.device.android import libraries, runner
from tests.helpers import wait_until

FAKES = Path(__file__).parent / "fakes/phone"
SERIAL = "127.0.0.1:5555"
PROPERTIES = {
    "ro.product.manufacturer": "Host",
    "ro.product.model": "stand-in",
    "ro.product.cpu.abi": "arm64-v8a",
    "ro.build.version.release": "13",
    "ro.build.version.sdk": "33",
    "ro.soc.model": "SM8350",
}


def compiled(*arguments):
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["gcc", *map(str, arguments), "-o", "out"], cwd=folder, check=True)
        return Path(folder, "out").read_bytes()


@cache
def host_runner():
    return compiled(*runner.OPTIONS, "-Werror", *(runner.SOURCES / f"{part}.c" for part in runner.PORTABLE), "-ldl")


@cache
def in_front_of(library, source=os.devnull):
    """A small library that loads a large one of the host by its path, so that adb need not copy that."""
    with tempfile.NamedTemporaryFile(suffix=".so") as stand_in:
        Path(stand_in.name).write_bytes(compiled("-shared", f"-Wl,-soname,{library}", "-xc", os.devnull))
        return compiled("-shared", "-fPIC", "-Wl,--no-as-needed", stand_in.name, "-xc", source)


def write_aar(path, contents):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in contents.items():
            archive.writestr(libraries.FOLDER + name, content)
    return path


class Phone:
    address = f"adb://{SERIAL}"

    def __init__(self, folder, tools, stack):
        self.folder, self.home, self._stack = folder, folder / "it's home", stack
        self.photos = folder / "sdcard/DCIM/Camera"
        self.photos.mkdir(parents=True)
        self.set_properties({})
        self.set_heat(0)
        real = next(Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so.*"))
        self.aars = [write_aar(folder / "ort.aar", {libraries.ONNX_RUNTIME: in_front_of(real, FAKES / "nnapi.c")})]

        (shim := folder / "no_vsock.so").write_bytes(_shim())
        # The holder says when the namespace is ready, and ends with its standard input.
        holder = self._start("unshare", "--net", "sh", "-c", "ip link set lo up && ip -o link && echo && exec cat")
        interfaces = list(iter(lambda: holder.stdout.readline().strip(), ""))
        if not interfaces:
            pytest.skip("no network namespace can be made here")
        assert [line.split(": ")[1] for line in interfaces if ",UP" in line] == ["lo"]
        variables = {
            "LD_PRELOAD": shim,
            "LD_LIBRARY_PATH": next(tools.glob("usr/lib/*/android")),
            "HOME": folder,
            "TMPDIR": folder,
            # This adb must not find a real phone, an emulator or a neighbour.
            **dict.fromkeys(("ADB_USB", "ADB_EMU", "ADB_MDNS"), 0),
        }
        self._confined = ["nsenter", f"--net=/proc/{holder.pid}/ns/net", "env", "-i", f"PATH={FAKES}/bin:/usr/bin:/bin"]
        self._confined += [f"{name}={value}" for name, value in variables.items()]
        assert str(shim) in subprocess.check_output([*self._confined, "cat", "/proc/self/maps"], text=True)

        programs = tools / "usr/lib/android-sdk/platform-tools"
        (folder / "bin").mkdir()
        (folder / "bin/adb").write_text(f'#!/bin/sh\nexec {shlex.join([*self._confined, f"{programs}/adb"])} "$@"\n')
        (folder / "bin/adb").chmod(0o755)
        shutil.copy(FAKES / "scrcpy", folder / "bin")
        self._start(folder / "bin/adb", "nodaemon", "server")
        own = [f"FAKE_PHONE={folder}", f"EDGEBEAN_HOME={self.home}", f"EXTERNAL_STORAGE={folder}/sdcard"]
        # With mounts of its own, so that a test can give it a small disk.
        self.daemon = self.start_inside(*own, "unshare", "--mount", programs / "adbd")
        listening = Path(f"/proc/{holder.pid}/net/tcp"), Path(f"/proc/{holder.pid}/net/tcp6")
        wait_until(
            lambda: all(
                f":{port:04X} " in "".join(table.read_text() for table in listening if table.exists())
                for port in (5037, 5555)
            )
        )

    def adb(self, *arguments):
        return subprocess.run([self.folder / "bin/adb", *arguments], capture_output=True, text=True, timeout=60).stdout

    def start_inside(self, *command):
        return self._start(*self._confined, *command)

    def set_properties(self, changes):
        lines = (f"[{name}]: [{value}]\n" for name, value in (PROPERTIES | changes).items())
        (self.folder / "properties").write_text("".join(lines))

    def set_heat(self, *statuses):
        (self.folder / "heat").write_text("".join(f"{status}\n" for status in statuses))

    def with_simulated_npu(self):
        """The archives, with Qualcomm's real provider and its x86 simulator in the NPU's place."""
        if not (spec := find_spec("onnxruntime_qnn")):
            pytest.skip("the qnn extra is not installed")
        contents = {name: in_front_of(Path(spec.origin).with_name(name)) for name in libraries.QNN}
        return [*self.aars, write_aar(self.folder / "qnn.aar", contents)]

    def _start(self, *command):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        process = self._stack.enter_context(subprocess.Popen(list(map(str, command)), text=True, **pipes))
        self._stack.callback(process.kill)
        return process


@cache
def _shim():
    return compiled("-shared", "-fPIC", FAKES / "no_vsock.c")


@contextmanager
def run_phone(folder, monkeypatch):
    if not os.environ.get("EDGEBEAN_TEST_ADB"):
        pytest.skip("EDGEBEAN_TEST_ADB does not name the unpacked adb and adbd; .ci/run fetches them")
    with ExitStack() as stack:
        phone = Phone(folder, Path(os.environ["EDGEBEAN_TEST_ADB"]), stack)
        monkeypatch.setenv("PATH", f"{folder}/bin:{os.environ['PATH']}")
        monkeypatch.delenv("ANDROID_SERIAL", raising=False)
        monkeypatch.setattr(runner, "android_runner", host_runner)
        yield phone
