import json
import subprocess
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from edgebean import api
from edgebean.data.dataset import load_dataset
from edgebean.errors import DeviceError, InputError
from edgebean.runtime import camera
from tests.helpers import contents, edgebean, ffmpeg, slideshow, wait_until
from tests.loopback import free_port, is_listening

SYSTEM_PYTHON = "/usr/bin/python3"
BALL = "videotestsrc is-live=true pattern=ball {} ! video/x-raw,width=160,height=120,framerate=30/1"


def require_system(module):
    if not Path(SYSTEM_PYTHON).exists() or subprocess.run([SYSTEM_PYTHON, "-c", f"import {module}"]).returncode:
        pytest.skip(f"the system's Python lacks {module}")


@pytest.fixture
def gstreamer(monkeypatch):
    """Debian's OpenCV has GStreamer, as JetPack's does."""
    require_system("cv2")
    monkeypatch.setenv("EDGEBEAN_DEVICE_PYTHON", SYSTEM_PYTHON)


@pytest.fixture
def rtsp():
    require_system("gi")
    port = free_port()
    with subprocess.Popen([SYSTEM_PYTHON, Path(__file__).with_name("rtsp_server.py"), str(port)]) as server:
        wait_until(lambda: is_listening(port))
        yield server, f"rtsp://farmer:secret@127.0.0.1:{port}/leaf"
        server.kill()


def origin(frame):
    return json.loads(Image.open(frame).getexif()[ExifTags.Base.ImageDescription])


def test_each_leaf_is_kept_once_and_earlier_frames_stay(new_leaves, board, tmp_path):
    video = slideshow(new_leaves / "rust", tmp_path / '-a "b" $(c).mp4')
    arguments = ["capture", "--device", board.address, "--camera", video, "--label=-it's rust", "--out", tmp_path / "f"]
    assert "Kept 10 of 50 frames: the video ended" in edgebean(*arguments).stderr
    first = contents(tmp_path / "f")
    edgebean(*arguments, "--count", 3)
    assert first.items() < contents(tmp_path / "f").items()
    frames = sorted(tmp_path.glob("f/-it's rust/*"))
    assert len(frames) == 13
    assert (origin(frames[0])["camera"], origin(frames[0])["format_version"]) == (str(video), 1)


def test_frames_serve_for_check_and_training_with_each_capture_on_one_side(bundle, leaves, new_leaves, tmp_path):
    for label in ("healthy", "rust"):
        api.capture(tmp_path / "frames", label=label, camera=str(slideshow(new_leaves / label, tmp_path / "v.mp4")))
    assert api.check(bundle, frames=tmp_path / "frames", fps=0, min_accuracy=0.8).verdict == "pass"
    captured = [photo for photo in load_dataset([leaves, tmp_path / "frames"], 48, 0).photos if photo.capture]
    assert (len(captured), len({(photo.capture, photo.split) for photo in captured})) == (20, 2)


def test_a_phone_video_is_turned_upright(new_leaves, tmp_path):
    ffmpeg("-f", "lavfi", "-i", "testsrc=size=160x96:duration=1", "-pix_fmt", "yuv420p", tmp_path / "flat.mp4")
    probe = subprocess.run(["ffmpeg", "-h", "full"], capture_output=True, text=True).stdout
    before, after = (
        (["-display_rotation", 90], []) if "-display_rotation" in probe else ([], ["-metadata:s:v", "rotate=90"])
    )
    ffmpeg(*before, "-i", tmp_path / "flat.mp4", "-c", "copy", *after, tmp_path / "turned.mp4")
    assert Image.open(api.capture(tmp_path, camera=str(tmp_path / "turned.mp4"), count=1).frames[0]).size == (96, 160)


@pytest.mark.parametrize(
    ("source", "message"), [("color=black:size=160x120", "is black"), ("smptebars=size=160x120", "frozen")]
)
def test_a_video_that_shows_nothing_is_a_fault(tmp_path, source, message):
    ffmpeg("-f", "lavfi", "-i", source, "-t", 2, "-c:v", "ffv1", tmp_path / "v.mkv")
    assert message in edgebean("capture", "--camera", tmp_path / "v.mkv", "--out", tmp_path / "f", expect=4).stderr


@pytest.mark.parametrize(
    ("source", "message"),
    [("/dev/video99", "cannot be opened"), ("missing.mp4", "no camera or video file"), ("csi:0", "no GStreamer")],
)
def test_a_camera_that_is_not_there_is_named(tmp_path, source, message):
    with pytest.raises(DeviceError, match=message):
        api.capture(tmp_path, camera=source)


@pytest.mark.parametrize("label", ["../up", ".hidden", "test", " "])
def test_a_label_must_name_one_class_folder(tmp_path, label):
    with pytest.raises(InputError, match="cannot name a class folder"):
        api.capture(tmp_path, label=label)


def test_a_gstreamer_pipeline(gstreamer, tmp_path):
    assert len(api.capture(tmp_path, camera=BALL.format(""), count=5).frames) == 5


@pytest.mark.parametrize(
    ("pipeline", "message"),
    [
        (BALL.format("num-buffers=45"), "stopped giving frames"),
        (BALL.format("").replace("ball", "smpte100"), "is frozen"),
        (BALL.format("").replace("ball", "black"), "is black"),
    ],
)
def test_a_live_camera_that_fails_is_noticed(gstreamer, tmp_path, pipeline, message):
    with pytest.raises(DeviceError, match=message):
        api.capture(tmp_path, camera=pipeline, count=500)


def test_rtsp_serves_capture_and_check_and_its_password_is_kept_out(bundle, rtsp, tmp_path):
    server, address = rtsp
    frames = api.capture(tmp_path, camera=address, count=3).frames
    assert origin(frames[0])["camera"] == address.replace("farmer:secret@", "")
    live = api.check(bundle, camera=address, count=5)
    assert (live.verdict, live.agreement.count, live.frame_size) == ("pass", 5, (160, 120))
    server.kill()
    with pytest.raises(DeviceError) as refusal:
        api.capture(tmp_path, camera=address)
    assert "secret" not in str(refusal.value)


class BrighteningCamera:
    """Exposure climbs for the first 30 frames. Each frame carries its number."""

    made = 0

    def __init__(self, *_):
        pass

    def read(self):
        time.sleep(0.03)
        BrighteningCamera.made += 1
        picture = np.full((64, 64, 3), min(5 * self.made, 150), np.uint8)
        picture[0, 0, :2] = divmod(self.made, 256)
        return True, picture

    def isOpened(self):
        return True

    def get(self, _):
        return 30

    def release(self):
        pass


def test_exposure_settles_first_and_no_frame_is_stale(monkeypatch):
    monkeypatch.setattr(camera.cv2, "VideoCapture", BrighteningCamera)
    with closing(camera.open_source("0")) as source:
        assert source.read()[1][5, 5, 0] == 150
        time.sleep(0.3)
        asked_at = BrighteningCamera.made
        assert source.read()[1][0, 0, :2].astype(int) @ (256, 1) >= asked_at
