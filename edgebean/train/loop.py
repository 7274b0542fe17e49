"""The one training loop: epochs, checkpoints and the choice of weights."""

import copy
import hashlib
import io
import logging
import math
import sys
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor, nn

from edgebean.bundle.manifest import Epoch, History
from edgebean.data.dataset import Dataset
from edgebean.data.pixels import PixelCache
from edgebean.errors import InputError
from edgebean.runtime.files import write_whole
from edgebean.train import processes
from edgebean.train.batches import training_photos
from edgebean.train.hardware import describe, explaining_memory
from edgebean.train.network import serialize
from edgebean.train.recipe import Recipe
from edgebean.train.trainer import Stage, Trainer
from edgebean.train.watch import Watch, epoch_to_keep, reason_to_stop

log = logging.getLogger(__name__)


@explaining_memory()
def fit(network: nn.Module, dataset: Dataset, recipe: Recipe, stage: Stage, checkpoints: Path) -> History:
    """Train `network` in place, and leave it on the CPU with the best epoch's weights."""
    checkpoint = checkpoints / _checkpoint_name(network, dataset, recipe, stage)
    saved = torch.load(checkpoint, map_location="cpu", weights_only=True) if checkpoint.exists() else {}
    processes.send((network, dataset, recipe, stage, saved))
    trainer = Trainer(network, dataset, recipe, stage)
    watch = Watch(dataset, recipe, trainer.device)
    epochs = [Epoch(**epoch) for epoch in saved.get("epochs", ())]
    best: dict[str, Tensor] = saved.get("best", {})
    if saved:
        trainer.restore(saved)
        log.info("%s: resuming after epoch %d", stage.name, len(epochs))

    settled = math.ceil(stage.attack_ramp * stage.epochs)
    while not (stop := epochs and reason_to_stop(epochs, recipe.patience, settled)) and len(epochs) < stage.epochs:
        number = len(epochs) + 1
        processes.send(number)
        train_loss = trainer.run_epoch(number)
        latest = watch.measure(trainer.average, number, train_loss)
        if not math.isfinite(train_loss + latest.loss):
            key = "qat_learning_rate" if stage.teacher else "learning_rate"
            raise InputError(f"The loss is not a number in epoch {number}. Lower `{key}` from {stage.learning_rate:g}.")
        epochs.append(latest)
        if epoch_to_keep(epochs) is latest:
            best = copy.deepcopy(trainer.average.state_dict())
        # By way of memory, since PyTorch hides a full disk behind an error of its own.
        state = io.BytesIO()
        torch.save({**trainer.state(), "best": best, "epochs": [epoch.model_dump() for epoch in epochs]}, state)
        write_whole(checkpoint, state.getvalue())
        attacked = "" if latest.pgd_accuracy is None else f", under PGD {latest.pgd_accuracy:.1%}"
        log.info(
            f"{stage.name} {number}/{stage.epochs}: loss {train_loss:.3f}; validation {latest.accuracy:.1%}{attacked}"
        )

    kept = epoch_to_keep(epochs).epoch
    log.info("%s: %s; keeping epoch %d", stage.name, stop or "finished", kept)
    network.load_state_dict(best)
    network.cpu().eval()
    return History(epochs=epochs, kept_epoch=kept, ended=stop or "finished", device=describe(trainer.device))


def lead_or_follow() -> None:
    """Under torchrun, only the first process returns. The others train beside its every `fit`, and exit with it."""
    processes.join()
    if processes.rank() == 0:
        return
    with explaining_memory():
        for message in processes.received():
            if not isinstance(message, int):
                network, dataset, recipe, stage, saved = message
                # This process may be on another host, with a cache of its own.
                dataset = replace(dataset, pixels=PixelCache(dataset.pixels.size, dataset.pixels.crop))
                dataset.pixels.add(training_photos(dataset))
                trainer = Trainer(network, dataset, recipe, stage)
                if saved:
                    trainer.restore(saved)
            else:
                trainer.run_epoch(message)
    sys.exit(0)


def _checkpoint_name(network: nn.Module, dataset: Dataset, recipe: Recipe, stage: Stage) -> str:
    """From all that decides the result, so a run resumes from its own checkpoint and from no other."""
    # With the compression keys left to the stage, changing one of them does not repeat the float training.
    # Nor does `micro_batch`, which is the cure for running out of memory.
    settings = recipe.model_dump_json(exclude={"calibration", "qat_epochs", "qat_learning_rate", "micro_batch"})
    lessons = stage.lessons and stage.lessons.fingerprint
    inputs = f"{settings} {stage.epochs} {stage.learning_rate} {dataset.summary().fingerprint} {lessons}"
    return f"{stage.name}-{hashlib.sha256(inputs.encode() + serialize(network)).hexdigest()[:16]}.pt"
