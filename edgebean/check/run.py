"""One check, from the first request to the last."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import chain, islice

from edgebean.bundle.manifest import REFERENCE_INPUTS
from edgebean.bundle.reading import Bundle
from edgebean.check import gate, latency
from edgebean.check.answers import TIMING_FRAMES, answer_frames, answer_reference, hold_for_timing
from edgebean.check.backends import load_model, profile_for
from edgebean.check.frames import Frame, camera_frames, printable, reference_frames
from edgebean.check.result import Comparison, Measurement, Timing
from edgebean.device.session import Session
from edgebean.errors import DeviceError

DEFAULT_FPS = 30.0
STILL_SCENE_SECONDS = 3.0


@dataclass(frozen=True)
class Plan:
    bundle: Bundle
    target: str | None
    threads: int
    frames: Iterator[Frame] | None
    camera: str | None
    count: int
    label: str | None
    # None follows the camera, and 0 leaves the paced timing out.
    fps: float | None
    soak_minutes: float
    baseline: Bundle | Measurement | None
    baseline_name: str
    tolerance: float
    time_limit: float


def measure(session: Session, plan: Plan) -> Measurement:
    before = latency.device_state(session)
    model = load_model(session, "new", plan.bundle, profile_for(session, plan.bundle, plan.target), plan.threads)
    reference = answer_reference(session, model)
    frames, camera_fps = plan.frames or iter(()), None
    if plan.camera is not None:
        camera_fps = session.call("open_camera", source=plan.camera, interval=0, patience=STILL_SCENE_SECONDS)["fps"]
        frames = camera_frames(session, plan.count, plan.label)
    first = list(islice(frames, TIMING_FRAMES))
    if plan.camera is not None and not first:
        raise DeviceError(f"{session.name}: the camera gave no frame.")
    frame_size = hold_for_timing(session, first or list(reference_frames(plan.bundle.read_array(REFERENCE_INPUTS))))
    fps = (camera_fps or DEFAULT_FPS) if plan.fps is None else plan.fps
    paced = latency.at_pace(session, model.name, fps) if fps else None
    # Before a baseline is loaded beside it, so that the memory is this model's alone.
    memory = latency.device_state(session).peak_memory_mb

    models = [model]
    if isinstance(plan.baseline, Bundle):
        models.append(
            load_model(session, "old", plan.baseline, profile_for(session, plan.baseline, plan.target), plan.threads)
        )
    answers, *old_answers = answer_frames(session, models, chain(first, frames))
    if plan.camera is not None:
        session.call("close_camera")  # Its thread would compete with the tight loop.
    blocks, yardstick = latency.tight_loop(session, model.name)
    after = latency.device_state(session)
    run = Measurement(
        time=datetime.now(UTC),
        bundle=printable(plan.bundle.path),
        address=session.name,
        device=session.identity,
        model=model.loaded,
        bytes_sent=session.bytes_sent,
        reference=reference,
        agreement=answers.agreement(),
        score=answers.score(),
        correct=answers.correct(),
        left_out=answers.left_out,
        flagged=answers.flagged if model.graph.model in plan.bundle.manifest.trust else None,
        frame_size=frame_size,
        tight=Timing.of(blocks),
        yardstick_ms=yardstick,
        paced=paced,
        soak=[],
        before=before,
        after=after.model_copy(update={"peak_memory_mb": memory}) if old_answers else after,
    )
    if isinstance(plan.baseline, Bundle):
        ratios, rounds = gate.against_bundle(session, "new", "old", plan.tolerance, plan.time_limit)
        run.comparison = Comparison(
            baseline=plan.baseline_name, kind="bundle", ratios=ratios, rounds=rounds, correct=old_answers[0].correct()
        )
    elif plan.baseline:
        mismatch = gate.mismatch(run, plan.baseline)
        run.comparison = Comparison(
            baseline=plan.baseline_name, kind="result", mismatch=mismatch, correct=plan.baseline.correct
        )
        if not mismatch:
            run.comparison.ratios = gate.against_stored(
                session, model.name, run, plan.baseline, plan.tolerance, plan.time_limit
            )
    if plan.soak_minutes:
        run.soak = latency.soak(session, model.name, plan.soak_minutes)
    return run
