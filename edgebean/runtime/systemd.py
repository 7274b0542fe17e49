"""Install the service. Only the first deploy needs root: after that the service follows the link by itself."""

import os
import pwd
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from . import machine
from .faults import Fault
from .files import write_whole
from .releases import RUNTIME

NAME = "edgebean.service"
UNIT = """[Unit]
Description=edgebean leaf classifier
After=nvargus-daemon.service
StartLimitIntervalSec=0

[Service]
User={user}
ExecStart={command}
Restart=always
RestartSec=1
NoNewPrivileges=yes

[Install]
WantedBy=multi-user.target
"""


def unit_text(home: Path) -> str:
    words = (sys.executable, str(home / "field/current" / RUNTIME), "serve", str(home))
    quoted = (word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%").replace("$", "$$") for word in words)
    return UNIT.format(user=pwd.getpwuid(os.getuid()).pw_name, command=" ".join(f'"{word}"' for word in quoted))


def ensure_service(home: Path) -> None:
    if not shutil.which("systemctl") or not (machine.ROOT / "run/systemd/system").is_dir():
        raise Fault(
            "It does not run systemd, which starts the service. Deploy to the board itself, not to a container."
        )
    wanted, installed = unit_text(home).encode(), machine.ROOT / "etc/systemd/system" / NAME
    commands = []
    if not installed.exists() or installed.read_bytes() != wanted:
        write_whole(home / "field" / NAME, wanted)
        commands += [
            ["install", "-m", "644", str(home / "field" / NAME), str(installed)],
            ["systemctl", "daemon-reload"],
        ]
    if commands or _ask("is-enabled") != "enabled" or _ask("is-active") not in ("active", "activating"):
        commands += [["systemctl", "enable", NAME], ["systemctl", "restart", NAME]]
    for command in commands:
        done = _run(command if os.getuid() == 0 or not shutil.which("sudo") else ["sudo", "-n", *command])
        if done.returncode:
            by_hand = "".join("\n  sudo " + " ".join(map(shlex.quote, each)) for each in commands)
            raise Fault(
                f"Installing the service needs root ({done.stdout.decode(errors='replace').strip()}).\n"
                f"Run this once on the board, and deploy again:{by_hand}"
            )


def _ask(question: str) -> str:
    return _run(["systemctl", question, NAME]).stdout.decode().strip()


def _run(command: list) -> "subprocess.CompletedProcess[bytes]":
    return subprocess.run(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=25
    )
