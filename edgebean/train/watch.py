"""Score each epoch on validation photos, clean and under PGD, and decide what to keep and when to stop."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from edgebean.attacks.gradient import pgd
from edgebean.bundle.manifest import Epoch
from edgebean.data.dataset import Dataset, across_classes
from edgebean.train.network import as_batch
from edgebean.train.recipe import Recipe

CLEAN_PHOTOS = 1024
ATTACKED_PHOTOS = 48
PGD_STEPS = 4
# On so few attacked photos the loss dips by this share by chance, and a later epoch has learnt more.
CHANCE_MARGIN = 0.1
# Single-step training can collapse: the model learns to beat that one step, and PGD accuracy falls to nothing.
COLLAPSE_SHARE = 0.5


class Watch:
    def __init__(self, dataset: Dataset, recipe: Recipe, device: torch.device) -> None:
        photos = across_classes(dataset.split("val"), CLEAN_PHOTOS)
        self._pixels = torch.from_numpy(dataset.pixels.inputs(photos))
        self._classes = torch.from_numpy(dataset.classes_of(photos))
        robust = recipe.attack != "none" and recipe.keep_by == "robust loss"
        self._attacked = max(ATTACKED_PHOTOS, 2 * len(dataset.labels)) if robust else 0
        self._recipe = recipe
        self._device = device

    def measure(self, network: nn.Module, epoch: int, train_loss: float) -> Epoch:
        loss, accuracy = self._score(network, len(self._pixels), attack=False)
        pgd_loss, pgd_accuracy = self._score(network, self._attacked, attack=True) if self._attacked else (None, None)
        return Epoch(
            epoch=epoch,
            train_loss=train_loss,
            loss=loss,
            accuracy=accuracy,
            pgd_loss=pgd_loss,
            pgd_accuracy=pgd_accuracy,
        )

    @torch.no_grad()
    def _score(self, network: nn.Module, count: int, attack: bool) -> tuple[float, float]:
        outputs: list[Tensor] = []
        truth, size = self._classes[:count], self._recipe.micro_batch or self._recipe.batch_size
        for pixels, classes in zip(self._pixels[:count].split(size), truth.split(size), strict=True):
            batch = as_batch(pixels, self._device)
            if attack:
                batch = pgd(network, batch, classes.to(self._device), self._recipe.epsilon, PGD_STEPS)
            outputs.append(network(batch).cpu())
        logits = torch.cat(outputs)
        return cross_entropy(logits, truth).item(), (logits.argmax(1) == truth).float().mean().item()


def epoch_to_keep(epochs: Sequence[Epoch]) -> Epoch:
    """By loss, which is steadier than accuracy on a small split."""
    best = min(epochs, key=_total_loss)
    margin = 1 if best.pgd_loss is None else 1 + CHANCE_MARGIN
    return next(epoch for epoch in reversed(epochs) if _total_loss(epoch) <= margin * _total_loss(best))


def _total_loss(epoch: Epoch) -> float:
    return epoch.loss + (epoch.pgd_loss or 0)


def reason_to_stop(
    epochs: Sequence[Epoch], patience: int, settled: int
) -> Literal["no improvement", "collapse"] | None:
    """Epochs up to `settled`, while the attack is still growing, count for neither reason."""
    best, last = min(epochs, key=_total_loss), epochs[-1]
    if last.epoch <= settled:
        return None
    if best.pgd_accuracy and all(
        (epoch.pgd_accuracy or 0) < COLLAPSE_SHARE * best.pgd_accuracy for epoch in epochs[-2:]
    ):
        return "collapse"
    return "no improvement" if last.epoch - max(best.epoch, settled) >= patience else None
