import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
TINY = {"stages": 3, "size": 48, "head_width": 32, "epochs": 2, "qat_epochs": 1, "batch_size": 8, "teacher": "none"}


def command(*arguments):
    return [sys.executable, "-m", "edgebean", *map(str, arguments)]


def edgebean(*arguments, expect=0, **options):
    done = subprocess.run(command(*arguments), capture_output=True, text=True, timeout=600, **options)
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == expect, done.stdout + done.stderr
    return done


def as_options(recipe):
    return [f"--set={key}={value}" for key, value in recipe.items()]


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return value


def ffmpeg(*arguments):
    if not shutil.which("ffmpeg"):
        pytest.skip("ffmpeg is not installed")
    subprocess.run(["ffmpeg", "-v", "error", "-y", *map(str, arguments)], check=True)


def slideshow(folder, video):
    """Each photo for five frames."""
    ffmpeg("-framerate", 5, "-pattern_type", "glob", "-i", folder / "*.jpg", "-r", 25, "-pix_fmt", "yuv420p", video)
    return video
