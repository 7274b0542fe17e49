"""Time a loaded model: in a tight loop, at a camera's pace, and for minutes on end."""

import time
from collections.abc import Sequence

from edgebean.check.result import Block, SoakWindow, State, Timing
from edgebean.device.session import Session
from edgebean.progress import track
from edgebean.runtime.bench import YARDSTICK

WARM_UP_SECONDS = 0.15
TIGHT_BLOCKS, TIGHT_BLOCK_SECONDS = 24, 0.04
YARDSTICK_SECONDS = 0.005
LEAST_IN_BLOCK = 5
PACED_SECONDS, LEAST_PACED = 2.0, 10
SOAK_WINDOW_SECONDS = 5.0


def time_blocks(
    session: Session, names: Sequence[str], seconds: float, least: int = LEAST_IN_BLOCK, fps: float | None = None
) -> list[Block]:
    return [Block(**block) for block in session.time(names, seconds, least, fps)]


def device_state(session: Session) -> State:
    return State(**session.state())


def tight_loop(session: Session, name: str) -> tuple[list[Block], list[float]]:
    """The model's blocks, and the yardstick's median after each."""
    time_blocks(session, [name], WARM_UP_SECONDS, 1)
    blocks, yardstick = [], []
    for _ in range(TIGHT_BLOCKS):
        blocks += time_blocks(session, [name], TIGHT_BLOCK_SECONDS)
        yardstick.append(time_blocks(session, [YARDSTICK], YARDSTICK_SECONDS)[0].median("inference"))
    return blocks, yardstick


def at_pace(session: Session, name: str, fps: float) -> Timing:
    # One request a block keeps a slow camera, or a slow model, from looking like a hung device.
    frame_seconds = time_blocks(session, [name], 0, 1)[0].median("total") / 1000
    in_block = max(1, round(PACED_SECONDS / max(1 / fps, frame_seconds)))
    blocks = [time_blocks(session, [name], 0, in_block, fps)[0] for _ in range(-(-LEAST_PACED // in_block))]
    return Timing.of(blocks, fps)


def soak(session: Session, name: str, minutes: float) -> list[SoakWindow]:
    count = max(4, round(minutes * 60 / SOAK_WINDOW_SECONDS))
    start, windows = time.monotonic(), []
    for _ in track(range(count), "Soaking"):
        latency = Timing.of(time_blocks(session, [name], minutes * 60 / count)).stages["total"]
        windows.append(SoakWindow(seconds=time.monotonic() - start, latency_ms=latency, state=device_state(session)))
    return windows
