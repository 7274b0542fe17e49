"""A model as its own library runs it, and what its files tell of its input."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
import torch
from torch import nn

# Mean and deviation of pixels from 0 to 1, and whether blue comes first.
NORMALIZATIONS: dict[str, dict[str, Any]] = {
    "imagenet": {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)},
    "-1..1": {"mean": (0.5,) * 3, "std": (0.5,) * 3},
    "0..1": {"mean": (0,) * 3, "std": (1,) * 3},
    "0..255": {"mean": (0,) * 3, "std": (1 / 255,) * 3},
    "caffe": {"mean": (103.939 / 255, 116.779 / 255, 123.68 / 255), "std": (1 / 255,) * 3, "bgr": True},
}


@dataclass
class Source:
    library: str
    architecture: str
    classes: int
    # The model at an input size. It takes normalized NCHW floats, and gives logits.
    open: Callable[[int], "nn.Module | OnnxModel"]
    labels: list[str] | None = None
    # Those of size, crop, mean, std and bgr that its files give.
    known: dict[str, Any] = field(default_factory=dict)
    # What is usual for such a model, to offer when asking for the rest.
    hint: str = ""
    # Whether timm makes this very architecture from its name alone.
    by_name: bool = False


@dataclass
class OnnxModel:
    # With one NCHW float input for one photo.
    graph: onnx.ModelProto
    # The untouched file's answer for one such input.
    run: Callable[[np.ndarray], np.ndarray]


@torch.no_grad()
def answers(model: nn.Module | OnnxModel, normalized: np.ndarray) -> np.ndarray:
    run = model.run if isinstance(model, OnnxModel) else lambda photo: model(torch.from_numpy(photo)).numpy()
    return np.concatenate([run(photo[None]) for photo in normalized])
