"""What this machine is, and the state that it is in."""

import hashlib
import os
import platform
import re
import resource
import sys
from pathlib import Path
from typing import Any, Dict, Optional

ROOT = Path("/")


def read_text(path: Path) -> Optional[str]:
    """A kernel file's text, or None: boards differ in which exist, and some thermal zones fail when read."""
    try:
        return path.read_bytes().decode(errors="replace").strip("\0 \n")
    except (OSError, AttributeError):
        return None


def read_number(path: Path, unit: float) -> Optional[float]:
    text = read_text(path) or ""
    return int(text) / unit if re.fullmatch(r"-?\d+", text) else None


def cpu_name() -> str:
    cpuinfo = read_text(ROOT / "proc/cpuinfo") or ""
    fields = dict(re.findall(r"^(model name|cpu family|model|CPU part)\s*: (.+)$", cpuinfo, re.MULTILINE))
    name = fields.pop("model name", None) or platform.processor() or platform.machine()
    # Virtual machines give one name to several generations.
    details = ", ".join(f"{key} {value}" for key, value in fields.items())
    return f"{name} ({details})" if details else name


def board_name() -> Optional[str]:
    return read_text(ROOT / "proc/device-tree/model") or read_text(ROOT / "sys/class/dmi/id/product_name")


def chip() -> Optional[str]:
    """A Jetson's SoC. The board's name is no guide: carriers and JetPacks each write it their own way."""
    found = re.search(r"nvidia,(tegra\d+)", read_text(ROOT / "proc/device-tree/compatible") or "")
    return found.group(1) if found else None


def l4t_release() -> Optional[str]:
    found = re.search(r"R(\d+).*?REVISION: ([\d.]+)", read_text(ROOT / "etc/nv_tegra_release") or "")
    return ".".join(found.groups()) if found else None


def identity() -> Dict[str, Any]:
    # Hashed, because systemd asks that the machine ID not be published, and results are.
    unit = "edgebean" + (read_text(ROOT / "etc/machine-id") or platform.node())
    return {
        "name": platform.node(),
        "unit": hashlib.sha256(unit.encode()).hexdigest()[:12],
        "board": board_name(),
        "chip": chip(),
        "l4t": l4t_release(),
        "cpu": cpu_name(),
        "cores": os.cpu_count(),
        "architecture": platform.machine(),
        "system": f"{platform.system()} {platform.release()}",
    }


def state() -> Dict[str, Any]:
    clocks = {
        policy.name.replace("policy", "cpu"): read_number(policy / "scaling_cur_freq", 1e3)
        for policy in sorted(ROOT.glob("sys/devices/system/cpu/cpufreq/policy*"))
    }
    clocks.update({part.name: read_number(part / "cur_freq", 1e6) for part in sorted(ROOT.glob("sys/class/devfreq/*"))})
    if not clocks:
        cores = re.findall(r"^cpu MHz\s*: (.+)$", read_text(ROOT / "proc/cpuinfo") or "", re.MULTILINE)
        clocks = {"cpu": max(map(float, cores), default=None)}
    temperatures = {
        read_text(zone / "type") or zone.name: read_number(zone / "temp", 1e3)
        for zone in sorted(ROOT.glob("sys/class/thermal/thermal_zone*"))
    }
    return {
        "clocks_mhz": {name: value for name, value in clocks.items() if value is not None},
        # A Jetson's PMIC zone always reads 100, and a zone that is switched off reads -256.
        "temperatures_c": {
            name: value for name, value in temperatures.items() if value and value > -100 and name != "PMIC-Die"
        },
        "peak_memory_mb": peak_memory_mb(),
    }


def peak_memory_mb() -> float:
    # On Linux, getrusage carries the parent's peak across exec.
    peak = re.search(r"VmHWM:\s*(\d+) kB", read_text(Path("/proc/self/status")) or "")
    if peak:
        return int(peak.group(1)) * 1024 / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
