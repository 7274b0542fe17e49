"""Where a model looked: attention for a ViT, and Grad-CAM for any other network."""

from contextlib import ExitStack
from math import isqrt

import numpy as np
import torch
from torch import Tensor, nn


def heat_map(network: nn.Module, batch: Tensor, answer: int) -> tuple[str, np.ndarray]:
    """For a batch of one: the method's name, and a small square map whose larger values mattered more."""
    attention: list[Tensor] = []
    outputs: list[Tensor] = []
    # The hooks only keep tensors: NNCF counts each torch call inside a model, to place its quantizers.
    with ExitStack() as hooks, torch.enable_grad():
        for name, module in network.named_modules():
            # timm passes the attention's weights through this dropout, once `fold` has unfused them.
            kept = attention if name.endswith("attn_drop") else outputs
            hooks.enter_context(module.register_forward_hook(lambda _, __, output, kept=kept: kept.append(output)))
        logit = network(batch.clone().requires_grad_())[0, answer]
    # Windowed and hybrid transformers change their tokens from layer to layer, so they cannot be rolled out.
    if len({layer.shape for layer in attention}) == 1 and len(attention[0]) == 1 and len(attention) > 1:
        return "attention", _rollout(attention).cpu().numpy()
    features = next(filter(_is_feature_map, reversed(outputs)))
    return "Grad-CAM", _grad_cam(logit, features).cpu().numpy()


@torch.no_grad()
def _rollout(attention: list[Tensor]) -> Tensor:
    """How much of each patch reaches the class token, through every layer and its skip (Abnar and Zuidema, 2020)."""
    tokens = attention[0].shape[-1]
    side = isqrt(tokens)
    # Class and register tokens come first. A model with none takes the mean of its patches.
    flow = torch.ones(tokens).to(attention[0])
    if tokens > side**2:
        flow[1:] = 0
    for layer in reversed(attention):
        flow = (flow + flow @ layer[0].mean(0)) / 2
    patches = flow[-(side**2) :].view(side, side)
    return patches - patches.min()


def _is_feature_map(output: object) -> bool:
    """Pictures are square, so a map has two equal sides, with its channels before or after them."""
    if not (isinstance(output, Tensor) and output.requires_grad and output.ndim == 4 and len(output) == 1):
        return False
    return output.shape[2] > 1 and output.shape[2] in (output.shape[1], output.shape[3])


def _grad_cam(logit: Tensor, features: Tensor) -> Tensor:
    (gradient,) = torch.autograd.grad(logit, features)
    channels, places = (1, (2, 3)) if features.shape[2] == features.shape[3] else (3, (1, 2))
    return (gradient.mean(places, keepdim=True) * features.detach()).sum(channels)[0].relu()
