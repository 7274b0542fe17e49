import argparse
import json
import os

import numpy as np
import onnx
import onnxruntime
import pytest
import safetensors.torch
import timm
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper
from PIL import Image
from torch import nn
from typer.testing import CliRunner

from edgebean import api
from edgebean.bundle.reading import Bundle
from edgebean.bundle.writing import edit
from edgebean.cli import app
from edgebean.compile import cpu
from edgebean.compress.export import export
from edgebean.compress.presets import Preset
from edgebean.compress.quantize import calibrate, load_model
from edgebean.compress.schemes import SCHEMES
from edgebean.errors import InputError, QualityError
from edgebean.evaluate.maps import heat_map
from edgebean.importing.labels import read_labels
from edgebean.runtime.ort_runner import OrtRunner
from edgebean.train import operators
from edgebean.train.network import PROGRAM, logits_of
from tests.helpers import contents

LABELS = ["angular_spot", "healthy", "rust"]
PICTURES = np.random.default_rng(1).integers(0, 256, (3, 32, 32, 3), np.uint8)
PLANES = torch.from_numpy(PICTURES).permute(0, 3, 1, 2) / 255
IMAGENET = torchvision.transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
TOLD = {"labels": LABELS, "size": 32, "normalize": "imagenet"}


def answers(bundle):
    return logits_of(load_model(Bundle(bundle), "float"), PICTURES)


def close_to(logits):
    return pytest.approx(np.asarray(logits.detach() if isinstance(logits, torch.Tensor) else logits), abs=2e-4)


def integer_kernels(bundle):
    """The kernels of its CPU graph, which must answer as the quantized network does."""
    opened = Bundle(bundle)
    quantized = calibrate(load_model(opened, "float"), PICTURES, SCHEMES["cpu"], Preset())
    graph, wanted = cpu.lower(export(quantized, opened.manifest)), logits_of(quantized, PICTURES)
    cpu.lint(graph)
    assert OrtRunner(graph).run_each(PICTURES) == pytest.approx(wanted, abs=0.05 * float(np.abs(wanted).max()))
    return cpu.kernels_of(graph)


@pytest.fixture(scope="module")
def resnet():
    torch.manual_seed(0)
    return timm.create_model("test_resnet", num_classes=3).eval()


@pytest.fixture
def weights(resnet, tmp_path):
    safetensors.torch.save_file(resnet.state_dict(), tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


def keras_graph(path, outputs=3, ending="Softmax", activation="Relu"):
    """As tf2onnx writes one: channels last, uneven padding, a dense layer as MatMul and Add, and probabilities out."""
    random = np.random.default_rng(0)
    shapes = {"w1": (16, 3, 3, 3), "w2": (16, 1, 3, 3), "w3": (16 * 16, outputs), "b3": (outputs,)}
    shapes |= {"scale": (), "centre": (3,)}
    constants = {name: random.normal(0, 0.2, shape).astype(np.float32) for name, shape in shapes.items()}
    node = helper.make_node
    nodes = [
        node("Mul", ["image", "scale"], ["scaled"]),
        node("Sub", ["scaled", "centre"], ["centred"]),
        node("Transpose", ["centred"], ["a"], perm=(0, 3, 1, 2)),
        node("Conv", ["a", "w1"], ["b"], strides=(2, 2), pads=(0, 0, 1, 1)),
        node(activation, ["b"], ["c"]),
        node("Conv", ["c", "w2"], ["d"], strides=(2, 2), group=16, auto_pad="SAME_UPPER"),
        node("MaxPool", ["d"], ["e"], kernel_shape=(2, 2), strides=(2, 2)),
        node("Transpose", ["e"], ["f"], perm=(0, 2, 3, 1)),
        node("Reshape", ["f", "flat"], ["g"]),
        node("MatMul", ["g", "w3"], ["h"]),
        node("Add", ["h", "b3"], ["i"]),
        node(ending, ["i"], ["scores"]),
    ]
    graph = helper.make_graph(
        nodes,
        "keras",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, ("batch", 32, 32, 3))],
        [helper.make_tensor_value_info("scores", TensorProto.FLOAT, ("batch", outputs))],
        [numpy_helper.from_array(value, name) for name, value in {**constants, "flat": np.array([-1, 256])}.items()],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 15)], ir_version=8), path)
    return path


