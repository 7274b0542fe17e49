"""timm's backbones, shaped as a recipe says."""

import inspect
import logging
import re
from typing import Any

import huggingface_hub
import timm
from timm.models import PretrainedCfg
from torch import Tensor, nn

from edgebean.errors import InputError, closest
from edgebean.train.recipe import Recipe

# By name, since torch and timm each have their own.
SMOOTH_ACTIVATIONS = re.compile(r"(hard)?(swish|mish)(me)?|silu|(quick)?gelu(tanh)?|[cs]?elu|leakyrelu", re.IGNORECASE)


class ShortBackbone(nn.Module):
    """The first stages of a timm backbone. Its output is their last feature map."""

    def __init__(self, backbone: Any, recipe: Recipe) -> None:
        super().__init__()
        self.backbone = backbone
        self._options: dict[str, Any] = {"indices": [recipe.stages - 1]}
        most = 0
        if hasattr(backbone, "prune_intermediate_layers"):
            most = len(backbone.feature_info)
            # MobileNets and EfficientNets can end after any group of blocks, not only where the resolution drops.
            if "extra_blocks" in inspect.signature(backbone.prune_intermediate_layers).parameters:
                most, self._options = len(backbone.blocks), {"indices": [recipe.stages], "extra_blocks": True}
        if recipe.stages > most:
            raise InputError(f"{recipe.backbone} has {most} stages to cut after. Lower `stages`; 0 keeps it whole.")
        backbone.prune_intermediate_layers(prune_norm=True, **self._options)

    def forward(self, x: Tensor) -> Tensor:
        return self.backbone.forward_intermediates(x, intermediates_only=True, **self._options)[-1]


def create_backbone(recipe: Recipe, classes: int, pretrained: bool) -> nn.Module:
    architecture = recipe.backbone.split(".")[0]
    if not timm.is_model(architecture):
        raise InputError(
            f'timm has no backbone "{architecture}".{closest(architecture, timm.list_models())} '
            "`timm.list_models()` names them all."
        )
    config = pretrained_config(recipe.backbone)
    if pretrained and not (config and config.has_weights):
        raise InputError(f"{recipe.backbone} has no pretrained weights. Choose another, or set pretrained = false.")
    options: dict[str, Any] = {"img_size": recipe.size} if config and config.fixed_input_size else {}
    if recipe.dropout and not recipe.stages:
        options["drop_rate"] = recipe.dropout
    if patch := _patch(recipe):
        options["patch_size"] = patch  # timm resamples the pretrained patch and position embeddings.
    if pretrained and (cached := cached_weights(recipe.backbone)):
        # Or timm would ask the Hub about them on every build, and wait for it when offline.
        options["pretrained_cfg_overlay"] = {"file": cached, "custom_load": False}
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        backbone = timm.create_model(recipe.backbone, pretrained, num_classes=classes, **options)
    except (OSError, RuntimeError, AssertionError) as error:
        if not pretrained:
            raise InputError(f"timm cannot make {recipe.backbone} at {recipe.size} pixels: {error}") from None
        raise InputError(
            f"The pretrained weights of {recipe.backbone} could not be loaded: {str(error).splitlines()[0]}\n"
            "They are downloaded once from huggingface.co. Connect, or copy ~/.cache/huggingface from a machine "
            "that has them."
        ) from None
    if recipe.activation == "relu":
        _use_relu(backbone)
    return backbone


def pretrained_config(name: str) -> PretrainedCfg | None:
    try:
        return timm.get_pretrained_cfg(name)
    except RuntimeError:
        known = ", ".join(timm.list_pretrained(f"{name.split('.')[0]}.*")) or "none"
        raise InputError(f'timm has no weights "{name}". For this backbone it has: {known}.') from None


def cached_weights(name: str) -> str | None:
    """The file of a backbone's pretrained weights, if they have been downloaded."""
    config = pretrained_config(name)
    if not (config and config.hf_hub_id):
        return None
    found = huggingface_hub.try_to_load_from_cache(config.hf_hub_id, "model.safetensors")
    return found if isinstance(found, str) else None


def _use_relu(body: nn.Module) -> None:
    for name, layer in list(body.named_modules(remove_duplicate=False)):
        if SMOOTH_ACTIVATIONS.fullmatch(type(layer).__name__):
            body.set_submodule(name, nn.ReLU())
        elif name.endswith(".gate") and type(layer).__name__ == "Sigmoid":
            body.set_submodule(name, nn.Hardsigmoid())  # NNAPI can run this one on integers.


def _patch(recipe: Recipe) -> int | None:
    """The side of a vision transformer's patches, which its name gives unless the recipe does."""
    named = re.match(r"(?:vit|deit3?|beit(?:v2)?|eva(?:02)?)_\w*patch(\d+)", recipe.backbone)
    if named is None:
        if recipe.patch:
            raise InputError(f"`patch` is for vision transformers, and {recipe.backbone} is none. Leave it out.")
        return None
    patch = recipe.patch or int(named[1])
    if recipe.size % patch:
        nearest = patch * max(1, round(recipe.size / patch))
        raise InputError(f"Patches of {patch} pixels would leave out an edge of {recipe.size}. Set size = {nearest}.")
    return recipe.patch
