"""`train`."""

import logging
from collections.abc import Sequence
from typing import Any

from edgebean.bundle.reading import Bundle
from edgebean.bundle.writing import edit
from edgebean.places import Place
from edgebean.train.loop import lead_or_follow
from edgebean.train.step import train_float
from edgebean.workflows.inputs import chosen_teacher, starting_point
from edgebean.workflows.photos import load_photos

log = logging.getLogger(__name__)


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
    give_advice(draft)
    return Bundle(out)


def give_advice(bundle: Bundle) -> None:
    if bundle.manifest.advice:
        log.warning("%s", bundle.manifest.advice)
