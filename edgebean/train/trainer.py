"""The steps of training: plain, adversarial, distilled and quantization-aware, in one process or many."""

import copy
import math
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, kl_div, mse_loss, one_hot

from edgebean.data.dataset import Dataset
from edgebean.progress import track
from edgebean.train import processes
from edgebean.train.adversary import attacked
from edgebean.train.augment import View, render, warp
from edgebean.train.batches import Batches, Part
from edgebean.train.features import FeatureMap
from edgebean.train.hardware import half_precision, require_memory, training_device
from edgebean.train.optimizers import optimizers_for
from edgebean.train.recipe import Recipe
from edgebean.train.teacher import Lessons

WARM_UP_SHARE = 0.05
CYCLE_RISE, CYCLE_START = 0.3, 0.04
AVERAGED_SHARE = 0.02
TEACHER_WEIGHT = 0.3
FEATURE_WEIGHT = 4.0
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
    # The float model of a quantized network, which is then tuned as it will ship: no dropout, fixed statistics.
    teacher: nn.Module | None = None
    lessons: Lessons | None = None


def rate_share(schedule: str, step: int, steps: int) -> float:
    """The share of the peak learning rate."""
    done = step / steps
    if schedule == "constant":
        return 1
    if schedule == "cosine":
        return min((step + 1) / steps / WARM_UP_SHARE, _fall(done))
    if done < CYCLE_RISE:
        return 1 - (1 - CYCLE_START) * _fall(done / CYCLE_RISE)
    return _fall((done - CYCLE_RISE) / (1 - CYCLE_RISE))


def _fall(done: float) -> float:
    return (1 + math.cos(math.pi * done)) / 2


def _floats(tensors: Iterable[Tensor]) -> list[Tensor]:
    return [tensor for tensor in tensors if tensor.is_floating_point()]