def test_a_state_dict_answers_as_its_source(resnet, weights, tmp_path):
    options = ["--arch=test_resnet", "--labels=a,b,c", "--size=32", "--mean=0.485,0.456,0.406", "--std=0.25", "--bgr"]
    result = CliRunner().invoke(app, ["import", str(weights), "--out", str(tmp_path / "out"), *options])
    assert "fine-tuned in INT8" in result.output, result.exception
    normalize = torchvision.transforms.Normalize(IMAGENET.mean, 0.25)
    assert answers(tmp_path / "out") == close_to(resnet(normalize(PLANES.flip(1))))
    assert str(tmp_path) not in (tmp_path / "out/manifest.json").read_text()


def test_a_checkpoint_of_timms_trainer_names_all_but_its_labels(resnet, tmp_path):
    options = argparse.Namespace(model="test_resnet", img_size=32, mean=[0.4], std=[0.2], crop_pct=0.9)
    stale = {f"module.{name}": tensor * 0 for name, tensor in resnet.state_dict().items()}
    averaged = {f"module.{name}": tensor for name, tensor in resnet.state_dict().items()}
    content = {"args": options, "state_dict": stale, "state_dict_ema": averaged, "metric": np.float64(0.9)}
    torch.save(content, tmp_path / "model_best.pth.tar")
    bundle = api.import_model(tmp_path / "model_best.pth.tar", tmp_path / "out", labels=LABELS)
    assert bundle.manifest.preprocessing.crop == 0.9
    assert answers(bundle.path) == close_to(resnet((PLANES - 0.4) / 0.2))


def test_a_timm_folder_needs_no_option(resnet, tmp_path):
    timm.models.save_for_hf(resnet, tmp_path / "model", {"label_names": LABELS}, safe_serialization=True)
    manifest = api.import_model(tmp_path / "model", tmp_path / "out").manifest
    assert (manifest.labels, manifest.preprocessing.size, manifest.preprocessing.crop) == (LABELS, 160, 0.95)


def test_a_hub_name_brings_its_labels_and_preprocessing(tmp_path):
    manifest = api.import_model("mobilenetv3_small_100.lamb_in1k", tmp_path / "out", size=64).manifest
    assert (len(set(manifest.labels)), manifest.labels[0]) == (1000, "tench, Tinca tinca")
    assert (manifest.preprocessing.crop, manifest.imported["std"]) == (0.875, [0.229, 0.224, 0.225])


def test_a_torchvision_model_inside_lightning(tmp_path):
    model = torchvision.models.squeezenet1_1(num_classes=3).eval()
    state = {f"model.{name}": tensor for name, tensor in model.state_dict().items()} | {"loss.weight": torch.ones(3)}
    torch.save({"state_dict": state, "classes": ["x", "y", "z"]}, tmp_path / "last.ckpt")
    told = TOLD | {"labels": None, "architecture": "squeezenet1_1"}
    bundle = api.import_model(tmp_path / "last.ckpt", tmp_path / "out", **told)
    assert (bundle.manifest.imported["library"], bundle.manifest.labels) == ("torchvision", ["x", "y", "z"])
    assert answers(bundle.path) == close_to(model(IMAGENET(PLANES)))


@pytest.mark.filterwarnings("ignore")  # Of tracing.
def test_a_graph_that_mixes_up_a_batch_is_run_one_photo_at_a_time(tmp_path):
    model = torchvision.models.VisionTransformer(32, 16, 1, 2, 16, 32, num_classes=3).eval()
    nn.init.normal_(model.heads.head.weight)
    torch.onnx.export(model, (PLANES[:1],), tmp_path / "vit.onnx", dynamo=False, opset_version=17)
    bundle = api.import_model(tmp_path / "vit.onnx", tmp_path / "out", **TOLD)
    assert not bundle.manifest.imported["takes_batches"]
    assert answers(bundle.path) == close_to(model(IMAGENET(PLANES)))
    assert integer_kernels(bundle.path)["QGemm"] == 5


