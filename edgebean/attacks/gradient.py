"""Attacks that follow the sign of a gradient, on batches of NCHW pixels in 0 to 1."""

from collections.abc import Callable

import torch
from torch import Tensor

Model = Callable[[Tensor], Tensor]
Loss = Callable[[Tensor, Tensor], Tensor]


def fgsm(model: Model, pixels: Tensor, classes: Tensor, epsilon: float) -> Tensor:
    gradient, _ = _gradient(model, pixels, classes, _log_odds_against)
    return (pixels + epsilon * gradient.sign()).clamp(0, 1)


def n_fgsm(model: Model, pixels: Tensor, classes: Tensor, epsilon: float, noise: float) -> Tensor:
    """FGSM from noise of ±`noise` x ε, with no projection back. For training only: the result lies outside ε."""
    noisy = pixels + torch.empty_like(pixels).uniform_(-noise * epsilon, noise * epsilon)
    return fgsm(model, noisy.clamp(0, 1), classes, epsilon)


def pgd(
    model: Model, pixels: Tensor, classes: Tensor, epsilon: float | Tensor, steps: int, until_fooled: bool = False
) -> Tensor:
    """Projected gradient ascent on the cross-entropy. `epsilon` may hold one value for each photo."""
    return _worst_pictures(model, _Climb(pixels, classes, epsilon, steps), _log_odds_against, until_fooled)


def apgd(
    model: Model, pixels: Tensor, classes: Tensor, epsilon: float | Tensor, steps: int, until_fooled: bool = False
) -> Tensor:
    """Auto-PGD (Croce and Hein, 2020). It climbs the margin, because their DLR loss needs three classes."""
    return _worst_pictures(model, _AutoClimb(pixels, classes, epsilon, steps), _margin, until_fooled)


class _Climb:
    """Fixed steps from a seeded random start. Each tensor has a row for each photo that is still under attack."""

    def __init__(self, pixels: Tensor, classes: Tensor, epsilon: float | Tensor, steps: int) -> None:
        self.steps, self.classes = steps, classes
        self.rows = torch.arange(len(pixels), device=pixels.device)
        self.epsilon = torch.as_tensor(epsilon).to(pixels).expand(len(pixels)).view(-1, 1, 1, 1)
        self.low, self.high = (pixels - self.epsilon).clamp(min=0), (pixels + self.epsilon).clamp(max=1)
        start = torch.rand(pixels.shape, generator=torch.Generator().manual_seed(0)).to(pixels.device)
        self.current = torch.lerp(self.low, self.high, start)

    def advance(self, step: int, direction: Tensor, loss: Tensor) -> None:
        self.current = self.within(self.current + max(2.5 / self.steps, 0.25) * self.epsilon * direction)

    def within(self, pictures: Tensor) -> Tensor:
        return pictures.clamp(self.low, self.high)

    def keep(self, wanted: Tensor) -> None:
        vars(self).update({name: value[wanted] for name, value in vars(self).items() if isinstance(value, Tensor)})


class _AutoClimb(_Climb):
    """Steps with momentum. Where they stop paying, they are halved and start again from the best point."""

    def __init__(self, pixels: Tensor, classes: Tensor, epsilon: float | Tensor, steps: int) -> None:
        super().__init__(pixels, classes, epsilon, steps)
        self.stride = 2 * self.epsilon
        self.previous = self.best = self.best_direction = self.current
        self.best_loss = self.reviewed_loss = torch.full_like(self.epsilon, -torch.inf)
        self.last_loss, self.rises = -self.best_loss, torch.zeros_like(self.epsilon)
        self.halved = torch.ones_like(self.epsilon, dtype=torch.bool)
        self.period = self.next_review = max(1, int(0.22 * steps))

    def advance(self, step: int, direction: Tensor, loss: Tensor) -> None:
        loss = loss.view(-1, 1, 1, 1)
        better = loss > self.best_loss
        self.best, self.best_loss = self.current.where(better, self.best), loss.where(better, self.best_loss)
        self.best_direction = direction.where(better, self.best_direction)
        self.rises, self.last_loss = self.rises + (loss > self.last_loss), loss
        if step == self.next_review:
            self._review()
            direction = self.best_direction.where(self.halved, direction)
        ahead = self.within(self.current + self.stride * direction)
        if step:
            ahead = self.within(self.current + 0.75 * (ahead - self.current) + 0.25 * (self.current - self.previous))
        self.previous, self.current = self.current, ahead

    def _review(self) -> None:
        self.halved = (self.rises <= 0.75 * self.period) | (~self.halved & (self.best_loss <= self.reviewed_loss))
        self.stride = (self.stride / 2).where(self.halved, self.stride)
        self.current = self.best.where(self.halved, self.current)
        self.reviewed_loss, self.rises = self.best_loss, torch.zeros_like(self.rises)
        self.period = max(self.period - max(1, int(0.03 * self.steps)), int(0.06 * self.steps), 1)
        self.next_review += self.period


@torch.no_grad()
def _worst_pictures(model: Model, climb: _Climb, loss: Loss, until_fooled: bool) -> Tensor:
    """Each photo keeps the step that hurt it most. A flat start is no reason to give up: the loss often bends later."""
    worst, least_lead = climb.current.clone(), torch.full_like(climb.rows, torch.inf, dtype=torch.float)

    def note(logits: Tensor) -> Tensor:
        lead = -_margin(logits, climb.classes)
        worse = lead < least_lead[climb.rows]
        worst[climb.rows[worse]], least_lead[climb.rows[worse]] = climb.current[worse], lead[worse]
        return lead

    for step in range(climb.steps):
        gradient, logits = _gradient(model, climb.current, climb.classes, loss)
        wanted = note(logits) >= 0
        if until_fooled and not wanted.all():
            if not wanted.any():
                return worst
            climb.keep(wanted)
            gradient, logits = gradient[wanted], logits[wanted]
        climb.advance(step, gradient.sign(), loss(logits, climb.classes))
    note(model(climb.current).float())
    return worst


@torch.enable_grad()
def _gradient(model: Model, pixels: Tensor, classes: Tensor, loss: Loss) -> tuple[Tensor, Tensor]:
    pixels = pixels.detach().requires_grad_()
    logits = model(pixels).float()
    # A sum, because a mean over the batch underflows sooner in half precision.
    (gradient,) = torch.autograd.grad(loss(logits, classes).sum(), pixels)
    return gradient, logits.detach()


def _log_odds_against(logits: Tensor, classes: Tensor) -> Tensor:
    """Its gradient points where the cross-entropy's does, and does not vanish when the model is very sure."""
    return _rivals(logits, classes).logsumexp(1)


def _margin(logits: Tensor, classes: Tensor) -> Tensor:
    return _rivals(logits, classes).amax(1)


def _rivals(logits: Tensor, classes: Tensor) -> Tensor:
    """How far each wrong class is ahead of the true one."""
    return (logits - logits.gather(1, classes[:, None])).scatter(1, classes[:, None], -torch.inf)
