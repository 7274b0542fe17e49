"""The system's adb, held to one phone. It exits with 0 after many failures, so nothing here trusts its exit code."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass

from edgebean.device import link
from edgebean.errors import DeviceError, InputError, listing

SCHEME = "adb://"
# A USB serial, HOST:PORT or a name from mDNS.
SERIAL = re.compile(r"[\w\[][\w.:%\[\]-]*")
ON_THE_NETWORK = re.compile(r".+:\d{1,5}")
END = "@edgebean-end"
RECONNECT = "Check its cable or its network, and that `adb devices` lists it."
STATE_CURES = {
    "unauthorized": 'Unlock it, and tap Allow on "Allow USB debugging?".',
    "offline": "Plug it in again, or run `adb reconnect offline`.",
    "no permissions": "Add a udev rule for it (Debian's android-sdk-platform-tools-common), and plug it in again.",
}


@dataclass(frozen=True)
class Adb:
    serial: str

    @property
    def name(self) -> str:
        return SCHEME + self.serial

    def command(self, *arguments: str) -> list[str]:
        return ["adb", "-s", self.serial, *arguments]

    def run(self, *arguments: str, more_seconds: float = 0) -> str:
        """All that adb said."""
        done = _run(self.command(*arguments), self.name, more_seconds)
        return done.stdout + done.stderr

    def shell(self, script: str, more_seconds: float = 0) -> str:
        """The script's standard output, if it ran to its end."""
        done = _run(self.command("shell", "-T", f"{script}\necho {END}"), self.name, more_seconds)
        output, ended, _ = done.stdout.rpartition(END)
        if not ended:
            said = listing(done.stderr.strip().splitlines()[-3:])
            raise DeviceError("\n".join(filter(None, [f"The connection to {self.name} was lost.", said, RECONNECT])))
        return output


def find_phone(address: str) -> Adb:
    """With no serial in the address, the one in ANDROID_SERIAL, or else the only phone."""
    serial = address.removeprefix(SCHEME).removesuffix("/") or os.environ.get("ANDROID_SERIAL", "")
    if serial and not SERIAL.fullmatch(serial):
        raise InputError(f'"{address}" is not a device. Write adb://, adb://SERIAL or adb://HOST:PORT.')
    if not shutil.which("adb"):
        raise DeviceError("There is no adb on this host. Install Android's platform-tools, or `apt install adb`.")
    states, said = _states(), ""
    if serial not in states and ON_THE_NETWORK.fullmatch(serial):
        said = _run(["adb", "connect", serial], address).stdout.strip()
        if serial not in (states := _states()):
            raise DeviceError(
                f"{address} could not be reached: {said}\n"
                "Turn on wireless debugging there, pair with `adb pair`, and check its address and port."
            )
    attached = listing(f"{SCHEME}{each} ({state})" for each, state in states.items())
    if not states:
        raise DeviceError("No phone is attached. Plug one in, and turn on USB debugging in its developer options.")
    if not serial and len(states) > 1:
        raise InputError(f"{len(states)} phones are attached. Choose one with --device:\n{attached}")
    serial = serial or next(iter(states))
    if serial not in states:
        raise DeviceError(f"{address} is not attached. Plug it in, or choose one of these:\n{attached}")
    if (state := states[serial]) != "device":
        cure = STATE_CURES.get(state, "Start Android on it, and wait until `adb devices` lists it as a device.")
        raise DeviceError(f"{SCHEME}{serial} is listed as {state}. {cure}")
    return Adb(serial)


def _states() -> dict[str, str]:
    done = _run(["adb", "devices"], "adb")
    if done.returncode:
        raise DeviceError(f"adb failed:\n{listing(done.stderr.splitlines()[-3:])}\nRun `adb kill-server`, and retry.")
    return dict(re.findall(r"^(.+)\t(no permissions|\w+)", done.stdout, re.MULTILINE))


def _run(command: list[str], name: str, more_seconds: float = 0) -> subprocess.CompletedProcess[str]:
    seconds = link.DEVICE_SILENCE_SECONDS + more_seconds
    try:
        return subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace", timeout=seconds
        )
    except subprocess.TimeoutExpired:
        raise DeviceError(f"{name} has hung: it said nothing for {seconds:.0f} s. {RECONNECT}") from None
