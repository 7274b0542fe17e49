"""A small editor for ONNX graphs, which export and the compilers share."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper

from edgebean.runtime.preprocess import INPUT, OUTPUT

Q, DQ = "QuantizeLinear", "DequantizeLinear"

Shapes = dict[str, list[int]]


class GraphEditor:
    def __init__(self, graph: bytes) -> None:
        self.model = onnx.load_from_string(graph)
        self.nodes: list[NodeProto] = []
        self.constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in self.model.graph.initializer}
        for node in self.model.graph.node:
            if node.op_type == "Constant":
                self.constants[node.output[0]] = numpy_helper.to_array(node.attribute[0].t)
            elif node.op_type == "Identity" and node.input[0] in self.constants:
                self.constants[node.output[0]] = self.constants[node.input[0]]
            else:
                self.nodes.append(node)

    def of_kind(self, *kinds: str) -> list[NodeProto]:
        return [node for node in self.nodes if node.op_type in kinds]

    def producer(self, tensor: str, *kinds: str) -> NodeProto | None:
        """The node that writes `tensor`, if it is of one of `kinds` or none is given."""
        node = next((node for node in self.nodes if tensor in node.output), None)
        return node if node is not None and (not kinds or node.op_type in kinds) else None

    def readers(self, tensor: str) -> list[NodeProto]:
        return [node for node in self.nodes if tensor in node.input]

    def only_reader(self, tensor: str, *kinds: str) -> NodeProto | None:
        readers = self.readers(tensor)
        return readers[0] if len(readers) == 1 and readers[0].op_type in kinds else None

    def readers_in_turn(self, tensor: str, *kinds: str) -> list[NodeProto]:
        """A node of each kind, each the only reader of the one before. Empty if the graph goes another way."""
        chain = []
        for kind in kinds:
            if (reader := self.only_reader(tensor, kind)) is None:
                return []
            chain.append(reader)
            tensor = reader.output[0]
        return chain

    def first_quantizer(self) -> NodeProto:
        tensor = INPUT
        while (reader := self.readers(tensor)[0]).op_type != Q:
            tensor = reader.output[0]
        return reader

    def scale_and_zero(self, node: NodeProto) -> tuple[np.ndarray, np.ndarray]:
        return self.constants[node.input[1]], self.constants[node.input[2]]

    def constant(self, value: np.ndarray | np.generic) -> str:
        name = self._fresh("c")
        self.constants[name] = np.asarray(value)
        return name

    def add(self, kind: str, inputs: Sequence[str], **attributes: Any) -> str:
        """Add a node, and return the name of its output."""
        name = self._fresh(kind)
        self.nodes.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return name

    def reshape(self, tensor: str, shape: Sequence[int]) -> str:
        return self.add("Reshape", [tensor, self.constant(np.array(shape, np.int64))])

    def redirect(self, old: str, new: str) -> None:
        """Make every reader of `old` read `new`."""
        for node in self.readers(old):
            if new not in node.output:
                node.input[:] = [new if name == old else name for name in node.input]

    def replace(self, node: NodeProto, inputs: Sequence[str], **attributes: Any) -> str:
        """Put a node of the same kind in its place, with these inputs and with these attributes changed."""
        kept = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        name = self.add(node.op_type, inputs, **kept | attributes)
        self.redirect(node.output[0], name)
        self.nodes.remove(node)
        return name

    def append_to_output(self, kind: str, *other_inputs: str, **attributes: Any) -> None:
        """Make a new node the last one."""
        last = next(node for node in self.nodes if OUTPUT in node.output)
        last.output[0] = self._fresh("logits")
        self.add(kind, [last.output[0], *other_inputs], **attributes)
        self.nodes[-1].output[0] = OUTPUT

    def types(self) -> dict[str, int]:
        """Each tensor's element type."""
        graph = onnx.shape_inference.infer_shapes(self.as_model()).graph
        values = (*graph.input, *graph.value_info, *graph.output)
        return {value.name: value.type.tensor_type.elem_type for value in values} | {
            tensor.name: tensor.data_type for tensor in graph.initializer
        }

    def shapes(self) -> Shapes:
        """The shape of each tensor that has a fixed one."""
        graph = onnx.shape_inference.infer_shapes(self.as_model(), data_prop=True).graph
        kinds = {value.name: value.type.tensor_type for value in (*graph.input, *graph.output, *graph.value_info)}
        return {name: list(value.shape) for name, value in self.constants.items()} | {
            name: [side.dim_value for side in kind.shape.dim]
            for name, kind in kinds.items()
            if kind.HasField("shape") and all(side.dim_value for side in kind.shape.dim)
        }

    def to_bytes(self) -> bytes:
        model = self.as_model()
        onnx.checker.check_model(model, full_check=True)
        return model.SerializeToString()

    def as_model(self) -> onnx.ModelProto:
        nodes = self.in_order()
        used = dict.fromkeys(name for node in nodes for name in node.input if name in self.constants)
        tensors = [numpy_helper.from_array(self.constants[name], name) for name in used]
        model = helper.make_model(
            helper.make_graph(nodes, "edgebean", self.model.graph.input, self.model.graph.output, tensors),
            producer_name="edgebean",
            ir_version=self.model.ir_version,
            opset_imports=self.model.opset_import,
        )
        model.metadata_props.extend(self.model.metadata_props)
        return model

    def in_order(self, tensor: str | None = None) -> list[NodeProto]:
        """The nodes that `tensor` needs, or else the graph's output, in running order."""
        producers = {name: node for node in self.nodes for name in node.output}
        ordered: dict[int, NodeProto] = {}
        pending = [producers[tensor or self.model.graph.output[0].name]]
        while pending:
            sources = (producers[name] for name in pending[-1].input if name in producers)
            if waiting := [source for source in sources if id(source) not in ordered]:
                pending.extend(waiting)
            else:
                node = pending.pop()
                ordered.setdefault(id(node), node)
        return list(ordered.values())

    def _fresh(self, stem: str) -> str:
        taken = {*self.constants, *(name for node in self.nodes for name in node.output)}
        return next(
            name for number in range(len(taken), 2 * len(taken) + 1) if (name := f"{stem}{number}") not in taken
        )


def attribute(node: NodeProto, name: str, default: Any = None) -> Any:
    return next((helper.get_attribute_value(found) for found in node.attribute if found.name == name), default)
