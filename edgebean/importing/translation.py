"""From an ONNX graph to a program that torch can run, and so fine-tune and attack."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
import torch
from onnx import NodeProto, TensorProto, helper
from torch import Tensor

from edgebean.compress.graph import GraphEditor
from edgebean.compress.simplify import optimized
from edgebean.errors import InputError
from edgebean.train.interpreter import CONV, FIRST, LAYER_NORM, LINEAR, Program, Step
from edgebean.train.operators import OPERATORS

# The first with both LayerNormalization and Gelu, and the last that torch's tracing exporter writes.
OPSET = 20
RESHAPES = ("Flatten", "Reshape", "Squeeze", "Unsqueeze")
# These change a shape or nothing, so a softmax before them is still the graph's last act.
PASSIVE = (*RESHAPES, "Identity", "Cast", "Dropout")
TO_PROBABILITIES = ("Softmax", "LogSoftmax", "Sigmoid")


@dataclass
class Translation:
    steps: list[Step] = field(default_factory=list)
    weights: dict[str, Tensor] = field(default_factory=dict)
    # The operator that was taken off the end, to leave logits.
    ending: str | None = None
    # The arithmetic on each colour that was taken off the start, to join the normalization.
    scale: np.ndarray = field(default_factory=lambda: np.ones(3))
    offset: np.ndarray = field(default_factory=lambda: np.zeros(3))

    @property
    def program(self) -> Program:
        return Program(steps=self.steps)


def translate(model: onnx.ModelProto) -> Translation:
    """`model` takes one NCHW photo."""
    graph = GraphEditor(_simplified(model))
    translator = _Translator(graph)
    last = graph.producer(graph.model.graph.output[0].name)
    while last is not None and last.op_type in PASSIVE:
        last = graph.producer(last.input[0])
    if last is None:
        raise InputError("The graph's first output does not depend on the picture. Export the classifier again.")
    logits = last.output[0]
    if last.op_type in TO_PROBABILITIES:
        translator.result.ending, logits = last.op_type, last.input[0]
    nodes = graph.in_order(logits)
    if unknown := sorted({node.op_type for node in nodes} - {*OPERATORS, *PASSIVE, CONV, LAYER_NORM, "Gemm"}):
        raise InputError(
            f"The graph uses {', '.join(unknown)}, which edgebean cannot quantize or fine-tune through.\n"
            "Export the classifier alone, with no resizing, augmentation or argmax in it, or import its checkpoint."
        )
    translator.take_rescaling()
    for node in nodes:
        translator.add(node)
    translator.finish(logits)
    return translator.result


def _simplified(model: onnx.ModelProto) -> bytes:
    """ONNX Runtime's portable rewrites fold shapes and batch norms, and cancel the transposes of channels last."""
    try:
        if max(each.version for each in model.opset_import if each.domain in ("", "ai.onnx")) < OPSET:
            model = onnx.version_converter.convert_version(model, OPSET)
        content = model.SerializeToString()
        for _ in range(2):  # Once the transposes are gone, there is more to fold.
            # That fusion would flatten a transformer's tokens, by which its linear layers are known.
            content = optimized(content, without=["MatMulAddFusion"])
    except Exception as error:  # Those of onnx and ONNX Runtime share no base class.
        raise InputError(f"The graph cannot be simplified: {str(error)[:300]}\nExport it at opset 13 to 20.") from None
    return content


