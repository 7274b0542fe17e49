"""`compress`."""

from collections.abc import Sequence
from typing import Any

from edgebean.bundle.reading import Bundle
from edgebean.bundle.writing import edit
from edgebean.compile.preflight import require_backbone_fits
from edgebean.compress.step import compress_schemes
from edgebean.errors import InputError
from edgebean.places import Place
from edgebean.profiles import CPU, profiles_for, schemes_of
from edgebean.train.loop import lead_or_follow
from edgebean.train.recipe import load_recipe
from edgebean.workflows.inputs import chosen_teacher, refuse_unasked_download
from edgebean.workflows.photos import calibration_frames, load_photos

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
        camera_frames = calibration_frames(frames, dataset, skip_unreadable)
        compress_schemes(draft, dataset, settings, schemes_of(profiles), ptq=ptq, frames=camera_frames, tutor=tutor)
    return Bundle(bundle)
