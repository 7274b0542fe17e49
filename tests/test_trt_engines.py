import json
import os
import shutil
import subprocess
import sys
from importlib.util import find_spec

import pytest

from edgebean import api
from edgebean.bundle.reading import Bundle
from edgebean.errors import DeviceError, InputError
from edgebean.runtime.engines import MOST_FILES, Engines
from tests.fake_board import board_variables, builds, set_tensorrt
from tests.helpers import edgebean

COUNT_ALLOCATIONS = """
import ctypes, sys, numpy as np
from pathlib import Path
from edgebean.runtime.trt_builder import build_engine
from edgebean.runtime.trt_runner import TrtRunner
runner = TrtRunner(build_engine(Path(sys.argv[1]).read_bytes(), "int8", Path(sys.argv[2]), lambda _: None))
for _ in range(50):
    runner.run(np.zeros((48, 48, 3), np.uint8))
cuda = ctypes.CDLL("libcudart.so.13")
print(*(ctypes.c_int.in_dll(cuda, name).value for name in ("fake_allocations", "fake_graph_launches")))
"""


def check(bundle, board, **options):
    return api.check(bundle, device=board.address, fps=0, **options)


def test_compile_keeps_the_faster_engine_and_says_which(jetson_bundle, make_board, tmp_path):
    orin = make_board("tegra234")
    set_tensorrt(orin, "10.3.0", slow="fp16")
    own = shutil.copytree(jetson_bundle, tmp_path / "beans")
    said = edgebean("compile", own, "--target", "jetson-orin-nano", "--device", orin.address).stdout
    assert "INT8 is kept" in said
    assert "agrees with the host, and has 75% of its layers in INT8" in said
    assert builds(orin) == ["int8:0", "fp16:1"], "the second build starts from the first one's timing cache"
    assert Bundle(own).manifest.targets["jetson-orin-nano"].profile["tensorrt"] == ["10.3", "11"]


@pytest.mark.parametrize("quirks", [{"slow": "int8"}, {"slow": "fp16", "wrong": ["int8"]}])
def test_fp16_is_kept_when_int8_is_slower_or_wrong(jetson_bundle, make_board, quirks):
    orin = make_board("tegra234")
    set_tensorrt(orin, "10.3.0", **quirks)
    result = check(jetson_bundle, orin)
    assert (result.verdict, result.model.precision) == ("pass", "fp16")
    assert [trial.agrees for trial in result.model.engines] == ["wrong" not in quirks, True]


def test_identical_boards_build_once_and_stale_engines_are_rebuilt(jetson_bundle, make_board):
    first, twin = make_board("tegra234"), make_board("tegra234")
    result = check(jetson_bundle, first)
    assert (result.device.power_mode, result.device.l4t) == ("7W", "36.4.3")
    assert result.after.clocks_mhz == {"17000000.gpu": 624.75}
    assert result.energy_mj == pytest.approx(6 * result.tight.samples("total").mean())
    check(jetson_bundle, twin)
    for engine in (first.home / "engines").glob("[0-9a-f]*"):
        engine.write_bytes(engine.read_bytes()[:-9])
    check(jetson_bundle, first)
    assert (len(builds(first)), builds(twin)) == (2, [])

    set_tensorrt(twin, "10.7.0")
    check(jetson_bundle, twin)
    assert len(builds(twin)) == 2
    set_tensorrt(twin, "10.7.0", driver="newer")
    assert check(jetson_bundle, twin).verdict == "pass"
    assert len(builds(twin)) == 4


def test_the_cache_never_evicts_a_deployed_engine(tmp_path):
    engines = Engines(tmp_path / "engines")
    for key in ("deployed", "only checked"):
        engines.put(key, b"engine")
        os.utime(engines.folder / key, (0, 0))
    engines.pin("deployed", tmp_path)
    for number in range(MOST_FILES):
        engines.put(str(number), b"engine")
    assert (engines.get("deployed"), engines.get("only checked")) == (b"engine", None)


def test_a_frame_costs_one_graph_launch_and_no_allocation(jetson_bundle, make_board, tmp_path):
    program = [
        sys.executable,
        "-c",
        COUNT_ALLOCATIONS,
        jetson_bundle / "jetson-orin-nano/model.onnx",
        tmp_path / "timings",
    ]
    assert (
        subprocess.check_output(program, env=os.environ | board_variables(make_board("tegra234").folder)) == b"4 50\n"
    )


def test_each_fault_of_a_board_names_its_cure(bundle, jetson_bundle, make_board):
    orin = make_board("tegra234")
    with pytest.raises(InputError, match="has no target for it"):
        check(bundle, orin)
    with pytest.raises(DeviceError, match="is for a tegra210"):
        check(jetson_bundle, orin, target="jetson-nano")
    for version, quirks, message in [
        ("8.2.1", {}, "suit TensorRT 8.5 to 11"),
        ("10.3.0", {"killed": "int8"}, "ran out of memory. Stop the desktop"),
        ("10.3.0", {"wrong": ["int8", "fp16"]}, "No engine"),
    ]:
        set_tensorrt(orin, version, **quirks)
        with pytest.raises(DeviceError, match=message):
            check(jetson_bundle, orin)


def test_a_machine_without_tensorrt_says_so(jetson_bundle, tmp_path):
    if find_spec("tensorrt"):
        pytest.skip("this machine has TensorRT")
    own = shutil.copytree(jetson_bundle, tmp_path / "beans")
    done = edgebean("compile", own, "--target", "nvidia-gpu", "--device", "local", expect=4)
    assert "nvidia-jetpack" in done.stderr
    assert "nvidia-gpu" not in json.loads((own / "manifest.json").read_text())["targets"]