class _Translator:
    def __init__(self, graph: GraphEditor) -> None:
        self.result = Translation()
        self._graph, self._shapes = graph, graph.shapes()
        # Short names of our own, so that none of a stranger's text becomes the name of a module's attribute.
        self._names = {graph.model.graph.input[0].name: FIRST}

    def take_rescaling(self) -> None:
        """Keras models often scale their own pixels. As steps, that would run in float over the whole picture."""
        result, (tensor,) = self.result, self._names
        while (node := self._graph.only_reader(tensor, "Add", "Sub", "Mul", "Div")) is not None:
            constant = self._graph.constants.get(node.input[1])
            if constant is None or (constant.size != 1 and constant.shape not in ((3, 1, 1), (1, 3, 1, 1))):
                return
            apply, amount, tensor = OPERATORS[node.op_type], constant.flatten(), node.output[0]
            result.offset = apply(result.offset, amount)
            if node.op_type in ("Mul", "Div"):
                result.scale = apply(result.scale, amount)
            self._names[tensor] = FIRST

    def add(self, node: NodeProto) -> None:
        if node.output[0] in self._names:
            return  # It has become a linear layer's bias, or part of the normalization.
        kind, constants = node.op_type, self._graph.constants
        attributes = {each.name: _plain(helper.get_attribute_value(each)) for each in node.attribute}
        if kind in (CONV, "MaxPool", "AveragePool"):
            attributes = self._window(node, attributes)
        if kind in (CONV, LAYER_NORM, "Gemm") or (kind == "MatMul" and np.ndim(constants.get(node.input[1], 0)) == 2):
            self._add_layer(node, attributes)
        elif kind in RESHAPES:
            # The photos of a batch follow one another along the first axis. `import` tests whether that holds.
            self._emit("Reshape", [self._value(node.input[0]), [-1, *self._shape(node.output[0])[1:]]], node.output)
        elif kind in PASSIVE:
            if kind == "Cast" and attributes["to"] != TensorProto.FLOAT:
                raise InputError(f"{node.name or 'The graph'} casts to another type. Export the model in float32.")
            self._names[node.output[0]] = self._value(node.input[0])
        else:
            if kind == "Split":
                attributes["num_outputs"] = len(node.output)
            self._emit(kind, [self._value(name) for name in node.input], node.output, attributes)

    def finish(self, logits: str) -> None:
        count = int(np.prod(self._shape(logits)))
        if self._shape(logits) != [1, count]:
            self._emit("Reshape", [self._names[logits], [-1, count]], ["/flat"])
            logits = "/flat"
        if count == 1:
            # A sigmoid is the softmax of zero and its logit.
            self.result.weights["constants.zero"] = torch.zeros(1, 1)
            self._emit("Concat", ["zero", self._names[logits]], ["/pair"], {"axis": 1})

    def _add_layer(self, node: NodeProto, attributes: dict[str, Any]) -> None:
        constants, output = self._graph.constants, node.output[0]
        if not all(name in constants for name in node.input[1:] if name) or attributes.get("transA"):
            raise InputError(f"{node.name or node.op_type} computes its weights. Export the model for inference.")
        weight = constants[node.input[1]]
        bias = constants.get(node.input[2], 0) if len(node.input) > 2 else 0
        kind = node.op_type if node.op_type in (CONV, LAYER_NORM) else LINEAR
        if kind == LINEAR:
            weight = (weight if attributes.get("transB") else weight.T) * attributes.get("alpha", 1)
            bias, attributes = bias * attributes.get("beta", 1), {}
            if (add := self._graph.only_reader(output, "Add")) is not None:
                for addend in (constants[name] for name in add.input if name in constants):
                    if addend.shape == weight.shape[:1]:
                        bias, output = bias + addend, add.output[0]
        layer = f"layers.{len(self.result.steps)}"
        self.result.weights[f"{layer}.weight"] = torch.tensor(np.ascontiguousarray(weight))
        self.result.weights[f"{layer}.bias"] = torch.zeros(len(weight)) + torch.tensor(bias).flatten()
        self._emit(kind, [self._value(node.input[0])], [output], attributes)

    def _window(self, node: NodeProto, attributes: dict[str, Any]) -> dict[str, Any]:
        """A sliding window's attributes with every default filled in, and its padding spelt out."""
        if len(self._shape(node.input[0])) != 4:
            raise InputError(f"{node.name or node.op_type} is not two-dimensional. Choose another architecture.")
        window: dict[str, Any] = {"strides": [1, 1], "dilations": [1, 1], "pads": [0] * 4} | attributes
        if node.op_type == CONV:
            window = {"group": 1, "kernel_shape": self._shape(node.input[1])[2:]} | window
        window.pop("storage_order", None)
        if (automatic := window.pop("auto_pad", "")).startswith("SAME"):
            before, after = (np.array(self._shape(name)[2:]) for name in (node.input[0], node.output[0]))
            reach = (np.array(window["kernel_shape"]) - 1) * window["dilations"] + 1
            total = np.maximum((after - 1) * window["strides"] + reach - before, 0)
            start = (total + (automatic == "SAME_LOWER")) // 2
            window["pads"] = [*start.tolist(), *(total - start).tolist()]
        return window

    def _shape(self, name: str) -> list[int]:
        if name not in self._shapes:
            raise InputError(f"The shape of {name} depends on the picture's content. Export the classifier alone.")
        return self._shapes[name]

    def _value(self, name: str) -> Any:
        if not name or name in self._names:
            return self._names.get(name)
        constant = self._graph.constants[name]
        if constant.dtype.kind in "iu" or (constant.ndim == 0 and constant.dtype.kind == "f"):
            return np.nan_to_num(constant).tolist()  # JSON has no infinity.
        self._names[name] = f"c{len(self._names)}"
        self.result.weights[f"constants.{self._names[name]}"] = torch.tensor(constant)
        return self._names[name]

    def _emit(self, operator: str, inputs: list[Any], outputs: Any, attributes: dict[str, Any] | None = None) -> None:
        for name in outputs:
            self._names[name] = f"t{len(self._names)}"
        names = [self._names[name] for name in outputs]
        self.result.steps.append(Step(operator=operator, inputs=inputs, outputs=names, attributes=attributes or {}))


def _plain(value: Any) -> Any:
    return value.decode() if isinstance(value, bytes) else value
