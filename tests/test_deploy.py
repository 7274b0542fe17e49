import json
import os
import random
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgebean import api
from edgebean.bundle.writing import edit
from edgebean.runtime.journal import Doubts, Dropped, Log
from edgebean.runtime.releases import Field
from edgebean.runtime.systemd import unit_text
from tests.fake_board import board_variables, builds
from tests.helpers import edgebean, slideshow, wait_until
from tests.loopback import free_port


@pytest.fixture(scope="module")
def video(new_leaves, tmp_path_factory):
    return str(slideshow(new_leaves / "rust", tmp_path_factory.mktemp("video") / "it's a $leaf.mp4"))


@pytest.fixture(scope="module")
def other_bundle(bundle, tmp_path_factory):
    path = shutil.copytree(bundle, tmp_path_factory.mktemp("other") / "beans")
    with edit(path) as draft:
        draft.write_array("reference/cpu.npy", draft.read_array("reference/cpu.npy") + 1)
    return path


def deploy(bundle, board, camera, trial=0):
    (report,) = api.deploy(bundle, [board.address], service=api.Service(camera, trial_seconds=trial), watch_seconds=0)
    return report


def status(board):
    return api.status([board.address])[0].status


def service_pid(board):
    return json.loads((board.home / "field/health.json").read_text())["pid"]


def test_deploy_status_pull_and_rollback(bundle, other_bundle, make_board, video, tmp_path):
    board = make_board()
    assert "Nothing is deployed" in edgebean("status", "--device", board.address, expect=4).stderr
    assert "running" in edgebean("deploy", bundle, "--device", board.address, "--camera", video, "--watch", 0).stdout
    first = status(board)
    assert (first.on_trial, first.fps > 0, max(first.counts, key=first.counts.get)) == (True, True, "rust")
    assert "no earlier bundle" in api.rollback([board.address])[0].error

    second = deploy(other_bundle, board, video).status
    assert (second.health, second.previous) == ("running", first.bundle)
    running = service_pid(board)
    assert deploy(other_bundle, board, video).status.previous == first.bundle
    assert service_pid(board) == running, "the same release again disturbs nothing"
    assert (board.folder / "systemctl.log").read_text().split() == ["daemon-reload", "enable", "restart"]

    wait_until(lambda: list(board.home.glob("field/frames/*.jpg")))
    edgebean("status", "--device", board.address, "--pull", tmp_path)
    records = [json.loads(line) for path in tmp_path.glob("log/*") for line in path.read_text().splitlines()]
    assert {record["bundle"] for record in records} == {first.bundle, second.bundle}
    assert set(records[0]) == {"time", "label", "confidence", "bundle", "rejected"}
    assert api.check(bundle, frames=tmp_path / "frames", fps=0).agreement.count >= 1

    (back,) = json.loads(edgebean("rollback", "--device", board.address, "--json").stdout)
    assert (back["status"]["bundle"], back["status"]["health"]) == (first.bundle, "running")


def test_status_counts_flagged_frames_apart(own_bundle, make_board, video):
    with edit(own_bundle) as draft:
        draft.manifest.trust["cpu"].least_brightness = 256
    board = make_board()
    running = deploy(own_bundle, board, video).status
    assert (running.counts, list(running.flagged)) == ({}, ["dark"])
    assert "(dark " in edgebean("status", "--device", board.address).stdout


def test_a_bad_release_never_leaves_the_board_down(bundle, other_bundle, own_bundle, make_board, video):
    board = make_board()
    good = deploy(bundle, board, video).status.bundle
    running = service_pid(board)
    with edit(own_bundle) as draft:
        draft.write_array("reference/cpu.npy", -draft.read_array("reference/cpu.npy"))
    assert "reference outputs" in deploy(own_bundle, board, video).error
    assert service_pid(board) == running

    error = deploy(other_bundle, board, "/dev/video99", trial=180).error
    assert "cannot be opened" in error
    assert f"went back to {good}" in error
    wait_until(lambda: status(board).health == "running")


def test_the_service_goes_back_by_itself_with_no_host(bundle, other_bundle, make_board, video, tmp_path):
    board = make_board()
    good = deploy(bundle, board, video).status.bundle
    assert deploy(other_bundle, board, str(shutil.copy(video, tmp_path / "camera.mp4")), trial=180).status.on_trial
    (tmp_path / "camera.mp4").unlink()
    wait_until(lambda: Field(board.home).current().settings["bundle"] == good)
    assert "unhealthy in its first minutes" in status(board).reason
    wait_until(lambda: status(board).health == "running")
    os.kill(killed := service_pid(board), signal.SIGKILL)
    wait_until(lambda: service_pid(board) != killed and status(board).health == "running")


def test_a_missing_permission_gives_the_commands_and_switches_nothing(bundle, make_board, video):
    board = make_board()
    (board.folder / "denied").touch()
    assert "sudo systemctl enable edgebean.service" in deploy(bundle, board, video).error
    assert Field(board.home).current() is None


