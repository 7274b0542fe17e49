"""A folder of finished trainings, which a later run resumes from and several workers share."""

import fcntl
import hashlib
import json
import logging
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import optuna
import torch
from optuna.storages.journal import JournalFileBackend, JournalStorage
from pydantic import ValidationError

from edgebean.attacks.gradient import pgd
from edgebean.bundle.reading import Bundle
from edgebean.data.dataset import Dataset
from edgebean.data.folders import Photo
from edgebean.errors import InputError
from edgebean.evaluate.studies import FORMAT_VERSION, Run, Stored
from edgebean.runtime.files import write_whole
from edgebean.settings import read_text
from edgebean.train.hardware import training_device
from edgebean.train.network import as_batch
from edgebean.train.recipe import Recipe
from edgebean.train.step import train_network

log = logging.getLogger(__name__)

S = TypeVar("S", bound=Stored)

MARKER = "study.json"
# One attack for every recipe, whatever it trained against.
EPSILON, PGD_STEPS, ATTACKED_PHOTOS = 2 / 255, 10, 256
BATCH = 8


@dataclass(frozen=True)
class Split:
    """Photos to train on, with their own `val` to choose the epoch, and the photos to score the result on."""

    dataset: Dataset
    scored: Sequence[Photo]
    teacher: Bundle | None = None
    attacked_photos: int = ATTACKED_PHOTOS

    @classmethod
    def on_validation(cls, dataset: Dataset, teacher: Bundle | None = None) -> "Split":
        without_test = [photo for photo in dataset.photos if photo.split != "test"]
        return cls(replace(dataset, photos=without_test), dataset.split("val"), teacher)

    @cached_property
    def key(self) -> str:
        scored = [photo.digest for photo in self.scored]
        taught_by = self.teacher and self.teacher.manifest.files
        return key_of(
            self.dataset.summary().fingerprint, self.dataset.pixels.crop, scored, taught_by, self.attacked_photos
        )


class StudyFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        if path.exists() and not path.is_dir():
            raise InputError(f"--out {path} is a file. Give a new folder, an empty one or an earlier study.")
        names = sorted(entry.name for entry in path.glob("[!.]*"))
        if MARKER in names:
            self.read(MARKER, Stored)
        elif names:
            raise InputError(
                f"--out {path} holds something else ({', '.join(names[:3])}), and nothing there was changed.\n"
                "Give a new folder, an empty one or an earlier study."
            )

    def read(self, name: str, model: type[S]) -> S:
        path = self.path / name
        text = read_text(path)
        try:
            if (version := Stored.model_validate_json(text).format_version) > FORMAT_VERSION:
                raise InputError(
                    f"{path} has format {version}, and this edgebean reads up to {FORMAT_VERSION}. Upgrade edgebean."
                )
            return model.model_validate_json(text)
        except ValidationError:
            raise InputError(f"{path} is damaged. Remove it, and run the command again.") from None

    def write(self, name: str, content: Stored | str) -> None:
        self._mark()
        text = content if isinstance(content, str) else content.model_dump_json()
        write_whole(self.path / name, text.encode(errors="backslashreplace"))

    @contextmanager
    def claim(self, key: str, wait: bool = True) -> Iterator[bool]:
        """Whether this worker has the job. A claim ends with its process, so a killed worker holds nothing up."""
        self._mark()
        (self.path / "claims").mkdir(exist_ok=True)
        with (self.path / "claims" / key).open("a") as file:
            mine = True
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                if mine := wait:
                    log.info("Waiting for another worker.")
                    fcntl.flock(file, fcntl.LOCK_EX)
            yield mine

    def share(self, jobs: Mapping[str, Callable[[], object]]) -> None:
        """Do each job that no other worker is at, and then each of the others, which by then may cost nothing."""
        left = dict(jobs)
        for wait in (False, True):
            for key, job in list(left.items()):
                with self.claim(f"job-{key}", wait) as mine:
                    if mine:
                        job()
                        del left[key]

    def optuna_study(self, name: str, sampler: optuna.samplers.BaseSampler) -> optuna.Study:
        self._mark()
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        # Unlike SQLite, a journal is safe on a network folder.
        storage = JournalStorage(JournalFileBackend(str(self.path / "optuna.log")))
        return optuna.create_study(
            storage=storage, sampler=sampler, study_name=name, direction="maximize", load_if_exists=True
        )

    def finished(self, recipe: Recipe, split: Split) -> Run | None:
        name = f"runs/{run_key(recipe, split)}.json"
        return self.read(name, Run) if (self.path / name).exists() else None

    def run(self, recipe: Recipe, split: Split, title: str = "training") -> Run:
        """Train and score, unless that is done. A training that was cut short goes on from its last epoch."""
        key = run_key(recipe, split)
        with self.claim(key):
            if run := self.finished(recipe, split):
                return run
            log.info("%s", title)
            checkpoints = self.path / "unfinished" / key
            run = _train_and_score(recipe, split, checkpoints)
            self.write(f"runs/{key}.json", run)
            shutil.rmtree(checkpoints, ignore_errors=True)
        return run

    def _mark(self) -> None:
        if not (self.path / MARKER).exists():
            write_whole(self.path / MARKER, Stored().model_dump_json().encode())


def key_of(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def run_key(recipe: Recipe, split: Split) -> str:
    return key_of(recipe.model_dump(), split.key, EPSILON, PGD_STEPS)


def _train_and_score(recipe: Recipe, split: Split, checkpoints: Path) -> Run:
    dataset = split.dataset.at_size(recipe.size)
    network, history = train_network(dataset, recipe, checkpoints, teacher=split.teacher)
    # In the order of their hashes, the first ones are a random sample.
    photos = sorted(dataset.pixels.add(split.scored), key=lambda photo: photo.digest)
    device, truth = training_device(), dataset.classes_of(photos)
    network.to(device).requires_grad_(False)
    predicted, withstood = [], []
    for start in range(0, len(photos), BATCH):
        pixels = as_batch(dataset.pixels.inputs(photos[start : start + BATCH]), device)
        classes = torch.from_numpy(truth[start : start + BATCH]).to(device)
        clean = network(pixels).argmax(1)
        predicted += clean.tolist()
        if start < split.attacked_photos:
            attacked = network(pgd(network, pixels, classes, EPSILON, PGD_STEPS)).argmax(1)
            withstood += ((clean == classes) & (attacked == classes)).tolist()
    return Run(
        recipe=recipe.model_dump(),
        labels=dataset.labels,
        photos=[photo.digest for photo in photos],
        truth=truth.tolist(),
        predicted=predicted,
        withstood=withstood,
        kept_epoch=history.kept_epoch,
    )
