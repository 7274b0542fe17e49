"""`build`, and each of its steps alone."""

import logging
import re
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from edgebean.bundle.manifest import REPORT
from edgebean.bundle.reading import Bundle
from edgebean.bundle.writing import Draft, edit
from edgebean.check.backends import TENSORRT_START_SECONDS, load_model
from edgebean.check.result import Loaded
from edgebean.compile.step import compile_target, require_backbone_fits
from edgebean.compress.presets import load_preset
from edgebean.compress.step import compress_scheme
from edgebean.data.dataset import Dataset, load_dataset
from edgebean.data.folders import Photo, photos_under
from edgebean.device.session import Session, connect
from edgebean.errors import InputError, QualityError
from edgebean.evaluate.results import Evaluation
from edgebean.evaluate.step import Evaluator
from edgebean.profiles import CPU, Profile, load_profile, profiles_for
from edgebean.runtime.files import write_whole
from edgebean.train.backbones import cached_weights
from edgebean.train.loop import lead_or_follow
from edgebean.train.recipe import TIMM_NAME, Recipe, load_recipe
from edgebean.train.step import inherited_splits, train_float
from edgebean.workflows.evaluating import record
from edgebean.workflows.search import budget_of, keep_search, search_recipe
from edgebean.workflows.study_folder import at_size

log = logging.getLogger(__name__)

Place = str | Path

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
    tutor, options = _teacher(teacher, options)
    start, settings = _starting_point(start_from, out, recipe, options)
    require_backbone_fits(settings, profiles)
    with edit(out, create=True) as draft:
        dataset = _photos(data, unlabelled, unrelated, skip_unreadable, settings, start, tutor)
        calibration_frames = _frames(frames, dataset, skip_unreadable)
        if budget:
            settings, search = search_recipe(dataset, settings, draft.work, budget, profiles, options, tutor)
            dataset = at_size(dataset, settings.size)
            dataset.pixels.add(calibration_frames)
        train_float(draft, dataset, settings, start, tutor)
        if budget:
            keep_search(draft, search)
        _compress_for(profiles, draft, dataset, settings, ptq, calibration_frames, tutor)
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
    tutor, options = _teacher(teacher, options)
    start, settings = _starting_point(start_from, out, recipe, options)
    with edit(out, create=True) as draft:
        dataset = _photos(data, unlabelled, unrelated, skip_unreadable, settings, start, tutor)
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
    tutor, options = _teacher(teacher, options)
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
            _refuse_unasked_download(draft, settings, options)
        labels = draft.manifest.labels
        dataset = _photos(data, unlabelled, unrelated, skip_unreadable, settings, draft, tutor, labels)
        _compress_for(profiles, draft, dataset, settings, ptq, _frames(frames, dataset, skip_unreadable), tutor)
    return Bundle(bundle)


def compile(
    bundle: Place,
    *,
    targets: Sequence[Place] = (CPU,),
    device: str | None = None,
    data: Place | Sequence[Place] = (),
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
                dataset = _photos(data, (), None, False, settings, draft, None, draft.manifest.labels)
            for profile in profiles:
                compile_target(draft, profile, dataset)
        if session is None:
            return []
        session.take_turn(TURN_SECONDS)
        return [load_model(session, profile.name, Bundle(bundle), profile, 1).loaded for profile in profiles]


def _starting_point(
    start_from: Place | None, out: Place, recipe: Place | None, options: dict[str, Any]
) -> tuple[Bundle | None, Recipe]:
    start = None if start_from is None else Bundle(start_from)
    if start and start.path.resolve() == Path(out).resolve():
        raise InputError(
            "--from and --out are the same bundle. Give a new --out, so that the old one stays a baseline."
        )
    settings = load_recipe(recipe, options, base=start.manifest.recipe if start else None)
    load_preset(settings.calibration)
    if start:
        _refuse_unasked_download(start, settings, options)
    return start, settings


def _refuse_unasked_download(bundle: Bundle, settings: Recipe, options: dict[str, Any]) -> None:
    """A bundle may come from a stranger, so its recipe alone never makes this machine fetch anything."""
    name = settings.teacher
    if name and name == bundle.manifest.recipe.get("teacher") and "teacher" not in options and not cached_weights(name):
        raise InputError(
            f"{bundle.path} was taught by {name}, whose weights are not on this machine.\n"
            f"Add --teacher {name} to download them."
        )


def _teacher(teacher: Place | None, options: dict[str, Any]) -> tuple[Bundle | None, dict[str, Any]]:
    """A timm name joins the recipe. A bundle does not, since a manifest never names a file outside itself."""
    if teacher is None:
        return None, options
    if isinstance(teacher, str) and not Path(teacher).exists() and re.fullmatch(TIMM_NAME, teacher):
        return None, options | {"teacher": teacher}
    return Bundle(teacher), options | {"teacher": None}


def _photos(
    data: Place | Sequence[Place],
    unlabelled: Sequence[Place],
    unrelated: Place | None,
    skip_unreadable: bool,
    recipe: Recipe,
    start: Bundle | None,
    teacher: Bundle | None,
    labels: Sequence[str] | None = None,
) -> Dataset:
    return load_dataset(
        _paths(data),
        recipe.size,
        recipe.seed,
        earlier=inherited_splits(start, teacher),
        labels=labels,
        crop=start.manifest.preprocessing.crop if start else None,
        unlabelled=_paths(unlabelled),
        unrelated=None if unrelated is None else Path(unrelated),
        skip_unreadable=skip_unreadable,
    )


def _paths(data: Place | Sequence[Place]) -> list[Path]:
    return [Path(data)] if isinstance(data, str | Path) else [Path(place) for place in data]


def _frames(folder: Place | None, dataset: Dataset, skip_unreadable: bool) -> list[Photo]:
    """Camera frames to calibrate on. They need no labels, and a test photo among them stays a test."""
    if folder is None:
        return []
    found = [Photo(path, path.parent.name) for path in photos_under(Path(folder))]
    held_out = {photo.digest for photo in dataset.split("test")}
    if frames := [frame for frame in dataset.pixels.add(found, skip_unreadable) if frame.digest not in held_out]:
        return frames
    raise InputError(f"{folder} has no frames to calibrate on. Take some with `edgebean capture`.")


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
