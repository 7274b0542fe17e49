"""timm and torchvision weights in a file: safetensors, or a pickle that is read without running its code."""

import argparse
import pickle
import re
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import timm
import torch
import torchvision
from torch import Tensor, nn

from edgebean.errors import InputError, closest, listing
from edgebean.importing.labels import stored_labels
from edgebean.importing.source import Source
from edgebean.train.backbones import pretrained_config

# Where trainers put the weights. An average of them comes first, as in timm's own loader.
WEIGHT_KEYS = ("state_dict_ema", "model_ema", "state_dict", "model_state_dict", "model", "net")
# Plain data that trainers save beside the weights: their options, and a NumPy score.
HARMLESS: list[Any] = [
    argparse.Namespace,
    np.dtype,
    *(type(np.dtype(kind)) for kind in "fdil"),
    *((np.float64().__reduce__()[0], f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")),
]
SAVE_AGAIN = "Where it was made, save `model.state_dict()` with torch.save or safetensors, or export it as ONNX."

Weights = dict[str, Tensor]
# Makes a network for a number of classes and an input size.
Maker = Callable[[int, int | None], nn.Module]


def checkpoint_source(path: Path, architecture: str | None) -> Source:
    content = _read(path)
    weights = _weights_in(content, path)
    options = vars(content["args"]) if isinstance(content.get("args"), argparse.Namespace) else {}
    named = architecture or next((name for name in (options.get("model"), content.get("arch")) if name), None)
    if not isinstance(named, str):
        raise InputError(
            f"{path} holds weights but does not name their architecture.\n"
            "Give --architecture, as timm or torchvision calls it: resnet18, say, or torchvision:mobilenet_v2."
        )
    name = named.rpartition(":")[2]
    makers = _makers(named)
    shapes = {library: _shapes(make, 2) for library, make in makers.items()}
    # Both libraries have an efficientnet_b0, say, under different tensor names.
    library = max(shapes, key=lambda each: len(_matched(weights, shapes[each]).keys() & shapes[each].keys()))
    make = makers[library]
    two, three = shapes[library], _shapes(make, 3)
    weights = _matched(weights, two)
    classifier = next(key for key in reversed(two) if two[key] != three[key])
    classes = len(weights[classifier]) if classifier in weights else 2

    def fitted(size: int | None) -> nn.Module:
        return _loaded(make(classes, size), weights, f"{path} does not fit {library}'s {name}")

    if any(key not in weights for key in two if not key.endswith("num_batches_tracked")):
        fitted(None)  # Say so now, before asking for anything else.
    known: dict[str, Any] = {}
    hint = "Most torchvision models take --size 224 --normalize imagenet --crop 0.875."
    if library == "timm":
        config = timm.get_pretrained_cfg(name)
        usual = timm_preprocessing(config.to_dict() if config else {})
        mean, std = (",".join(f"{value:g}" for value in usual[key]) for key in ("mean", "std"))
        hint = f"If it was trained as timm's own, give --size {usual['size']} --mean {mean} --std {std}"
        hint += f" --crop {usual['crop']}." if usual["crop"] else "."
        # timm's training script saves its options, and a tag names the weights whose preprocessing was kept.
        if "." in name or options.get("model") == name:
            known = timm_preprocessing(config.to_dict() if config else {}, options)
    labels = stored_labels(content.get("class_to_idx") or content)
    return Source(library, name, classes, fitted, labels, known, hint, by_name=library == "timm")


def timm_preprocessing(config: Mapping[str, Any], options: Mapping[str, Any] | None = None) -> dict[str, Any]:
    data = timm.data.resolve_data_config(dict(options or {}), pretrained_cfg=dict(config) or {"crop_mode": "center"})
    channels, height, width = data["input_size"]
    if channels != 3 or height != width:
        raise InputError(f"The model takes {channels} x {height} x {width}. edgebean needs a square RGB input.")
    crop = min(1, data["crop_pct"]) if data["crop_mode"] == "center" else None
    return {"size": height, "crop": crop, "mean": data["mean"], "std": data["std"]}


def _read(path: Path) -> Mapping[str, Any]:
    with path.open("rb") as file:
        start = file.read(9)
    if start.startswith(b"version "):
        raise InputError(f"{path} is a Git LFS pointer, not the weights. Run `git lfs pull`.")
    try:
        if start.endswith(b"{"):
            return safetensors.torch.load_file(path)
        with torch.serialization.safe_globals(HARMLESS), warnings.catch_warnings(action="ignore"):
            content = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # A damaged pickle can raise nearly anything.
        if isinstance(error, pickle.UnpicklingError) and (wanted := re.search(r"GLOBAL (\S+)", str(error))):
            cause = f"is a pickle that calls {wanted[1]}, and edgebean never runs a file's code"
        elif "TorchScript" in str(error):
            cause = "is TorchScript, which is code, and edgebean never runs a file's code"
        else:
            cause = "is cut short, or is not a PyTorch, safetensors or ONNX file"
        raise InputError(f"{path} {cause}.\n{SAVE_AGAIN}") from None
    return content if isinstance(content, Mapping) else {}


def _weights_in(content: Mapping[str, Any], path: Path) -> Weights:
    holder = next((content[key] for key in WEIGHT_KEYS if isinstance(content.get(key), Mapping)), content)
    if weights := {key: value for key, value in holder.items() if isinstance(key, str) and isinstance(value, Tensor)}:
        return weights
    raise InputError(f"{path} holds no state dict.\n{SAVE_AGAIN}")


def _makers(named: str) -> dict[str, Maker]:
    library, _, name = named.rpartition(":")
    known = {"timm": timm.list_models(), "torchvision": torchvision.models.list_models(torchvision.models)}
    makers: dict[str, Maker] = {
        each: partial(make, name)
        for each, make in (("timm", _timm), ("torchvision", _torchvision))
        if library in ("", each) and name.split(".")[0] in known[each]
    }
    if not makers:
        suggestion = closest(name, known.get(library) or [*known["timm"], *known["torchvision"]])
        raise InputError(
            f'Neither timm nor torchvision has an architecture "{named}".{suggestion}\n'
            "For an architecture of your own, export the model as ONNX and import that."
        )
    return makers


def _timm(name: str, classes: int, size: int | None) -> nn.Module:
    config = pretrained_config(name)
    sizing: dict[str, Any] = {"img_size": size} if size and config and config.fixed_input_size else {}
    return timm.create_model(name, num_classes=classes, **sizing)


def _torchvision(name: str, classes: int, size: int | None) -> nn.Module:
    options: dict[str, Any] = {"image_size": size} if size and name.startswith("vit_") else {}
    if name in ("googlenet", "inception_v3"):
        # Their pretrained weights rescale the input inside the model, and a state dict does not record that.
        raise InputError(f"A state dict does not tell how torchvision's {name} was set up. Export it as ONNX.")
    return torchvision.models.get_model(name, weights=None, num_classes=classes, **options)


def _shapes(make: Maker, classes: int) -> dict[str, torch.Size]:
    return {key: tensor.shape for key, tensor in make(classes, None).state_dict().items()}


def _matched(weights: Weights, expected: Mapping[str, object]) -> Weights:
    """Without the prefix that a wrapper such as DistributedDataParallel or Lightning gave each name."""
    first = next(iter(expected))
    prefixes = [key.removesuffix(first) for key in weights if key == first or key.endswith(f".{first}")]
    prefix = max(prefixes, key=lambda each: sum(each + key in weights for key in expected), default="")
    return {key.removeprefix(prefix): tensor for key, tensor in weights.items() if key.startswith(prefix)}


def _loaded(network: nn.Module, weights: Weights, misfit: str) -> nn.Module:
    expected = {key: tensor for key, tensor in network.state_dict().items() if not key.endswith("num_batches_tracked")}
    faults = [
        f"{key} is {tuple(weights[key].shape)}, and should be {tuple(tensor.shape)}"
        for key, tensor in expected.items()
        if key in weights and weights[key].shape != tensor.shape
    ]
    missing = [f"{key} is missing" for key in expected if key not in weights]
    # n_averaged is the counter of torch's AveragedModel.
    extra = [key for key in weights if key not in expected and not key.endswith(("num_batches_tracked", "n_averaged"))]
    if faults or missing or extra:
        groups = (faults, missing, [f"{key} has no place" for key in extra])
        raise InputError(
            f"{misfit}:\n" + "\n".join(listing(group, 3) for group in groups if group) + "\n"
            "Give the --architecture and --size that it was trained with. If you changed its layers, export it as ONNX."
        )
    network.load_state_dict({key: weights[key] for key in expected}, strict=False)
    return network.eval()
