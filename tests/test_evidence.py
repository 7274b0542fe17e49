"""What `evaluate` adds to the accuracy: confidence, maps, the field, the advice and the report."""

import base64
import json
import re
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch.utils.flop_counter import FlopCounterMode

from edgebean import api
from edgebean.bundle.manifest import REPORT, Trust
from edgebean.bundle.reading import Bundle
from edgebean.bundle.writing import edit
from edgebean.cli import render
from edgebean.data.corruptions import TRAINED_ON, corrupted_scenes
from edgebean.data.decode import read_photo
from edgebean.errors import InputError
from edgebean.evaluate import confidence
from edgebean.evaluate.advice import advise
from edgebean.evaluate.effort import USUAL_WEIGHT, effort_for, weight_of
from edgebean.evaluate.field import seen_in_training
from edgebean.evaluate.maps import heat_map
from edgebean.evaluate.results import Evaluation
from edgebean.evaluate.subject import Subject
from edgebean.metrics import score
from edgebean.report.evaluation import evaluation_page
from edgebean.runtime.files import sha256_of
from edgebean.runtime.preprocess import softmax

SECRET = "Makumbi farm"
LATER_KEYS = ("advice", "sampled", "calibration", "ranking", "rejection", "examples", "field", "masked_gradients")


@pytest.fixture(scope="module")
def evaluated(bundle, new_leaves, tmp_path_factory):
    """Photos with a place in their metadata, two of them under a wrong label, and a model that flags the dark."""
    root = tmp_path_factory.mktemp("evidence")
    path, leaves = shutil.copytree(bundle, root / "beans"), shutil.copytree(new_leaves, root / "leaves")
    exif = Image.Exif()
    exif.get_ifd(0x8825)[18] = SECRET
    for photo in leaves.rglob("*.jpg"):
        Image.fromarray(read_photo(photo)).save(photo, exif=exif, comment=SECRET, quality=95)
    for number, photo in enumerate(sorted((leaves / "rust").glob("*.jpg"))[:2]):
        photo.rename(leaves / "healthy" / f"<i>misplaced{number}.jpg")
    (root / "others").mkdir()
    for level in (5, 10, 15, 200):
        Image.new("RGB", (64, 64), (level, level, level)).save(root / "others" / f"{level}.png")
    with edit(path) as draft:
        draft.manifest.trust["cpu"] = Trust(temperature=0.5, least_brightness=30, least_confidence=0.9)
        draft.manifest.recipe["field"] = 0.5
    result = api.evaluate(path, leaves, unrelated=root / "others", sample=4)
    return SimpleNamespace(bundle=path, leaves=leaves, others=root / "others", result=result)


def test_confidence_and_flags_are_those_of_predict(evaluated):
    result, answers = evaluated.result, list(api.predict(evaluated.bundle, evaluated.leaves))
    assert result.count == result.rejection.leaves.count == 30
    assert result.rejection.leaves.share == pytest.approx(np.mean([bool(each.rejected) for each in answers]))
    others = [each.rejected for each in api.predict(evaluated.bundle, evaluated.others)]
    assert result.rejection.unrelated.by_reason["dark"] == 3
    assert result.rejection.unrelated.share == np.mean(list(map(bool, others)))
    mean_confidence = sum(row.count * row.confidence for row in result.calibration.bins) / 30
    assert mean_confidence == pytest.approx(np.mean([each.confidence for each in answers]))


def test_the_field_figures_are_those_of_predict(evaluated):
    classifier, field = api.Classifier(evaluated.bundle), evaluated.result.field
    right, flagged = [], []
    for photo in sorted(evaluated.leaves.rglob("*.jpg"), key=sha256_of)[:4]:
        answers = list(map(classifier.predict, corrupted_scenes(read_photo(photo), int(sha256_of(photo)[:16], 16))))
        right.append([each.label == photo.parent.name for each in answers])
        flagged.append([bool(each.rejected) for each in answers])
    assert [row.accuracy for row in field.corruptions] == np.mean(right, 0).reshape(8, 5).tolist()
    assert [row.flagged for row in field.corruptions] == np.mean(flagged, 0).reshape(8, 5).tolist()
    kept_out = [row.accuracy for row in field.corruptions if row.name not in TRAINED_ON]
    assert field.accuracy["kept_out"] == pytest.approx(np.mean(kept_out))
    assert seen_in_training({"field": 0, "augment": ["crop", "blur"]}) == {"defocus", "motion blur"}


