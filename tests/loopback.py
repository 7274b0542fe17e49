"""A real sshd on loopback, with keys and a home of its own."""

import os
import select
import shlex
import shutil
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.helpers import wait_until


@dataclass
class Board:
    port: int
    folder: Path

    @property
    def address(self):
        return f"ssh://127.0.0.1:{self.port}"

    @property
    def home(self):
        return self.folder / "home"

    def environment(self):
        """What a host needs to reach it."""
        return {
            "EDGEBEAN_SSH": shlex.join(["ssh", "-F", str(self.folder / "ssh_config")]),
            "EDGEBEAN_DEVICE_PYTHON": sys.executable,
        }

    def logins(self):
        return (self.folder / "log").read_text().count("Accepted publickey")

    def agents(self):
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                ours = f"EDGEBEAN_HOME={self.home}".encode() in (process / "environ").read_bytes().split(b"\0")
                if ours and b"python" in (process / "cmdline").read_bytes().split(b"\0")[0]:
                    found.append(int(process.name))
        return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def make_key(path):
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path], check=True)
    return path.with_suffix(".pub").read_text()


@contextmanager
def run_sshd(folder, environment=None, keys_of=None):
    """`keys_of` is another board whose keys this one shares, so that one client setting reaches both."""
    sshd = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
    if not sshd:
        pytest.skip("sshd is not installed")
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    board = Board(free_port(), folder)
    board.home.mkdir(parents=True)
    keys = keys_of.folder if keys_of else folder
    if not keys_of:
        make_key(keys / "user")
        (keys / "known_hosts").write_text(f"board {make_key(keys / 'host')}")
        (keys / "ssh_config").write_text(
            f"IdentityFile {keys}/user\nIdentitiesOnly yes\nUserKnownHostsFile {keys}/known_hosts\nHostKeyAlias board\n"
        )
    variables = " ".join(
        f'"{name}={value}"' for name, value in {"EDGEBEAN_HOME": board.home, **(environment or {})}.items()
    )
    (folder / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{board.port}\nHostKey {keys}/host\nAuthorizedKeysFile {keys}/user.pub\n"
        "PasswordAuthentication no\nKbdInteractiveAuthentication no\nStrictModes no\nPidFile none\n"
        # An empty HOME keeps the account's own login scripts out of it.
        f"SetEnv HOME={folder} {variables}\n"
    )
    with subprocess.Popen([sshd, "-D", "-f", folder / "sshd_config", "-E", folder / "log"]) as server:
        try:
            wait_until(lambda: is_listening(board.port))
            yield board
        finally:
            server.terminate()


class Cable:
    """One TCP connection to a port. Pulled, it goes silent, and neither end is told."""

    def __init__(self, far_port):
        self._server = socket.create_server(("127.0.0.1", 0))
        self.port = self._server.getsockname()[1]
        self.pulled = threading.Event()
        self._sockets = [self._server]
        threading.Thread(target=self._relay, args=(far_port,), daemon=True).start()

    def _relay(self, far_port):
        near, far = self._server.accept()[0], socket.create_connection(("127.0.0.1", far_port))
        self._sockets += near, far
        with suppress(OSError, ValueError):
            while not self.pulled.is_set():
                for end in select.select([near, far], [], [], 0.05)[0]:
                    if not (data := end.recv(1 << 16)):
                        return
                    (far if end is near else near).sendall(data)

    def close(self):
        for each in self._sockets:
            each.close()
