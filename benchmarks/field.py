"""The service's memory over 100,000 frames, and a deploy to 20 hosts. The hosts are sshd on loopback, with no systemd.

python -m benchmarks.field BUNDLE PHOTOS
"""

import json
import os
import re
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import typer

from edgebean import api
from tests.fake_board import run_board
from tests.helpers import ffmpeg

HOSTS, FRAMES = 20, 100_000


def main(bundle: Path, photos: Path) -> None:
    """PHOTOS is a folder of JPEG files, which become the camera's video."""
    with tempfile.TemporaryDirectory() as folder:
        video = Path(folder, "camera.mp4")
        ffmpeg("-pattern_type", "glob", "-i", photos / "*.jpg", "-vf", "scale=160:120", "-pix_fmt", "yuv420p", video)
        fleet(bundle, Path(folder), str(video))
        memory(bundle, Path(folder), str(video))


def fleet(bundle: Path, folder: Path, video: str) -> None:
    seconds = {}
    for count in (1, HOSTS):
        with ExitStack() as stack:
            first = stack.enter_context(run_board(folder / f"{count}-0"))
            others = [stack.enter_context(run_board(folder / f"{count}-{n}", keys_of=first)) for n in range(1, count)]
            os.environ.update(first.environment())
            start = time.monotonic()
            reports = api.deploy(bundle, [each.address for each in (first, *others)], service=api.Service(video, fps=1))
            seconds[count] = time.monotonic() - start
            assert all(report.status and report.status.health == "running" for report in reports), reports
    print(f"1 host: {seconds[1]:.1f} s; {HOSTS} hosts: {seconds[HOSTS]:.1f} s; {seconds[HOSTS] / seconds[1]:.2f}x")


def memory(bundle: Path, folder: Path, video: str) -> None:
    with run_board(folder / "memory") as board:
        os.environ.update(board.environment())
        api.deploy(bundle, [board.address], service=api.Service(video, fps=1e6, disk_cap_mb=4), watch_seconds=0)
        for mark in range(FRAMES // 10, FRAMES + 1, FRAMES // 10):
            while sum((health := json.loads((board.home / "field/health.json").read_text()))["counts"].values()) < mark:
                time.sleep(0.5)
            resident = int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{health['pid']}/status").read_text()).group(1))
            print(f"{mark:,} frames: {resident * 1024 / 1e6:.1f} MB in process {health['pid']}", flush=True)


if __name__ == "__main__":
    typer.run(main)
