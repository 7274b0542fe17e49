"""The classifier: a backbone and its head, or an imported model, behind one normalization."""

from collections.abc import Iterable
from itertools import islice
from statistics import fmean

import numpy as np
import safetensors.torch
import timm
import torch
from torch import Tensor, nn

from edgebean.bundle.manifest import FLOAT, weights_file
from edgebean.bundle.reading import Bundle
from edgebean.errors import InputError
from edgebean.settings import validate
from edgebean.train.backbones import ShortBackbone, create_backbone
from edgebean.train.interpreter import Interpreter, Program
from edgebean.train.pruning import prune
from edgebean.train.recipe import Recipe

# With this centre and one scale for all three colours, a pixel already is its own quantized value: in uint8 with
# this zero point, and in int8 with none. So no target loses anything at the input, or spends time on it.
PIXEL_CENTRE = 128
# In a bundle, the architecture of an imported model that timm cannot make from its name.
PROGRAM = "weights/program.json"
# Before the names of an imported model's own weights.
IMPORTED = "body.1."
INFERENCE_BATCH = 16


class Network(nn.Module):
    def __init__(self, body: nn.Module, pixel_scale: float, takes_batches: bool = True) -> None:
        super().__init__()
        self.body = body
        self.pixel_scale = pixel_scale
        # An imported graph may have been written for one photo at a time.
        self.takes_batches = takes_batches

    def normalize(self, pixels: Tensor) -> Tensor:
        return (pixels * 255 - PIXEL_CENTRE) * self.pixel_scale

    def forward(self, pixels: Tensor) -> Tensor:
        """Logits for NCHW pixels in 0 to 1."""
        normalized = self.normalize(pixels)
        return self.body(normalized) if self.takes_batches else torch.cat(list(map(self.body, normalized.split(1))))


class Chain(nn.Sequential):
    """NNCF keeps its quantizers in a named child of the model, which a plain Sequential would call as a layer."""

    def forward(self, x: Tensor) -> Tensor:
        for name, layer in self.named_children():
            if name.isdigit():
                x = layer(x)
        return x


def create_network(recipe: Recipe, classes: int, pretrained: bool) -> Network:
    body = create_backbone(recipe, classes, pretrained)
    pixel_scale = float(np.float32(1 / (255 * fmean(timm.data.resolve_model_data_config(body)["std"]))))
    if recipe.stages:
        body = ShortBackbone(body, recipe)
    probe = torch.zeros(1, 3, recipe.size, recipe.size)
    try:
        with torch.no_grad():
            if recipe.width < 1:
                prune(body, recipe.width, probe, recipe.backbone)
            channels = body.eval()(probe).shape[1]
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"{recipe.backbone} cannot take {recipe.size} pixels ({error}). Set another `size`.") from None
    if recipe.stages:
        body = Chain(
            body,
            nn.Conv2d(channels, recipe.head_width, 1, bias=False),
            nn.BatchNorm2d(recipe.head_width),
            nn.ReLU(),
            nn.AdaptiveAvgPool2d(1),
            # As one layer, so that the classifier's weights keep their names.
            nn.Sequential(nn.Flatten(), nn.Dropout(recipe.dropout)),
            nn.Linear(recipe.head_width, classes),
        )
    elif isinstance(classifier := body.get_classifier(), nn.Linear | nn.Conv2d):  # type: ignore[operator]
        # timm scales a new classifier by its few outputs, and the large first losses would wreck the backbone.
        nn.init.normal_(classifier.weight, std=0.01)
    return Network(body, pixel_scale).eval()


def recipe_of(bundle: Bundle) -> Recipe:
    return validate(Recipe, bundle.manifest.recipe, f"The recipe in {bundle.path}")


def load_network(bundle: Bundle) -> Network:
    weights = safetensors.torch.load(bundle.read(weights_file(FLOAT)))
    imported = bundle.manifest.imported or {}
    if PROGRAM in bundle.manifest.files:
        network = imported_network(_interpreter(bundle, weights), bool(imported.get("takes_batches")))
    else:
        network = create_network(recipe_of(bundle), len(bundle.manifest.labels), pretrained=False)
        network = imported_network(network.body) if imported else network
    return with_weights(network, weights)


def imported_network(model: nn.Module, takes_batches: bool = True) -> Network:
    """Its first layer turns our pixels into the model's own: each colour's mean and deviation, and their order."""
    return Network(Chain(nn.Conv2d(3, 3, 1), model), 1 / PIXEL_CENTRE, takes_batches).eval()


def starting_weights(bundle: Bundle) -> dict[str, Tensor]:
    """A bundle's float weights, under the names that `create_network` gives them for its recipe."""
    if PROGRAM in bundle.manifest.files:
        raise InputError(
            f"{bundle.path} was imported as a graph, and training can start only from a timm model.\n"
            "Give it as --teacher instead."
        )
    weights = safetensors.torch.load(bundle.read(weights_file(FLOAT)))
    if bundle.manifest.imported:
        return {f"body.{name}": tensor for name, tensor in _imported_part(weights).items()}
    return weights


def with_weights(network: Network, weights: dict[str, Tensor]) -> Network:
    try:
        network.load_state_dict(weights)
    except RuntimeError as error:
        raise InputError(
            f"The stored weights do not fit their architecture in timm {timm.__version__}: {str(error)[:300]}\n"
            "Install the timm version that manifest.json names, or train again."
        ) from None
    return network


def serialize(network: nn.Module, metadata: dict[str, str] | None = None) -> bytes:
    weights = {name: tensor.cpu().contiguous().clone() for name, tensor in network.state_dict().items()}
    return safetensors.torch.save(weights, metadata)


def as_batch(pixels: np.ndarray | Tensor, device: torch.device | str = "cpu") -> Tensor:
    """From uint8 NHWC. The memory stays channels-last, which the convolution kernels prefer."""
    return torch.as_tensor(pixels).to(device, non_blocking=True).permute(0, 3, 1, 2).float() / 255


@torch.no_grad()
def logits_of(network: nn.Module, inputs: Iterable[np.ndarray]) -> np.ndarray:
    remaining, outputs = iter(inputs), []
    while batch := list(islice(remaining, INFERENCE_BATCH)):
        outputs.append(network(as_batch(np.stack(batch))).numpy())
    return np.concatenate(outputs)


def _imported_part(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(IMPORTED): tensor for name, tensor in weights.items() if name.startswith(IMPORTED)}


def _interpreter(bundle: Bundle, weights: dict[str, Tensor]) -> Interpreter:
    try:
        return Interpreter(Program.model_validate_json(bundle.read(PROGRAM)), _imported_part(weights))
    except (ValueError, LookupError, TypeError, RuntimeError) as error:
        raise InputError(
            f"{PROGRAM} in {bundle.path} cannot be run: {str(error)[:300]}\nUpgrade edgebean, or import it again."
        ) from None
