"""The one training loop: plain, adversarial, and quantization-aware with a teacher."""

import copy
import hashlib
import logging
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, kl_div

from edgebean.attacks.gradient import n_fgsm
from edgebean.bundle.manifest import Epoch, History
from edgebean.data.dataset import Dataset
from edgebean.errors import InputError
from edgebean.progress import track
from edgebean.runtime.files import replacing
from edgebean.train.batches import Batches
from edgebean.train.hardware import describe, half_precision, training_device
from edgebean.train.network import as_batch, serialize
from edgebean.train.recipe import Recipe
from edgebean.train.watch import Watch, best_epoch, reason_to_stop

log = logging.getLogger(__name__)

WARM_UP_SHARE = 0.05
AVERAGED_SHARE = 0.02
TEACHER_WEIGHT = 0.3
LARGEST_GRADIENT = 5.0


@dataclass(frozen=True)
class Stage:
    name: str
    epochs: int
    learning_rate: float
    # N-FGSM's noise, in multiples of epsilon.
    noise: float
    # The share of each batch that the adversary leaves alone.
    clean_share: float = 0.0
    # The share of the steps over which the attack grows to its full strength.
    attack_ramp: float = 0.0
    # With a teacher, the network is tuned as it will ship: no dropout, fixed statistics, full precision.
    teacher: nn.Module | None = None


def fit(network: nn.Module, dataset: Dataset, recipe: Recipe, stage: Stage, checkpoints: Path) -> History:
    """Train `network` in place, and leave it on the CPU with the best epoch's weights.

    A checkpoint is named by all that decides the result, so a run resumes from its own and from no other.
    """
    # With the compression keys left to the stage, changing one of them does not repeat the float training.
    settings = recipe.model_dump_json(exclude={"calibration", "qat_epochs", "qat_learning_rate"})
    inputs = f"{settings} {stage.epochs} {stage.learning_rate} {dataset.summary().fingerprint}".encode() + serialize(
        network
    )
    checkpoint = checkpoints / f"{stage.name}-{hashlib.sha256(inputs).hexdigest()[:16]}.pt"
    trainer = Trainer(network, dataset, recipe, stage)
    watch = Watch(dataset, recipe, trainer.device)
    epochs: list[Epoch] = []
    best: dict[str, Tensor] = {}
    if checkpoint.exists():
        saved = torch.load(checkpoint, map_location="cpu", weights_only=True)
        epochs, best = [Epoch(**epoch) for epoch in saved["epochs"]], saved["best"]
        for name, part in trainer.parts().items():
            part.load_state_dict(saved[name])
        log.info("%s: resuming after epoch %d", stage.name, len(epochs))

    settled = math.ceil(stage.attack_ramp * stage.epochs)
    while not (stop := epochs and reason_to_stop(epochs, recipe.patience, settled)) and len(epochs) < stage.epochs:
        number = len(epochs) + 1
        train_loss = trainer.run_epoch(number)
        epochs.append(latest := watch.measure(trainer.average, number, train_loss))
        if best_epoch(epochs) is latest:
            best = copy.deepcopy(trainer.average.state_dict())
        with replacing(checkpoint) as file:
            state = {name: part.state_dict() for name, part in trainer.parts().items()}
            torch.save({**state, "best": best, "epochs": [epoch.model_dump() for epoch in epochs]}, file)
        attacked = "" if latest.pgd_accuracy is None else f", under PGD {latest.pgd_accuracy:.1%}"
        log.info(
            f"{stage.name} {number}/{stage.epochs}: loss {train_loss:.3f}; validation {latest.accuracy:.1%}{attacked}"
        )

    kept = best_epoch(epochs).epoch
    log.info("%s: %s; keeping epoch %d", stage.name, stop or "finished", kept)
    network.load_state_dict(best)
    network.cpu().eval()
    return History(epochs=epochs, kept_epoch=kept, ended=stop or "finished", device=describe(trainer.device))


