"""Which of a folder's photos are a fair test of a bundle."""

import logging
from collections.abc import Sequence
from pathlib import Path

from edgebean.bundle.ledger import Ledger
from edgebean.bundle.reading import Bundle
from edgebean.data.dataset import Dataset, group_by_label, labelled, like_groups, without_copies
from edgebean.data.folders import Photo, require_known_labels, scan
from edgebean.data.pixels import PixelCache
from edgebean.data.synthetic import is_synthetic
from edgebean.errors import InputError

log = logging.getLogger(__name__)


def select_photos(
    bundle: Bundle, root: Path, split: str | None, skip_unreadable: bool
) -> tuple[Dataset, list[Photo], str]:
    """The data, the photos to score, and a phrase that says what they are."""
    labels, ledger = bundle.manifest.labels, Ledger.of(bundle)
    found = labelled(scan(root, labels).photos, [root])
    splits = {photo.split for photo in found}
    if split is None and "test" in splits:
        split = "test"
    if split and split not in splits:
        raise InputError(
            f"{root} has no {split} folder. Leave out --split to use the photos that the model has not seen."
        )
    found = [photo for photo in found if split in (None, photo.split)]
    require_known_labels(found, labels)
    pixels = PixelCache(bundle.manifest.preprocessing.size, bundle.manifest.preprocessing.crop)
    photos = without_copies(pixels.add(found, skip_unreadable))
    dataset = Dataset(labels, photos, pixels, is_synthetic(root))

    uses = {photo: ledger.use_of(photo.digest, photo.capture) for photo in photos}
    if unseen := _unseen(dataset, uses):
        if len(unseen) < len(photos):
            log.info("Left out %d photos that shaped the model, or are like one that did.", len(photos) - len(unseen))
        return dataset, unseen, "photos that the model has not seen"
    if validation := [photo for photo in photos if uses[photo] == "validation"]:
        return dataset, validation, "validation photos, which chose the weights, so the figures are optimistic"
    raise InputError(f"The model was trained or calibrated on every photo in {root}. Give photos that it has not seen.")


def _unseen(dataset: Dataset, uses: dict[Photo, str | None]) -> list[Photo]:
    if not any(uses.values()):
        return dataset.photos
    groups: list[Sequence[Photo]] = []
    for members in group_by_label(dataset.photos).values():
        groups += like_groups(members, dataset.pixels)
    return [photo for group in groups if not any(uses[photo] for photo in group) for photo in group]
