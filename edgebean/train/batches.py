"""One epoch's augmented batches. They depend on the seed and the epoch alone, so a resumed run sees the same."""

import os

import numpy as np
import torch
from torch.utils.data import DataLoader

from edgebean.data.augment import Augmentation
from edgebean.data.dataset import Dataset
from edgebean.train.recipe import Recipe

MOST_WORKERS = 8


class Batches:
    def __init__(self, dataset: Dataset, recipe: Recipe) -> None:
        self._photos = dataset.split("train")
        self._classes = dataset.classes_of(self._photos)
        self._pixels = dataset.pixels
        self._recipe = recipe
        self._augmentation = Augmentation(recipe.smallest_crop, recipe.light)
        self._batch_size = min(recipe.batch_size, len(self._photos))
        # Halfway to even: a rare class is seen often, without the same few photos filling every batch.
        roots = np.sqrt(np.bincount(self._classes, minlength=len(dataset.labels)))
        self.class_shares = roots / roots.sum()

    def __len__(self) -> int:
        return len(self._photos) // self._batch_size

    def __getitem__(self, key: tuple[int, int, int]) -> tuple[np.ndarray, np.int64]:
        epoch, position, index = key
        random = np.random.default_rng([self._recipe.seed, epoch, position])
        view = self._augmentation.view(self._pixels.oversize(self._photos[index]), self._recipe.size, random)
        return view, self._classes[index]

    def epoch(self, epoch: int, device: torch.device) -> DataLoader:
        random = np.random.default_rng([self._recipe.seed, epoch])
        draws = [
            np.resize(
                random.permutation(np.flatnonzero(self._classes == number)), int(np.ceil(share * len(self._photos)))
            )
            for number, share in enumerate(self.class_shares)
        ]
        order = random.permutation(np.concatenate(draws))[: len(self) * self._batch_size]
        on_gpu = device.type == "cuda"
        return DataLoader(
            self,  # type: ignore[arg-type]
            self._batch_size,
            sampler=[(epoch, position, int(index)) for position, index in enumerate(order)],
            # On a CPU, workers would only take cores from the training.
            num_workers=min(MOST_WORKERS, os.cpu_count() or 1) if on_gpu else 0,
            pin_memory=on_gpu,
        )