class Trainer:
    def __init__(self, network: nn.Module, dataset: Dataset, recipe: Recipe, stage: Stage) -> None:
        self.device = training_device()
        self._recipe, self._stage = recipe, stage
        self._batches = Batches(dataset, recipe)
        self._steps = stage.epochs * len(self._batches)
        self._network = network.to(self.device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]
        for layer in network.modules():
            if isinstance(layer, nn.ReLU6) and not stage.teacher:
                # In place, autograd first copies its input, which is one more pass over the largest tensors.
                layer.inplace = False
        require_memory(network, recipe.size, self._batches.batch_size // self._batches.parts // processes.count())
        self._teacher = None if stage.teacher is None else copy.deepcopy(stage.teacher).to(self.device).eval()
        # A running mean of the weights is steadier than the last step's, above all in the batch norms' statistics.
        self.average = copy.deepcopy(self._network).requires_grad_(False)
        self._statistics = _floats(network.buffers())
        self._averaged, self._live = (
            _floats([*each.parameters(), *each.buffers()]) for each in (self.average, network)
        )
        # Rounding to INT8 must see the values that it will see on the device.
        self._half = half_precision(self.device) if recipe.mixed_precision and not self._teacher else None
        self._scaler = torch.GradScaler(self.device.type, enabled=self._half is torch.float16)
        # Added to the logits in the loss only, so that the model does not learn to favour common classes.
        self._prior = torch.tensor(self._batches.class_shares, dtype=torch.float32, device=self.device).log()
        self._classes, self._targets = self._wanted_answers(len(dataset.labels))
        self._features: FeatureMap | None = None
        # It turns the student's features into the teacher's. A quantized network has none to spare for that.
        self._projection: nn.Module = nn.Identity()
        if stage.lessons and not self._teacher:
            self._features = FeatureMap(network, recipe.size)
            torch.manual_seed(recipe.seed)
            self._projection = nn.Conv2d(self._features.channels, stage.lessons.maps.shape[1], 1).to(self.device)
        self._parameters = [*network.parameters(), *self._projection.parameters()]
        # With batch norm folded in, a quantized network needs only small steps, and the same in every layer.
        rates = recipe.model_copy(update={"optimizer": "adamw", "backbone_rate": 1}) if self._teacher else recipe
        self._optimizers = optimizers_for(network, list(self._projection.parameters()), rates, stage.learning_rate)

    def state(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self._stateful().items()}

    def restore(self, state: dict[str, Any]) -> None:
        for name, part in self._stateful().items():
            part.load_state_dict(state[name])

    def run_epoch(self, epoch: int) -> float:
        """The mean loss."""
        self._network.train(self._teacher is None)
        total = torch.zeros((), device=self.device)
        parts = iter(self._batches.epoch(epoch, self.device))
        steps = range((epoch - 1) * len(self._batches), epoch * len(self._batches))
        title = f"{self._stage.name} {epoch}/{self._stage.epochs}"
        for step in steps if processes.rank() else track(steps, title):
            for optimizer in self._optimizers:
                optimizer.zero_grad()
            for _ in range(self._batches.parts):
                loss = self._loss(next(parts), (step + 1) / self._steps)
                self._scaler.scale(loss).backward()
                total += loss.detach()
            self._update(step)
        processes.add_up([total])
        return total.item() / len(steps)

    def _stateful(self) -> dict[str, Any]:
        return {
            "network": self._network,
            "average": self.average,
            "projection": self._projection,
            **{type(optimizer).__name__: optimizer for optimizer in self._optimizers},
            "scaler": self._scaler,
        }

    def _recorded_maps(self) -> AbstractContextManager[list[Tensor]]:
        return self._features.recorded() if self._features else nullcontext([])

    def _wanted_answers(self, width: int) -> tuple[Tensor, Tensor]:
        """Each training photo's class, and the probabilities to learn. The teacher alone speaks for a frame."""
        classes, smoothing = torch.from_numpy(self._batches.classes), self._recipe.label_smoothing
        targets = one_hot(classes, width) * (1 - smoothing) + smoothing / width
        if self._stage.lessons:
            labelled, frames = self._stage.lessons.probabilities.tensor_split([len(classes)])
            classes = torch.cat([classes, frames.argmax(1)])
            targets = torch.cat([targets.lerp(labelled, TEACHER_WEIGHT), frames])
        return classes, targets

    def _loss(self, part: Part, done: float) -> Tensor:
        """This part's share of its batch's loss."""
        torch.manual_seed(part.seed)
        recipe, stage, count = self._recipe, self._stage, len(part.indices)
        views = View(*(tensor.to(self.device, non_blocking=True) for tensor in part.views))
        pixels = render(part.oversize.to(self.device, non_blocking=True), views, recipe)
        classes, targets = (each[part.indices].to(self.device) for each in (self._classes, self._targets))
        epsilon = recipe.epsilon * (min(1, done / stage.attack_ramp) if stage.attack_ramp else 1)
        # In a dark or blurred view, epsilon would drown what is left of the lesions.
        spared = max(part.corrupted, int(count * stage.clean_share))
        with (
            torch.autocast(self.device.type, self._half, enabled=self._half is not None),
            attacked(self._network, pixels, classes, recipe, epsilon, stage.noise, spared) as (pixels, weights),
            self._recorded_maps() as maps,
        ):
            logits = self._network(pixels).float()
        loss = (weights * cross_entropy(logits + self._prior, targets, reduction="none")).mean()
        if maps and stage.lessons:
            wanted = warp(stage.lessons.maps[part.indices].to(self.device).float(), views, maps[-1].shape[2])
            loss = loss + FEATURE_WEIGHT * mse_loss(self._projection(maps[-1].float()), wanted)
        if self._teacher is not None:
            with torch.no_grad():
                wanted = self._teacher(pixels).softmax(1)
            loss = loss.lerp(kl_div(logits.log_softmax(1), wanted, reduction="batchmean"), TEACHER_WEIGHT)
        return loss * count / self._batches.batch_size

    @torch.no_grad()
    def _update(self, step: int) -> None:
        processes.add_up([tensor.grad for tensor in self._parameters if tensor.grad is not None])
        if self._network.training:
            processes.add_up(self._statistics, 1 / processes.count())
        for optimizer in self._optimizers:
            self._scaler.unscale_(optimizer)
            for group in optimizer.param_groups:
                group["lr"] = group["peak"] * rate_share(self._recipe.schedule, step, self._steps)
        norm = nn.utils.clip_grad_norm_(self._parameters, LARGEST_GRADIENT, foreach=True)
        # Clipping spreads a float16 overflow to every gradient, so all skip that step, and not only its own optimizer.
        if not self._scaler.is_enabled() or norm.isfinite():
            for optimizer in self._optimizers:
                optimizer.step()
        self._scaler.update()
        weight = 1 / max(1, AVERAGED_SHARE * step) if self._recipe.average else 1.0
        torch._foreach_lerp_(self._averaged, self._live, weight)
