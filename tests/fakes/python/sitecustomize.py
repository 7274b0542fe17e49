"""Give edgebean's runtime the fake board's /proc, /sys and /etc, and kill it on request."""

import builtins
import os
import sys
from pathlib import Path

real_import = builtins.__import__
changes_left = int(os.environ.get("FAKE_KILL_AFTER", -1))


def rerooting_import(*arguments, **options):
    module = real_import(*arguments, **options)
    machine = sys.modules.get("edgebean_runtime.machine")
    if hasattr(machine, "ROOT"):
        machine.ROOT = Path(os.environ["FAKE_BOARD"], "root")
        builtins.__import__ = real_import
    return module


def count_down(event, details):
    global changes_left
    changes = event in ("os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.symlink")
    if changes or (event == "open" and "w" in str(details[1])):
        changes_left -= 1
        if changes_left < 0:
            os.kill(os.getpid(), 9)


builtins.__import__ = rerooting_import
if changes_left >= 0:
    sys.addaudithook(count_down)
