"""A quantizer that rounds exactly as ONNX's QuantizeLinear and DequantizeLinear do.

It takes the place of each of NNCF's once that is calibrated. NNCF's own compile a C++ or CUDA extension on first
use, which fails on a GPU host with no nvcc, and cannot export 7-bit weights as Q/DQ.
"""

from typing import Any

import torch
from torch import Tensor, nn


class Rounding(nn.Module):
    scale: Tensor
    zero_point: Tensor
    levels: Tensor

    def __init__(self, scale: Tensor, zero_point: Tensor, levels: Tensor) -> None:
        """`scale` is a scalar, or one for each index of the first axis. `levels` holds the lowest and highest."""
        super().__init__()
        self.register_buffer("scale", scale)
        self.register_buffer("zero_point", zero_point)
        self.register_buffer("levels", levels)
        # Plain numbers, so that no step waits to read them from a GPU.
        self._steps: list[int] = (levels - zero_point.flatten()[0].int()).tolist()
        self._step_size = float(scale) if scale.ndim == 0 else None

    def forward(self, x: Tensor) -> Tensor:
        # NNCF intercepts each torch call to look for hooks, and there are none in here.
        with torch._C.DisableTorchFunction():
            if torch.onnx.is_in_onnx_export():
                return _QuantizeDequantize.apply(x, self.scale, self.zero_point)
            if self._step_size is not None:
                return _RoundActivations.apply(x, self._step_size, *self._steps)
            scale = self.scale.view(-1, *[1] * (x.ndim - 1))
            return x + ((x / scale).round().clamp(*self._steps) * scale - x).detach()


class _RoundActivations(torch.autograd.Function):
    """The gradient passes straight through the rounding, and stops where the range clips."""

    @staticmethod
    def forward(context: Any, x: Tensor, scale: float, lowest: int, highest: int) -> Tensor:
        context.save_for_backward(x)
        context.range = ((lowest - 0.5) * scale, (highest + 0.5) * scale)
        return (x / scale).round_().clamp_(lowest, highest).mul_(scale)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None, None]:
        return (
            torch.ops.aten.hardtanh_backward(gradients[0], context.saved_tensors[0], *context.range),
            None,
            None,
            None,
        )


class _QuantizeDequantize(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
        return x.clone()  # Tracing needs only the shape.

    @staticmethod
    def symbolic(graph: Any, x: Any, scale: Any, zero_point: Any) -> Any:
        axis = {"axis_i": 0} if scale.type().dim() else {}
        quantized = graph.op("QuantizeLinear", x, scale, zero_point, **axis)
        return graph.op("DequantizeLinear", quantized, scale, zero_point, **axis).setType(x.type())
