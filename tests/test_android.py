"""What is made for a phone on the host: profiles, graphs, the runner and the app's folder."""

import ctypes
import hashlib
import json
import os
import re
import subprocess
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from edgebean import api
from edgebean.bundle.manifest import Trust
from edgebean.bundle.reading import Bundle, host_runner
from edgebean.compile import android, nnapi, preflight, qnn
from edgebean.compile.app_folder import app_files
from edgebean.compress.graph import DQ, GraphEditor, Q
from edgebean.device.android import runner
from edgebean.errors import InputError, QualityError
from edgebean.profiles import list_targets, load_profile
from edgebean.runtime.ort_runner import OrtRunner
from edgebean.runtime.preprocess import preprocess
from edgebean.runtime.trust import brightness_and_sharpness, probabilities_of, reason_to_reject
from edgebean.train.recipe import Recipe
from tests.fake_phone import FAKES, compiled

S865, S888, S8G3 = map(load_profile, ("snapdragon-865", "snapdragon-888", "snapdragon-8-gen-3"))
NOISE = np.random.default_rng(0).integers(0, 256, (700, 700, 3), np.uint8)
needs_qnn = pytest.mark.skipif(not qnn.is_installed(), reason="the qnn extra is not installed")


def test_each_chip_lists_what_it_has_and_an_impossible_profile_is_refused(tmp_path):
    assert {each.soc_model for each in list_targets() if "qnn" in each.providers} == {30, 35, 36, 43, 57, 69}
    assert (S865.providers, S8G3.providers) == (("nnapi", "cpu"), ("qnn", "cpu"))
    for lines, message in [
        ('backend = "android"\nproviders = ["qnn"]\nsoc_model = 21\nhtp = 68', "has no NPU"),
        ('backend = "android"\nproviders = ["qnn"]', "needs soc_model and htp"),
        ('backend = "tensorrt"\nproviders = ["nnapi"]', "has providers"),
        ('backend = "android"\nint8 = false', "without INT8"),
    ]:
        (tmp_path / "mine.toml").write_text(lines)
        with pytest.raises(InputError, match=message):
            load_profile(tmp_path / "mine.toml")


def test_each_graph_is_whole_on_integers_and_right_on_any_cpu(phone_bundle):
    opened = Bundle(phone_bundle)
    inputs, graphs = opened.read_array("reference/inputs.npy"), opened.target(S888.name).graphs
    assert [graph.provider for graph in graphs] == ["cpu", "qnn", "nnapi"]
    for graph in graphs:
        content = opened.read(graph.file)
        assert nnapi.strays(GraphEditor(content), S888) == qnn.strays(GraphEditor(content), S888) == []
        found = OrtRunner(content).run_each(inputs)
        assert (found.argmax(1) == opened.read_array("reference/android.npy").argmax(1)).all()


@needs_qnn
def test_qualcomms_compiler_takes_it_whole_and_its_simulator_agrees(phone_bundle):
    simulation = Bundle(phone_bundle).target(S888.name).simulation
    assert simulation["same_label"] == simulation["count"] == 18
    assert simulation["accuracy"] > 0.8
    assert "simulator" in simulation["summary"]
    assert b"EPContext" in (phone_bundle / S888.name / "model.qnn.context.onnx").read_bytes()


def test_the_lint_names_what_nnapi_would_leave_on_the_cpu(phone_bundle):
    def strays(change):
        graph = GraphEditor((phone_bundle / S888.name / "model.nnapi.onnx").read_bytes())
        change(graph, graph.of_kind("Gemm")[0], graph.of_kind("AveragePool")[0])
        return nnapi.strays(graph, S888)

    def rescale_the_pool(graph, gemm, pool):
        graph.only_reader(pool.output[0], Q).input[1] = graph.constant(np.float32(7))

    def pool_globally(graph, gemm, pool):
        pool.op_type = "GlobalAveragePool"
        del pool.attribute[:]

    def scale_each_class(graph, gemm, pool):
        weights = graph.add(DQ, [graph.producer(gemm.input[1]).input[0], "scales", "zeros"], axis=0)
        graph.constants |= {"scales": np.ones(3, np.float32), "zeros": np.zeros(3, np.int8)}
        gemm.input[1] = weights

    def skip_a_quantizer(graph, gemm, pool):
        graph.readers(graph.readers(graph.readers(pool.output[0])[0].output[0])[0].output[0])[0].input[0] = pool.output[
            0
        ]

    assert strays(rescale_the_pool) == ["AveragePool that changes the scale"]
    assert strays(pool_globally) == ["GlobalAveragePool"]
    assert strays(scale_each_class) == ["Gemm with a scale for each channel"]
    assert strays(skip_a_quantizer) == ["AveragePool in float", "Reshape in float"]


