"""Qualcomm's NPU, the HTP: what its provider takes, and its own compiler and simulator."""

import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx

from edgebean.compile.mobile import quantizers_around
from edgebean.compress.graph import DQ, GraphEditor, Q
from edgebean.errors import QualityError, listing
from edgebean.profiles import Profile

# Those of its builders that an image classifier can need.
OPERATORS = (
    *("Add", "Div", "Mul", "Pow", "Sub", "Abs", "Exp", "Neg", "Sqrt", "Max", "Min", "Where"),
    *("Clip", "Elu", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "PRelu", "Relu", "Sigmoid", "Softmax", "Tanh"),
    *("Conv", "ConvTranspose", "Gemm", "MatMul", "BatchNormalization", "InstanceNormalization", "LayerNormalization"),
    *("AveragePool", "GlobalAveragePool", "GlobalMaxPool", "MaxPool", "ReduceMax", "ReduceMean", "ReduceSum"),
    *("Cast", "Concat", "DepthToSpace", "Expand", "Gather", "Pad", "Reshape", "Resize", "Slice", "SpaceToDepth"),
    *("Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"),
)
FP16_SINCE_HTP = 69
MOST_SECONDS = 3600


@dataclass(frozen=True)
class Compiled:
    context: bytes
    # Of as many of the first inputs as there was time for.
    logits: np.ndarray
    sdk: str


def in_float(graph: GraphEditor) -> list[str]:
    """The operators that the NPU would compute in FP16."""
    operators = (node for node in graph.in_order() if node.op_type not in (Q, DQ))
    return [node.op_type for node in operators if not quantizers_around(graph, node)]


def strays(graph: GraphEditor, profile: Profile) -> list[str]:
    """One line for each operator that it would leave on the CPU."""
    unknown = [node.op_type for node in graph.in_order() if node.op_type not in (Q, DQ, *OPERATORS)]
    has_fp16 = (profile.htp or 0) >= FP16_SINCE_HTP
    return unknown + ([] if has_fp16 else [f"{kind} in float" for kind in in_float(graph)])


def is_installed() -> bool:
    return find_spec("onnxruntime_qnn") is not None


def compile_and_simulate(graph: bytes, profile: Profile, inputs: np.ndarray) -> Compiled:
    """In a child process, since the compiler gives its reasons on standard error, and may crash."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "model.onnx").write_bytes(graph)
        np.save(folder / "inputs.npy", inputs)
        command = [sys.executable, "-m", "edgebean.compile.htp_compiler", name, str(profile.soc_model)]
        try:
            done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=MOST_SECONDS)
        except subprocess.TimeoutExpired:
            raise QualityError("Qualcomm's simulator took over an hour. Choose a smaller backbone.") from None
        if done.returncode:
            raise QualityError(
                f"Qualcomm's compiler does not take this graph whole for {profile.name}:\n"
                f"{listing(line[:300] for line in done.stderr.strip().splitlines()[-6:])}\n"
                "Choose another backbone, or the target android-cpu."
            )
        context = (folder / "context.onnx").read_bytes()
        if (kinds := [node.op_type for node in onnx.load_from_string(context).graph.node]) != ["EPContext"]:
            raise QualityError(f"Qualcomm's compiler split the graph into {len(kinds)} parts. Choose another backbone.")
        return Compiled(context, np.load(folder / "logits.npy"), json.loads((folder / "sdk.json").read_text()))
