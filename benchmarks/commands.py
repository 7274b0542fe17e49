"""The time and peak memory of each command, through the CLI and through Python, on data of several sizes.

python -m benchmarks.commands BUNDLE DATA [--sets 0.1,1,10,0.1@12mp] [--commands train,predict] [--python 0.1]

Each run is a new process. Each set starts with an empty photo cache, which `train` fills for `compress`.
Training is one epoch of a small model, so that what grows with the photos is not hidden behind it.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import typer

from benchmarks.copies import copy_of
from edgebean.runtime.machine import cpu_name
from tests.helpers import slideshow

RECIPE = {"stages": 2, "size": 64, "epochs": 1, "teacher": "none"}
GROWING = "train,compress,evaluate,build,predict,check"
FIXED = "help,targets,doctor,predict-one,capture,trend,package,compile,import"
# Prints the time of the call alone, as a program that has already imported edgebean would see it.
PYTHON = """
import sys, time
from collections import deque
from collections.abc import Iterator
from edgebean import api
function = getattr(api, {function!r})
start = time.perf_counter()
result = function(*{arguments!r}, **{options!r})
if isinstance(result, Iterator):
    deque(result, 0)
print(time.perf_counter() - start)
"""


@dataclass(frozen=True)
class Job:
    words: list[Any]
    function: str | None = None
    arguments: list[Any] = field(default_factory=list)
    options: dict[str, Any] = field(default_factory=dict)


def jobs_on(data: str, photo: str) -> dict[str, Job]:
    """They run in a folder with `beans`, a copy of the bundle, and `clip.mp4`. `compress` needs `train` before it."""
    recipe = [f"--set={key}={value}" for key, value in RECIPE.items()]
    onnx, nano = "beans/graphs/float.onnx", "jetson-nano"
    return {
        "help": Job(["--help"]),
        "targets": Job(["targets"], "list_targets"),
        "doctor": Job(["doctor"], "doctor"),
        "predict-one": Job(["predict", "beans", photo], "predict", ["beans", photo]),
        "capture": Job(["capture", "--camera=clip.mp4", "--out=shots"], "capture", ["shots"], {"camera": "clip.mp4"}),
        "trend": Job(["trend", "runs"], "trend", [["runs"]]),
        "package": Job(["deploy", "beans", "--package=beans.pyz"], "package", ["beans", "beans.pyz"]),
        "compile": Job(["compile", "beans", f"--target={nano}"], "compile", ["beans"], {"targets": [nano]}),
        "import": Job(["import", onnx, "--out=imported"], "import_model", [onnx, "imported"]),
        "train": Job(["train", data, "--out=new", *recipe], "train", [data, "new"], RECIPE),
        "compress": Job(["compress", "new", data, "--qat-epochs=1"], "compress", ["new", data], {"qat_epochs": 1}),
        "evaluate": Job(["evaluate", "beans", data], "evaluate", ["beans", data]),
        "build": Job(
            ["build", data, "--out=built", "--qat-epochs=1", *recipe],
            "build",
            [data, "built"],
            RECIPE | {"qat_epochs": 1},
        ),
        "predict": Job(["predict", "beans", data], "predict", ["beans", data]),
        "check": Job(["check", "beans", f"--frames={data}"], "check", ["beans"], {"frames": data}),
    }


def main(
    bundle: Path,
    data: Path,
    sets: str = typer.Option("0.1,1,10,0.1@12mp", help="How many times DATA's photos. @12mp enlarges them."),
    commands: str = typer.Option(f"{FIXED},{GROWING}", help="Empty only makes the sets."),
    python: str = typer.Option("0.1", help="The sets that also go through Python."),
) -> None:
    """DATA has train, val and test. `predict` reads all three, and `evaluate` and `check` the test split."""
    folders = {name: copy_of(data, name) for name in sets.split(",")}
    print(f"{cpu_name()}\n\n| Command | Data | CLI, s | MB | Python call, s | MB |\n|---|---|--:|--:|--:|--:|")
    for number, (name, folder) in enumerate(folders.items()):
        photos = sorted(folder.glob("*/*/*"))
        about = f"{len(photos):,} photos of {'12 MP' if '@' in name else '500 px'}"
        jobs = jobs_on(str(folder), str(photos[0]))
        chosen = [each for each in commands.split(",") if each and (number == 0 or each not in FIXED.split(","))]
        with tempfile.TemporaryDirectory() as scratch:
            by_cli, by_python = (_workplace(Path(scratch, way), bundle, photos[0], chosen) for way in ("cli", "python"))
            for command in chosen:
                job = jobs[command]
                cells = [*_run(by_cli, [Path(sys.executable).with_name("edgebean"), *job.words])[:2], "", ""]
                if job.function and name in python.split(","):
                    _, cells[3], output = _run(by_python, [sys.executable, "-c", PYTHON.format(**vars(job))])
                    cells[2] = f"{float(output.split()[-1]):.2f}"
                print(
                    f"| {command} | {'' if command in FIXED.split(',') else about} | {' | '.join(cells)} |", flush=True
                )


def _workplace(folder: Path, bundle: Path, photo: Path, commands: list[str]) -> Path:
    shutil.copytree(bundle, folder / "beans")
    if "capture" in commands:
        slideshow(photo.parent, folder / "clip.mp4")
    if "trend" in commands:
        (folder / "runs").mkdir()
        for number in range(6):
            shutil.copy(
                Path(__file__).parents[1] / "tests/samples/format-1/result.json", folder / f"runs/{number}.json"
            )
    return folder


def _run(folder: Path, command: list[Any]) -> tuple[str, str, str]:
    """Seconds, the largest process's peak in MB, and the output."""
    variables = os.environ | {"EDGEBEAN_CACHE": str(folder / "cache"), "EDGEBEAN_HOME": str(folder / "home")}
    # GNU time, because a child's own figure would include the memory of this process, which it forks from.
    timed = ["/usr/bin/time", "--output=usage", "--format=%M", *command]
    start = time.perf_counter()
    done = subprocess.run(timed, cwd=folder, env=variables, capture_output=True, text=True)
    seconds = time.perf_counter() - start
    # 1 and 3 are verdicts on work that ran to its end.
    if done.returncode not in (0, 1, 3) or "Traceback" in done.stderr:
        sys.exit(f"{command[1:]} failed:\n{done.stderr}")
    return f"{seconds:.2f}", f"{int((folder / 'usage').read_text().split()[-1]) * 1024 / 1e6:.0f}", done.stdout


if __name__ == "__main__":
    typer.run(main)
