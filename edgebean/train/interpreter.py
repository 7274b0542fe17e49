"""A network that is stored as data: a list of operators. A bundle holds every imported model but timm's this way."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, Field, field_validator
from torch import Tensor, nn

from edgebean.train.operators import OPERATORS, is_even, pad

# The steps that own weights, which are fine-tuned.
CONV, LINEAR, LAYER_NORM = LAYERS = "Conv", "Linear", "LayerNormalization"
FIRST = "input"


class Step(BaseModel):
    operator: str
    # A string names a tensor. Anything else is the value itself.
    inputs: list[Any]
    outputs: list[str] = Field(min_length=1)
    attributes: dict[str, Any] = {}

    @field_validator("operator")
    @classmethod
    def _known(cls, name: str) -> str:
        if name not in {*OPERATORS, *LAYERS}:
            raise ValueError(f"{name} is not an operator that edgebean runs")
        return name


class Program(BaseModel):
    """The first step reads FIRST, and the last one writes the logits."""

    steps: list[Step] = Field(min_length=1)


class Interpreter(nn.Module):
    def __init__(self, program: Program, weights: Mapping[str, Tensor]) -> None:
        """`weights` has the names of this module's state dict: `layers.STEP.weight`, its bias, and `constants.NAME`."""
        super().__init__()
        self._steps = program.steps
        self.layers = nn.ModuleDict()
        for number, step in enumerate(program.steps):
            if step.operator in LAYERS:
                self.layers[str(number)] = _layer(step, weights[f"layers.{number}.weight"])
        # Attention's weights pass through it, as they do in timm, for the attention maps to see.
        self.attn_drop = nn.Identity()
        self.constants = nn.Module()
        for name, tensor in weights.items():
            if name.startswith("constants."):
                self.constants.register_buffer(name.removeprefix("constants."), tensor.clone())
        self.load_state_dict(weights)
        self._last_reader = {
            name: number for number, step in enumerate(program.steps) for name in step.inputs if isinstance(name, str)
        }

    def forward(self, x: Tensor) -> Tensor:
        tensors = {FIRST: x, **dict(self.constants.named_buffers())}
        for number, step in enumerate(self._steps):
            inputs = [tensors[each] if isinstance(each, str) else each for each in step.inputs]
            if step.operator == CONV and not is_even(step.attributes["pads"]):
                inputs = [pad(inputs[0], step.attributes["pads"])]
            if step.operator in LAYERS:
                result = self.layers[str(number)](*inputs)
            else:
                result = OPERATORS[step.operator](*inputs, **step.attributes)
            if step.operator == "Softmax" and result.ndim == 4:
                result = self.attn_drop(result)
            tensors.update(zip(step.outputs, [result] if isinstance(result, Tensor) else result, strict=True))
            for name in step.inputs:
                if isinstance(name, str) and self._last_reader[name] == number:
                    tensors.pop(name, None)
        return result


def _layer(step: Step, weight: Tensor) -> nn.Module:
    if step.operator == LAYER_NORM:
        return nn.LayerNorm(weight.shape, step.attributes.get("epsilon", 1e-5))
    outputs, inputs, *kernel = weight.shape
    if step.operator == LINEAR:
        return nn.Linear(inputs, outputs)
    strides, pads, dilations, groups = (step.attributes[key] for key in ("strides", "pads", "dilations", "group"))
    padding = pads[:2] if is_even(pads) else 0
    return nn.Conv2d(inputs * groups, outputs, (kernel[0], kernel[1]), strides, padding, dilations, groups)
