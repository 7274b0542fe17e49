"""edgebean's attacks beside Foolbox's FGSM and PGD, and ART's APGD and Square, on the shipped file.

python -m benchmarks.attacks BUNDLE DATA [--levels 2 --levels 4] [--thorough]

Ours run as `evaluate` runs them, short cuts included. The libraries get the same model and gradients, and as many
steps, or their default if that is more. It takes about two minutes an ε for 128 photos, and six with --thorough.
"""

from pathlib import Path
from typing import Annotated

import foolbox
import numpy as np
import torch
import typer
from art.attacks.evasion import AutoProjectedGradientDescent, SquareAttack
from art.estimators.classification import PyTorchClassifier

from edgebean.bundle.reading import Bundle
from edgebean.evaluate.effort import DEEP, QUICK, Attacks
from edgebean.evaluate.robustness import EPSILONS, Siege, whole_levels
from edgebean.evaluate.selection import select_photos
from edgebean.evaluate.subject import Subject, as_bytes
from edgebean.profiles import CPU
from edgebean.train.network import as_batch

BATCH = 16


class File(torch.nn.Module):
    def __init__(self, subject: Subject) -> None:
        super().__init__()
        self.subject = subject

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        if pixels.requires_grad:
            return self.subject.differentiable(pixels)
        return torch.from_numpy(self.subject.logits(as_bytes(pixels)))


def main(
    bundle: Path,
    data: Path,
    levels: Annotated[list[int] | None, typer.Option(help="ε in 255ths: 1, 2, 4, 8 or 12.")] = None,
    photos: int = 128,
    split: str | None = None,
    thorough: bool = False,
) -> None:
    opened, attacks = Bundle(bundle), DEEP if thorough else QUICK
    dataset, found, _ = select_photos(opened, data, split, False)
    found = sorted(found, key=lambda photo: photo.digest)[:photos]
    inputs, classes = dataset.pixels.inputs(found), dataset.classes_of(found)
    subject = Subject(opened, opened.target(CPU).graphs[0].file, CPU)
    rows = Siege(subject, inputs, classes, EPSILONS, 64).run(attacks).rows
    right = subject.logits(inputs).argmax(1) == classes

    print(f"Photos still right, of {len(found)}; fewer is a stronger attack\n")
    print("| ε | Attack | edgebean | Library | edgebean is weaker by, points |\n|---|---|--:|--:|--:|")
    for level in levels or (2, 4):
        pictures = _theirs(File(subject).eval(), inputs[right], classes[right], level / 255, attacks, dataset.labels)
        survived = {name: subject.logits(each).argmax(1) == classes[right] for name, each in pictures.items()}
        survived["any of them"] = np.all(list(survived.values()), 0)
        ours = [row for row in rows if whole_levels(row.epsilon) == level]
        for row, (name, theirs) in zip(ours, survived.items(), strict=True):
            count, gap = round(row.accuracy * row.count), 100 * (row.accuracy - theirs.sum() / row.count)
            print(f"| {level}/255 | {row.attack}; {name} | {count} | {theirs.sum()} | {gap:.1f} |", flush=True)


def _theirs(
    model: File, inputs: np.ndarray, classes: np.ndarray, epsilon: float, attacks: Attacks, labels: list[str]
) -> dict[str, np.ndarray]:
    torch.manual_seed(0)
    np.random.seed(0)
    pixels, boxed, pictures = as_batch(inputs), foolbox.PyTorchModel(model, (0, 1), "cpu"), {}
    for name, attack in {"Foolbox FGSM": foolbox.attacks.FGSM(), "Foolbox PGD-40": foolbox.attacks.PGD()}.items():
        batches = zip(pixels.split(BATCH), torch.from_numpy(classes).split(BATCH), strict=True)
        pictures[name] = as_bytes(torch.cat([attack(boxed, *batch, epsilons=epsilon)[1] for batch in batches]))
    classifier = PyTorchClassifier(
        model, torch.nn.CrossEntropyLoss(), pixels.shape[1:], len(labels), clip_values=(0, 1), device_type="cpu"
    )
    shared = {"eps": epsilon, "batch_size": BATCH, "verbose": False}
    for name, attack in {
        "ART APGD": AutoProjectedGradientDescent(
            classifier, eps_step=2 * epsilon, max_iter=attacks.apgd_steps, nb_random_init=1, **shared
        ),
        "ART Square": SquareAttack(classifier, max_iter=attacks.square_queries, **shared),
    }.items():
        pictures[name] = as_bytes(torch.from_numpy(attack.generate(pixels.numpy(), classes)))
    return pictures


if __name__ == "__main__":
    typer.run(main)
