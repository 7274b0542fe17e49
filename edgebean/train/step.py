"""The `train` step: float weights into a draft bundle."""

from importlib.metadata import version
from pathlib import Path

import torch

from edgebean.bundle.ledger import Ledger, inherited_splits
from edgebean.bundle.manifest import FLOAT, PHOTOS, History, Manifest, Preprocessing, weights_file
from edgebean.bundle.reading import Bundle
from edgebean.bundle.writing import Draft
from edgebean.data.dataset import Dataset
from edgebean.errors import InputError
from edgebean.train.capacity import advise
from edgebean.train.loop import fit
from edgebean.train.network import Network, create_network, recipe_of, serialize, starting_weights
from edgebean.train.recipe import Recipe
from edgebean.train.teacher import lessons_for
from edgebean.train.trainer import Stage

LIBRARIES = ("edgebean", "torch", "timm", "nncf", "onnx", "onnxruntime", "numpy", "pillow")


def train_float(
    draft: Draft, dataset: Dataset, recipe: Recipe, start: Bundle | None = None, teacher: Bundle | None = None
) -> None:
    """`start` is an earlier bundle whose weights this one begins from."""
    network, history = train_network(dataset, recipe, draft.work, start, teacher)
    draft.restart(
        Manifest(
            labels=dataset.labels,
            preprocessing=Preprocessing(size=recipe.size, crop=dataset.pixels.crop),
            recipe=recipe.model_dump(),
            data=dataset.summary(),
            libraries={name: version(name) for name in LIBRARIES},
            training=history,
            # Starting from a bundle needs no pretrained weights, and fixes the shape.
            advice=None if start else advise(dataset, recipe, history),
        )
    )
    draft.write(weights_file(FLOAT), serialize(network))
    draft.write(PHOTOS, Ledger(splits=inherited_splits(start, teacher) | dataset.splits_by_key()).to_bytes())


def train_network(
    dataset: Dataset, recipe: Recipe, checkpoints: Path, start: Bundle | None = None, teacher: Bundle | None = None
) -> tuple[Network, History]:
    """Train on the `train` split, with `val` choosing the epoch. It resumes from its own checkpoint."""
    recipe.reject_label(dataset.labels)
    torch.manual_seed(recipe.seed)
    earlier = starting_weights(start) if start else {}
    network = create_network(recipe, len(dataset.labels), pretrained=recipe.pretrained and start is None)
    if start:
        _inherit(network, dataset.labels, recipe, start, earlier)
    epochs = recipe.train_epochs(len(dataset.split("train")))
    lessons = lessons_for(dataset, recipe, teacher)
    stage = Stage(
        "train", epochs, recipe.learning_rate, recipe.noise, recipe.clean_share, recipe.attack_ramp, lessons=lessons
    )
    return network, fit(network, dataset, recipe, stage, checkpoints)


def _inherit(
    network: Network, labels: list[str], recipe: Recipe, start: Bundle, earlier: dict[str, torch.Tensor]
) -> None:
    """Take over the earlier weights. The classifier's rows follow their labels, and a new class starts fresh."""
    earlier_recipe = recipe_of(start)
    for key in ("backbone", "stages", "head_width", "width", "patch", "activation"):
        if (earlier_value := getattr(earlier_recipe, key)) != getattr(recipe, key):
            raise InputError(f"{start.path} has {key} = {earlier_value}. Keep that value, or leave out --from.")
    earlier_labels = start.manifest.labels
    # The tensors that belong to the classifier are those whose shape follows the number of classes.
    wider = create_network(recipe, len(labels) + 1, pretrained=False).state_dict()
    for name, tensor in network.state_dict().items():
        if tensor.shape != wider[name].shape:
            for row, label in enumerate(labels):
                if label in earlier_labels:
                    tensor[row] = earlier[name][earlier_labels.index(label)]
        elif tensor.shape == earlier[name].shape:
            tensor.copy_(earlier[name])
        else:
            raise InputError(f"{start.path} has size = {earlier_recipe.size}. Keep that value, or leave out --from.")