def test_the_curve_runs_to_a_twentieth_and_the_sample_is_stated(evaluated):
    for model in (evaluated.result, evaluated.result.beside[0]):
        assert list(model.headline) == ["fgsm", "pgd-20", "apgd-20", "square-30", "worst"]
        worst = {row.epsilon: row.accuracy for row in model.robust if row.attack == "worst"}
        assert list(worst) == [1 / 255, 2 / 255, 4 / 255, 8 / 255, 0.05]
        assert all(row.count == 4 and row.accuracy >= worst[row.epsilon] for row in model.robust)
    assert "Of the 30 photos, the attacks took 4 and the corruptions took 4" in evaluated.result.sampled[0]


def test_the_worst_mistakes_come_first(evaluated):
    order = [(each.label == each.predicted, -each.confidence) for each in evaluated.result.examples]
    mistakes = evaluated.result.count - evaluated.result.correct
    assert order[:mistakes] == sorted(order)[:mistakes]
    assert sum("misplaced" in each.name for each in evaluated.result.examples[:mistakes]) == 2


def test_the_report_stands_alone_and_holds_no_metadata(evaluated):
    page = (evaluated.bundle / REPORT).read_text()
    assert re.search(r"</h1>\s*<div class=\"verdict \w+\">\s*<h2>cpu: ship with care", page)
    assert all(address.startswith("data:image/") for address in re.findall(r'(?:src|href)="([^"]*)', page))
    assert "<i>" not in page
    assert "&lt;i&gt;misplaced" in page
    pictures = [base64.b64decode(each) for each in re.findall(r'jpeg;base64,([^"]+)', page)]
    assert len(pictures) == 24
    assert SECRET.encode() in next(evaluated.leaves.rglob("*.jpg")).read_bytes()
    for content in (page.encode(), (evaluated.bundle / "manifest.json").read_bytes(), *pictures):
        assert not any(secret.encode() in content for secret in (SECRET, "Exif\0", str(evaluated.leaves)))


def test_figures_stored_without_the_later_parts_still_make_a_report(evaluated, capsys):
    stored = json.loads(evaluated.result.model_dump_json())
    for figures in (stored, *stored["beside"]):
        for key in LATER_KEYS:
            figures.pop(key, None)
        figures["robust"] = [row for row in figures["robust"] if row["epsilon"] == 4 / 255]
    older = Evaluation.model_validate(stored)
    assert "worst case at ε = 4/255" in evaluation_page(Bundle(evaluated.bundle).manifest, [older])
    render.evaluations([older, evaluated.result], evaluated.bundle)
    assert "Unrelated rejected" in capsys.readouterr().out


def test_a_model_with_no_history_is_evaluated(own_bundle, new_leaves):
    with edit(own_bundle) as draft:
        draft.manifest.training = draft.manifest.data = None
    result = api.evaluate(own_bundle, new_leaves, sample=2, epsilon=0.0078)
    assert {row.epsilon for row in result.robust} == {2 / 255}
    assert list(result.field.accuracy) == ["all"]
    manifest = Bundle(own_bundle).manifest.model_copy(update={"imported": {"source": "<a>.onnx"}})
    page = evaluation_page(manifest, [result])
    assert all(text in page for text in ("Training unknown", "&lt;a&gt;.onnx"))


def test_bad_options_are_refused_before_any_work(evaluated, leaves):
    with pytest.raises(InputError, match="--sample 128"):
        api.evaluate(evaluated.bundle, evaluated.leaves, sample=0)
    with pytest.raises(InputError, match="has no photo that the model has not seen"):
        trained = Bundle(evaluated.bundle).read("photos.json").decode()
        seen = next(photo for photo in leaves.rglob("*.jpg") if f'"{sha256_of(photo)}":"train"' in trained)
        (folder := evaluated.bundle.parent / "seen").mkdir()
        shutil.copy(seen, folder)
        api.evaluate(evaluated.bundle, evaluated.leaves, unrelated=folder)


