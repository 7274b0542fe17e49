"""The last feature map of any network: what a teacher shows, and what a student matches."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from math import isqrt

import torch
from torch import Tensor, nn


class FeatureMap:
    def __init__(self, network: nn.Module, size: int) -> None:
        """`network` is in evaluation mode."""
        calls: list[tuple[nn.Module, Tensor]] = []
        with ExitStack() as hooks, torch.no_grad():
            for module in network.modules():
                hooks.enter_context(module.register_forward_hook(lambda each, _, output: calls.append((each, output))))
            network(torch.zeros(1, 3, size, size, device=next(network.parameters()).device))
        self._layer, output = next((module, output) for module, output in reversed(calls) if _is_map(output))
        self.channels = _as_nchw(output).shape[1]

    @contextmanager
    def recorded(self) -> Iterator[list[Tensor]]:
        """A list whose last item is the NCHW map of the latest pass in this block."""
        maps: list[Tensor] = []

        def keep(_module: nn.Module, _inputs: object, output: object) -> None:
            if isinstance(output, Tensor) and _is_map(output):
                maps[:] = [_as_nchw(output)]

        with self._layer.register_forward_hook(keep):
            yield maps


def _is_map(output: object) -> bool:
    return isinstance(output, Tensor) and output.ndim in (3, 4) and _as_nchw(output).shape[2] > 1


def _as_nchw(output: Tensor) -> Tensor:
    if output.ndim == 3:
        # A transformer's class and register tokens come before its patches.
        side = isqrt(output.shape[1])
        output = output[:, -(side**2) :].unflatten(1, (side, side))
    elif output.shape[2] == output.shape[3]:
        return output
    return output.permute(0, 3, 1, 2)
