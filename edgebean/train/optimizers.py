"""AdamW, and beside it Muon for the convolutions that mix channels."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from timm.optim.muon import zeropower_via_newtonschulz
from torch import nn

from edgebean.train.recipe import Recipe

MOMENTUM = 0.9
# Jordan's quintic, which trades an exact result for few steps.
NEWTON_SCHULZ, NEWTON_SCHULZ_STEPS = [(3.4445, -4.7750, 2.0315)], 4
# A Muon step moves a layer by this many times the learning rate, as a share of the size that its weights began with.
RELATIVE_STEP = 7
COLOURS = 3


class Muon(torch.optim.Optimizer):
    """Momentum with its singular values evened out (Jordan et al., 2024), so that faint directions learn as fast.

    PyTorch's and timm's compute in bfloat16, which most CPUs only emulate.
    """

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weights in group["params"]:
                if weights.grad is None:
                    continue
                if not (state := self.state[weights]):
                    state["momentum"] = torch.zeros_like(weights)
                momentum = state["momentum"].lerp_(weights.grad, 1 - MOMENTUM)
                ahead = weights.grad.lerp(momentum, MOMENTUM).flatten(1)
                even = zeropower_via_newtonschulz(ahead, NEWTON_SCHULZ_STEPS, NEWTON_SCHULZ, dtype=torch.float32)
                # The root gives the step a mean square of about one.
                weights.sub_(even.reshape(weights.shape), alpha=group["lr"] * max(ahead.shape) ** 0.5)


def optimizers_for(
    network: nn.Module, extra: Sequence[nn.Parameter], recipe: Recipe, peak: float
) -> list[torch.optim.Optimizer]:
    """Each group has its `peak` rate. `extra` are new parameters that the network does not hold."""
    *_, classifier = (layer for layer in network.modules() if list(layer.parameters(recurse=False)))
    new = {*classifier.parameters(), *extra}
    mixing = [layer.weight for layer in network.modules() if _mixes_channels(layer) and layer is not classifier]
    by_muon: dict[Any, None] = dict.fromkeys(mixing if recipe.optimizer == "muon" else ())
    alike: dict[tuple[float, float], list[nn.Parameter]] = defaultdict(list)
    for tensor in (*network.parameters(), *extra):
        if tensor not in by_muon:
            share = 1 if tensor in new else recipe.backbone_rate
            alike[share * peak, recipe.weight_decay * (tensor.ndim > 1)].append(tensor)
    groups = [{"params": tensors, "peak": rate, "weight_decay": decay} for (rate, decay), tensors in alike.items()]
    adam = torch.optim.AdamW(groups, fused=True)
    # Pretrained weights differ tenfold in size, between layers and between backbones, and batch norm hides that.
    relative = RELATIVE_STEP * recipe.backbone_rate * peak
    layers = [{"params": [each], "peak": relative * each.detach().square().mean().sqrt().item()} for each in by_muon]
    return [adam, Muon(layers, {})] if layers else [adam]


def _mixes_channels(layer: Any) -> bool:
    return isinstance(layer, nn.Conv2d) and layer.groups == 1 and layer.in_channels > COLOURS