class Trainer:
    def __init__(self, network: nn.Module, dataset: Dataset, recipe: Recipe, stage: Stage) -> None:
        self.device = training_device()
        self._recipe, self._stage = recipe, stage
        self._batches = Batches(dataset, recipe)
        self._steps = stage.epochs * len(self._batches)
        self._network = network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._teacher = None if stage.teacher is None else copy.deepcopy(stage.teacher).to(self.device).eval()
        # A running mean of the weights is steadier than the last step's, above all in the batch norms' statistics.
        self.average = copy.deepcopy(self._network).eval().requires_grad_(False)
        self._half = None if self._teacher else half_precision(self.device)
        self._scaler = torch.GradScaler(self.device.type, enabled=self._half is torch.float16)
        # Added to the logits in the loss only, so that the model does not learn to favour common classes.
        self._prior = torch.tensor(self._batches.class_shares, dtype=torch.float32, device=self.device).log()
        parameters = list(network.parameters())
        groups: list[dict[str, Any]] = [
            {"params": [tensor for tensor in parameters if tensor.ndim > 1], "weight_decay": recipe.weight_decay},
            {"params": [tensor for tensor in parameters if tensor.ndim <= 1], "weight_decay": 0},
        ]
        self._optimizer = torch.optim.AdamW(groups, fused=True)

    def parts(self) -> dict[str, Any]:
        return {"network": self._network, "average": self.average, "optimizer": self._optimizer, "scaler": self._scaler}

    def run_epoch(self, epoch: int) -> float:
        torch.manual_seed(self._recipe.seed * 100_003 + epoch)
        self._network.train(self._teacher is None)
        total = torch.zeros((), device=self.device)
        title = f"{self._stage.name} {epoch}/{self._stage.epochs}"
        batches = track(self._batches.epoch(epoch, self.device), title, len(self._batches))
        for step, (pixels, classes) in enumerate(batches, (epoch - 1) * len(self._batches)):
            total += self._step(step, as_batch(pixels, self.device), classes.to(self.device))
        if not total.isfinite():
            raise InputError(f"The loss is not a number in epoch {epoch}. Lower the recipe's learning rate.")
        return total.item() / len(self._batches)

    def _step(self, step: int, pixels: Tensor, classes: Tensor) -> Tensor:
        done = (step + 1) / self._steps
        rate = min(done / WARM_UP_SHARE, (1 + math.cos(math.pi * step / self._steps)) / 2)
        for group in self._optimizer.param_groups:
            group["lr"] = self._stage.learning_rate * rate
        with torch.autocast(self.device.type, self._half, enabled=self._half is not None):
            if self._recipe.attack == "n-fgsm":
                strength = min(1, done / self._stage.attack_ramp) if self._stage.attack_ramp else 1
                attacked = slice(int(len(pixels) * self._stage.clean_share), None)
                epsilon = self._recipe.epsilon * strength
                pixels[attacked] = n_fgsm(
                    self._network, pixels[attacked], classes[attacked], epsilon, self._stage.noise
                )
            loss = self._loss(pixels, classes)
        self._optimizer.zero_grad()
        self._scaler.scale(loss).backward()
        self._scaler.unscale_(self._optimizer)
        nn.utils.clip_grad_norm_(self._network.parameters(), LARGEST_GRADIENT, foreach=True)
        self._scaler.step(self._optimizer)
        self._scaler.update()
        self._update_average(weight=1 / max(1, AVERAGED_SHARE * step))
        return loss.detach()

    def _loss(self, pixels: Tensor, classes: Tensor) -> Tensor:
        logits = self._network(pixels).float()
        loss = cross_entropy(logits + self._prior, classes, label_smoothing=self._recipe.label_smoothing)
        if self._teacher is None:
            return loss
        with torch.no_grad():
            wanted = self._teacher(pixels).softmax(1)
        return torch.lerp(loss, kl_div(logits.log_softmax(1), wanted, reduction="batchmean"), TEACHER_WEIGHT)

    @torch.no_grad()
    def _update_average(self, weight: float) -> None:
        ours, theirs = (
            [tensor for tensor in (*model.parameters(), *model.buffers()) if tensor.is_floating_point()]
            for model in (self.average, self._network)
        )
        torch._foreach_lerp_(ours, theirs, weight)
