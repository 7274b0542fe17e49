"""Say when the validation photos ask for a larger input or a deeper model.

Training each alternative would multiply the build's time. Their pretrained features, frozen under a linear
classifier, show in seconds whether they hold something that this model's do not.
"""

from collections.abc import Sequence

import numpy as np
import torch

from edgebean.bundle.manifest import History
from edgebean.data.dataset import Dataset, across_classes
from edgebean.data.folders import Photo
from edgebean.statistics import SIGNIFICANCE, paired_loss
from edgebean.train.features import FeatureMap
from edgebean.train.hardware import training_device
from edgebean.train.network import as_batch, create_network
from edgebean.train.probe import fit_probe
from edgebean.train.recipe import Recipe

# Above this validation accuracy there is too little to gain to pay for the question.
GOOD_ENOUGH = 0.93
LEAST_GAIN = 0.03
LARGEST_INPUT = 320
TRAIN_PHOTOS, VAL_PHOTOS, PHOTOS_PER_CLASS = 400, 300, 15
FEWEST_VAL_PHOTOS = 30
BATCH = 16


def advise(dataset: Dataset, recipe: Recipe, history: History) -> str | None:
    accuracy = history.epochs[history.kept_epoch - 1].accuracy
    per_class = PHOTOS_PER_CLASS * len(dataset.labels)
    train = across_classes(dataset.split("train"), max(TRAIN_PHOTOS, per_class))
    val = across_classes(dataset.split("val"), max(VAL_PHOTOS, per_class))
    if accuracy >= GOOD_ENOUGH or len(val) < FEWEST_VAL_PHOTOS or not recipe.pretrained:
        return None
    larger = {"size": 2 * recipe.size} if 2 * recipe.size <= LARGEST_INPUT else {}
    deeper = {"stages": 0} if recipe.stages else {}
    names = {"a larger input": larger, "a deeper model": deeper}
    if larger and deeper:
        names["a larger input and a deeper model"] = larger | deeper

    own = best = _probed(dataset, recipe, train, val)
    advice = None
    for name, change in names.items():
        right = _probed(dataset, recipe.model_copy(update=change), train, val) if change else own
        if _clearly_better(right, best) and right.mean() > accuracy:
            options = " ".join(f"--{key} {value}" for key, value in change.items())
            best, advice = (
                right,
                f"These photos need {name}. Before any training, its features get {right.mean():.0%} of "
                f"{len(val)} validation photos right, and this model's get {own.mean():.0%}.\n"
                f"Build again with {options}, which is slower, or let --budget-ms choose.",
            )
    if advice is None and own.mean() - accuracy > LEAST_GAIN:
        advice = (
            f"Training reached {accuracy:.0%} on validation photos, where untrained features get {own.mean():.0%}.\n"
            "Raise --epochs. If the symptoms are faint, lower `epsilon` too."
        )
    return advice


def _clearly_better(right: np.ndarray, other: np.ndarray) -> bool:
    return right.mean() - other.mean() >= LEAST_GAIN and paired_loss(right, other)[2] < SIGNIFICANCE


@torch.no_grad()
def _probed(dataset: Dataset, recipe: Recipe, train: Sequence[Photo], val: Sequence[Photo]) -> np.ndarray:
    """Which validation photos a linear classifier on this recipe's pretrained features gets right."""
    device = training_device()
    network = create_network(recipe, len(dataset.labels), pretrained=True).to(device)
    # Behind a cut comes a head that is not yet trained.
    features = FeatureMap(next(network.body.children()) if recipe.stages else network, recipe.size)
    read = dataset.pixels.input if recipe.size == dataset.pixels.size else dataset.pixels.oversize
    photos, rows = [*train, *val], []
    for start in range(0, len(photos), BATCH):
        with features.recorded() as maps:
            network(as_batch(np.stack([read(photo) for photo in photos[start : start + BATCH]]), device))
        # A small lesion hardly moves a mean.
        rows.append(torch.cat([maps[-1].mean((2, 3)), maps[-1].amax((2, 3))], 1).cpu())
    known, asked = torch.cat(rows).tensor_split([len(train)])
    return fit_probe(known.numpy(), dataset.classes_of(train)).predict(asked.numpy()) == dataset.classes_of(val)
