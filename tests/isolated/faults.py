"""A missing network, a full disk, Ctrl-C, and photos and labels that carry more than they should."""

import errno
import json
import logging
import os
import random
import shutil
import signal
import subprocess
import sys
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import pytest
from PIL import ExifTags, Image

from edgebean import api, cli
from edgebean.bundle.reading import Bundle
from edgebean.bundle.writing import edit
from edgebean.data.dataset import load_dataset
from edgebean.data.decode import read_photo
from edgebean.data.synthetic import draw_dataset
from edgebean.errors import InputError
from tests.helpers import TINY, contents, slideshow
from tests.killing import run_and_die

pytestmark = pytest.mark.skipif(not os.environ.get("EDGEBEAN_TEST_ISOLATED"), reason="run tests/test_isolated.py")

RECIPE = TINY | {"stages": 2, "size": 32, "epochs": 1}
LABELS = {"angular_spot": '<b>spot & "blight"', "rust": "=1+1", "healthy": "$(touch x)`|*é*"}
PLACE = "the farm at Namulonge"


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faults") / "photos"
    draw_dataset(folder, 10, side=96)
    exif = Image.Exif()
    exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSLatitude: (0.0, 31.0, 30.0), ExifTags.GPS.GPSMapDatum: PLACE}
    for photo in folder.glob("*/*"):
        Image.open(photo).copy().save(photo, exif=exif)
    for drawn, label in LABELS.items():
        (folder / drawn).rename(folder / label)
    return folder


@pytest.fixture(scope="module")
def outputs(photos):
    folder = photos.with_name("outputs")
    api.build(photos, folder / "beans", **RECIPE)
    reports = {"junit": "junit.xml", "markdown": "summary.md", "report": "check.html", "save": "result.json"}
    api.check(folder / "beans", frames=photos, fps=100, min_recall=1, **{k: folder / v for k, v in reports.items()})
    api.package(folder / "beans", folder / "beans.pyz")
    return folder


@pytest.fixture
def small_disk(tmp_path):
    """A function that leaves so many KB free, and returns the disk."""
    disk = tmp_path / "disk"
    disk.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=20m", "none", disk], check=True)

    def leave(kilobytes):
        size = shutil.disk_usage(disk).used + 1024 * kilobytes
        subprocess.run(["mount", "-o", f"remount,size={max(size, 4096)}", disk], check=True)
        return disk

    yield leave
    subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.fixture
def main(monkeypatch, capsys):
    """The real entry point in this process. It returns the exit code and standard error."""
    monkeypatch.setattr(logging.getLogger("edgebean"), "handlers", [])

    def main(*arguments):
        monkeypatch.setattr(sys, "argv", ["edgebean", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            cli.main()
        return ending.value.code, capsys.readouterr().err

    return main


def test_no_position_reaches_a_bundle_or_a_report(photos, outputs):
    assert all(PLACE.encode() in photo.read_bytes() for photo in photos.glob("*/*"))
    assert not [
        name for name, content in contents(outputs).items() if PLACE.encode() in content or b"Exif\0" in content
    ]


def test_labels_stay_text(photos, outputs):
    assert {answer.label for answer in api.predict(outputs / "beans", photos)} <= set(LABELS.values())
    assert set(json.loads((outputs / "result.json").read_text())["score"]["classes"]) == set(LABELS.values())
    for page in ("beans/report.html", "check.html"):
        assert "&lt;b&gt;spot &amp;" in (outputs / page).read_text()
        assert "<b>spot" not in (outputs / page).read_text()
    assert "<b>spot" not in (outputs / "summary.md").read_text().replace("\\<", "")
    cases = " ".join(case.get("name") for case in ElementTree.parse(outputs / "junit.xml").iter("testcase"))
    assert all(label in cases for label in LABELS.values())


def test_only_the_first_download_needs_a_network(photos, tmp_path, monkeypatch, attempts):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "empty"))
    monkeypatch.setattr("time.sleep", lambda _: None)
    with pytest.raises(InputError, match=r"downloaded once.*copy"):
        api.train(photos, tmp_path / "beans", **RECIPE)
    assert attempts.take() > 0
    assert not (tmp_path / "beans").exists()


