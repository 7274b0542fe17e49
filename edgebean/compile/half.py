"""A float graph in FP16, with the parts that would overflow left in FP32."""

import numpy as np
from onnx import NodeProto, TensorProto

from edgebean.compress.graph import GraphEditor
from edgebean.runtime.preprocess import OUTPUT

# Their types are fixed by an attribute, or they take some float inputs in FP32 only.
ALWAYS_FP32 = ("Cast", "ConstantOfShape", "Range", "Resize", "Shape")


def layer_norm_parts(graph: GraphEditor) -> list[NodeProto]:
    """The nodes from a mean to the division by the deviation. The squares between them overflow FP16."""
    parts = []
    for root in graph.of_kind("Sqrt"):
        chain: list[NodeProto] = [root]
        for kind in ("Add", "ReduceMean", "Pow", "Sub"):
            chain += filter(None, [graph.producer(chain[-1].input[0], kind)])
        if len(chain) == 5:
            parts += [*chain, *filter(None, [graph.producer(chain[-1].input[1], "ReduceMean")])]
            parts += graph.readers(root.output[0])
    return parts


def to_half(graph: GraphEditor, kept: set[str]) -> None:
    """`kept` names the outputs of the nodes that stay in FP32. So do the graph's own input and output."""
    floats = {name for name, kind in graph.types().items() if kind == TensorProto.FLOAT}
    halved: set[str] = set()
    converted: dict[str, str] = {}

    def as_type(name: str, half: bool) -> str:
        if name not in floats or (name in halved) == half:
            return name
        if name not in converted:
            if name in graph.constants:
                with np.errstate(over="ignore"):  # The lint names a weight that does not fit.
                    converted[name] = graph.constant(graph.constants[name].astype(np.float16))
            else:
                converted[name] = graph.add("Cast", [name], to=TensorProto.FLOAT16 if half else TensorProto.FLOAT)
        return converted[name]

    for node in graph.in_order():
        half = node.op_type not in ALWAYS_FP32 and node.output[0] not in kept
        node.input[:] = [as_type(name, half) for name in node.input]
        if half:
            halved.update(node.output)
    if OUTPUT in halved:
        graph.append_to_output("Cast", to=TensorProto.FLOAT)
