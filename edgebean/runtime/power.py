"""A Jetson's power mode, and what its sensors say that it draws."""

import re
from typing import Dict, Optional

from . import machine

WHOLE_BOARD_RAILS = ("VDD_IN", "POM_5V_IN")
# On an AGX Orin, this one is already counted in VIN_SYS_5V0.
INNER_RAILS = ("VDDQ_VDD2_1V8AO",)


def power_mode() -> Optional[str]:
    """nvpmodel's mode by its name, since the numbers differ between boards. Elsewhere, the CPU's governor."""
    status = re.search(r"pmode:(\d+)", machine.read_text(machine.ROOT / "var/lib/nvpmodel/status") or "")
    if not status:
        return machine.read_text(machine.ROOT / "sys/devices/system/cpu/cpu0/cpufreq/scaling_governor")
    modes = machine.read_text(machine.ROOT / "etc/nvpmodel.conf") or ""
    names = dict(re.findall(r"^\s*<\s*POWER_MODEL\s+ID=(\d+)\s+NAME=([^\s>]+)", modes, re.MULTILINE))
    number = str(int(status.group(1)))
    return names.get(number, "nvpmodel " + number)


def watts() -> Optional[float]:
    rails = _rails()
    whole = [rails[name] for name in WHOLE_BOARD_RAILS if name in rails]
    return whole[0] if whole else sum(power for name, power in rails.items() if name not in INNER_RAILS) or None


def _rails() -> Dict[str, float]:
    rails = {}
    drivers = machine.ROOT / "sys/bus/i2c/drivers"
    for label in drivers.glob("ina3221/*/hwmon/hwmon*/in[123]_label"):
        volts, amperes = (
            machine.read_number(label.with_name(f"{kind}{label.name[2]}_input"), 1e3) for kind in ("in", "curr")
        )
        if volts and amperes:
            rails[machine.read_text(label) or ""] = volts * amperes
    # JetPack 4.6, where only root may read them.
    for label in drivers.glob("ina3221x/*/iio:device*/rail_name_[012]"):
        power = machine.read_number(label.with_name(f"in_power{label.name[-1]}_input"), 1e3)
        if power:
            rails[machine.read_text(label) or ""] = power
    return rails
