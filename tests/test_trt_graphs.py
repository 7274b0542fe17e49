import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import onnx
import pytest
import torch

from edgebean import api
from edgebean.bundle.reading import Bundle, host_runner
from edgebean.compile import tensorrt
from edgebean.compile.half import to_half
from edgebean.compress.export import export
from edgebean.compress.folding import fold
from edgebean.compress.graph import DQ, GraphEditor, Q
from edgebean.compress.presets import Preset
from edgebean.compress.proof import prove
from edgebean.compress.quantize import calibrate
from edgebean.compress.schemes import SCHEMES
from edgebean.errors import InputError, QualityError
from edgebean.profiles import list_targets, load_profile
from edgebean.train.network import create_network, logits_of
from edgebean.train.recipe import load_recipe

NVIDIA_BUILD = """
import sys, tensorrt_rtx as trt
logger = trt.Logger(trt.Logger.ERROR)
for path in sys.argv[1:]:
    builder = trt.Builder(logger)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    assert trt.OnnxParser(network, logger).parse_from_file(path), path
    config = builder.create_builder_config()
    config.num_compute_capabilities = 1
    config.set_compute_capability(trt.ComputeCapability.SM86, 0)
    assert builder.build_serialized_network(network, config), path
"""
MODELS = {
    "default": {},
    "resnet18": {"backbone": "resnet18.a1_in1k", "size": 64},
    "vit": {"backbone": "vit_tiny_patch16_224.augreg_in21k_ft_in1k", "size": 64},
}
ORIN = load_profile("jetson-orin-nano")


@pytest.fixture(scope="module")
def sources(bundle):
    """For each model and precision, its generic graph and what the torch model gives for the reference inputs."""
    opened, made = Bundle(bundle), {}
    for name, options in MODELS.items():
        torch.manual_seed(0)
        recipe = load_recipe(None, options)
        manifest = opened.manifest.model_copy(deep=True)
        manifest.preprocessing.size = recipe.size
        inputs = np.resize(opened.read_array("reference/inputs.npy"), (8, recipe.size, recipe.size, 3))
        folded = fold(create_network(recipe, 3, pretrained=True), recipe.size)
        quantized = calibrate(folded, inputs, SCHEMES["tensorrt"], Preset())
        for precision, network in (("fp16", folded), ("int8", quantized)):
            made[name, precision] = export(network, manifest), inputs, logits_of(network, inputs)
    return made


@pytest.mark.parametrize("model", MODELS)
def test_every_profiles_graphs_pass_the_lint_the_host_and_nvidias_builder(sources, model, tmp_path):
    profiles = [profile for profile in list_targets() if profile.backend == "tensorrt"]
    assert len(profiles) == 9
    distinct = set()
    for profile in {(each.int8, each.tensorrt): each for each in profiles}.values():
        for graph in tensorrt.graphs(profile):
            source, inputs, expected = sources[model, graph.precision]
            compiled = tensorrt.lower(source, profile, graph.precision)
            tensorrt.lint(compiled, profile)
            if compiled not in distinct:
                prove(graph.file, expected, host_runner(compiled, graph.model).run_each(inputs))
                distinct.add(compiled)
                (tmp_path / f"{profile.name}.{graph.precision}.onnx").write_bytes(compiled)
    if not find_spec("tensorrt_rtx"):
        pytest.skip("tensorrt-rtx is not installed")
    subprocess.run([sys.executable, "-c", NVIDIA_BUILD, *tmp_path.iterdir()], check=True)


def test_a_vit_has_its_encoders_linear_layers_quantized_and_no_more(sources):
    graph = GraphEditor(tensorrt.lower(sources["vit", "int8"][0], ORIN, "int8"))
    readers = [reader.op_type for node in graph.of_kind(DQ) for reader in graph.readers(node.output[0])]
    assert readers == ["MatMul"] * (12 * 4 * 2)


def set_constant(kind, place, value, weights=False):
    def spoil(graph):
        node = next(node for node in graph.of_kind(Q) if (node.input[0] in graph.constants) == weights)
        for each in (node, *graph.readers(node.output[0])):
            if each.op_type in kind:
                each.input[place] = graph.constant(value)

    return spoil


def quantize_a_bias(graph):
    convolution = graph.of_kind("Conv")[0]
    bias = graph.constants[convolution.input[2]].astype(np.int32)
    convolution.input[2] = graph.add(DQ, [graph.constant(value) for value in (bias, np.float32(1), np.int32(0))])


def bypass_a_skip_quantizer(graph):
    add = graph.of_kind("Add")[0]
    add.input[1] = graph.producer(graph.producer(add.input[1], DQ).input[0]).input[0]