def test_a_disk_that_fills_at_any_point_leaves_the_earlier_bundle(outputs, small_disk):
    bundle = shutil.copytree(outputs / "beans", small_disk(5000) / "beans")
    before = contents(bundle)
    for kilobytes in range(0, 400, 4):
        small_disk(kilobytes)
        try:
            with edit(bundle) as draft:
                draft.write("cpu/model.onnx", bytes(30_000))
                draft.write("extra/file", bytes(10_000))
            break
        except OSError as error:
            assert (error.errno, contents(bundle)) == (errno.ENOSPC, before)
    assert kilobytes > 40
    assert Bundle(bundle).read("extra/file") == bytes(10_000)


def test_each_writing_command_names_a_full_disk_and_leaves_nothing_half_written(photos, outputs, small_disk, main):
    disk = small_disk(5000)
    bundle = shutil.copytree(outputs / "beans", disk / "beans")
    (disk / "result.json").write_text("the earlier result")
    before = contents(small_disk(0))
    for arguments in (
        ("train", photos, "--out", bundle, *(f"--set={key}={value}" for key, value in RECIPE.items())),
        ("compile", bundle, "--target", "jetson-nano"),
        ("deploy", bundle, "--package", disk / "beans.pyz"),
        ("check", bundle, "--frames", photos / "=1+1", "--fps", 100, "--save", disk / "result.json"),
        ("capture", "--camera", slideshow(photos / "=1+1", disk.with_name("clip.mp4")), "--out", disk / "frames"),
    ):
        code, message = main(*arguments)
        assert (code, "Free some space" in message, contents(disk)) == (2, True, before), message


def test_a_full_cache_says_how_to_move_it_and_keeps_no_part_of_a_photo(photos, small_disk, monkeypatch):
    monkeypatch.setenv("EDGEBEAN_CACHE", str(small_disk(100)))
    with pytest.raises(InputError, match="EDGEBEAN_CACHE"):
        load_dataset([photos], 32, 0)
    assert {len(entry) for entry in contents(next(small_disk(5000).glob("pixels*"))).values()} == {15 * 32**2}
    assert len(load_dataset([photos], 32, 0).photos) == 30


def test_a_kill_while_photos_are_unpacked_and_cached_costs_nothing(photos, tmp_path, monkeypatch):
    archive = Path(shutil.make_archive(tmp_path / "photos", "zip", photos))
    expected = load_dataset([archive], 32, 0)
    for changes in random.Random(0).sample(range(90), 5):
        monkeypatch.setenv("EDGEBEAN_CACHE", str(tmp_path / f"cache-{changes}"))
        assert run_and_die(lambda: load_dataset([archive], 32, 0), changes)
        dataset = load_dataset([archive], 32, 0)
        assert (dataset.pixels.inputs(dataset.photos) == expected.pixels.inputs(expected.photos)).all()


@pytest.mark.parametrize("changes", range(3))
def test_a_killed_capture_or_package_leaves_whole_files_only(photos, outputs, tmp_path, changes):
    video = slideshow(photos / "=1+1", tmp_path / "clip.mp4")
    assert run_and_die(lambda: api.capture(tmp_path / "frames", camera=str(video), count=3), changes + 2)
    assert all(read_photo(frame).shape == (96, 96, 3) for frame in tmp_path.glob("frames/*.jpg"))
    package = Path(shutil.copy(outputs / "beans.pyz", tmp_path))
    assert run_and_die(lambda: api.package(outputs / "beans", package), changes)
    assert zipfile.ZipFile(package).testzip() is None


def test_ctrl_c_says_how_to_resume_and_leaves_the_bundle(outputs, tmp_path, monkeypatch, main):
    bundle = shutil.copytree(outputs / "beans", tmp_path / "beans")
    with monkeypatch.context() as patch:
        patch.setattr("edgebean.bundle.writing.sync_folder", lambda _: signal.raise_signal(signal.SIGINT))
        previous = signal.signal(signal.SIGINT, signal.default_int_handler)
        code, message = main("compile", bundle, "--target", "jetson-nano")
        signal.signal(signal.SIGINT, previous)
    assert (code, message.count("same command to resume"), contents(bundle)) == (130, 1, contents(outputs / "beans"))
    assert main("compile", bundle, "--target", "jetson-nano")[0] == 0
