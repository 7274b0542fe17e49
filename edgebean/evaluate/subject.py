"""One of a bundle's ONNX files, as the thing under test."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from edgebean.bundle.manifest import calibrated
from edgebean.bundle.reading import Bundle, host_runner
from edgebean.compile import cpu
from edgebean.compress.quantize import load_model
from edgebean.data.parallel import map_in_order
from edgebean.profiles import CPU
from edgebean.runtime.trust import answer_of
from edgebean.train.hardware import training_device


class Subject:
    def __init__(self, bundle: Bundle, file: str, model: str) -> None:
        self._bundle, self.file, self.model = bundle, file, model
        graph = bundle.read(file)
        self.sha256, self.size_bytes = bundle.manifest.files[file], len(graph)
        self.trust = bundle.manifest.trust_of(model).model_dump()
        # Calibration alone is scored as it would have shipped.
        self.run = host_runner(cpu.lower(graph) if model == calibrated(CPU) else graph, model).run
        self.device = training_device()

    def logits(self, pictures: Iterable[np.ndarray]) -> np.ndarray:
        return np.stack(list(map_in_order(self.run, pictures)))

    def answer(self, pixels: np.ndarray) -> tuple[np.ndarray, str | None]:
        """The logits, and why `predict` would flag them."""
        logits = self.run(pixels)
        return logits, answer_of(pixels, logits, self._bundle.manifest.labels, self.trust).rejected

    def differentiable(self, pixels: Tensor) -> Tensor:
        """The file's logits for the nearest whole bytes, with the twin's gradient."""
        whole = pixels + ((pixels * 255).round() / 255 - pixels).detach()
        logits = self.twin(whole.contiguous(memory_format=torch.channels_last))
        return torch.from_numpy(self.logits(as_bytes(pixels))).to(logits) + (logits - logits.detach())

    @cached_property
    def twin(self) -> nn.Module:
        """The same model in torch, whose gradients pass straight through any rounding."""
        network = load_model(self._bundle, self.model).requires_grad_(False)
        return network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def as_bytes(pixels: Tensor) -> np.ndarray:
    """From NCHW in 0 to 1 to what a file takes."""
    return (pixels.detach() * 255).round().byte().permute(0, 2, 3, 1).contiguous().cpu().numpy()
