"""What this machine is."""

import platform
import re
from pathlib import Path
from typing import Optional


def read_text(path: Path) -> Optional[str]:
    """A kernel file's text, or None: boards differ in which exist, and some thermal zones fail when read."""
    try:
        return path.read_bytes().decode(errors="replace").strip("\0 \n")
    except (OSError, AttributeError):
        return None


def cpu_name() -> str:
    cpuinfo = read_text(Path("/proc/cpuinfo")) or ""
    fields = dict(re.findall(r"^(model name|cpu family|model|CPU part)\s*: (.+)$", cpuinfo, re.MULTILINE))
    name = fields.pop("model name", None) or platform.processor() or platform.machine()
    # Virtual machines give one name to several generations.
    details = ", ".join(f"{key} {value}" for key, value in fields.items())
    return f"{name} ({details})" if details else name