@pytest.fixture
def untrained(monkeypatch):
    monkeypatch.setattr(preflight, "_untrained_graph", cache(preflight._untrained_graph))
    return lambda backbone, **keys: preflight._untrained_graph(Recipe(backbone=backbone, size=32, **keys))


@pytest.mark.parametrize(("backbone", "stages"), [("resnet10t", 2), ("mobilenetv3_small_100", 2)])
def test_max_pools_hard_swish_and_gates_run_whole_with_the_same_answers(untrained, backbone, stages):
    source = untrained(backbone, stages=stages, head_width=8)
    graphs, left_out = android.graphs_for(source, S888)
    assert (list(graphs), left_out) == (["cpu", "qnn", "nnapi"], {})
    for_nnapi = GraphEditor(graphs["nnapi"])
    assert all(for_nnapi.producer(pool.input[0], Q) for pool in for_nnapi.of_kind("MaxPool"))
    expected = host_runner(source, "android").run(NOISE[:32, :32])
    for graph in graphs.values():
        assert host_runner(graph, "android").run(NOISE[:32, :32]) == pytest.approx(
            expected, abs=float(np.ptp(expected)) / 10
        )


def test_a_backbone_that_cannot_run_whole_is_refused_before_training(untrained, tmp_path, caplog):
    recipe = {"backbone": "efficientnet_b0", "stages": 1, "size": 32}
    with pytest.raises(InputError, match=r"NNAPI would leave on the CPU: \d+ x Sigmoid[\s\S]*activation=relu"):
        api.build(tmp_path / "no photos", tmp_path / "beans", targets=[S865.name], **recipe)
    preflight.require_backbone_fits(Recipe(**recipe, activation="relu"), [S865])
    assert not caplog.records
    preflight.require_backbone_fits(Recipe(**recipe), [S888])
    assert "other providers" in caplog.text


@needs_qnn
def test_a_vit_compiles_for_an_npu_with_fp16_and_the_compiler_is_the_last_judge(untrained):
    source = untrained("test_vit")
    assert set(android.graphs_for(source, S888)[1]) == {"qnn", "nnapi"}
    graph = android.graphs_for(source, S8G3)[0]["qnn"]
    expected = host_runner(source, "android").run(NOISE[:32, :32])
    simulated = qnn.compile_and_simulate(graph, S8G3, NOISE[None, :32, :32]).logits[0]
    assert simulated == pytest.approx(expected, abs=float(np.ptp(expected)) / 5)
    foreign = GraphEditor(graph)
    foreign.append_to_output("Hardmax")
    assert qnn.strays(foreign, S8G3) == ["Hardmax"]
    with pytest.raises(QualityError, match="does not take this graph whole"):
        qnn.compile_and_simulate(foreign.to_bytes(), S8G3, NOISE[None, :32, :32])


@pytest.mark.skipif(not runner.can_build(), reason="the android extra is not installed")
def test_the_runner_links_for_android(tmp_path):
    (tmp_path / "runner").write_bytes(runner.android_runner())
    elf = subprocess.check_output(["readelf", "-hldW", "--dyn-syms", tmp_path / "runner"], text=True)
    for fact in (r"Class:\s+ELF64", r"Machine:\s+AArch64", r"Flags: NOW PIE", r"interpreter: /system/bin/linker64"):
        assert re.search(fact, elf)
    assert re.findall(r"NEEDED.*\[(.*)\]", elf) == ["libc.so", "libdl.so"]
    assert set(re.findall(r"LOAD .* (0x\w+)", elf)) == {"0x4000"}
    # Each has been in Android's C library since its first 64-bit release.
    assert set(re.findall(r"UND (\w+)", elf)) <= {
        *("__libc_init", "_exit", "alarm", "atoi", "clock_gettime", "dlerror", "dlopen", "dlsym", "dup", "dup2"),
        *("fclose", "fdopen", "fflush", "fgets", "fileno", "flock", "fopen", "fprintf", "fread", "free", "fseek"),
        *("ftell", "fwrite", "memcpy", "memset", "nanosleep", "realloc", "snprintf", "sscanf", "strcmp"),
    }


class Picture(ctypes.Structure):
    _fields_ = (("rgb", ctypes.c_char_p), ("width", ctypes.c_int), ("height", ctypes.c_int), ("row", ctypes.c_size_t))


