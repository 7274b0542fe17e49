"""A board behind a real sshd, with a fake TensorRT, CUDA runtime, systemd and sysfs."""

import json
import os
import signal
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.loopback import run_sshd

FAKES = Path(__file__).parent / "fakes"
HWMON = "sys/bus/i2c/drivers/ina3221/1-0040/hwmon/hwmon1"
JETSON_FILES = {
    "proc/device-tree/model": "Fake Jetson Developer Kit\0",
    "etc/nv_tegra_release": "# R36 (release), REVISION: 4.3, GCID: 1, BOARD: generic\n",
    "var/lib/nvpmodel/status": "pmode:0001",
    "etc/nvpmodel.conf": "# < POWER_MODEL ID=1 NAME=x >\n< POWER_MODEL ID=0 NAME=15W >\n< POWER_MODEL ID=1 NAME=7W >\n",
    "sys/class/devfreq/17000000.gpu/cur_freq": "624750000\n",
    f"{HWMON}/in1_label": "VDD_IN\n",
    f"{HWMON}/in1_input": "5000\n",
    f"{HWMON}/curr1_input": "1200\n",
    f"{HWMON}/in2_label": "VDD_SOC\n",
    f"{HWMON}/in2_input": "5000\n",
    f"{HWMON}/curr2_input": "300\n",
}


def board_variables(folder):
    return {
        "FAKE_BOARD": str(folder),
        "PYTHONPATH": str(FAKES / "python"),
        "LD_LIBRARY_PATH": str(folder),
        "PATH": f"{FAKES / 'bin'}:/usr/bin:/bin",
    }


def set_tensorrt(board, version, **quirks):
    (board.folder / "tensorrt.json").write_text(json.dumps({"version": version, **quirks}))


def builds(board):
    return (board.folder / "builds").read_text().split() if (board.folder / "builds").exists() else []


@contextmanager
def run_board(folder, chip=None, tensorrt="10.3.0", keys_of=None):
    """With no chip it is a plain Linux board."""
    for name in ("run/systemd/system", "etc/systemd/system"):
        (folder / "root" / name).mkdir(parents=True)
    if chip:
        for name, text in {**JETSON_FILES, "proc/device-tree/compatible": f"nvidia,p3768\0nvidia,{chip}\0"}.items():
            (folder / "root" / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / "root" / name).write_text(text)
        subprocess.run(["cc", "-shared", "-fPIC", FAKES / "cudart.c", "-o", folder / "libcudart.so.13"], check=True)
    with run_sshd(folder, board_variables(folder), keys_of) as board:
        set_tensorrt(board, tensorrt)
        try:
            yield board
        finally:
            (folder / "active").unlink(missing_ok=True)
            for process in board.agents():
                with suppress(ProcessLookupError):
                    os.kill(process, signal.SIGKILL)
