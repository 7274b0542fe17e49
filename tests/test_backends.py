"""The suite that every backend and transport shares. `pytest --device ADDRESS` runs it on real hardware."""

import pytest

from edgebean import api


@pytest.fixture
def rig(request):
    """The bundle to check, and the options that choose its device."""
    if request.param == "hardware":
        return request.getfixturevalue("bundle"), {"device": request.config.getoption("--device")}
    if request.param == "ssh":
        return request.getfixturevalue("bundle"), {"device": request.getfixturevalue("board").address}
    return request.getfixturevalue("bundle"), {}


def pytest_generate_tests(metafunc):
    rigs = ["hardware"] if metafunc.config.getoption("--device") else ["local", "ssh"]
    metafunc.parametrize("rig", rigs, indirect=True)


def test_the_device_agrees_with_the_host_and_a_repeat_copies_nothing(rig, new_leaves):
    bundle, where = rig
    result = api.check(bundle, frames=new_leaves, fps=200, min_accuracy=0.8, **where)
    assert (result.verdict, result.reasons) == ("pass", [])
    assert (result.agreement.count, result.agreement.differing, result.reference.differing) == (30, [], [])
    for timing in (result.tight, result.paced):
        assert 0 < timing.stages["inference"].p50 < timing.stages["total"].p50 <= timing.stages["total"].p99
    assert api.check(bundle, frames=new_leaves, fps=0, **where).bytes_sent == 0


def test_a_limit_that_cannot_be_met_fails(rig):
    bundle, where = rig
    result = api.check(bundle, fps=0, max_p99_ms=1e-6, max_memory_mb=1, **where)
    assert result.verdict == "fail"
    assert [reason.split(":")[0] for reason in result.reasons] == ["Frame to label, p99", "Peak memory"]


def test_a_baseline_bundle_is_paired_frame_by_frame(rig, new_leaves):
    bundle, where = rig
    result = api.check(bundle, frames=new_leaves, baseline=bundle, fps=0, time_limit=0, **where)
    assert result.comparison.correct == result.correct
    assert len(result.comparison.rounds["inference"]) == 16
