import base64
import json
import re
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn.metrics import precision_recall_fscore_support

from edgebean import api
from edgebean.bundle.reading import Bundle
from edgebean.compress.schemes import SCHEMES, Scheme
from edgebean.errors import InputError, QualityError
from edgebean.evaluate.gate import reasons_against
from edgebean.metrics import score
from edgebean.statistics import paired_loss, wilson_interval
from tests.helpers import TINY, contents, edgebean


@given(st.integers(0, 300), st.integers(1, 300))
def test_statistics_match_scipy(right, wrong):
    exact = binomtest(right, right + wrong, alternative="less")
    assert wilson_interval(right, right + wrong) == pytest.approx(
        tuple(binomtest(right, right + wrong).proportion_ci(method="wilson")), abs=1e-9
    )
    before = np.array([True] * wrong + [False] * right)
    assert paired_loss(before, ~before) == (wrong, right, pytest.approx(exact.pvalue))


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1, max_size=50))
def test_class_figures_match_scikit_learn(pairs):
    truth, predicted = np.array(pairs).T
    ours = [[row.precision, row.recall, row.f1, row.count] for row in score("abcd", truth, predicted).classes.values()]
    theirs = precision_recall_fscore_support(truth, predicted, labels=range(4), zero_division=np.nan)
    np.testing.assert_allclose(np.array(ours, float).T, theirs)


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1, max_size=50))
def test_averages_match_scikit_learn(pairs):
    truth, predicted = np.array(pairs).T
    for name, ours in score("abcd", truth, predicted).averages.items():
        theirs = precision_recall_fscore_support(
            truth, predicted, labels=np.unique(truth), average=name, zero_division=0
        )
        assert (ours.precision, ours.recall, ours.f1) == pytest.approx(theirs[:3])


def test_the_gate_allows_chance_and_sees_a_rare_class_vanish():
    truth = np.array([0] * 990 + [1] * 10)
    unlucky = np.concatenate([[1, 1, 1], truth[3:]])
    assert not reasons_against("file", ["common", "rare"], truth, truth, unlucky)
    (reason,) = reasons_against("file", ["common", "rare"], truth, truth, np.zeros_like(truth))
    assert '0 of 10 "rare"' in reason


def test_evaluate_scores_the_shipped_file_as_predict_does(own_bundle, new_leaves):
    result = json.loads(edgebean("evaluate", own_bundle, new_leaves, "--json", "--epsilon", "32/255").stdout)
    right = [answer.label in answer.path for answer in api.predict(own_bundle, new_leaves)]
    assert (result["count"], result["accuracy"]) == (30, pytest.approx(np.mean(right)))
    assert result["accuracy"] > 0.85
    assert result["sha256"] == Bundle(own_bundle).manifest.files["cpu/model.onnx"]
    assert [model["name"] for model in result["beside"]] == ["Float", "INT8, calibration only"]
    robust = {row["attack"]: row["accuracy"] for row in result["robust"]}
    assert robust["worst"] <= robust["pgd-20"] < 0.1


def test_photos_that_shaped_the_model_are_not_scored(own_bundle, leaves):
    assert api.evaluate(own_bundle, leaves).count == 18


def test_a_class_that_the_model_lacks_is_named(own_bundle, own_leaves):
    (own_leaves / "rust").rename(own_leaves / "Rust")
    with pytest.raises(InputError, match='"Rust", which the model lacks'):
        api.evaluate(own_bundle, own_leaves)


def test_a_build_that_int8_ruins_fails_and_keeps_the_earlier_bundle(own_bundle, leaves, monkeypatch):
    monkeypatch.setitem(SCHEMES, "cpu", Scheme(weight_bits=2))
    before = contents(own_bundle)
    with pytest.raises(QualityError, match=r"clearly worse(.|\n)*photos right"):
        api.build(
            leaves, own_bundle, start_from=shutil.copytree(own_bundle, own_bundle.parent / "old"), ptq=True, epochs=3
        )
    assert before.items() <= contents(own_bundle).items()
    assert "do not ship" in (own_bundle / ".unfinished/report.html").read_text()


def test_labels_stay_text_in_the_report(own_leaves, tmp_path):
    (own_leaves / "rust").rename(own_leaves / "<b>$x_{$")
    api.build(own_leaves, tmp_path / "out", ptq=True, **TINY)
    page = (tmp_path / "out/report.html").read_text()
    assert "<b>" not in page
    assert "&lt;b&gt;$x_{$" in page
    assert "synthetic" in page
    drawings = [base64.b64decode(each) for each in re.findall(r"svg\+xml;base64,([^\"]+)", page)]
    assert sum("<b>$x_{$" in "".join(ElementTree.fromstring(each).itertext()) for each in drawings) >= 3
