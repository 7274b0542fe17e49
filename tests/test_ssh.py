import hashlib
import io
import os
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgebean import api
from edgebean.device import link
from edgebean.device.connection import connect
from edgebean.device.transports import transport_for
from edgebean.errors import DeviceError, InputError
from edgebean.runtime import machine, protocol, store
from tests.helpers import command, edgebean, wait_until
from tests.loopback import Cable, free_port, make_key


@given(st.dictionaries(st.text().filter(lambda key: key != "bytes"), st.text()), st.binary(), st.integers(1, 50))
def test_a_message_arrives_whole_or_not_at_all(fields, payload, cut):
    message = protocol.encode(fields, payload)
    assert protocol.receive(io.BytesIO(b"Welcome!\nno newline" + message)) == (fields, payload)
    assert protocol.receive(io.BytesIO(message[:-cut])) is None


@pytest.mark.parametrize(
    "address", ["ssh://-x", "ssh://a b", "ssh://-l@host", "ssh://h;ls", "ssh://u:secret@h", "orin"]
)
def test_an_address_cannot_become_an_option_or_a_command(address):
    with pytest.raises(InputError, match="is not a device") as refusal:
        transport_for(address)
    assert "secret" not in str(refusal.value)


def test_a_check_uses_one_connection_and_leaves_nothing_running(bundle, new_leaves, board):
    assert api.check(bundle, frames=new_leaves, device=board.address, fps=0).bytes_sent > 0
    assert board.logins() == 1
    wait_until(lambda: not board.agents())


def test_the_store_drops_what_was_used_longest_ago(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "MOST_BYTES", 30)
    monkeypatch.setattr(store, "TRIM_EVERY_BYTES", 10)
    files = store.Store(tmp_path)
    digests = [hashlib.sha256(bytes([number] * 10)).hexdigest() for number in range(6)]
    for number, digest in enumerate(digests):
        files.receive(digest, bytes([number] * 10), first=True, last=True)
        os.utime(tmp_path / digest, (number, number))
        assert files.missing(digests[:1]) == []
    assert files.missing(digests) == digests[1:3]


def test_a_damaged_copy_on_the_device_is_sent_again(board):
    with connect(board.address) as session:
        (digest,) = session.push([content := os.urandom(6_000_000)])
    for path in (board.home / "store").iterdir():
        path.write_bytes(b"rot")
    with connect(board.address) as session:
        session.push([content])
    assert (board.home / "store" / digest).read_bytes() == content


@pytest.mark.parametrize("setting", ["", "StrictHostKeyChecking no\n"])
def test_a_changed_host_key_is_refused(bundle, board, tmp_path, setting):
    (board.folder / "known_hosts").write_text(f"board {make_key(tmp_path / 'other')}")
    with (board.folder / "ssh_config").open("a") as config:
        config.write(setting)
    assert "host key has changed" in edgebean("check", bundle, "--device", board.address, expect=4).stderr
    assert board.logins() == 0


def test_an_unknown_key_a_refused_login_and_a_closed_port_each_name_their_cause(board):
    with pytest.raises(DeviceError, match="refused"):
        api.doctor(f"ssh://127.0.0.1:{free_port()}")
    (board.folder / "user.pub").write_text("")
    with pytest.raises(DeviceError, match="ssh-copy-id"):
        api.doctor(board.address)
    (board.folder / "known_hosts").write_text("")
    with pytest.raises(DeviceError, match="host key is not known"):
        api.doctor(board.address)


def test_a_link_cut_mid_run_ends_both_sides(bundle, board):
    with closing(Cable(board.port)) as cable:
        arguments = command("check", bundle, "--device", f"ssh://127.0.0.1:{cable.port}", "--soak", 10)
        with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as process:
            wait_until(lambda: len(list(board.home.glob("store/*"))) > 10)
            cable.pulled.set()
            assert "was lost" in process.communicate(timeout=60)[1]
        assert process.returncode == 4
        wait_until(lambda: not board.agents())


def test_a_hung_device_ends_the_check(bundle, board, monkeypatch):
    def freeze():
        wait_until(lambda: len(list(board.home.glob("store/*"))) > 10)
        os.kill(board.agents()[0], signal.SIGSTOP)

    monkeypatch.setattr(link, "DEVICE_SILENCE_SECONDS", 8)
    threading.Thread(target=freeze).start()
    try:
        with pytest.raises(DeviceError, match="has hung"):
            api.check(bundle, device=board.address, fps=0, soak_minutes=0.2)
    finally:
        for agent in board.agents():
            os.kill(agent, signal.SIGCONT)
    wait_until(lambda: not board.agents())


def test_a_full_disk_is_named(bundle, new_leaves, board):
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=160k", "tmpfs", board.home], capture_output=True).returncode:
        pytest.skip("mounting a small disk needs root")
    try:
        done = edgebean("check", bundle, "--frames", new_leaves, "--device", board.address, expect=4)
        assert "No space left on device. Free some space" in done.stderr
        assert not list(board.home.glob("store/incoming*"))
        wait_until(lambda: not board.agents())
    finally:
        subprocess.run(["umount", "--lazy", board.home], check=True)


def test_two_checks_take_turns(bundle, board):
    with connect("local") as first:
        first.take_turn(60)
        with pytest.raises(DeviceError, match="busy with another check"):
            api.check(bundle, device=board.address, wait=0)
        second = subprocess.Popen(command("check", bundle, "--fps", 0), stderr=subprocess.PIPE, text=True)
        assert "Waiting" in second.stderr.readline()
    second.communicate(timeout=120)
    assert second.returncode == 0


def test_doctor_equips_a_bare_python(bundle, new_leaves, board, tmp_path, monkeypatch):
    """With EDGEBEAN_TEST_OLD_PYTHON, as CI sets it, this is also the test of the runtime under Python 3.6."""
    python = shutil.which(os.environ.get("EDGEBEAN_TEST_OLD_PYTHON") or sys.executable)
    subprocess.run([python, "-m", "venv", "--without-pip", tmp_path / "it's bare"], check=True)
    monkeypatch.setenv("EDGEBEAN_DEVICE_PYTHON", str(tmp_path / "it's bare/bin/python"))
    assert edgebean("doctor", "--device", board.address, expect=4).stdout.count("MISSING") == 3
    with pytest.raises(DeviceError, match="doctor --install"):
        api.check(bundle, device=board.address)
    assert "MISSING" not in edgebean("doctor", "--device", board.address, "--install").stdout
    assert api.check(bundle, frames=new_leaves, device=board.address, fps=100, min_agreement=1).verdict == "pass"


def test_clocks_and_temperatures_survive_zones_that_fail(tmp_path, monkeypatch):
    for name, text in {
        "sys/devices/system/cpu/cpufreq/policy0/scaling_cur_freq": "1500000\n",
        "sys/class/thermal/thermal_zone0/type": "cpu-thermal\n",
        "sys/class/thermal/thermal_zone0/temp": "48500\n",
        "sys/class/thermal/thermal_zone1/temp/unreadable": "",
        "sys/class/thermal/thermal_zone2/temp": "-256000\n",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(machine, "ROOT", tmp_path)
    state = machine.state()
    assert (state["clocks_mhz"], state["temperatures_c"]) == ({"cpu0": 1500}, {"cpu-thermal": 48.5})