def transpose_before_the_cast(graph):
    turned = graph.add("Transpose", ["pixels"], perm=(0, 3, 1, 2))
    graph.redirect(graph.of_kind("Transpose")[0].output[0], graph.add("Cast", [turned], to=onnx.TensorProto.FLOAT))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (set_constant((Q, DQ), 2, np.uint8(0)), "must be int8 and 0"),
        (set_constant((Q, DQ), 2, np.int8(3)), "must be int8 and 0"),
        (set_constant((Q, DQ), 1, np.float32(0)), "finite and positive"),
        (set_constant((DQ,), 1, np.float32(7)), "share one scale"),
        (set_constant((Q, DQ), 1, np.ones(3, np.float32)), "must have one scale"),
        (set_constant((Q, DQ), 1, np.float32(1), weights=True), "each output channel"),
        (lambda graph: graph.of_kind(DQ)[0].input.pop(), "constant scale and zero point"),
        (quantize_a_bias, "bias must stay float"),
        (bypass_a_skip_quantizer, "skip input"),
        (transpose_before_the_cast, "straight into Cast"),
    ],
)
def test_the_lint_refuses_each_known_trap(sources, spoil, message):
    graph = GraphEditor(tensorrt.lower(sources["default", "int8"][0], ORIN, "int8"))
    spoil(graph)
    with pytest.raises(QualityError, match=message):
        tensorrt.lint(graph.to_bytes(), ORIN)


def test_the_lint_knows_what_each_version_and_board_lacks(sources):
    graph = GraphEditor(tensorrt.lower(sources["default", "int8"][0], ORIN, "int8"))
    graph.model.opset_import[0].version = 14
    graph.append_to_output("HardSwish")
    with pytest.raises(QualityError, match=r"(?s)opset 14.*no HardSwish.*no uint8 input.*has no INT8"):
        tensorrt.lint(graph.to_bytes(), load_profile("jetson-nano"))


def test_the_lint_guards_a_vit(sources):
    graph = GraphEditor(sources["vit", "fp16"][0])
    to_half(graph, kept=set())
    with pytest.raises(QualityError, match="must be kept in FP32"):
        tensorrt.lint(graph.to_bytes(), ORIN)
    graph = GraphEditor(tensorrt.lower(sources["vit", "int8"][0], ORIN, "int8"))
    add = next(node for node in graph.of_kind("Add") if not set(node.input) & set(graph.constants))
    grid = [graph.constant(np.float32(0.1)), graph.constant(np.int8(0))]
    add.input[0] = graph.add(DQ, [graph.add(Q, [add.input[0], *grid]), *grid])
    with pytest.raises(QualityError, match="ruins a transformer"):
        tensorrt.lint(graph.to_bytes(), ORIN)


@pytest.mark.parametrize(
    ("target", "oldest"),
    [
        ("jetson-orin-nano", "8.5"),
        ("jetson-orin-nano@6.2", "10.3"),
        ("jetson-xavier-nx@5.1.4", "8.5"),
        ("nvidia-gpu@10.7", "10.7"),
    ],
)
def test_a_version_narrows_a_profile(target, oldest):
    assert load_profile(target).tensorrt[0] == oldest


@pytest.mark.parametrize("target", ["jetson-nano@6.0", "jetson-orin-nano@4.6", "cpu@6.2", "jetson-thor@new"])
def test_a_version_that_the_board_cannot_run_is_refused(target):
    with pytest.raises(InputError, match="TensorRT"):
        load_profile(target)


def test_targets_share_the_float_model_and_each_graph_is_evaluated(jetson_bundle):
    manifest = Bundle(jetson_bundle).manifest
    assert set(manifest.schemes) == {"cpu", "tensorrt"}
    figures = manifest.figures["jetson-orin-nano"]
    assert (figures["name"], figures["beside"][0]["name"], figures["host_latency_ms"]) == ("INT8", "FP16", None)
    assert [graph.precision for graph in manifest.targets["jetson-nano"].graphs] == ["fp16"]


def test_a_users_own_profile_is_added_to_a_bundle(own_bundle, leaves, tmp_path):
    (tmp_path / "Carrier.toml").write_text('backend = "tensorrt"\ntensorrt = ["8.6", "10"]\n')
    with pytest.raises(InputError, match="edgebean compress"):
        api.compile(own_bundle, targets=[tmp_path / "Carrier.toml"])
    api.compress(own_bundle, leaves, targets=[tmp_path / "Carrier.toml"], ptq=True)
    api.compile(own_bundle, targets=[tmp_path / "Carrier.toml"])
    assert list(Bundle(own_bundle).manifest.targets) == ["cpu", "carrier"]
