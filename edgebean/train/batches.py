"""One epoch's batches, in the parts that pass through the network at once.

They depend on the seed and the epoch alone, so a resumed run sees the same, and so does any number of processes.
"""

import os
from math import ceil
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, default_collate

from edgebean.data.corruptions import STRENGTHS, TRAINED_ON, corrupt
from edgebean.data.dataset import Dataset
from edgebean.data.folders import Photo
from edgebean.errors import InputError
from edgebean.train import processes
from edgebean.train.augment import View, draw_view
from edgebean.train.recipe import Recipe

MOST_WORKERS = 8
# Unlabelled frames in an epoch, for each labelled photo, at most.
UNLABELLED_SHARE = 0.5
# Poor light costs a robust model far more than noise or blur does, so it is drawn more often.
FIELD_DRAWS = (*TRAINED_ON, "low light", "low light", "shadow")


class Part(NamedTuple):
    # It seeds the dropout and the attack's noise.
    seed: int
    # Places in `training_photos`.
    indices: Tensor
    oversize: Tensor
    views: View
    # So many of the first photos carry a field corruption.
    corrupted: int


def training_photos(dataset: Dataset) -> list[Photo]:
    return dataset.split("train") + dataset.unlabelled


class Batches:
    def __init__(self, dataset: Dataset, recipe: Recipe) -> None:
        self._photos = training_photos(dataset)
        self._pixels = dataset.pixels
        self._recipe = recipe
        self.classes = dataset.classes_of(dataset.split("train"))
        # Halfway to even: a rare class is seen often, without the same few photos filling every batch.
        roots = np.sqrt(np.bincount(self.classes, minlength=len(dataset.labels)))
        self.class_shares = roots / roots.sum()
        self._unlabelled = min(len(dataset.unlabelled), int(UNLABELLED_SHARE * len(self.classes)))
        self.batch_size = min(recipe.batch_size, len(self.classes))
        share = self.batch_size // processes.count()
        if share < 2:
            raise InputError(
                f"A batch of {self.batch_size} is too small for {processes.count()} processes. Raise `batch_size`."
            )
        # Of each batch, for this process. Batch norm needs two photos in a part.
        self.parts = min(ceil(share / (recipe.micro_batch or share)), share // 2)

    def __len__(self) -> int:
        return (len(self.classes) + self._unlabelled) // self.batch_size

    def __getitem__(self, key: tuple[tuple[int, ...], np.ndarray]) -> Part:
        place, indices = key
        random = np.random.default_rng([self._recipe.seed, *place])
        pictures = [self._pixels.oversize(self._photos[index]) for index in indices]
        corrupted = int(self._recipe.field * len(indices) + random.random())
        for number in range(corrupted):
            name, strength = random.choice(FIELD_DRAWS), random.uniform(0, STRENGTHS[-1])
            pictures[number] = corrupt(pictures[number], name, strength, random)
        views = default_collate([draw_view(self._recipe, random) for _ in indices])
        seed = int(random.integers(2**32))
        return Part(seed, torch.tensor(indices), torch.from_numpy(np.stack(pictures)), views, corrupted)

    def epoch(self, epoch: int, device: torch.device) -> DataLoader:
        keys = [
            ((epoch, step, number), indices)
            for step, batch in enumerate(self._order(epoch))
            for number, indices in enumerate(np.array_split(batch, self.parts * processes.count()))
        ]
        on_gpu = device.type == "cuda"
        return DataLoader(
            self,  # type: ignore[arg-type]
            batch_size=None,
            sampler=keys[processes.rank() :: processes.count()],
            # On a CPU, workers would only take cores from the training.
            num_workers=min(MOST_WORKERS, os.cpu_count() or 1) if on_gpu else 0,
            pin_memory=on_gpu,
        )

    def _order(self, epoch: int) -> np.ndarray:
        random = np.random.default_rng([self._recipe.seed, epoch])
        labelled = len(self.classes)
        draws = [
            np.resize(random.permutation(np.flatnonzero(self.classes == number)), ceil(share * labelled))
            for number, share in enumerate(self.class_shares)
        ]
        draws.append(random.permutation(np.arange(labelled, len(self._photos)))[: self._unlabelled])
        return random.permutation(np.concatenate(draws))[: len(self) * self.batch_size].reshape(len(self), -1)
