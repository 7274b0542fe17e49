"""Attack a model through its torch twin, and score the attack on the ONNX file with whole pixels."""

from collections.abc import Callable, Sequence
from functools import partial
from math import floor

import numpy as np
import torch
from torch import nn

from edgebean.attacks.gradient import fgsm, pgd
from edgebean.errors import InputError
from edgebean.evaluate.results import Robustness
from edgebean.progress import track
from edgebean.runtime.ort_runner import OrtRunner
from edgebean.train.hardware import training_device
from edgebean.train.network import as_batch

ATTACKS: dict[str, Callable[..., torch.Tensor]] = {"fgsm": fgsm, "pgd-20": partial(pgd, steps=20)}
BATCH = 16


def whole_levels(epsilon: float) -> float:
    """Pixels are bytes, so an attack can use whole 255ths only. 0.0078, as people type 2/255, counts as two."""
    if not 0.99 <= epsilon * 255 <= 64:
        raise InputError(f"An epsilon of {epsilon:g} is outside 1/255 to 64/255. Pixels run from 0 to 1: try 2/255.")
    return floor(epsilon * 255 + 0.05) / 255


def craft(network: nn.Module, inputs: np.ndarray, classes: np.ndarray, epsilon: float) -> dict[str, np.ndarray]:
    """Each attack's uint8 pictures. Gradients pass straight through a quantized network's rounding."""
    device = training_device()
    network = network.to(device, memory_format=torch.channels_last).requires_grad_(False)  # type: ignore[call-overload]
    crafted = {name: np.empty_like(inputs) for name in ATTACKS}
    for start in track(range(0, len(inputs), BATCH), "Attacking"):
        part = slice(start, start + BATCH)
        for name, attack in ATTACKS.items():
            pixels = attack(
                network, as_batch(inputs[part], device), torch.from_numpy(classes[part]).to(device), epsilon
            )
            crafted[name][part] = (pixels * 255).round().byte().permute(0, 2, 3, 1).cpu().numpy()
    network.cpu()
    return crafted


def robustness(
    runner: OrtRunner, inputs: np.ndarray, classes: np.ndarray, crafted: Sequence[dict[str, np.ndarray]], epsilon: float
) -> list[Robustness]:
    """A photo survives an attack only if it is right as it is, and in each model's version of that attack.

    Rounding can hide a gradient, so the float model's pictures are tried on the quantized ones too.
    """

    def right(pictures: np.ndarray) -> np.ndarray:
        return runner.run_each(pictures).argmax(1) == classes

    clean = right(inputs)
    survived = {name: np.all([clean, *(right(source[name]) for source in crafted)], axis=0) for name in ATTACKS}
    survived["worst"] = np.all(list(survived.values()), axis=0)
    return [
        Robustness(attack=name, epsilon=epsilon, accuracy=photos.mean(), count=len(photos))
        for name, photos in survived.items()
    ]
