"""Which of a folder's photos are a fair test of a bundle."""

import logging
from pathlib import Path

from edgebean.bundle.ledger import Ledger
from edgebean.bundle.reading import Bundle
from edgebean.data.dataset import Dataset, labelled
from edgebean.data.folders import Photo, one_class, require_known_labels, scan
from edgebean.data.groups import fair_test, without_copies
from edgebean.data.pixels import PixelCache
from edgebean.data.synthetic import is_synthetic
from edgebean.errors import InputError
from edgebean.evaluate.results import VALIDATION_PHOTOS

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
    if unseen := _unseen(uses, pixels):
        return dataset, unseen, "photos that the model has not seen"
    if validation := [photo for photo in photos if uses[photo] == "validation"]:
        return dataset, validation, VALIDATION_PHOTOS
    raise InputError(f"The model was trained or calibrated on every photo in {root}. Give photos that it has not seen.")


def select_unrelated(
    bundle: Bundle, root: Path, label: str, split: str | None, pixels: PixelCache, skip_unreadable: bool
) -> list[Photo]:
    """Photos with no leaf: those of the same split as the leaves if the folder has it, or else the unseen ones."""
    found, ledger = one_class(root, label), Ledger.of(bundle)
    found = [photo for photo in found if photo.split == (split or "test")] or found
    photos = without_copies(pixels.add(found, skip_unreadable))
    uses = {photo: ledger.use_of(photo.digest, photo.capture) for photo in photos}
    if chosen := _unseen(uses, pixels) or [photo for photo in photos if (split, uses[photo]) == ("val", "validation")]:
        return chosen
    raise InputError(f"{root} has no photo that the model has not seen. Give --unrelated some new ones.")


def _unseen(uses: dict[Photo, str | None], pixels: PixelCache) -> list[Photo]:
    unseen = fair_test(list(uses), pixels, is_seen=uses.get)
    if 0 < len(unseen) < len(uses):
        log.info("Left out %d photos that shaped the model, or are like another photo.", len(uses) - len(unseen))
    return unseen
