"""`build`, and each of its steps alone."""

import logging
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from typing import Any

from edgebean.bundle.manifest import REPORT
from edgebean.bundle.reading import Bundle
from edgebean.bundle.writing import Draft, edit
from edgebean.check.backends import TENSORRT_START_SECONDS, load_model
from edgebean.check.result import Loaded
from edgebean.compile.step import compile_target, require_backbone_fits
from edgebean.compress.step import compress_scheme
from edgebean.data.dataset import Dataset
from edgebean.data.folders import Photo
from edgebean.device.session import Session, connect
from edgebean.errors import InputError, QualityError
from edgebean.evaluate.results import Evaluation
from edgebean.evaluate.step import Evaluator
from edgebean.profiles import CPU, Profile, load_profile, profiles_for
from edgebean.runtime.files import write_whole
from edgebean.train.loop import lead_or_follow
from edgebean.train.recipe import Recipe, load_recipe
from edgebean.train.step import train_float
from edgebean.workflows.evaluating import record
from edgebean.workflows.inputs import (
    Place,
    calibration_frames,
    chosen_teacher,
    load_photos,
    refuse_unasked_download,
    starting_point,
)
from edgebean.workflows.search import budget_of, keep_search, search_recipe
from edgebean.workflows.study_folder import at_size

log = logging.getLogger(__name__)

TURN_SECONDS = 900
COMPRESS_KEYS = (
    "calibration",
    "qat_epochs",
    "qat_learning_rate",
    "batch_size",
    "micro_batch",
    "attack",
    "epsilon",
    "teacher",
)


def build(
    data: Place | Sequence[Place],
    out: Place,
    *,
    targets: Sequence[Place] = (),
    recipe: Place | None = None,
    start_from: Place | None = None,
    teacher: Place | None = None,
    unlabelled: Sequence[Place] = (),
    unrelated: Place | None = None,
    frames: Place | None = None,
    ptq: bool = False,
    budget_ms: float | None = None,
    device: str | None = None,
    search_minutes: float | None = None,
    skip_unreadable: bool = False,
    **options: Any,
) -> list[Evaluation]:
    """Train, compress, compile and evaluate. `options` override the recipe's keys. `cpu` is first in the result.

    With `budget_ms`, a search on `device` first chooses the backbone, stages, width and size that `options` leave open.
    """
    profiles, budget = profiles_for(targets), budget_of(budget_ms, device, search_minutes, start_from)
    lead_or_follow()
    tutor, options = chosen_teacher(teacher, options)
    start, settings = starting_point(start_from, out, recipe, options)
    require_backbone_fits(settings, profiles)
    with edit(out, create=True) as draft:
        dataset = load_photos(data, unlabelled, unrelated, skip_unreadable, settings, start, tutor)
        camera_frames = calibration_frames(frames, dataset, skip_unreadable)
        if budget:
            settings, search = search_recipe(dataset, settings, draft.work, budget, profiles, options, tutor)
            dataset = at_size(dataset, settings.size)
            dataset.pixels.add(camera_frames)
        train_float(draft, dataset, settings, start, tutor)
        if budget:
            keep_search(draft, search)
        _compress_for(profiles, draft, dataset, settings, ptq, camera_frames, tutor)
        for profile in profiles:
            compile_target(draft, profile, dataset)
        evaluator = Evaluator(draft, dataset, dataset.split("test"), "test photos")
        evaluations = [evaluator.evaluate(profile.name, dataset.split("val")) for profile in profiles]
        record(draft, evaluations)
        if reasons := [reason for evaluation in evaluations for reason in evaluation.reasons]:
            write_whole(draft.work / REPORT, draft.read(REPORT))
            cure = "Leave out --ptq" if ptq else "Raise `qat_epochs`, try `--calibration outliers` or a ReLU backbone"
            raise QualityError(
                "\n".join(["The INT8 model is clearly worse than the float one, so it was not kept.", *reasons])
                + f"\n{cure}. The report is {draft.work / REPORT}."
            )
    _give_advice(draft)
    return evaluations


