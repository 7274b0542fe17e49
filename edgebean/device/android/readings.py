"""What a phone is, and the state that it is in, as its shell tells them."""

import hashlib
import re
from typing import Any

from edgebean.device.android.adb import Adb

# Before Android 12 there is no ro.soc.model. The platform names the chip, or for "lahaina" one of two.
SOC_IDS = {"356": "SM8250", "415": "SM8350", "475": "SM7325"}
PLATFORMS = {"kona": "SM8250"}
SENSOR_TYPES = {"0": "cpu", "1": "gpu", "3": "skin", "9": "npu"}
POWER_SOURCES = r"(?:AC|USB|Wireless) powered: true"


def identity(adb: Adb) -> dict[str, Any]:
    said = adb.shell(
        "getprop; echo soc_id=$(cat /sys/devices/soc0/soc_id); echo saver=$(settings get global low_power)\n"
        "echo cores=$(grep -c ^processor /proc/cpuinfo)"
    )
    properties = dict(re.findall(r"^\[(.+?)\]: \[(.*)\]", said, re.MULTILINE))
    others = dict(re.findall(r"^(soc_id|saver|cores)=(\w*)", said, re.MULTILINE))
    soc, platform = properties.get("ro.soc.model", ""), properties.get("ro.board.platform", "")
    # A maker may add a suffix, as in SM8550-AC.
    chip = soc.partition("-")[0] or SOC_IDS.get(others["soc_id"]) or PLATFORMS.get(platform) or platform or "unknown"
    api_level = int(properties.get("ro.build.version.sdk") or 0)
    model = properties.get("ro.product.model", "")
    return {
        "name": model,
        # Hashed, because results are published and a serial number is personal.
        "unit": hashlib.sha256(f"edgebean{properties.get('ro.serialno') or adb.serial}".encode()).hexdigest()[:12],
        "board": f"{properties.get('ro.product.manufacturer', '')} {model}".strip(),
        "chip": chip,
        "l4t": None,
        "cpu": chip,
        "cores": int(others["cores"] or 0),
        "architecture": properties.get("ro.product.cpu.abi", "unknown"),
        "system": f"Android {properties.get('ro.build.version.release', '')} (API {api_level})",
        "power_mode": "battery saver" if others["saver"] == "1" else "normal",
        "android_api": api_level,
    }


def state(adb: Adb) -> dict[str, Any]:
    said = adb.shell(
        "dumpsys battery; dumpsys thermalservice; grep -H . /sys/devices/system/cpu/cpufreq/policy*/scaling_cur_freq"
    )

    def number(name: str) -> int | None:
        found = re.search(rf"^\s*{name}: (-?\d+)", said, re.MULTILINE)
        return int(found[1]) if found else None

    temperatures = {} if (tenths := number("temperature")) is None else {"battery": tenths / 10}
    # The readings before this heading are cached ones, which may be hours old.
    current = said.partition("Current temperatures from HAL")[2]
    for value, kind in re.findall(r"Temperature\{mValue=([\d.]+), mType=(\d+)", current):
        if sensor := SENSOR_TYPES.get(kind):
            temperatures[sensor] = max(float(value), temperatures.get(sensor, 0))
    clocks = re.findall(r"policy(\d+)/scaling_cur_freq:(\d+)", said)
    return {
        "clocks_mhz": {f"cpu{policy}": int(kilohertz) / 1e3 for policy, kilohertz in clocks},
        "temperatures_c": temperatures,
        "battery_percent": number("level"),
        "plugged_in": bool(re.search(POWER_SOURCES, said)),
        "thermal_status": number("Thermal Status"),
    }
