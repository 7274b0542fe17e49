"""`check`, `capture` and `doctor` on a phone, through real adb and adbd."""

import hashlib
import io
import shutil
import signal
import sys
from urllib.request import urlopen

import numpy as np
import pytest
from PIL import ExifTags, Image

from edgebean import api
from edgebean.bundle.reading import Bundle
from edgebean.bundle.writing import edit
from edgebean.check import latency
from edgebean.check.frames import frames_in
from edgebean.check.loading import load_model, profile_in
from edgebean.device import link
from edgebean.device.android import camera, libraries, storage
from edgebean.device.android import phone as phone_module
from edgebean.device.android.providers import Library
from edgebean.device.connection import connect
from edgebean.errors import DeviceError, InputError
from edgebean.report import ci
from edgebean.runtime import camera as live
from tests.fake_phone import FAKES, SERIAL
from tests.helpers import ffmpeg


@pytest.fixture
def check(phone, phone_bundle, monkeypatch):
    monkeypatch.setattr(latency, "TIGHT_BLOCKS", 2)

    def run(bundle=phone_bundle, **options):
        return api.check(bundle, **{"device": phone.address, "aars": phone.aars, "fps": 0} | options)

    return run


def test_each_provider_is_tried_and_the_fastest_that_agrees_is_kept(phone, check, new_leaves):
    result = check(frames=new_leaves, aars=phone.with_simulated_npu(), max_flagged=0.5)
    assert (result.verdict, result.model.target, result.agreement.differing) == ("pass", "snapdragon-888", [])
    ran = {trial.provider: trial for trial in result.model.providers if trial.ms}
    assert {provider: trial.agrees for provider, trial in ran.items()} == {"cpu": True, "qnn": True}
    assert result.model.provider == min(ran, key=lambda provider: ran[provider].ms)
    assert result.model.providers[1].file.endswith("context.onnx")
    assert (result.device.chip, result.device.system) == ("SM8350", "Android 13 (API 33)")
    assert (result.after.battery_percent, result.after.plugged_in, result.after.thermal_status) == (87, True, 0)
    assert result.after.temperatures_c == {"battery": 29.1, "cpu": 37.5, "skin": 31.0}
    assert 10 < result.after.peak_memory_mb < 2000
    assert "QNN ran the whole graph" in ci.markdown(result)


def test_a_fall_to_the_cpu_or_a_crash_is_never_shown_as_an_accelerator(phone, check):
    result = check()
    assert (result.verdict, result.model.provider) == ("inconclusive", "cpu")
    assert "NNAPI (model.nnapi.onnx) did not run: it would leave operators on the CPU" in result.reasons[-1]
    (phone.folder / "driver-crashes").touch()
    with pytest.raises(DeviceError, match=r"No provider runs[\s\S]*it crashed. Segmentation fault"):
        check(provider="nnapi")


def test_wrong_answers_fail_and_a_baseline_from_another_provider_is_inconclusive(check, phone_bundle, tmp_path):
    stored = check(provider="cpu")
    assert stored.verdict == "pass"
    stored.model.provider = "qnn"
    (tmp_path / "old.json").write_text(stored.model_dump_json())
    with edit(shutil.copytree(phone_bundle, tmp_path / "beans")) as draft:
        draft.write_array("reference/android.npy", np.roll(draft.read_array("reference/android.npy"), 1, axis=1))
    result = check(tmp_path / "beans", provider="cpu", baseline=tmp_path / "old.json")
    assert (result.verdict, result.model.providers[0].agrees) == ("fail", False)
    assert "another provider (qnn, and now cpu)" in result.reasons[-1]


def test_loading_a_baseline_leaves_the_frames_to_time_with(phone, phone_bundle, new_leaves):
    opened = Bundle(phone_bundle)
    frames = [next(frames_in(new_leaves / "rust", opened.manifest.labels, None))]
    with connect(phone.address, phone.aars) as session:
        session.hold(frames)
        load_model(session, "old", opened, profile_in(opened, "android-cpu"), 1)
        assert session.held is frames


