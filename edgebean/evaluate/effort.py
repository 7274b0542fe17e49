"""How much to measure, so that the time stays bounded for any model and any number of photos.

The model's weight is counted from its graph and never timed, so every machine takes the same sample.
"""

from dataclasses import dataclass
from math import prod

import numpy as np
import onnx
import onnxruntime

from edgebean.runtime.ort_runner import session_options

# In multiplications: about a millisecond of one core. The budgets below are in photos for a model of this weight.
USUAL_WEIGHT = 1.25e8
# A thin layer waits for memory: writing one activation takes as long as this many multiplications.
ACTIVATION_COST = 60
FEWEST_PHOTOS = 4
DEEP_PHOTOS, FEWEST_FOR_DEEP_ATTACKS = 128, 32


@dataclass(frozen=True)
class Attacks:
    pgd_steps: int
    apgd_steps: int
    square_queries: int
    # The time for a photo, as a multiple of QUICK's.
    cost: int


QUICK = Attacks(20, 20, 30, 1)
DEEP = Attacks(20, 100, 500, 4)


@dataclass(frozen=True)
class Effort:
    attacks: Attacks
    attacked: int
    corrupted: int
    examples: int
    batch: int
    latency_rounds: int


def effort_for(weight: float, thorough: bool, sample: int | None) -> Effort:
    """`sample` is a number of photos to attack and to corrupt, however long that takes."""

    # Under half the usual weight, the time goes to Python and no longer to the model.
    speed = min(2, USUAL_WEIGHT / weight)

    def affordable(budget: float, most: int, least: int = 0) -> int:
        return max(least, min(most, int(budget * speed)))

    # A heavy model gets twice the time, since a handful of photos says little.
    attacks, attacked = QUICK, max(affordable(32, 64), affordable(64, 16))
    corrupted = max(affordable(48, 64), affordable(96, 16))
    if thorough:
        if sample or affordable(DEEP_PHOTOS, 512) >= FEWEST_FOR_DEEP_ATTACKS:
            attacks = DEEP
        attacked, corrupted = affordable(DEEP_PHOTOS * DEEP.cost / attacks.cost, 512), affordable(768, 512)
    return Effort(
        attacks,
        attacked=sample or attacked * (attacked >= FEWEST_PHOTOS),
        corrupted=sample or corrupted * (corrupted >= FEWEST_PHOTOS),
        examples=affordable(800, 12, least=2),
        batch=affordable(16, 32, least=1),
        latency_rounds=affordable(150, 15, least=1),
    )


def weight_of(graph: bytes, pixels: np.ndarray) -> float:
    """A float graph's work for one picture. It is run once, because shape inference gives up on many graphs."""
    model = onnx.load_from_string(graph)
    products = [node for node in model.graph.node if node.op_type in ("Conv", "Gemm", "MatMul")]
    measured = [name for node in products for name in (node.input[1], node.output[0])]
    outputs = [f"shape {number}" for number in range(len(measured))]
    for name, output in zip(measured, outputs, strict=True):
        model.graph.node.append(onnx.helper.make_node("Shape", [name], [output]))
        model.graph.output.append(onnx.helper.make_tensor_value_info(output, onnx.TensorProto.INT64, None))
    session = onnxruntime.InferenceSession(model.SerializeToString(), session_options(), ["CPUExecutionProvider"])
    shapes = [shape.tolist() for shape in session.run(outputs, {session.get_inputs()[0].name: pixels[None]})]
    weight = pixels.size * ACTIVATION_COST
    for node, factor, result in zip(products, shapes[::2], shapes[1::2], strict=False):
        depth = prod(factor[1:]) if node.op_type == "Conv" else prod(factor[-2:]) / result[-1]
        weight += prod(result) * (depth + ACTIVATION_COST)
    return weight