def test_a_fleet_of_jetsons_builds_once_and_stops_after_a_failure(jetson_bundle, make_board, video, tmp_path):
    boards = [make_board("tegra234") for _ in range(3)]
    (tmp_path / "hosts").write_text("# north field\r\n" + "".join(f"127.0.0.1:{each.port}\r\n\r\n" for each in boards))
    arguments = ["deploy", jetson_bundle, "--hosts", tmp_path / "hosts", "--camera", video, "--watch", 0, "--fps", 2]
    table = edgebean(*arguments, "--device", f"ssh://127.0.0.1:{free_port()}", expect=4).stdout
    assert (table.count("FAILED"), table.count("left as it was"), boards[0].logins()) == (1, 3, 0)
    assert edgebean(*arguments).stdout.count("jetson-orin-nano") == 3
    assert [len(builds(board)) for board in boards] == [2, 0, 0]


def test_the_whole_path_under_the_python_of_jetpack_4(jetson_bundle, new_leaves, make_board, video, monkeypatch):
    if not os.environ.get("EDGEBEAN_TEST_OLD_PYTHON"):
        pytest.skip("EDGEBEAN_TEST_OLD_PYTHON is not set")
    nano = make_board("tegra210", "8.2.1")
    monkeypatch.setenv("EDGEBEAN_DEVICE_PYTHON", os.environ["EDGEBEAN_TEST_OLD_PYTHON"])
    api.doctor(nano.address, install=True)
    assert api.check(jetson_bundle, frames=new_leaves, device=nano.address, fps=0).verdict == "pass"
    report = deploy(jetson_bundle, nano, video)
    assert report.error is None
    assert (report.status.health, report.status.precision) == ("running", "fp16")


def install(board, package, **variables):
    environment = os.environ | board_variables(board.folder) | {"EDGEBEAN_HOME": str(board.home)} | variables
    return subprocess.run([sys.executable, package, "--watch", "0"], env=environment, capture_output=True, text=True)


def test_a_package_installs_with_no_host(jetson_bundle, make_board, video, tmp_path):
    nano = make_board("tegra210", "8.2.1")
    edgebean("deploy", jetson_bundle, "--package", tmp_path / "usb.pyz", "--target", "jetson-nano", "--camera", video)
    installed = json.loads(install(nano, tmp_path / "usb.pyz").stdout)
    assert (installed["health"], installed["precision"], nano.logins()) == ("running", "fp16", 0)
    wrong = install(make_board("tegra234"), tmp_path / "usb.pyz")
    assert (wrong.returncode, "is for a tegra210" in wrong.stderr) == (4, True)


def test_fifty_kills_each_leave_a_whole_release_that_runs(bundle, other_bundle, make_board, video, tmp_path):
    board = make_board()
    packages = [
        api.package(each, tmp_path / f"{number}.pyz", service=api.Service(video, fps=1, trial_seconds=0))
        for number, each in enumerate((bundle, other_bundle))
    ]
    assert install(board, packages[0]).returncode == 0
    field, chance, switched = Field(board.home), random.Random(0), []
    first = field.current().settings["bundle"]
    # The kill comes before one of the installer's changes to the disk. Each lap walks from the first to the last.
    changes = laps = 0
    while len(switched) < 50:
        before = field.current()
        done = install(board, packages[before.settings["bundle"] == first], FAKE_KILL_AFTER=str(changes))
        assert done.returncode in (0, -signal.SIGKILL), done.stderr
        field.current().prepare(board.home / "engines", print)
        if done.returncode:
            switched.append(field.current().name != before.name)
        changes = changes + chance.randint(1, 4) if done.returncode else 0
        laps += not done.returncode
    assert laps >= 1
    assert False in switched
    wait_until(lambda: status(board).health == "running")
    assert len(list(board.home.glob("field/releases/*"))) <= 4


def test_systemd_accepts_the_unit(tmp_path):
    if not shutil.which("systemd-analyze"):
        pytest.skip("systemd is not installed")
    (tmp_path / "edgebean.service").write_text(unit_text(Path('/home/a "b"/100% $x')))
    done = subprocess.run(["systemd-analyze", "verify", tmp_path / "edgebean.service"], capture_output=True, text=True)
    assert (done.returncode, "edgebean" in done.stderr) == (0, False), done.stderr


@given(st.lists(st.integers(0, 12), max_size=40))
def test_the_log_keeps_to_its_cap_and_counts_what_it_drops(tmp_path_factory, batches):
    field = tmp_path_factory.mktemp("field")
    log = Log(field / "log", 6000, Dropped(field))
    for number, size in enumerate(batches):
        if number % 7 == 0:
            log = Log(field / "log", 6000, Dropped(field))
        for _ in range(size):
            log.append(number, 'a "label"\n', 0.5, "bundle")
        log.flush()
    stored = b"".join(path.read_bytes() for path in sorted(field.glob("log/*")))
    times = [json.loads(line)["time"] for line in stored.splitlines()]
    assert len(stored) <= 6000
    assert times == sorted(times)
    assert len(times) + Dropped(field).counts["records"] == sum(batches)


@given(st.lists(st.integers(334, 1000), max_size=20))
def test_the_least_confident_frames_are_the_ones_kept(tmp_path_factory, ranks):
    field = tmp_path_factory.mktemp("field")
    for moment, rank in enumerate(ranks):
        Doubts(field / "frames", 50, Dropped(field)).offer(moment, (rank + 0.5) / 1000, b"ten bytes.")
    assert sorted(int(path.stem[-4:]) for path in field.glob("frames/*")) == sorted(ranks)[:5]
    assert Dropped(field).counts["frames"] == len(ranks[5:])
