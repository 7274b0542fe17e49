"""The classes of a data set, and the mistakes in them that would spoil a model in silence."""

import logging
from collections.abc import Sequence

from edgebean.data.folders import Folder
from edgebean.errors import InputError, closest

log = logging.getLogger(__name__)


def checked_labels(folders: Sequence[Folder]) -> list[str]:
    """The training photos' labels, sorted. Every split has to agree with them."""
    filled = {(photo.split, photo.label) for folder in folders for photo in folder.photos if photo.label}
    labels = sorted({label for split, label in filled if split in (None, "train")})
    for folder in folders:
        for split, classes in folder.classes.items():
            for label, place in classes.items():
                if (split, label) not in filled:
                    raise InputError(f'The class "{label}" has no photos in {place}. Add some, or remove the folder.')
                if label not in labels:
                    raise InputError(
                        f'{place} has a class that the training photos lack: "{label}".{closest(label, labels)}\n'
                        "Rename it, or add training photos for it."
                    )
        for label, place in folder.classes.get("train", {}).items():
            if label not in folder.classes.get("val", [label]):
                raise InputError(
                    f'The validation split lacks the class "{label}" of {place}.\n'
                    "Add photos of it there, or remove that split to have one made."
                )
            if label not in folder.classes.get("test", [label]):
                log.warning('The test split lacks the class "%s", so the figures will not cover it.', label)
    _require_one_spelling(labels)
    if len(labels) < 2:
        raise InputError("A classifier needs at least two classes. Give a folder for each, or a CSV of labels.")
    return labels


def _require_one_spelling(labels: Sequence[str]) -> None:
    spellings: dict[str, str] = {}
    for label in labels:
        twin = spellings.setdefault(" ".join(label.casefold().replace("_", " ").replace("-", " ").split()), label)
        if twin != label:
            raise InputError(f'"{twin}" and "{label}" look like one class spelt twice. Merge them, or rename one.')
