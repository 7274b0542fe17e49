"""Fold batch norm into the convolution before it, so that training sees the weights that ship."""

import copy
from typing import Any, cast

import torch
from timm.utils import reparameterize_model
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_weights

from edgebean.train.network import Network


@torch.no_grad()
def fold(network: Network, size: int) -> Network:
    """A copy for inference, with the same outputs."""
    # RepVGG and MobileOne train with parallel branches, which add up to one convolution.
    network = cast(Network, reparameterize_model(copy.deepcopy(network).eval(), inplace=True)).eval()
    for module in network.modules():
        if hasattr(module, "fused_attn"):
            module.fused_attn = False  # type: ignore[assignment]  # Opset 13 has no fused attention.
    probe = torch.rand(1, 3, size, size, generator=torch.Generator().manual_seed(0))
    for name, convolution, norm in _pairs(network, probe):
        convolution.weight, convolution.bias = fuse_conv_bn_weights(
            convolution.weight,
            convolution.bias,
            norm.running_mean,
            norm.running_var,
            norm.eps,
            norm.weight,
            norm.bias,
        )
        # timm's batch norm carries the activation that follows it.
        network.set_submodule(name, getattr(norm, "act", nn.Identity()))
    return network


def _pairs(network: Network, probe: Tensor) -> list[tuple[str, nn.Conv2d, Any]]:
    """Each batch norm that is the only reader of a plain convolution's output, found by running the network."""
    producers: dict[object, nn.Conv2d] = {}
    norms: list[tuple[nn.BatchNorm2d, object]] = []

    def note_output(convolution: nn.Conv2d, _: object, output: Tensor) -> None:
        producers[output.grad_fn] = convolution

    def note_input(norm: nn.BatchNorm2d, inputs: tuple[Tensor]) -> None:
        norms.append((norm, inputs[0].grad_fn))

    hooks = []
    for module in network.modules():
        # Other subclasses, such as StdConv2d, compute their weights, so scaling the stored ones is no fold.
        if type(module).__name__ in ("Conv2d", "Conv2dSame"):
            hooks.append(module.register_forward_hook(note_output))
        elif isinstance(module, nn.BatchNorm2d):
            hooks.append(module.register_forward_pre_hook(note_input))
    with torch.enable_grad():
        readers = _count_readers(network(probe.clone().requires_grad_()))
    for hook in hooks:
        hook.remove()
    names = {module: name for name, module in network.named_modules()}
    return [
        (names[norm], producers[source], norm)
        for norm, source in norms
        if source in producers and readers.get(source) == 1
    ]


def _count_readers(output: Tensor) -> dict[object, int]:
    readers: dict[object, int] = {}
    pending = [output.grad_fn]
    while pending:
        node = pending.pop()
        for source, _ in node.next_functions if node else ():
            if source not in readers:
                pending.append(source)
            readers[source] = readers.get(source, 0) + 1
    return readers