def train(
    data: Place | Sequence[Place],
    out: Place,
    *,
    recipe: Place | None = None,
    start_from: Place | None = None,
    teacher: Place | None = None,
    unlabelled: Sequence[Place] = (),
    unrelated: Place | None = None,
    skip_unreadable: bool = False,
    **options: Any,
) -> Bundle:
    """Train a float model. `options` override the recipe's keys. The same call resumes after a kill."""
    lead_or_follow()
    tutor, options = chosen_teacher(teacher, options)
    start, settings = starting_point(start_from, out, recipe, options)
    with edit(out, create=True) as draft:
        dataset = load_photos(data, unlabelled, unrelated, skip_unreadable, settings, start, tutor)
        train_float(draft, dataset, settings, start, tutor)
    _give_advice(draft)
    return Bundle(out)


def compress(
    bundle: Place,
    data: Place | Sequence[Place],
    *,
    targets: Sequence[Place] = (),
    teacher: Place | None = None,
    unlabelled: Sequence[Place] = (),
    unrelated: Place | None = None,
    frames: Place | None = None,
    ptq: bool = False,
    skip_unreadable: bool = False,
    **options: Any,
) -> Bundle:
    """Quantize once for each scheme that the targets need. `ptq` calibrates only."""
    profiles = profiles_for(targets)
    lead_or_follow()
    tutor, options = chosen_teacher(teacher, options)
    with edit(bundle) as draft:
        if targets and CPU in draft.manifest.schemes and CPU not in targets:
            # Adding a target leaves the CPU model, and its figures, as they are.
            profiles = profiles[1:]
        settings = load_recipe(None, options, base=draft.manifest.recipe)
        if fixed := sorted(set(options) - set(COMPRESS_KEYS)):
            raise InputError(f"`compress` cannot change {fixed[0]}; train again. It takes {', '.join(COMPRESS_KEYS)}.")
        if not draft.manifest.imported:
            require_backbone_fits(settings, profiles)
        if not ptq:
            refuse_unasked_download(draft, settings, options)
        labels = draft.manifest.labels
        dataset = load_photos(data, unlabelled, unrelated, skip_unreadable, settings, draft, tutor, labels)
        _compress_for(
            profiles, draft, dataset, settings, ptq, calibration_frames(frames, dataset, skip_unreadable), tutor
        )
    return Bundle(bundle)


def compile(
    bundle: Place,
    *,
    targets: Sequence[Place] = (CPU,),
    device: str | None = None,
    data: Place | Sequence[Place] = (),
    unrelated: Place | None = None,
    aars: Sequence[Place] = (),
) -> list[Loaded]:
    """Make each target's files. With a device, suit them to it, build its engines, and return what it loaded.

    Qualcomm's simulator is scored on the test photos of `data`. `aars` replace a phone's pinned libraries.
    """
    profiles = [load_profile(target) for target in targets]
    with ExitStack() as stack:
        session = None if device is None else stack.enter_context(connect(device, aars))
        if session:
            profiles = [_as_on_device(session, profile) for profile in profiles]
        with edit(bundle) as draft:
            if CPU not in {*draft.manifest.targets, *(profile.name for profile in profiles)}:
                compile_target(draft, load_profile(CPU))
            dataset = None
            if data:
                settings = load_recipe(None, {}, base=draft.manifest.recipe)
                dataset = load_photos(data, (), unrelated, False, settings, draft, None, draft.manifest.labels)
            for profile in profiles:
                compile_target(draft, profile, dataset)
        if session is None:
            return []
        session.take_turn(TURN_SECONDS)
        return [load_model(session, profile.name, Bundle(bundle), profile, 1).loaded for profile in profiles]


def _give_advice(bundle: Bundle) -> None:
    if bundle.manifest.advice:
        log.warning("%s", bundle.manifest.advice)


def _compress_for(
    profiles: Iterable[Profile],
    draft: Draft,
    dataset: Dataset,
    recipe: Recipe,
    ptq: bool,
    frames: Sequence[Photo],
    teacher: Bundle | None,
) -> None:
    for scheme in dict.fromkeys(profile.scheme for profile in profiles if profile.scheme):
        compress_scheme(draft, dataset, recipe, scheme, ptq=ptq, frames=frames, tutor=teacher)


def _as_on_device(session: Session, profile: Profile) -> Profile:
    if profile.backend != "tensorrt":
        return profile
    session.slow_call("require_fit", {"needs": profile.model_dump()}, TENSORRT_START_SECONDS)
    return profile.at(session.call("platform")["tensorrt"])