def test_a_hot_phone_is_waited_for(phone, check, monkeypatch):
    monkeypatch.setattr(phone_module, "COOLING_SECONDS", 0)
    phone.set_heat(3)
    with pytest.raises(DeviceError, match=r"still hot .* raise --wait"):
        check(wait=0)
    phone.set_heat(3, 1, 0, 0, 2)
    result = check(provider="cpu")
    assert (result.before.thermal_status, result.verdict) == (0, "inconclusive")
    assert result.reasons[0].startswith("Thermal state")


def test_no_phone_two_phones_and_one_that_is_not_ready(phone, check, monkeypatch):
    def fault(device, kind=DeviceError):
        with pytest.raises(kind) as raised:
            check(device=device)
        return str(raised.value)

    assert "No phone is attached" in fault("adb://")
    assert "is not a device" in fault("adb://-L", InputError)
    assert "could not be reached" in fault("adb://127.0.0.1:5556")
    phone.adb("connect", SERIAL)
    with connect("adb://") as session:
        assert session.name == phone.address
    assert f"is not attached. Plug it in, or choose one of these:\n  {phone.address}" in fault("adb://R58M")
    phone.start_inside(sys.executable, FAKES / "stranger.py", 5557).stdout.readline()
    assert "unauthorized. Unlock it" in fault("adb://127.0.0.1:5557")
    assert "2 phones are attached" in fault("adb://", InputError)
    phone.daemon.kill()
    phone.adb("-s", SERIAL, "wait-for-disconnect")
    assert "offline. Plug it in again" in fault(phone.address)
    monkeypatch.setenv("PATH", "")
    assert "There is no adb" in fault("adb://")


@pytest.mark.parametrize(("ending", "cause"), [(signal.SIGKILL, "was lost"), (signal.SIGSTOP, "has hung")])
def test_a_cable_pulled_while_timing(phone, check, monkeypatch, tmp_path, ending, cause):
    tight_loop = latency.tight_loop

    def pull_and_go_on(*arguments):
        monkeypatch.setattr(link, "DEVICE_SILENCE_SECONDS", 0.5 if ending == signal.SIGSTOP else 30)
        monkeypatch.setattr(link, "CLOSING_SECONDS", 0.1)
        phone.daemon.send_signal(ending)
        return tight_loop(*arguments)

    monkeypatch.setattr(latency, "tight_loop", pull_and_go_on)
    with pytest.raises(DeviceError, match=f"{cause}[\\s\\S]*cable"):
        check(provider="cpu", junit=tmp_path / "junit.xml")
    assert 'errors="1"' in (tmp_path / "junit.xml").read_text()


def test_full_storage_and_a_damaged_file(phone, monkeypatch):
    phone.home.mkdir()
    phone.adb("connect", SERIAL)
    phone.adb("shell", 'mount -t tmpfs -o size=1m tmpfs "$EDGEBEAN_HOME"')
    with connect(phone.address) as session:
        with pytest.raises(DeviceError, match=r"is full: .* has 1 MB free"):
            session.storage.put_frames([b"frame"])
        monkeypatch.setattr(storage, "RESERVE_BYTES", 0)
        (path,) = session.storage.put_frames([b"frame"])
        session.storage.shell(f"echo damage > {path}")
        session.storage.put_frames([b"frame"])
        assert (session.storage.shell(f"cat {path}"), session.bytes_sent) == ("frame", 10)
        # Old frames make room for new ones.
        session.storage.put_frames([b"a" * 600_000])
        paths = session.storage.put_frames([b"frame", b"b" * 600_000])
        assert sorted(session.storage.shell("ls frames/*").split()) == sorted(paths)
        # As when another app fills it during the copy.
        monkeypatch.setattr(storage, "RESERVE_BYTES", -(1 << 30))
        with pytest.raises(DeviceError, match="did not arrive whole"):
            session.storage.put_frames([b"c" * 2_000_000])


