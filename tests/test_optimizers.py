import pytest
import torch
from torch import nn

from edgebean.train.optimizers import RELATIVE_STEP, optimizers_for
from edgebean.train.recipe import load_recipe

RATE = 0.001


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 8, 3), nn.Conv2d(8, 8, 3, groups=8), nn.Conv2d(8, 32, 1), nn.Conv2d(32, 2, 1))


def held_by(optimizer):
    return [tensor for group in optimizer.param_groups for tensor in group["params"]]


def test_muon_takes_only_the_hidden_convolutions_that_mix_channels():
    layers = network()
    adam, muon = optimizers_for(layers, [], load_recipe(None, {"optimizer": "muon"}), RATE)
    assert set(held_by(muon)) == {layers[2].weight} == set(layers.parameters()) - set(held_by(adam))
    (alone,) = optimizers_for(layers, [], load_recipe(None, {"optimizer": "adamw"}), RATE)
    assert set(held_by(alone)) == set(layers.parameters())


@pytest.mark.parametrize("scale", [0.1, 10])
def test_a_step_follows_the_size_of_the_weights_and_is_even_in_every_direction(scale):
    layers = network()
    weights = layers[2].weight
    weights.data *= scale
    before = weights.detach().clone()
    _, muon = optimizers_for(layers, [], load_recipe(None, {"optimizer": "muon"}), RATE)
    muon.param_groups[0]["lr"] = muon.param_groups[0]["peak"]
    # One direction is twenty times as steep as another.
    weights.grad = (torch.linalg.qr(torch.randn(32, 8)).Q * torch.linspace(1, 20, 8)).reshape(weights.shape)
    muon.step()
    step = (before - weights.detach()).flatten(1)
    assert step.norm() / before.norm() == pytest.approx(RELATIVE_STEP * RATE, rel=0.2)
    assert torch.linalg.cond(step) < 2
    assert (step * weights.grad.flatten(1)).sum() > 0
