"""What a recipe's adversary does to a batch before the network learns from it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from edgebean.attacks.gradient import fgsm, n_fgsm, pgd
from edgebean.errors import InputError
from edgebean.train.recipe import Recipe

BLOCK_NAMES = r".*\.((blocks|stages|layers?)\.|layer)\d+"
# A photo whose label does not survive the noise counts this much, and one whose label is sure counts 1 more.
LEAST_RELIABILITY = 0.5


@contextmanager
def attacked(
    network: nn.Module, pixels: Tensor, classes: Tensor, recipe: Recipe, epsilon: float, noise: float, spared: int
) -> Iterator[tuple[Tensor, Tensor | float]]:
    """The pixels to learn from inside this block, and each one's weight. The first `spared` are left alone."""
    weights: Tensor | float = 1.0
    # Every photo's reliability needs that photo's noise, spared or not.
    first = 0 if recipe.reliability else spared
    if recipe.attack == "none" or first >= len(pixels):
        yield pixels, weights
        return
    # Batch norm cannot always take one photo.
    first = min(first, len(pixels) - 2)
    if recipe.attack == "inner-fgsm":
        with _inner_fgsm(network, pixels, classes, epsilon) as shift:
            if recipe.reliability:
                weights = _reliability(network, pixels, classes)
            shift[:spared] = 0
            yield pixels, weights
        return
    match recipe.attack:
        case "n-fgsm":
            moved = n_fgsm(network, pixels[first:], classes[first:], epsilon, noise)
        case "fgsm":
            moved = fgsm(network, pixels[first:], classes[first:], epsilon)
        case "pgd":
            moved = pgd(network, pixels[first:], classes[first:], epsilon, recipe.attack_steps)
    if recipe.reliability:
        weights = _reliability(network, moved, classes)
    pixels = pixels.clone()
    pixels[spared:] = moved[spared - first :]
    yield pixels, weights


@torch.no_grad()
def _reliability(network: nn.Module, pixels: Tensor, classes: Tensor) -> Tensor:
    weights = LEAST_RELIABILITY + network(pixels).float().softmax(1).gather(1, classes[:, None])[:, 0]
    return weights / weights.mean()


@contextmanager
def _inner_fgsm(network: nn.Module, pixels: Tensor, classes: Tensor, epsilon: float) -> Iterator[Tensor]:
    """Shift the middle block's output, by the same share of its spread that `epsilon` is of the pixels'."""
    blocks = [module for name, module in network.named_modules() if re.fullmatch(BLOCK_NAMES, name)]
    if not blocks:
        raise InputError('This backbone has no blocks for attack = "inner-fgsm". Set attack = "fgsm".')
    block, outputs = blocks[(len(blocks) - 1) // 2], []

    def keep(_module: nn.Module, _inputs: object, output: Tensor) -> Tensor:
        outputs.append(output)
        return output.clone()

    with block.register_forward_hook(keep):
        loss = cross_entropy(network(pixels).float(), classes, reduction="sum")
    (gradient,) = torch.autograd.grad(loss, outputs[0])
    shift = gradient.sign() * epsilon * outputs[0].detach().std() / pixels.std()
    with block.register_forward_hook(lambda _module, _inputs, output: output + shift):
        yield shift
