"""The ONNX operators of image classifiers, in torch. This table is all that an imported graph can call.

Each takes the operator's inputs in order and its attributes by name, as opset 20 defines them. Integer constants
arrive as lists, and scalars as numbers.
"""

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from math import inf, isclose
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

Ints = list[int]


def pad(x: Tensor, pads: Ints, value: float | None = None, *, mode: str = "constant") -> Tensor:
    """ONNX lists each axis's start and then each axis's end. torch pairs them, from the last axis back."""
    half = len(pads) // 2
    pairs = [amount for axis in reversed(range(half)) for amount in (pads[axis], pads[half + axis])]
    if mode == "constant":
        return functional.pad(x, pairs, value=value)
    return functional.pad(x, pairs[:4], {"edge": "replicate", "wrap": "circular"}.get(mode, mode))


def is_even(pads: Ints) -> bool:
    return pads[:2] == pads[2:]


def _max_pool(
    x: Tensor, *, kernel_shape: Ints, strides: Ints, pads: Ints, dilations: Ints, ceil_mode: int = 0
) -> Tensor:
    if not is_even(pads):
        x, pads = pad(x, pads, mode="edge"), [0, 0]
    return functional.max_pool2d(x, kernel_shape, strides, pads[:2], dilations, bool(ceil_mode))


def _average_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    strides: Ints,
    pads: Ints,
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    **_: Any,
) -> Tensor:
    pool = partial(functional.avg_pool2d, kernel_size=kernel_shape, stride=strides, ceil_mode=bool(ceil_mode))
    if is_even(pads):
        return pool(x, padding=pads[:2], count_include_pad=bool(count_include_pad))
    return pool(pad(x, pads)) / (1 if count_include_pad else pool(pad(torch.ones_like(x), pads)))


def _reduce(how: Callable[..., Tensor], x: Tensor, axes: Ints, *, keepdims: int = 1, **_: Any) -> Tensor:
    if how is torch.mean and x.ndim == 4 and sorted(axis % 4 for axis in axes) == [2, 3]:
        # As a pool it gets a quantizer, and so an integer kernel.
        pooled = functional.adaptive_avg_pool2d(x, 1)
        return pooled if keepdims else pooled.flatten(1)
    return how(x, dim=tuple(axes), keepdim=bool(keepdims))


def _norm(x: Tensor, dim: Ints, keepdim: bool) -> Tensor:
    return (x * x).sum(dim, keepdim).sqrt()


def _clip(x: Tensor, low: float | None = None, high: float | None = None) -> Tensor:
    return functional.hardtanh(x, -inf if low is None else low, inf if high is None else high)


def _extreme(how: Callable[..., Tensor], bound: str, first: Any, second: Any) -> Tensor:
    x, other = (first, second) if isinstance(first, Tensor) else (second, first)
    return how(x, other) if isinstance(other, Tensor) else x.clamp(**{bound: other})


def _hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    usual = isclose(alpha, 1 / 6, rel_tol=1e-5) and beta == 0.5
    return functional.hardsigmoid(x) if usual else (x * alpha + beta).clamp(0, 1)


def _concat(*parts: Tensor, axis: int) -> Tensor:
    if axis:
        # A constant part, such as a class token, was written for one photo.
        rows = max(len(part) for part in parts)
        parts = tuple(part if len(part) == rows else part.expand(rows, *part.shape[1:]) for part in parts)
    return torch.cat(parts, axis)


def _slice(x: Tensor, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None) -> Tensor:
    index = [slice(None)] * x.ndim
    for axis, *bounds in zip(axes or range(len(starts)), starts, ends, steps or [1] * len(starts), strict=True):
        index[axis] = slice(*bounds)
    return x[tuple(index)]


def _gather(x: Tensor, indices: Any, *, axis: int = 0) -> Tensor:
    return x.select(axis, indices) if isinstance(indices, int) else x[(*[slice(None)] * (axis % x.ndim), indices)]


def _split(x: Tensor, sizes: Ints | None = None, *, axis: int = 0, num_outputs: int = 0) -> Sequence[Tensor]:
    return x.split(sizes, axis) if sizes else x.chunk(num_outputs, axis)


def _batch_norm(
    x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, var: Tensor, epsilon: float = 1e-5, **_: Any
) -> Any:
    return functional.batch_norm(x, mean, var, scale, bias, eps=epsilon)


OPERATORS: dict[str, Callable[..., Any]] = {
    "Abs": torch.abs,
    "Add": operator.add,
    "AveragePool": _average_pool,
    "BatchNormalization": _batch_norm,
    "Clip": _clip,
    "Concat": _concat,
    "Div": operator.truediv,
    "Elu": functional.elu,
    "Erf": torch.erf,
    "Exp": torch.exp,
    "Gather": _gather,
    "Gelu": functional.gelu,
    "GlobalAveragePool": lambda x: _reduce(torch.mean, x, [*range(2, x.ndim)]),
    "GlobalMaxPool": lambda x: _reduce(torch.amax, x, [*range(2, x.ndim)]),
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": functional.hardswish,
    "Identity": lambda x: x,
    "InstanceNormalization": lambda x, scale, bias, epsilon=1e-5: functional.instance_norm(
        x, weight=scale, bias=bias, eps=epsilon
    ),
    "LeakyRelu": lambda x, alpha=0.01: functional.leaky_relu(x, alpha),
    "Log": torch.log,
    "MatMul": torch.matmul,
    "Max": partial(_extreme, torch.maximum, "min"),
    "MaxPool": _max_pool,
    "Min": partial(_extreme, torch.minimum, "max"),
    "Mish": functional.mish,
    "Mul": operator.mul,
    "Neg": torch.neg,
    "Pad": pad,
    "Pow": operator.pow,
    "PRelu": lambda x, slope: functional.relu(x) - slope * functional.relu(-x),
    "Reciprocal": torch.reciprocal,
    "ReduceL2": partial(_reduce, _norm),
    "ReduceMax": partial(_reduce, torch.amax),
    "ReduceMean": partial(_reduce, torch.mean),
    "ReduceSum": partial(_reduce, torch.sum),
    "Relu": functional.relu,
    "Reshape": lambda x, shape: x.reshape(shape),
    "Selu": lambda x, **_: functional.selu(x),
    "Sigmoid": torch.sigmoid,
    "Slice": _slice,
    "Softmax": lambda x, axis=-1: x.softmax(axis),
    "Softplus": functional.softplus,
    "Split": _split,
    "Sqrt": torch.sqrt,
    "Sub": operator.sub,
    "Sum": lambda *parts: reduce(operator.add, parts),
    "Tanh": torch.tanh,
    "Transpose": lambda x, perm: x.permute(perm),
    "Where": torch.where,
}
