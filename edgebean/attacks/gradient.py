"""Attacks that follow the sign of the loss's gradient."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

Model = Callable[[Tensor], Tensor]


def fgsm(model: Model, pixels: Tensor, classes: Tensor, epsilon: float) -> Tensor:
    return (pixels + epsilon * _ascent(model, pixels, classes)[0]).clamp(0, 1)


def n_fgsm(model: Model, pixels: Tensor, classes: Tensor, epsilon: float, noise: float) -> Tensor:
    """FGSM from noise of ±`noise` x ε, with no projection back. For training only: the result lies outside ε."""
    noisy = pixels + torch.empty_like(pixels).uniform_(-noise * epsilon, noise * epsilon)
    return fgsm(model, noisy.clamp(0, 1), classes, epsilon)


def pgd(model: Model, pixels: Tensor, classes: Tensor, epsilon: float, steps: int) -> Tensor:
    """Projected gradient ascent from a seeded random start. Each photo keeps the step that hurt it most."""
    low, high = (pixels - epsilon).clamp(min=0), (pixels + epsilon).clamp(max=1)
    start = torch.rand(pixels.shape, generator=torch.Generator().manual_seed(0)).to(pixels.device)
    current = torch.lerp(low, high, start)
    worst, least_lead = current.clone(), torch.full((len(pixels),), torch.inf, device=pixels.device)
    for step in range(steps + 1):
        if step < steps:
            direction, logits = _ascent(model, current, classes)
        else:
            with torch.no_grad():
                logits = model(current)
        lead = _lead_of_true_class(logits.float(), classes)
        worse = lead < least_lead
        worst[worse], least_lead[worse] = current[worse], lead[worse]
        current = torch.clamp(current + 2.5 * epsilon / steps * direction, low, high)
    return worst


@torch.enable_grad()
def _ascent(model: Model, pixels: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
    pixels = pixels.detach().requires_grad_()
    logits = model(pixels)
    # A sum, because a mean over the batch underflows sooner in half precision.
    (gradient,) = torch.autograd.grad(cross_entropy(logits.float(), classes, reduction="sum"), pixels)
    return gradient.sign(), logits.detach()


def _lead_of_true_class(logits: Tensor, classes: Tensor) -> Tensor:
    return logits.gather(1, classes[:, None])[:, 0] - logits.scatter(1, classes[:, None], -torch.inf).amax(1)