def test_transformers_classifiers(tmp_path):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
    config = transformers.ViTConfig(**sizes, image_size=32, initializer_range=0.2, id2label=dict(enumerate(LABELS)))
    model = transformers.ViTForImageClassification(config).eval()
    processor = transformers.BitImageProcessor(size={"shortest_edge": 40}, crop_size=32)
    model.save_pretrained(tmp_path / "vit")
    processor.save_pretrained(tmp_path / "vit")
    bundle = api.import_model(tmp_path / "vit", tmp_path / "out")
    assert (bundle.manifest.labels, bundle.manifest.preprocessing.crop) == (LABELS, pytest.approx(0.8, abs=0.01))
    inputs = processor(list(map(Image.fromarray, PICTURES)), do_resize=False, return_tensors="pt")
    assert answers(bundle.path) == close_to(model(**inputs).logits)
    assert integer_kernels(bundle.path)["QGemm"] == 13
    assert heat_map(load_model(bundle, "float"), PLANES[:1], 0)[0] == "attention"

    model.vit.save_pretrained(tmp_path / "vit")
    with pytest.raises(InputError, match=r"classifier\.weight is missing"):
        api.import_model(tmp_path / "vit", tmp_path / "out")
    (tmp_path / "vit/config.json").write_text(json.dumps({"model_type": "own", "auto_map": {"AutoConfig": "own.Own"}}))
    with pytest.raises(InputError, match="never runs"):
        api.import_model(tmp_path / "vit", tmp_path / "out")


@pytest.mark.parametrize(("outputs", "ending"), [(3, "Softmax"), (1, "Sigmoid")])
def test_channels_last_onnx_gives_the_same_probabilities(tmp_path, outputs, ending):
    path = keras_graph(tmp_path / "keras.onnx", outputs, ending)
    api.import_model(path, tmp_path / "out", labels=LABELS[: max(2, outputs)], normalize="-1..1")
    (wanted,) = onnxruntime.InferenceSession(path).run(None, {"image": PICTURES / np.float32(127.5) - 1})
    assert torch.tensor(answers(tmp_path / "out")).softmax(1)[:, -outputs:].numpy() == close_to(wanted)
    assert not {"Pad", "Mul", "Sub"} & set(integer_kernels(tmp_path / "out"))


def test_bare_onnx_is_fine_tuned_compiled_evaluated_and_checked(bundle, leaves, new_leaves, tmp_path):
    out = tmp_path / "out"
    api.import_model(bundle / "graphs/float.onnx", out)
    api.compress(out, leaves, qat_epochs=1)
    api.compile(out)
    assert Bundle(out).manifest.schemes["cpu"].history.epochs
    labels = [[answer.label for answer in api.predict(each, new_leaves)] for each in (bundle, out)]
    assert np.mean(np.equal(*labels)) >= 0.9
    assert api.evaluate(out, new_leaves, epsilon=2 / 255, sample=4).accuracy > 0.7
    assert api.check(out, frames=new_leaves).accuracy > 0.7
    with pytest.raises(InputError, match="--teacher"):
        api.train(leaves, tmp_path / "next", start_from=out)
    with pytest.raises(InputError, match="already quantized"):
        api.import_model(bundle / "cpu/model.onnx", out)


def test_compress_notices_labels_in_the_wrong_order(bundle, leaves, tmp_path, monkeypatch):
    warnings = []
    monkeypatch.setattr("edgebean.compress.step.log.warning", lambda text, *parts: warnings.append(text % parts))
    api.import_model(bundle / "graphs/float.onnx", tmp_path / "out", labels=["healthy", "rust", "angular_spot"])
    api.compress(tmp_path / "out", leaves, ptq=True, calibration="quick")
    assert "--labels angular_spot,healthy,rust" in warnings[0]


