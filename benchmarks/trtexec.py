"""edgebean's TensorRT runner beside trtexec, on the same engine on a real board.

python -m benchmarks.trtexec BUNDLE ssh://BOARD
"""

import json
import subprocess
from pathlib import Path

import numpy as np
import typer

from edgebean.bundle.reading import Bundle
from edgebean.check.answers import hold_for_timing
from edgebean.check.frames import reference_frames
from edgebean.check.latency import time_blocks
from edgebean.check.loading import load_model, profile_for
from edgebean.device.connection import connect
from edgebean.device.transports import transport_for
from edgebean.runtime.engines import key_of

ROUNDS, SECONDS = 5, 2
# trtexec's `latencyMs` is the copy in, the run and the copy out, as ours is. One frame at a time, as ours is too.
ON_BOARD = """
import shutil, subprocess, sys, tempfile
program = shutil.which("trtexec") or "/usr/src/tensorrt/bin/trtexec"
usage = subprocess.run([program, "--help"], stdout=subprocess.PIPE).stdout.decode()
flags = [flag for flag in ("--useCudaGraph", "--exposeDMA", "--includeDataTransfers") if flag in usage]
with tempfile.NamedTemporaryFile("r") as times:
    command = [program, "--loadEngine=" + sys.argv[1], "--duration=" + sys.argv[2], "--exportTimes=" + times.name]
    subprocess.run(command + flags, stdout=subprocess.DEVNULL, check=True)
    print(times.read())
"""


def main(bundle: Path, device: str, target: str | None = None) -> None:
    opened = Bundle(bundle)
    with connect(device) as session:
        session.take_turn(900)
        loaded = load_model(session, "ours", opened, profile_for(session, opened, target), 1).loaded
        hold_for_timing(session, list(reference_frames(opened.read_array("reference/inputs.npy"))))
        engine = session.call("read_engine", key=key_of(session.call("platform"), loaded.sha256, loaded.precision))
        path = f"{session.call('survey')['home']}/store/{session.push([engine])[0]}"
        ours, theirs = [], []
        for _ in range(ROUNDS):
            ours.append(time_blocks(session, ["ours"], SECONDS)[0].median("inference"))
            times = subprocess.check_output(transport_for(device).python("-c", ON_BOARD, path, str(SECONDS)))
            theirs.append(np.median([run["latencyMs"] for run in json.loads(times)]))
        print(f"{session.identity.board}, {loaded.details['runtime']}, {loaded.precision.upper()}")
    ratio = np.median(np.divide(ours, theirs))
    print(f"edgebean {np.median(ours):.3f} ms; trtexec {np.median(theirs):.3f} ms; {ratio - 1:+.1%}")


if __name__ == "__main__":
    typer.run(main)
