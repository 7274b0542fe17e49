"""How to start a program on each kind of board."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from typing import Protocol
from urllib.parse import unquote

from edgebean.errors import DeviceError, InputError

LOCAL = "local"
SSH_ADDRESS = re.compile(
    r"ssh://(?:(?P<user>[\w.][\w.@%-]*)@)?(?:(?P<host>\w[\w.-]*)|\[(?P<ipv6>[0-9a-fA-F:][\w:.%]*)\])(?::(?P<port>\d{1,5}))?/?"
)
SSH_CURES = {
    "IDENTIFICATION HAS CHANGED": "Its host key has changed. If it was reflashed, remove the old key with "
    "`ssh-keygen -R HOST`; if not, another machine is answering at its address.",
    "Host key verification failed": "Its host key is not known. Connect once with ssh, or add it to known_hosts.",
    "Permission denied (": "It refused the login. Install your key there with `ssh-copy-id`.",
    "Could not resolve": "Check the host's name.",
    "not found": "Install Python 3.6 or later there, or name it in EDGEBEAN_DEVICE_PYTHON.",
}


class Transport(Protocol):
    @property
    def name(self) -> str: ...

    def python(self, *arguments: str) -> list[str]:
        """The command that runs the device's Python."""

    def cure(self, stderr: str) -> str: ...


class Local:
    name = LOCAL

    def python(self, *arguments: str) -> list[str]:
        return [os.environ.get("EDGEBEAN_DEVICE_PYTHON") or sys.executable, *arguments]

    def cure(self, stderr: str) -> str:
        return "Run `edgebean doctor`."


@dataclass(frozen=True)
class Ssh:
    """The system's own ssh, so that the user's keys, jump hosts and known hosts apply."""

    name: str
    destination: tuple[str, ...]

    def python(self, *arguments: str) -> list[str]:
        ssh = shlex.split(os.environ.get("EDGEBEAN_SSH") or "ssh")
        if not shutil.which(ssh[0]):
            raise DeviceError(f"There is no {ssh[0]} on this host. Install the OpenSSH client.")
        options = ["ConnectTimeout=10", "ServerAliveInterval=4", "ServerAliveCountMax=3", "RemoteCommand=none"]
        if not is_attended():
            options.append("BatchMode=yes")
        settings = subprocess.run([*ssh, "-G", *self.destination], capture_output=True, text=True, timeout=10).stdout
        if "stricthostkeychecking false" in settings.splitlines():
            # That setting lets a changed key through. This is the nearest one that does not.
            options.append("StrictHostKeyChecking=accept-new")
        remote = shlex.join([os.environ.get("EDGEBEAN_DEVICE_PYTHON") or "python3", *arguments])
        return [*ssh, "-T", *(f"-o{option}" for option in options), *self.destination, remote]

    def cure(self, stderr: str) -> str:
        known = (cure for sign, cure in SSH_CURES.items() if sign in stderr)
        return next(known, "Check the device's power and network.")


def is_attended() -> bool:
    """Whether somebody could answer a prompt."""
    return bool(sys.stdin and sys.stdin.isatty() and not os.environ.get("CI"))


def transport_for(device: str) -> Transport:
    if device == LOCAL:
        return Local()
    if match := SSH_ADDRESS.fullmatch(device):
        user = ("-l", unquote(match["user"])) if match["user"] else ()
        port = ("-p", match["port"]) if match["port"] else ()
        return Ssh(device, (*user, *port, "--", match["host"] or match["ipv6"]))
    shown = re.sub(r"(://[^:@]*):.*@", r"\1:***@", device)
    raise InputError(f'"{shown}" is not a device. Write local, ssh://[user@]host[:port] or adb://[serial].')