def test_the_advice_follows_the_figures(evaluated):
    def advice(predicted, **changes):
        figures = score(["healthy", "rust"], np.repeat([0, 1], 100), np.array(predicted))
        robust = [row.model_copy(update={"accuracy": 0.9}) for row in evaluated.result.robust]
        sound = {"synthetic": False, "field": None, "calibration": None, "rejection": None, "masked_gradients": []}
        return advise(evaluated.result.model_copy(update={**dict(figures), **sound, "robust": robust, **changes}))

    perfect = [0] * 100 + [1] * 100
    assert advice(perfect).model_dump() == {"answer": "ship", "why": []}
    assert advice([0] * 130 + [1] * 70).why == ['It finds only 70% of "rust".']
    assert advice(perfect, masked_gradients=["A sign."]).answer == "ship with care"
    assert advice([0] * 200).answer == advice(perfect, reasons=["Worse."]).answer == "do not ship"


def test_calibration_error_is_small_only_at_the_true_temperature():
    random = np.random.default_rng(0)
    logits = random.normal(0, 6, (20_000, 4))
    truth = random.multinomial(1, softmax(logits / 3)).argmax(1)
    figures = confidence.calibration(logits, truth, 3)
    assert figures.error < 0.015
    overconfidence = softmax(logits).max(1).mean() - np.mean(logits.argmax(1) == truth)
    assert figures.error_without_temperature == pytest.approx(overconfidence, abs=0.002)


def test_many_classes_keep_every_area_and_only_the_weakest_curves():
    random, truth = np.random.default_rng(0), np.arange(4000) % 40
    logits = random.normal(size=(4000, 41)) + np.eye(41)[truth] * np.where(truth < 6, 1, 4)[:, None]
    rows = confidence.ranking(list(map(str, range(41))), softmax(logits), truth)
    assert (len(rows), [label for label, row in rows.items() if row.roc]) == (40, list("012345"))
    false_alarms, recall = np.transpose(rows["0"].roc)
    assert len(recall) <= confidence.MOST_POINTS
    assert np.trapezoid(recall, false_alarms) == pytest.approx(rows["0"].roc_area, abs=0.01)
    assert confidence.ranking("ab", softmax(logits[:3, :2]), np.zeros(3, int)) == {}


def test_each_map_points_at_the_patch_that_decides():
    pixels = np.zeros((40, 40, 3), np.uint8)
    pixels[8:16, 24:32] = 255
    torch.manual_seed(0)
    cnn = torch.nn.Sequential(
        torch.nn.Conv2d(3, 2, 8, 8), torch.nn.ReLU(), torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten()
    ).requires_grad_(False)
    cnn[0].weight.fill_(1)
    vit = timm.models.VisionTransformer(40, 8, embed_dim=4, depth=2, num_heads=1).eval().requires_grad_(False)
    vit.patch_embed.proj.weight.zero_()[0] = 1
    for block in vit.blocks:
        block.attn.fused_attn = False
        # Every query asks for the one feature that a bright patch has.
        block.attn.qkv.weight.zero_()[4, 0] = block.attn.qkv.bias[0] = 3
    vit.pos_embed.zero_(), vit.cls_token.zero_(), vit.patch_embed.proj.bias.zero_()
    batch = torch.from_numpy(pixels / 255).float().permute(2, 0, 1)[None]
    maps = dict(heat_map(network, batch, 0) for network in (cnn, vit))
    assert list(maps) == ["Grad-CAM", "attention"]
    assert [np.unravel_index(heat.argmax(), heat.shape) for heat in maps.values()] == [(1, 3)] * 2


def test_the_weight_of_a_graph_counts_its_multiplications(bundle, monkeypatch):
    monkeypatch.setattr("edgebean.evaluate.effort.ACTIVATION_COST", 0)
    subject = Subject(opened := Bundle(bundle), "graphs/float.onnx", "float")
    size, twin = opened.manifest.preprocessing.size, subject.twin
    with FlopCounterMode(display=False) as counter:
        twin(torch.zeros(1, 3, size, size, device=subject.device))
    assert weight_of(opened.read(subject.file), np.zeros((size, size, 3), np.uint8)) == counter.get_total_flops() / 2


@given(st.floats(5, 12), st.booleans())
def test_the_work_is_bounded_for_any_model(power, thorough):
    effort, heaviness = effort_for(10**power, thorough, None), 10**power / USUAL_WEIGHT
    assert effort.attacked * effort.attacks.cost * heaviness <= (512 if thorough else 64)
    assert effort.corrupted * heaviness <= (768 if thorough else 96)
    assert effort_for(10**power, thorough, 7).attacked == 7