def test_training_starts_from_an_imported_timm_model(resnet, weights, leaves, tmp_path):
    api.import_model(weights, tmp_path / "out", architecture="test_resnet", **TOLD)
    trained = api.train(leaves, tmp_path / "next", start_from=tmp_path / "out", epochs=1, learning_rate=1e-7)
    stem = safetensors.torch.load(trained.read("weights/float.safetensors"))["body.conv1.0.weight"]
    assert stem.numpy() == close_to(resnet.conv1[0].weight)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"architecture": None}, "Give --architecture"),
        ({"architecture": "test_resnt"}, 'closest is "test_resnet"'),
        (
            {"architecture": "test_efficientnet"},
            "(?s)does not fit timm's test_efficientnet.*conv_stem.weight is missing",
        ),
        ({"labels": None, "size": None, "normalize": None}, "(?s)--labels: its 3 classes.*--size.*--normalize.*160"),
        ({"labels": "a,b"}, "3 classes, but there are 2 labels"),
        ({"normalize": "imagnet"}, "Choose one of imagenet"),
        ({"mean": [123, 116, 103]}, "Divide those"),
        ({"size": 4}, "size = 4"),
    ],
)
def test_what_is_wrong_or_unknown_is_named_and_nothing_is_written(weights, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        api.import_model(weights, tmp_path / "out", **TOLD | {"architecture": "test_resnet"} | options)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("model.pt", b"", "cut short"),
        ("model.safetensors", b"\xff\0\0\0\0\0\0\0{", "cut short"),
        ("model.bin", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("model.onnx", b"not a graph", "cannot be read as ONNX"),
        ("model.keras", b"PK", "Write it as ONNX"),
        ("models/absent.pt", None, "no file or folder"),
    ],
)
def test_a_file_that_is_no_model(tmp_path, monkeypatch, name, content, message):
    monkeypatch.chdir(tmp_path)
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        api.import_model(name, tmp_path / "out", **TOLD)


def test_a_pickles_code_is_never_run(tmp_path):
    class Call:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"state_dict": Call()}, tmp_path / "model.pt")
    with pytest.raises(InputError, match=r"calls posix\.mkdir"):
        api.import_model(tmp_path / "model.pt", tmp_path / "out", architecture="test_resnet", **TOLD)
    assert not (tmp_path / "ran").exists()


def test_only_known_operators_are_imported_or_loaded(tmp_path):
    with pytest.raises(InputError, match="uses Sin"):
        api.import_model(keras_graph(tmp_path / "sin.onnx", activation="Sin"), tmp_path / "out", **TOLD)
    api.import_model(keras_graph(tmp_path / "keras.onnx"), tmp_path / "out", **TOLD)
    with edit(tmp_path / "out") as draft:
        draft.write(PROGRAM, draft.read(PROGRAM).replace(b'"Relu"', b'"load"'))
    with pytest.raises(InputError, match="load is not an operator"):
        answers(tmp_path / "out")


def test_a_bundles_recipe_cannot_start_a_download(leaves, tmp_path):
    api.import_model(keras_graph(tmp_path / "keras.onnx"), tmp_path / "out", **TOLD)
    with edit(tmp_path / "out") as draft:
        draft.manifest.recipe["teacher"] = "test_vit.r160_in1k"
    with pytest.raises(InputError, match="Add --teacher test_vit"):
        api.compress(tmp_path / "out", leaves)
    with pytest.raises(InputError, match="Add --teacher test_vit"):
        api.train(leaves, tmp_path / "next", start_from=tmp_path / "out")


def test_the_proof_catches_a_wrong_translation_and_keeps_the_earlier_bundle(tmp_path, monkeypatch):
    path = keras_graph(tmp_path / "keras.onnx")
    api.import_model(path, tmp_path / "out", **TOLD)
    before = contents(tmp_path / "out")
    monkeypatch.setitem(operators.OPERATORS, "Relu", nn.LeakyReLU(0.01))
    with pytest.raises(QualityError, match="does not answer as"):
        api.import_model(path, tmp_path / "out", **TOLD)
    assert contents(tmp_path / "out") == before


