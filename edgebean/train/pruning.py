"""Narrow a convolutional backbone by removing its least important channels."""

from typing import Any

import torch
import torch_pruning
from torch import Tensor, nn

from edgebean.errors import InputError

# ONNX Runtime's fast depthwise kernel takes only multiples of 16 channels, and its other kernels work in eights.
DEPTHWISE_STEP, STEP = 16, 8


def prune(backbone: nn.Module, width: float, probe: Tensor, name: str) -> None:
    """Keep about `width` of each layer's channels. How many depends on shapes alone, so stored weights fit again."""
    refusal = InputError(
        f"`width` cannot narrow {name}: it suits plain and depthwise convolutions with batch norm. "
        "Set width = 1, or choose a MobileNet, an EfficientNet or a ResNet."
    )
    if any(isinstance(part, nn.LayerNorm | nn.GroupNorm) or _is_grouped(part) for part in backbone.modules()):
        raise refusal
    classifier = [backbone.get_classifier()] if hasattr(backbone, "get_classifier") else []  # type: ignore[operator]
    try:
        with torch.enable_grad():
            graph = torch_pruning.DependencyGraph().build_dependency(backbone.eval(), probe, verbose=False)
        # A group is the layers that share channels, as those around a residual add do.
        for group in graph.get_all_groups(ignored_layers=classifier, root_module_types=[nn.Conv2d]):
            importance = _importance(graph, group)
            depthwise = any(getattr(member.dep.target.module, "groups", 1) > 1 for member in group.items)
            step = DEPTHWISE_STEP if depthwise else STEP
            kept = step * max(1, int(len(importance) * width / step + 0.5))
            if kept < len(importance):
                group.prune(importance.argsort(descending=True, stable=True)[kept:].tolist())
        backbone(probe)
    except (RuntimeError, IndexError):
        raise refusal from None


@torch.no_grad()
def _importance(graph: Any, group: Any) -> Tensor:
    """A channel matters if its batch norms let it vary and its readers weigh it, so this is a product, in logs."""
    total = torch.zeros(len(group[0].idxs))
    for member in group.items:
        layer = member.dep.target.module
        if isinstance(layer, nn.BatchNorm2d):
            strength = layer.weight.abs()
        elif isinstance(layer, nn.Conv2d) and layer.groups == 1 and graph.is_in_channel_pruning_fn(member.dep.handler):
            strength = layer.weight.transpose(0, 1).flatten(1).norm(dim=1)
        else:
            continue
        total.index_add_(0, torch.tensor(member.root_idxs), strength[member.idxs].add(1e-12).log())
    return total


def _is_grouped(layer: nn.Module) -> bool:
    return (
        isinstance(layer, nn.Conv2d)
        and layer.groups > 1
        and not layer.groups == layer.in_channels == layer.out_channels
    )