@pytest.fixture(scope="module")
def native(tmp_path_factory):
    path = tmp_path_factory.mktemp("native") / "preprocess.so"
    path.write_bytes(compiled(*runner.OPTIONS, "-shared", "-fPIC", runner.SOURCES / "preprocess.c"))
    return ctypes.CDLL(path)


@given(st.integers(1, 700), st.integers(1, 700), st.integers(8, 72), st.sampled_from([None, 0.875, 1.0]))
def test_the_runner_preprocesses_byte_for_byte_as_the_host(native, width, height, size, crop):
    picture = np.ascontiguousarray(NOISE[:height, :width])
    scratch, pixels = map(ctypes.create_string_buffer, (native.scratch_bytes(size), 3 * size * size))
    native.preprocess(
        Picture(picture.tobytes(), width, height, 3 * width), size, ctypes.c_double(crop or 0), scratch, pixels
    )
    assert pixels.raw == preprocess(picture, size, crop=crop).tobytes()


def test_the_kotlin_gives_the_hosts_pixels_labels_and_flags(phone_bundle, new_leaves, tmp_path):
    if not os.environ.get("EDGEBEAN_TEST_KOTLIN"):
        pytest.skip("EDGEBEAN_TEST_KOTLIN does not name a Kotlin installation; .ci/run fetches one")
    opened = Bundle(phone_bundle)
    labels = opened.manifest.labels = ['<b>"${x}\\f\f*/', "=1+1", "ñ🌿"]
    limits = {"least_confidence": 0.6, "least_brightness": 20, "least_sharpness": 0.05, "reject_label": "=1+1"}
    opened.manifest.trust["android"] = trust = Trust(temperature=1.5, **limits)
    files = {name: opened.read(name) for name in opened.manifest.files if name.startswith(S888.name)}
    for name, content in app_files(opened, S888, files).items():
        (tmp_path / Path(name).name).write_bytes(content)
    assert json.loads((tmp_path / "labels.json").read_text()) == labels
    test = json.loads((tmp_path / "test.json").read_text())

    leaf = np.asarray(Image.open(min(new_leaves.glob("rust/*"))))
    cases = [
        (np.asarray(Image.open(tmp_path / "test.png")), 0, test["logits"]),
        (NOISE[:431, :690], 0, [9, 0, 0]),
        (NOISE[:37, :29], 0, [0, 0, 9]),
        (NOISE[:333, :500], 0.875, [0, 9, 0]),
        (leaf // 12, 0, [9, 0, 0]),
        (np.tile(np.arange(200, dtype=np.uint8)[:, None, None], (1, 90, 3)), 0, [9, 0, 0]),
        (NOISE[:96, :96], 0, [0.2, 0, 0]),
    ]
    for number, (picture, _, _) in enumerate(cases):
        cv2.imwrite(tmp_path / f"{number}.png", picture[..., ::-1])
    lines = ["\t".join(map(str, [f"{number}.png", crop, *logits])) for number, (_, crop, logits) in enumerate(cases)]
    kotlin = Path(os.environ["EDGEBEAN_TEST_KOTLIN"])
    options = {"cwd": tmp_path, "env": os.environ | {"JAVA_OPTS": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Xmx1g"}}
    subprocess.run(
        [kotlin / "libexec/kotlin/bin/kotlinc", "-nowarn", tmp_path, FAKES / "kotlin", "-d", "out"],
        check=True,
        **options,
    )
    said = subprocess.check_output(
        [kotlin / "libexec/kotlin/bin/kotlin", "-cp", "out", "MainKt"], input="\n".join(lines), text=True, **options
    )

    answers = [line.split() for line in said.splitlines()]
    assert answers[0][:3] == [test["pixels_sha256"], test["label"].encode().hex(), test["rejected"] or "null"]
    assert [answer[2] for answer in answers[1:]] == ["null", "null", "unrelated", "dark", "blurred", "unsure"]
    for (picture, crop, logits), (digest, label, rejected, *numbers) in zip(cases, answers, strict=True):
        pixels = preprocess(picture, opened.manifest.preprocessing.size, crop=crop)
        confidence = probabilities_of(np.float32(logits), trust.model_dump()).max()
        assert digest == hashlib.sha256(pixels.tobytes()).hexdigest()
        assert bytes.fromhex(label).decode() == (wanted := labels[np.argmax(logits)])
        assert rejected == (reason_to_reject(pixels, wanted, confidence, trust.model_dump()) or "null")
        assert list(map(float, numbers)) == pytest.approx([confidence, *brightness_and_sharpness(pixels)], rel=1e-5)
