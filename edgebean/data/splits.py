"""Give each photo of one class its split, with photos that are alike all on one side."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace

from edgebean.bundle.ledger import SPLITS
from edgebean.data.folders import Photo
from edgebean.errors import InputError

HELD_OUT_SHARE = 0.15

Group = Sequence[Photo]


def split_class(groups: Sequence[Group], missing: Sequence[str], earlier: Mapping[str, str], seed: int) -> list[Photo]:
    """Split groups of like photos. A photo that would leak across two splits is left out.

    `missing` lists the held-out splits that the folders do not provide, which come out of the training photos.
    `earlier` maps hashes and captures to the splits that they had for the model that this one starts from.
    """
    sides: dict[str, list[Group]] = {split: [] for split in SPLITS}
    unsplit: list[Group] = []
    spare: list[Group] = []
    for group in groups:
        settled = {earlier.get(key or "") for photo in group for key in (photo.digest, photo.capture)}
        declared = {photo.split for photo in group}
        if split := next((split for split in SPLITS if split in settled), None):
            # The earlier model has learnt from its training photos, so those can never become a test.
            sides[split].append([photo for photo in group if earlier.get(photo.digest, split) == split])
        elif split := next((split for split in ("test", "val") if split in declared), None):
            # The held-out splits stay as published, and training gives up its twin.
            sides[split].append([photo for photo in group if photo.split == split])
        else:
            (spare if "train" in declared else unsplit).append(group)

    _hold_out(spare, missing, sides, seed)
    _hold_out(unsplit, ("val", "test"), sides, seed)
    sides["train"] += spare + unsplit
    if lacking := [split for split in ("train", *missing) if not sides[split]]:
        photos = [photo for group in groups for photo in group]
        raise InputError(
            f'The class "{photos[0].label}" has too few different photos for a {lacking[0]} split: its {len(photos)} '
            f"count as {len(groups)}, because near-duplicates and the frames of one capture stay on one side.\n"
            "Add photos or captures of other leaves. A class needs at least three."
        )
    return [replace(photo, split=split) for split in SPLITS for group in sides[split] for photo in group]


def _hold_out(pool: list[Group], splits: Sequence[str], sides: dict[str, list[Group]], seed: int) -> None:
    """Move a share of `pool` to each of `splits`."""
    # Ordered by content, so that renaming or moving files changes nothing.
    pool.sort(key=lambda group: hashlib.sha256(f"{seed}{min(photo.digest for photo in group)}".encode()).digest())
    share = round(HELD_OUT_SHARE * sum(map(len, pool)))
    for split in splits:
        # Each other split that is still empty keeps a claim on one group.
        spare = len(pool) - sum(not sides[other] for other in ("train", *splits) if other != split)
        room, left = share, []
        for group in pool:
            if len(group) <= room and spare > 0:
                sides[split].append(group)
                room, spare = room - len(group), spare - 1
            else:
                left.append(group)
        pool[:] = left
        if not sides[split] and spare > 0:
            sides[split].append(pool.pop(min(range(len(pool)), key=lambda index: len(pool[index]))))
