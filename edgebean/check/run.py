"""One check, from the first request to the last."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import chain, islice

from edgebean.bundle.manifest import REFERENCE_INPUTS
from edgebean.bundle.reading import Bundle
from edgebean.check import gate, latency
from edgebean.check.answers import TIMING_FRAMES, Answers, answer_frames, answer_reference, hold_for_timing
from edgebean.check.frames import Frame, camera_frames, printable, reference_frames
from edgebean.check.loading import Model, load_model, profile_for
from edgebean.check.result import Comparison, Measurement, Timing
from edgebean.device.session import Session
from edgebean.errors import DeviceError

DEFAULT_FPS = 30.0
STILL_SCENE_SECONDS = 3.0


@dataclass(frozen=True)
class Plan:
    bundle: Bundle
    target: str | None
    provider: str | None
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
    def load(name: str, bundle: Bundle) -> Model:
        return load_model(session, name, bundle, profile_for(session, bundle, plan.target), plan.threads, plan.provider)

    before = latency.device_state(session)
    model = load("new", plan.bundle)
    reference = answer_reference(session, model)
    frames, camera_fps = plan.frames or iter(()), None
    if plan.camera is not None:
        camera_fps = session.open_camera(plan.camera, 0, STILL_SCENE_SECONDS)["fps"]
        frames = camera_frames(session, plan.count, plan.label)
    first = list(islice(frames, TIMING_FRAMES))
    if plan.camera is not None and not first:
        raise DeviceError(f"{session.name}: the camera gave no frame.")
    frame_size = hold_for_timing(session, first or list(reference_frames(plan.bundle.read_array(REFERENCE_INPUTS))))
    fps = (camera_fps or DEFAULT_FPS) if plan.fps is None else plan.fps
    paced = latency.at_pace(session, model.name, fps) if fps else None
    # Before a baseline is loaded beside it, so that the memory is this model's alone.
    memory = latency.device_state(session).peak_memory_mb

    models = [model, load("old", plan.baseline)] if isinstance(plan.baseline, Bundle) else [model]
    answers, *old_answers = answer_frames(session, models, chain(first, frames))
    if plan.camera is not None:
        session.close_camera()  # Its thread would compete with the tight loop.
    blocks, yardstick = latency.tight_loop(session, model.name)
    after = latency.device_state(session)
    can_flag = model.graph.model in plan.bundle.manifest.trust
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
        repeats=answers.repeats,
        left_out=answers.left_out,
        flagged=Counter(answers.flagged_frames.values()) if can_flag else None,
        flagged_frames=answers.flagged_frames,
        frame_size=frame_size,
        tight=Timing.of(blocks),
        yardstick_ms=yardstick,
        paced=paced,
        soak=[],
        before=before,
        after=after.model_copy(update={"peak_memory_mb": memory}) if old_answers else after,
    )
    if old_answers:
        run.comparison = _against_bundle(session, plan, old_answers[0])
    elif isinstance(plan.baseline, Measurement):
        run.comparison = _against_result(session, plan, run, plan.baseline)
    if plan.soak_minutes:
        run.soak = latency.soak(session, model.name, plan.soak_minutes)
    return run


def _against_bundle(session: Session, plan: Plan, old: Answers) -> Comparison:
    ratios, rounds = gate.against_bundle(session, "new", "old", plan.tolerance, plan.time_limit)
    return Comparison(baseline=plan.baseline_name, kind="bundle", ratios=ratios, rounds=rounds, correct=old.correct())


def _against_result(session: Session, plan: Plan, run: Measurement, old: Measurement) -> Comparison:
    mismatch = gate.mismatch(run, old)
    ratios = {} if mismatch else gate.against_stored(session, "new", run, old, plan.tolerance, plan.time_limit)
    return Comparison(baseline=plan.baseline_name, kind="result", mismatch=mismatch, ratios=ratios, correct=old.correct)
