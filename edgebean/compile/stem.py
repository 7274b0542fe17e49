"""Give the first convolution a shape that ONNX Runtime's direct x86 kernel takes, with the very same answers.

That kernel needs input channels in fours, and at least 16 output channels in eights. With three colours, the first
layer falls to a slower path, and padding the picture to four costs more than it saves. So each row of pixels is read
as groups of four bytes, and one wider filter computes several neighbouring outputs. No data moves: the reshapes are
views, and ONNX Runtime cancels the transposes.
"""

from itertools import count

import numpy as np

from edgebean.compress.graph import DQ, GraphEditor, Q, attribute
from edgebean.runtime.preprocess import INPUT

COLOURS, GROUP = 3, 4
FEWEST_OUTPUTS, OUTPUT_STEP = 16, 8
TO_PLANES, TO_PIXELS = (0, 3, 1, 2), (0, 2, 3, 1)


def widen_stem(graph: GraphEditor) -> None:
    """After the pixels are read as integers and the biases are quantized. Any other kind of stem stays as it is."""
    graph.nodes = graph.in_order()
    if not (chain := graph.readers_in_turn(INPUT, "Transpose", DQ, "Conv", Q)):
        return
    _, pixels, stem, quantize = chain
    if attribute(stem, "group", 1) != 1 or attribute(stem, "dilations", [1, 1]) != [1, 1]:
        return
    weights, *bias = (node for name in stem.input[1:] if (node := graph.producer(name, DQ)))
    filters, shapes = graph.constants[weights.input[0]], graph.shapes()
    (_, height, width, _), (_, outputs, rows, columns) = shapes[INPUT], shapes[stem.output[0]]
    (row_stride, stride), (top, left, bottom, _) = attribute(stem, "strides"), attribute(stem, "pads")
    together = next(
        number
        for number in count(1)
        if number * stride % GROUP == 0 and number * outputs >= FEWEST_OUTPUTS and number * outputs % OUTPUT_STEP == 0
    )
    if width % GROUP or columns % together:
        return

    groups_left = -(-left * COLOURS // GROUP)
    wide = _side_by_side(filters, together, stride, groups_left * GROUP - left * COLOURS)
    groups, step = width * COLOURS // GROUP, together * stride * COLOURS // GROUP
    groups_right = max(0, (columns // together - 1) * step + wide.shape[3] - groups_left - groups)

    def repeated(names: list[str]) -> list[str]:
        return [graph.constant(np.tile(graph.constants[name], together)) for name in names]

    def as_planes(tensor: str, *shape: int) -> str:
        return graph.add("Transpose", [graph.reshape(tensor, shape)], perm=TO_PLANES)

    inputs = [
        graph.add(DQ, [as_planes(INPUT, 1, height, groups, GROUP), *pixels.input[1:]]),
        graph.add(DQ, [graph.constant(wide), *repeated(weights.input[1:])], axis=0),
        *(graph.add(DQ, repeated(node.input[:]), axis=0) for node in bias),
    ]
    convolved = graph.add("Conv", inputs, strides=(row_stride, step), pads=(top, groups_left, bottom, groups_right))
    integers = graph.add("Transpose", [graph.add(Q, [convolved, *quantize.input[1:]])], perm=TO_PIXELS)
    graph.redirect(quantize.output[0], as_planes(integers, 1, rows, columns, outputs))


def _side_by_side(filters: np.ndarray, together: int, stride: int, offset: int) -> np.ndarray:
    """The filters of `together` neighbouring outputs, over one row of bytes that starts `offset` before the first."""
    outputs, _, height, width = filters.shape
    starts = offset + np.arange(together) * stride * COLOURS
    groups = -(-(starts[-1] + width * COLOURS) // GROUP)
    wide = np.zeros((together, outputs, height, groups * GROUP), filters.dtype)
    for copy, start in zip(wide, starts, strict=True):
        copy[..., start : start + width * COLOURS] = filters.transpose(TO_PIXELS).reshape(outputs, height, -1)
    return wide.reshape(together * outputs, height, groups, GROUP).transpose(TO_PLANES)
