import json
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
import safetensors.torch
import torch

from edgebean import api
from edgebean.bundle.reading import Bundle
from edgebean.compile import cpu
from edgebean.compress.export import export
from edgebean.compress.folding import fold
from edgebean.compress.graph import GraphEditor
from edgebean.compress.presets import Preset
from edgebean.compress.proof import prove
from edgebean.compress.quantize import calibrate, load_model
from edgebean.compress.schemes import SCHEMES, Scheme
from edgebean.errors import QualityError
from edgebean.runtime.ort_runner import OrtRunner
from edgebean.train.network import create_network, logits_of
from edgebean.train.recipe import load_recipe
from tests.helpers import contents


@pytest.fixture(scope="module")
def opened(bundle):
    return Bundle(bundle)


@pytest.fixture(scope="module")
def inputs(opened):
    return opened.read_array("reference/inputs.npy")


def compiled(network, opened, inputs, scheme=SCHEMES["cpu"]):
    quantized = calibrate(network, inputs, scheme, Preset())
    return quantized, cpu.lower(export(quantized, opened.manifest))


def test_the_shipped_file_stands_alone(opened):
    model = onnx.load_from_string(opened.read("cpu/model.onnx"))
    assert {node.domain for node in model.graph.node} == {""}
    assert model.graph.input[0].type.tensor_type.elem_type == onnx.TensorProto.UINT8
    metadata = {entry.key: json.loads(entry.value) for entry in model.metadata_props}
    assert metadata["labels"] == ["angular_spot", "healthy", "rust"]
    assert metadata["preprocessing"]["size"] == 48


def test_no_float_kernel_is_left(opened):
    kernels = cpu.kernels_of(opened.read("cpu/model.onnx"))
    assert kernels["QLinearConv"] == len(GraphEditor(opened.read("cpu/model.onnx")).of_kind("Conv"))
    assert not {"QuantizeLinear", "DequantizeLinear", "Add", "Gemm", "Clip"} & set(kernels)


def test_integer_kernels_follow_the_onnx_standard_on_extreme_pixels(opened, inputs):
    """Saturation on a CPU without VNNI would show here. With no optimizer, ONNX Runtime computes in float."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    literal = onnxruntime.InferenceSession(opened.read("cpu/model.onnx"), options)
    runner = OrtRunner(opened.read("cpu/model.onnx"))
    for pixels in (*inputs, np.full_like(inputs[0], 255), np.zeros_like(inputs[0])):
        assert runner.run(pixels) == pytest.approx(literal.run(None, {"pixels": pixels[None]})[0][0], abs=0.15)


def test_the_lint_refuses_full_range_weights_and_float_convolutions(opened, inputs):
    wide = Scheme(**{**vars(SCHEMES["cpu"]), "weight_bits": 8})
    with pytest.raises(QualityError, match="VNNI"):
        cpu.lint(compiled(load_model(opened, "float"), opened, inputs, wide)[1])
    with pytest.raises(QualityError, match="in float"):
        cpu.lint(opened.read("graphs/float.onnx"))


def test_fine_tuning_moves_the_integer_weights(opened):
    tuned, untuned = (
        safetensors.torch.load(opened.read(f"weights/{name}.safetensors")) for name in ("cpu", "cpu.calibrated")
    )
    assert not torch.equal(tuned["body.1.weight"], untuned["body.1.weight"])
    assert opened.manifest.schemes["cpu"].history.epochs[0].pgd_accuracy is not None


def test_stored_weights_load_as_the_model_that_was_exported(opened, inputs):
    assert logits_of(load_model(opened, "cpu"), inputs) == pytest.approx(
        opened.read_array("reference/cpu.npy"), abs=0.1
    )


def test_the_proof_refuses_a_file_with_other_labels(opened):
    logits = opened.read_array("reference/cpu.npy")
    with pytest.raises(QualityError, match="another label"):
        prove("model.onnx", logits, np.roll(logits, 1, axis=1))


def test_a_dead_channel_keeps_its_bias(opened, inputs):
    network = load_model(opened, "float")
    with torch.no_grad():
        network.body[1].weight[:8] *= 1e-9
        network.body[1].bias[:8] = 2
    quantized, graph = compiled(network, opened, inputs)
    assert OrtRunner(graph).run_each(inputs) == pytest.approx(logits_of(quantized, inputs), abs=0.15)


@pytest.mark.parametrize(
    "options",
    [
        {"backbone": "resnet18.a1_in1k", "stages": 3},
        {"backbone": "mobilenetv3_small_100.lamb_in1k"},
        {"backbone": "mobilenetv4_conv_small.e2400_r224_in1k"},
        {"backbone": "vit_tiny_patch16_224.augreg_in21k_ft_in1k", "stages": 2},
        {"backbone": "test_convnext", "pretrained": False},
        {"backbone": "test_efficientnet", "pretrained": False},
    ],
    ids=lambda options: options["backbone"],
)
def test_other_backbones_fold_and_compile_to_integer_kernels(opened, inputs, options):
    torch.manual_seed(0)
    recipe = load_recipe(None, {**options, "size": 48})
    network = create_network(recipe, 3, recipe.pretrained)
    folded = fold(network, 48)
    assert not any(isinstance(module, torch.nn.BatchNorm2d) for module in folded.modules())
    assert logits_of(folded, inputs) == pytest.approx(logits_of(network, inputs), abs=1e-3)
    quantized, graph = compiled(folded, opened, inputs)
    cpu.lint(graph)
    assert prove("model.onnx", logits_of(quantized, inputs), OrtRunner(graph).run_each(inputs)).count == len(inputs)


def test_compressing_again_removes_what_the_old_weights_made(own_bundle, leaves):
    api.compress(own_bundle, leaves, ptq=True, calibration="outliers")
    assert not {"cpu/model.onnx", "report.html", "graphs/cpu.calibrated.onnx"} & set(contents(own_bundle))
    api.compile(own_bundle)
    assert Bundle(own_bundle).manifest.schemes["cpu"].history is None
    assert [model.name for model in api.evaluate(own_bundle, leaves).beside] == ["Float"]


def test_compiling_does_not_wait_for_pytorch(own_bundle):
    program = "import sys; from edgebean.api import compile; compile(sys.argv[1]); print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program, own_bundle]) == b"False\n"
