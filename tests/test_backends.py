"""The suite that every backend and transport shares. `pytest --device ADDRESS` runs it on real hardware."""

import pytest

from edgebean import api
from edgebean.device.connection import connect
from edgebean.profiles import target_for_phone
from tests.helpers import TINY

FAKE_JETSONS = {
    "TensorRT 8.2": ("tegra210", "8.2.1"),
    "TensorRT 8.5": ("tegra234", "8.5.2"),
    "TensorRT 10": ("tegra234", "10.3.0"),
    "TensorRT 11": ("tegra234", "11.0.0"),
}


@pytest.fixture(scope="module")
def hardware(request, leaves, tmp_path_factory):
    device, target = (request.config.getoption(name) for name in ("--device", "--target"))
    with connect(device) as session:
        chip, is_phone = session.identity.chip, session.identity.android_api
    if is_phone:
        target = target or target_for_phone(chip).name
    target = target or next((each.name for each in api.list_targets() if chip and each.chip == chip), "cpu")
    path = tmp_path_factory.mktemp("bundle") / "beans"
    api.build(leaves, path, targets=[target], **{**TINY, "epochs": 14})
    return path, {"device": device, "target": target}


@pytest.fixture
def rig(request):
    """The bundle to check, and the options that choose its device."""
    use = request.getfixturevalue
    if request.param == "hardware":
        return use("hardware")
    if request.param in FAKE_JETSONS:
        return use("jetson_bundle"), {"device": use("make_board")(*FAKE_JETSONS[request.param]).address}
    if request.param == "adb":
        phone = use("phone")
        return use("phone_bundle"), {"device": phone.address, "aars": phone.aars, "target": "android-cpu"}
    return use("bundle"), {"device": use("board").address if request.param == "ssh" else "local"}


def pytest_generate_tests(metafunc):
    rigs = ["hardware"] if metafunc.config.getoption("--device") else ["local", "ssh", "adb", *FAKE_JETSONS]
    metafunc.parametrize("rig", rigs, indirect=True)


def test_the_device_agrees_with_the_host_and_a_repeat_copies_nothing(rig, new_leaves):
    bundle, where = rig
    result = api.check(bundle, frames=new_leaves, fps=200, min_accuracy=0.8, **where)
    assert (result.verdict, result.reasons) == ("pass", [])
    assert (result.agreement.count, result.agreement.differing, result.reference.differing) == (30, [], [])
    for timing in (result.tight, result.paced):
        assert 0 < timing.stages["inference"].p50 < timing.stages["total"].p50 <= timing.stages["total"].p99
    assert api.check(bundle, frames=new_leaves, fps=0, **where).bytes_sent == 0


def test_limits_and_a_baseline_bundle(rig, new_leaves):
    bundle, where = rig
    limits = {"max_p99_ms": 1e-6, "max_memory_mb": 1}
    result = api.check(bundle, frames=new_leaves, baseline=bundle, fps=0, time_limit=0, **limits, **where)
    assert result.verdict == "fail"
    assert [reason.split(":")[0] for reason in result.reasons[:2]] == ["Frame to label, p99", "Peak memory"]
    assert result.comparison.correct == result.correct
    assert len(result.comparison.rounds["inference"]) == 16
