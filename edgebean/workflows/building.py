"""`build`: every step, with one commit at the end."""

from collections.abc import Sequence
from typing import Any

from edgebean.bundle.manifest import REPORT
from edgebean.bundle.writing import edit
from edgebean.compile.preflight import require_backbone_fits
from edgebean.compile.step import compile_target
from edgebean.compress.step import compress_schemes
from edgebean.errors import QualityError
from edgebean.evaluate.results import Evaluation
from edgebean.evaluate.step import Evaluator
from edgebean.places import Place
from edgebean.profiles import profiles_for, schemes_of
from edgebean.runtime.files import write_whole
from edgebean.train.loop import lead_or_follow
from edgebean.train.step import train_float
from edgebean.workflows.evaluating import record
from edgebean.workflows.inputs import chosen_teacher, starting_point
from edgebean.workflows.photos import calibration_frames, load_photos
from edgebean.workflows.search.step import budget_of, keep_search, search_recipe
from edgebean.workflows.training import give_advice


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
            dataset = dataset.at_size(settings.size)
            dataset.pixels.add(camera_frames)
        train_float(draft, dataset, settings, start, tutor)
        if budget:
            keep_search(draft, search)
        compress_schemes(draft, dataset, settings, schemes_of(profiles), ptq=ptq, frames=camera_frames, tutor=tutor)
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
    give_advice(draft)
    return evaluations