def test_the_wrong_chip_or_target(phone, check, bundle, phone_bundle):
    phone.set_properties({"ro.soc.model": "SM8650-AB"})
    with pytest.raises(InputError, match=r"is for a SM8350[\s\S]*--target snapdragon-8-gen-3"):
        check(target="snapdragon-888")
    with pytest.raises(InputError, match=r"has no target for it[\s\S]*--target snapdragon-8-gen-3"):
        check(bundle)
    with pytest.raises(InputError, match='no graph for the provider "qnn"'):
        check(provider="QNN")
    with pytest.raises(InputError, match="is no phone"):
        check(device="local", target="android-cpu")
    with pytest.raises(InputError, match="inside your app"):
        api.deploy(phone_bundle, [phone.address])
    phone.set_properties({"ro.product.cpu.abi": "armeabi-v7a"})
    with pytest.raises(DeviceError, match="Use an arm64 phone"):
        check()


def test_two_checks_take_turns(phone):
    with connect(phone.address) as second:
        with connect(phone.address) as first:
            first.take_turn(0)
            with pytest.raises(DeviceError, match="busy with another check"):
                second.take_turn(0)
        second.take_turn(30)


def test_doctor(phone, tmp_path):
    phone.set_properties({"ro.soc.model": "", "ro.board.platform": "kona"})
    findings = {each.subject: each for each in api.doctor(phone.address, aars=phone.aars)}
    assert findings["target"].found == "snapdragon-865, with nnapi, cpu"
    assert [each.subject for each in findings.values() if each.cure and each.subject != "storage"] == []
    (tmp_path / "page.aar").write_text("<html>")
    cures = [each.cure or "" for each in api.doctor(phone.address, aars=[tmp_path / "page.aar"]) if each.required]
    assert any("not a whole Android archive" in cure for cure in cures)


def test_photos_from_the_camera_app_lose_their_position(phone, new_leaves, tmp_path, monkeypatch):
    monkeypatch.setattr(camera, "LEAST_PATIENCE_BY_HAND", 0)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    exif[ExifTags.Base.GPSInfo] = {ExifTags.GPS.GPSLatitudeRef: "N"}
    (phone.folder / "scene").mkdir()
    earlier, *photos = sorted(new_leaves.glob("rust/*"))[:3]
    shutil.copy(earlier, phone.photos / "private.jpg")
    for photo in photos:
        Image.open(photo).crop((0, 0, 160, 100)).save(phone.folder / f"scene/IMG {photo.name}", exif=exif)
    taken = api.capture(tmp_path, label="rust", device=phone.address, camera="app", patience=0.4)
    assert len(taken.frames) == 2
    for frame in map(Image.open, taken.frames):
        assert frame.size == (100, 160)
        assert ExifTags.Base.GPSInfo not in frame.getexif()


def test_live_frames_come_through_scrcpy(phone, tmp_path, monkeypatch):
    ffmpeg("-version")
    assert len(api.capture(tmp_path, device=phone.address, count=3).frames) == 3
    monkeypatch.setattr(live, "OPEN_SECONDS", 0.3)
    with pytest.raises(DeviceError, match="No matching camera found"):
        api.capture(tmp_path, device=phone.address, camera="9")
    phone.set_properties({"ro.build.version.sdk": "30"})
    with pytest.raises(InputError, match="--camera app"):
        api.capture(tmp_path, device=phone.address)


def test_a_download_is_kept_only_with_its_pinned_hash(tmp_path, monkeypatch):
    served = []

    def serve(url, timeout):
        served.append(url)
        return io.BytesIO(b"archive")

    monkeypatch.setenv("EDGEBEAN_CACHE", str(tmp_path))
    monkeypatch.setattr(libraries, "urlopen", serve)
    with pytest.raises(InputError, match="does not have the SHA-256"):
        libraries.fetch(Library("org.leaf:runtime:1.0", "0" * 64))
    assert not list(tmp_path.rglob("*.aar"))
    library = Library("org.leaf:runtime:1.0", hashlib.sha256(b"archive").hexdigest())
    assert libraries.fetch(library).read_bytes() == libraries.fetch(library).read_bytes() == b"archive"
    assert served == [f"{libraries.REPOSITORY}/org/leaf/runtime/1.0/runtime-1.0.aar"] * 2

    monkeypatch.setattr(libraries, "REPOSITORY", (tmp_path / "unreachable").as_uri())
    monkeypatch.setattr(libraries, "urlopen", urlopen)
    with pytest.raises(InputError, match=r"could not be downloaded[\s\S]*--aar FILE"):
        libraries.libraries_for(None, [])
