import numpy as np
import pytest
import torch
from torch import nn

from edgebean.bundle.manifest import Manifest, Preprocessing
from edgebean.compile import cpu
from edgebean.compile.class_token import keep_class_token_only
from edgebean.compile.integer import quantize_biases, read_pixels_as_quantized
from edgebean.compress.export import export
from edgebean.compress.folding import fold
from edgebean.compress.graph import GraphEditor
from edgebean.compress.presets import Preset
from edgebean.compress.quantize import calibrate
from edgebean.compress.schemes import SCHEMES
from edgebean.errors import InputError, QualityError
from edgebean.runtime.ort_runner import OrtRunner
from edgebean.train.network import Chain, Network, create_network, logits_of
from edgebean.train.pruning import prune
from edgebean.train.recipe import Recipe

SIZE = 32
PICTURES = np.random.default_rng(0).integers(0, 256, (4, SIZE, SIZE, 3), np.uint8)
MANIFEST = Manifest(labels=list("abc"), preprocessing=Preprocessing(size=SIZE), recipe={"backbone": ""}, libraries={})


def made(backbone, pretrained=False, **options):
    torch.manual_seed(0)
    return create_network(Recipe(backbone=backbone, **{"size": SIZE} | options), 3, pretrained)


def layers(network, kind):
    return [layer for layer in network.modules() if isinstance(layer, kind)]


def test_pruned_weights_fit_a_fresh_network_and_the_kernels():
    options = {"backbone": "mobilenetv2_100.ra_in1k", "stages": 3, "width": 0.5}
    narrow = made(pretrained=True, **options)
    made(**options).load_state_dict(narrow.state_dict())
    depthwise = [layer.groups for layer in layers(narrow, nn.Conv2d) if layer.groups > 1]
    assert depthwise == [16, 48, 80, 80, 96, 96]


def test_pruning_takes_the_channels_that_do_nothing():
    body = nn.Sequential(nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Conv2d(16, 8, 1)).eval()
    probe = torch.rand(1, 3, 8, 8)
    with torch.no_grad():
        body[1].weight[0::4] = 0
        body[3].weight[:, 1::4] = 0
        before = body(probe)
        prune(body, 0.5, probe, "body")
        assert body[0].out_channels == 8
        assert torch.allclose(body(probe), before, atol=1e-6)


def test_relu_leaves_no_smooth_activation():
    network = made("test_efficientnet", activation="relu")
    assert layers(network, nn.ReLU) and not layers(network, nn.SiLU)
    assert layers(made("efficientnet_b0", stages=1, activation="relu"), nn.Hardsigmoid)


@pytest.mark.parametrize("options", [{"backbone": "test_resnet"}, {"backbone": "test_resnet", "stages": 2}])
def test_dropout_acts_in_training_only(options):
    network, photos = made(**options, dropout=0.5), torch.rand(2, 3, SIZE, SIZE)
    assert torch.equal(network(photos), network(photos))
    assert not torch.equal(network.train()(photos), network(photos))


def test_parallel_branches_fold_into_one_convolution():
    network = made("repvgg_a0", stages=2)
    network.train()(torch.rand(4, 3, SIZE, SIZE))
    folded = fold(network.eval(), SIZE)
    assert len(layers(folded, nn.Conv2d)) == 4 < len(layers(network, nn.Conv2d))
    assert logits_of(folded, PICTURES) == pytest.approx(logits_of(network, PICTURES), abs=1e-5)


def test_another_patch_size_starts_from_the_pretrained_weights():
    name = "vit_tiny_patch16_224.augreg_in21k_ft_in1k"
    wide, usual = (made(name, True, size=64, patch=patch).body for patch in (32, None))
    assert wide.patch_embed.num_patches == 4
    assert torch.equal(wide.blocks[0].mlp.fc1.weight, usual.blocks[0].mlp.fc1.weight)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backbone": "vit_small_patch14_dinov2.lvd142m", "size": 64}, "Set size = 70"),
        ({"backbone": "test_resnet", "patch": 16}, "vision transformers"),
        ({"backbone": "test_vit", "width": 0.5}, "cannot narrow"),
    ],
)
def test_a_shape_that_the_backbone_cannot_take(options, message):
    with pytest.raises(InputError, match=message):
        made(**options)


@pytest.mark.parametrize(
    ("outputs", "kernel", "stride", "padding"),
    [(32, 3, 2, 1), (16, 7, 2, 3), (24, 4, 4, 0), (3, 1, 1, 0), (8, 3, 1, 1)],
)
def test_the_widened_stem_gives_the_very_same_answers(outputs, kernel, stride, padding):
    stem = nn.Conv2d(3, outputs, kernel, stride, padding)
    body = Chain(stem, nn.ReLU(), nn.Conv2d(outputs, 3, SIZE // stride), nn.Flatten())
    source = export(calibrate(Network(body, 1 / 64), PICTURES, SCHEMES["cpu"], Preset()), MANIFEST)
    plain, lowered = GraphEditor(source), cpu.lower(source)
    read_pixels_as_quantized(plain)
    quantize_biases(plain)
    widened = GraphEditor(lowered)
    assert widened.shapes()[widened.of_kind("Conv")[0].input[0]][1] == 4
    assert np.array_equal(OrtRunner(lowered).run_each(PICTURES), OrtRunner(plain.to_bytes()).run_each(PICTURES))


@pytest.fixture(scope="module")
def transformer():
    network = made("test_vit")
    for layer in layers(network, nn.Linear):
        nn.init.normal_(layer.weight, std=0.1)
    return fold(network, SIZE)


def test_the_last_block_computes_the_class_token_alone(transformer):
    graph = GraphEditor(export(transformer, MANIFEST))
    keep_class_token_only(graph)
    assert [graph.shapes()[node.output[0]][2] for node in graph.of_kind("Softmax")][-2:] == [5, 1]
    assert OrtRunner(graph.to_bytes()).run_each(PICTURES) == pytest.approx(logits_of(transformer, PICTURES), abs=1e-4)


def test_a_transformers_linear_layers_run_on_integers(transformer, monkeypatch):
    quantized = calibrate(transformer, PICTURES, SCHEMES["cpu"], Preset())
    source = export(quantized, MANIFEST)
    kernels = cpu.kernels_of(graph := cpu.lower(source))
    assert (kernels["QGemm"], kernels["FastGelu"]) == (len(layers(transformer, nn.Linear)), 6)
    assert OrtRunner(graph).run_each(PICTURES) == pytest.approx(logits_of(quantized, PICTURES), abs=0.1)
    monkeypatch.setattr(cpu, "token_layers_as_gemm", lambda _: None)
    with pytest.raises(QualityError, match="linear layers in float"):
        cpu.lint(cpu.lower(source))
