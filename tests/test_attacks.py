from dataclasses import replace

import foolbox
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from edgebean.attacks.gradient import apgd, fgsm, pgd
from edgebean.attacks.square import square
from edgebean.bundle.reading import Bundle
from edgebean.evaluate.effort import QUICK
from edgebean.evaluate.robustness import EPSILONS, Siege
from edgebean.evaluate.selection import select_photos
from edgebean.evaluate.subject import Subject, as_bytes
from edgebean.train.network import as_batch

RANDOM = np.random.default_rng(0)
WEIGHTS = RANDOM.normal(size=(6, 6, 3))
PICTURES = RANDOM.integers(60, 196, (60, 6, 6, 3), np.uint8)
LEADS = ((PICTURES - 128.0) * WEIGHTS).sum((1, 2, 3))
CLASSES = (LEADS < 0).astype(np.int64)


class Linear(Subject):
    """A file of two classes whose worst case is known. `gradient` is the weights that its twin believes in."""

    def __init__(self, gradient=WEIGHTS):
        self.device, planes = torch.device("cpu"), torch.tensor(gradient).float().permute(2, 0, 1)
        self.twin = lambda pixels: (255 * pixels * planes).sum((1, 2, 3))[:, None] * torch.tensor([0.01, 0])

    def run(self, pixels):
        return np.array([((pixels - 128.0) * WEIGHTS).sum() / 100, 0], np.float32)


def truly_robust(levels):
    return np.mean(np.abs(LEADS) > levels * np.abs(WEIGHTS).sum())


def siege(subject, attacks=QUICK, on_float=None):
    return Siege(subject, PICTURES, CLASSES, EPSILONS, 16).run(attacks, on_float)


def curve(outcome, attack):
    return [row.accuracy for row in outcome.rows if row.attack == attack]


TRUE_CURVE = pytest.approx([truly_robust(levels) for levels in (1, 2, 4, 8, 12)])


@settings(max_examples=15)
@given(st.sampled_from([pgd, apgd]), st.booleans(), st.integers(1, 12), st.integers(0, 99))
def test_each_photo_stays_within_its_own_epsilon(attack, until_fooled, steps, seed):
    torch.manual_seed(seed)
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(48, 9), torch.nn.ReLU(), torch.nn.Linear(9, 3))
    pixels, epsilon = torch.rand(7, 3, 4, 4), torch.rand(7) / 4
    attacked = attack(model, pixels, model(pixels).argmax(1), epsilon, steps, until_fooled)
    assert torch.all((attacked - pixels).abs().amax((1, 2, 3)) <= epsilon + 1e-6)
    assert 0 <= attacked.min() <= attacked.max() <= 1


def test_a_very_sure_model_still_has_a_gradient():
    pixels = torch.full((1, 1, 1, 2), 0.5)
    attacked = fgsm(lambda x: x.flatten(1) * torch.tensor([1000, 1]), pixels, torch.tensor([0]), 0.1)
    assert attacked.flatten().tolist() == pytest.approx([0.4, 0.6])


def test_square_nears_the_worst_case_with_no_gradient():
    picture = np.where(WEIGHTS > 0, 250, 3).astype(np.uint8)
    change = square(Linear().run, picture, 0, 8, 1000).astype(int) - picture
    assert np.abs(change).max() == 8
    assert (change * WEIGHTS).sum() < -0.9 * 8 * np.abs(WEIGHTS).sum()


def test_the_curves_of_a_linear_model_are_its_true_ones():
    outcome = siege(Linear(), QUICK)
    assert truly_robust(1) > 0.7 > 0.2 > truly_robust(12)
    for attack in ("fgsm", "pgd-20", "apgd-20", "worst"):
        assert curve(outcome, attack) == TRUE_CURVE
    assert not outcome.masked_gradients


def test_masked_gradients_are_detected_and_do_not_raise_the_worst_case():
    outcome = siege(Linear(gradient=-WEIGHTS), on_float=siege(Linear()))
    assert curve(outcome, "pgd-20")[-1] > 0.7
    assert curve(outcome, "worst") == TRUE_CURVE
    signs = " ".join(outcome.masked_gradients)
    assert all(sign in signs for sign in ("Square fools", "float model's attack fools", "even at ε = 0.5"))


def test_a_model_that_beats_one_step_only_is_detected():
    class Overfitted(Linear):
        def differentiable(self, pixels):
            is_clean = as_bytes(pixels)[0].tobytes() in {picture.tobytes() for picture in PICTURES}
            return Linear(-WEIGHTS if is_clean else WEIGHTS).differentiable(pixels)

    (sign,) = siege(Overfitted()).masked_gradients
    assert "one step only" in sign


@pytest.mark.parametrize("attack", [pgd, apgd])
def test_a_loss_that_is_flat_at_first_and_then_steep_is_climbed(attack):
    def model(pixels):
        moved = (pixels - 0.5).mean((1, 2, 3)) / 0.03
        return torch.stack([torch.ones_like(moved), 0.01 * moved + 20 * (moved - 0.9).relu()], 1)

    attacked = attack(model, torch.full((1, 3, 8, 8), 0.5), torch.tensor([0]), 0.03, 20, until_fooled=True)
    assert model(attacked).argmax() == 1


def test_ours_are_no_weaker_than_foolbox(bundle, new_leaves):
    opened, epsilons = Bundle(bundle), [2 / 255, 4 / 255, 8 / 255]
    dataset, photos, _ = select_photos(opened, new_leaves, None, False)
    inputs, classes = dataset.pixels.inputs(photos), dataset.classes_of(photos)
    subject = Subject(opened, "cpu/model.onnx", "cpu")
    outcome = Siege(subject, inputs, classes, epsilons, 64).run(replace(QUICK, square_queries=1))
    right, file = subject.logits(inputs).argmax(1) == classes, torch.nn.Module().eval()
    file.forward, model = subject.differentiable, foolbox.PyTorchModel(file, (0, 1), subject.device)
    torch.manual_seed(0)
    pixels = as_batch(inputs, subject.device)
    for ours, attack in {"fgsm": foolbox.attacks.FGSM(), "pgd-20": foolbox.attacks.PGD()}.items():
        _, attacked, _ = attack(model, pixels, torch.from_numpy(classes).to(subject.device), epsilons=epsilons)
        theirs = np.array([np.mean(right & (subject.logits(as_bytes(each)).argmax(1) == classes)) for each in attacked])
        assert np.all(curve(outcome, ours) <= theirs + 0.01)
    assert 0 < theirs.mean() < right.mean(), "at these strengths, any attack would tie"