@pytest.mark.parametrize(
    ("kind", "constants", "attributes"),
    [
        ("AveragePool", [], {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [0, 0, 1, 1]}),
        ("MaxPool", [], {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [0, 0, 1, 1], "dilations": [1, 1]}),
        ("Pad", [[0, 0, 1, 2, 0, 0, 3, 0]], {"mode": "reflect"}),
        ("Slice", [[1], [-1], [2], [2]], {}),
        ("Gather", [[2, 0]], {"axis": 1}),
        ("ReduceL2", [[2, 3]], {"keepdims": 0}),
        ("ReduceMean", [[-1, -2]], {"keepdims": 0}),
        ("HardSigmoid", [], {"alpha": 0.4}),
        ("Min", [0.3], {}),
        ("Clip", [-0.3], {}),
        *((kind, [], {}) for kind in ("Elu", "Selu", "LeakyRelu", "Mish", "Softplus", "GlobalMaxPool")),
    ],
)
def test_operators_follow_onnx_runtime(kind, constants, attributes):
    x = IMAGENET(PLANES)
    values = [np.float32(each) if isinstance(each, float) else each for each in constants]
    tensors = [numpy_helper.from_array(np.asarray(value), f"c{number}") for number, value in enumerate(values)]
    node = helper.make_node(kind, ["x", *(tensor.name for tensor in tensors)], ["y"], **attributes)
    ends = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, None)] for name in "xy")
    model = helper.make_model(
        helper.make_graph([node], "one", *ends, tensors), opset_imports=[helper.make_opsetid("", 20)], ir_version=9
    )
    (wanted,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x.numpy()})
    np.testing.assert_allclose(operators.OPERATORS[kind](x, *constants, **attributes), wanted, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    "text",
    [
        "rust\nleaf spot, angular\nhealthy\n",
        "\ufeffrust \r\n\r\nleaf spot, angular\r\nhealthy",
        "0 rust\n1 leaf spot, angular\n2 healthy\n",
        "# from the trainer\n3: healthy\n1: rust\n2: leaf spot, angular\n",
        'index,label\n0,rust\n1,"leaf spot, angular"\n2,healthy\n,\n',
        "Class name;ID\nhealthy;2\nrust;0\nleaf spot, angular;1\n",
        "sep=;\nOur classes\nphotos;id;label;note\n7;0.0;rust;x\n9;1.0;leaf\xa0spot, angular;\n8;2.0;healthy;y\n",
        'label\nrust\n"leaf spot, angular"\nhealthy\n',
        'rust, "leaf spot, angular", healthy',
        '["rust", "leaf spot, angular", "healthy"]',
        '{"healthy": 2, "rust": 0, "leaf spot, angular": 1}',
        '{"id2label": {"2": "healthy", "0": "rust", "1": "leaf spot, angular"}}',
    ],
)
def test_label_files(tmp_path, text):
    (tmp_path / "labels.txt").write_bytes(text.encode())
    assert read_labels(tmp_path / "labels.txt") == ["rust", "leaf spot, angular", "healthy"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a\nb\na", "twice"),
        ("0 a\n2 b", "no gap"),
        ("", "empty"),
        ("0,a,9\n1,b,9", "one column of names"),
        ('["a",', "JSON"),
    ],
)
def test_label_files_that_cannot_be_trusted(tmp_path, text, message):
    (tmp_path / "labels.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        read_labels(tmp_path / "labels.txt")


@given(st.permutations(range(12)))
def test_numbers_decide_the_order_of_labels(tmp_path_factory, order):
    path = tmp_path_factory.getbasetemp() / "numbered.txt"
    path.write_text("".join(f"{number}\tclass {number}\n" for number in order))
    assert read_labels(path) == [f"class {number}" for number in range(12)]


def test_class_folders_give_labels(leaves):
    assert read_labels(leaves) == LABELS
