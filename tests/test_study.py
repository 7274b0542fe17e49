import json
import threading
from collections import Counter

import numpy as np
import optuna
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from typer.testing import CliRunner

from edgebean import api
from edgebean.cli import app
from edgebean.data.dataset import load_dataset
from edgebean.data.synthetic import draw_dataset
from edgebean.errors import InputError
from edgebean.evaluate.significance import corrected_t_test, holm, sign_test
from edgebean.evaluate.studies import Run
from edgebean.train.recipe import load_recipe
from edgebean.workflows.study import folder as study_folder
from edgebean.workflows.study.folder import StudyFolder
from edgebean.workflows.study.folds import _deal, make_folds
from edgebean.workflows.study.grid import paper_grid, points_of
from edgebean.workflows.study.pairs import contenders_of
from tests.helpers import TINY, as_options, contents

QUICK = {**TINY, "stages": 1, "size": 32, "epochs": 1}


def run(*arguments):
    done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


def answers(recipe, split, wrong):
    photos = sorted(split.scored, key=lambda photo: photo.digest)
    truth = split.dataset.classes_of(photos).tolist()
    return Run(
        recipe=recipe.model_dump(),
        labels=split.dataset.labels,
        photos=[photo.digest for photo in photos],
        truth=truth,
        predicted=[(each + (place < wrong)) % 3 for place, each in enumerate(truth)],
        withstood=[place >= wrong for place in range(len(truth))][: split.attacked_photos],
        kept_epoch=1,
    )


class Trainings(list):
    """In place of training: a dropout of 0.2 gets every photo right, and any other misses some."""

    def before(self, recipe):
        pass

    def __call__(self, recipe, split, checkpoints):
        self.before(recipe)
        self.append(recipe)
        return answers(recipe, split, round(10 * abs(recipe.dropout - 0.2)))


@pytest.fixture
def trainings(monkeypatch):
    monkeypatch.setattr(study_folder, "_train_and_score", fake := Trainings())
    monkeypatch.setattr("edgebean.workflows.study.commands.study_page", lambda result: "")
    return fake


def test_folds_train_for_real_and_resume(new_leaves, tmp_path, monkeypatch):
    out = tmp_path / "study"
    result = json.loads(run("study", "folds", new_leaves, "--out", out, "--folds", 2, "--json", *as_options(QUICK)))
    accuracy = result["figures"]["accuracy"]
    assert accuracy["mean"] == pytest.approx(np.mean(accuracy["values"]))
    assert accuracy["sd"] == pytest.approx(np.std(accuracy["values"], ddof=1))
    assert result["figures"]["robust"]["mean"] <= accuracy["mean"]
    assert result["pooled"]["count"] == 24 and result["format_version"] == 1
    assert json.loads((out / "folds.json").read_text()) == result
    assert "SYNTHETIC" in (out / "folds.html").read_text() and not any((out / "unfinished").iterdir())

    monkeypatch.setattr(study_folder, "train_network", None)
    assert api.cross_validate(new_leaves, out, folds=2, **QUICK).model_dump(mode="json") == result


def test_folds_are_stratified_and_keep_likes_together_and_the_test_split_out(own_leaves, tmp_path):
    data = tmp_path / "data"
    draw_dataset(data / "test", 2, seed=2, side=160)
    own_leaves.rename(data / "train")
    rust, healthy = (sorted((data / "train" / name).iterdir()) for name in ("rust", "healthy"))
    for photo in [*rust[:2], healthy[0]]:
        photo.rename(photo.with_name(f"capture-20270101T000000Z-abcdef-{photo.parent.name}-{photo.name}"))
    for photo in rust[3:6]:
        Image.open(photo).save(photo.with_name(f"again-{photo.name}"), quality=70)
    dataset = load_dataset([data], 48, 0)
    splits, _ = make_folds(dataset, 5, 0)

    def scenes(photos):
        return {photo.capture or (photo.label, photo.path.name.removeprefix("again-")) for photo in photos}

    pool = scenes(photo for photo in dataset.photos if photo.split != "test")
    assert sum(len(scenes(split.scored)) for split in splits) == len(pool) == 28
    assert sum(len(split.scored) for split in splits) == 30
    for split in splits:
        assert scenes(split.dataset.photos) == pool - scenes(split.scored)
        assert Counter(photo.label for photo in split.scored)["angular_spot"] == 2
        for side in (split.scored, split.dataset.split("train"), split.dataset.split("val")):
            assert {photo.label for photo in side} == set(dataset.labels)
    assert [split.key for split in make_folds(dataset, 5, 0)[0]] == [split.key for split in splits]
    assert make_folds(dataset, 5, 1)[0][0].key != splits[0].key


@given(st.lists(st.integers(1, 30), min_size=5, max_size=40), st.integers(2, 5))
def test_every_fold_gets_its_share_of_a_class(sizes, count):
    places = _deal([{number: [None] * size for number, size in enumerate(sizes)}], count, np.random.default_rng(0))
    totals = np.bincount([places[number] for number in range(len(sizes))], sizes, count)
    assert totals.min() > 0 and np.ptp(totals) <= max(sizes)


def test_too_few_photos_for_the_folds(new_leaves, tmp_path):
    with pytest.raises(InputError, match=r"(?s)too few photos for 9 folds: 8 outside the test split.*--folds 8"):
        api.cross_validate(new_leaves, tmp_path / "study", folds=9, **QUICK)
    assert not (tmp_path / "study").exists()


def test_a_failed_fold_keeps_the_finished_ones(new_leaves, tmp_path, trainings):
    def fail_third(recipe):
        if len(trainings) == 2:
            raise InputError("Out of memory.")

    trainings.before = fail_third
    with pytest.raises(InputError, match=r"fold 3/4: Out of memory.\nFinished folds are kept"):
        api.cross_validate(new_leaves, tmp_path, folds=4, **QUICK)
    del trainings.before
    api.cross_validate(new_leaves, tmp_path, folds=4, **QUICK)
    assert len(trainings) == 4


def test_a_grid_goes_on_past_a_nan_loss_and_writes_the_best_recipe(new_leaves, tmp_path):
    options = {**QUICK, "epochs": 2}
    text = run(
        "study", "grid", new_leaves, "--out", tmp_path, "--vary", "learning_rate=1e30,0.001", *as_options(options)
    )
    assert "failed" in text and "not a number" in text and "learning_rate = 0.001" in text
    assert load_recipe(tmp_path / "best.toml", {}) == load_recipe(None, {**options, "learning_rate": 0.001})
    assert "<img" in (tmp_path / "grid.html").read_text()


def trials_in(folder):
    storage = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend(str(folder / "optuna.log")))
    return optuna.load_study(study_name=None, storage=storage).trials


def test_an_interrupted_grid_returns_to_its_point(new_leaves, tmp_path, trainings):
    def interrupt(recipe):
        if recipe.dropout == 0.2:
            raise KeyboardInterrupt

    grid = {"dropout": [0.4, 0.2, 0.1, "0.10"], "augment": [["crop", "flip"]]}
    trainings.before = interrupt
    with pytest.raises(KeyboardInterrupt):
        api.grid_search(new_leaves, tmp_path, grid=grid, **QUICK)
    del trainings.before
    for _ in range(2):
        result = api.grid_search(new_leaves, tmp_path, grid=grid, **QUICK)
    assert [recipe.dropout for recipe in trainings] == [0.4, 0.2, 0.1]
    assert [point.values["dropout"] for point in result.points] == [0.2, 0.1, 0.4]
    assert [trial.state.name for trial in trials_in(tmp_path)] == ["COMPLETE", "FAIL", "COMPLETE", "COMPLETE"]
    assert load_recipe(tmp_path / "best.toml", {}).augment == ("crop", "flip")


def test_workers_share_a_grid_and_train_no_point_twice(new_leaves, tmp_path, trainings):
    together, results = threading.Barrier(2, timeout=60), []
    # Each training waits for one in the other worker, so neither can have done them all.
    trainings.before = lambda recipe: together.wait()

    def work():
        results.append(api.grid_search(new_leaves, tmp_path, grid={"dropout": [0, 0.1, 0.2, 0.3]}, **QUICK))

    workers = [threading.Thread(target=work) for _ in range(2)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert results[0] == results[1] and results[0].best_recipe["dropout"] == 0.2
    assert len(trainings) == len(trials_in(tmp_path)) == 4


def test_the_default_grid_is_the_papers():
    assert len(points_of(paper_grid(load_recipe(None, {"backbone": "vit_tiny_patch16_224"})))) == 18
    assert set(paper_grid(load_recipe(None, {}))) == {"learning_rate", "dropout"}


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        ("cross_validate", {"folds": 1}, "between 2 and"),
        ("grid_search", {"grid": {"dropuot": [0]}}, 'closest is "dropout"'),
        ("grid_search", {"grid": {"dropout": 0.1}}, "no list of values"),
        ("grid_search", {"grid": {"dropout": [0.1, 7]}}, "dropout = 7 does not fit"),
        ("grid_search", {"grid": {"seed": list(range(40)), "patience": list(range(40))}}, "1,600 points"),
        ("grid_search", {"grid": {"epochs": [1]}, "epochs": 2}, "both set and varied"),
        ("grid_search", {"by": "F-1"}, 'closest is "f1"'),
        ("compare", {"recipes": ["plain", "plain"]}, "two or more different"),
        ("compare", {"recipes": ["plain", "default"], "split": "test"}, "Leave out --split"),
    ],
)
def test_bad_requests_are_refused_before_any_photo_is_read(tmp_path, function, arguments, message):
    with pytest.raises(InputError, match=message):
        getattr(api, function)(tmp_path / "no data", tmp_path / "study", **arguments)


def test_a_folder_of_something_else_or_of_a_newer_format_is_left_alone(tmp_path):
    (tmp_path / "best.toml").write_text("mine")
    with pytest.raises(InputError, match="holds something else"):
        StudyFolder(tmp_path)
    (tmp_path / "study.json").write_text('{"format_version": 2}')
    with pytest.raises(InputError, match="Upgrade edgebean"):
        StudyFolder(tmp_path)
    assert contents(tmp_path)["best.toml"] == b"mine"


def test_recipes_are_compared_on_the_same_folds_whatever_their_size(leaves, tmp_path, trainings):
    recipes = {"first": "dropout = 0.2", "worse": "dropout = 0.6\nsize = 64", "same": "dropout = 0.2\nseed = 1"}
    for name, text in recipes.items():
        (tmp_path / name).write_text(text if "size" in text else f"{text}\nsize = 48")
    api.cross_validate(leaves, tmp_path / "study", recipe=tmp_path / "first")
    _, worse, same = api.compare(leaves, tmp_path / "study", recipes=[tmp_path / name for name in recipes]).contenders
    assert len(trainings) == 15
    loss = worse.differences["accuracy"]
    assert (loss.verdict, loss.gained, loss.lost) == ("worse", 0, 20) and loss.points < -15
    assert (same.differences["robust"].verdict, same.differences["robust"].p) == ("no clear difference", 1)


def test_neither_one_lucky_fold_nor_one_photo_a_fold_is_significant(leaves):
    splits, groups = make_folds(load_dataset([leaves], 48, 0), 5, 0)
    recipe = load_recipe(None, {})
    for wrong in ([15, 0, 0, 0, 0], [1] * 5):
        runs = [[answers(recipe, *pair) for pair in zip(splits, each, strict=True)] for each in ([0] * 5, wrong)]
        assert contenders_of("ab", runs, groups)[1].differences["accuracy"].verdict == "no clear difference"


def test_bundles_are_compared_as_they_ship(bundle, own_bundle, new_leaves, tmp_path):
    manifest = json.loads((own_bundle / "manifest.json").read_text())
    manifest["labels"] = manifest["labels"][1:] + manifest["labels"][:1]
    (own_bundle / "manifest.json").write_text(json.dumps(manifest))
    out = tmp_path / "study"
    text = run("study", "compare", new_leaves, "--out", out, "--bundle", bundle, "--bundle", own_bundle)
    first, second = json.loads((out / "compare.json").read_text())["contenders"]
    right = [answer.label in answer.path for answer in api.predict(bundle, new_leaves)]
    assert first["figures"]["accuracy"]["mean"] == pytest.approx(np.mean(right))
    assert second["differences"]["accuracy"]["verdict"] == "worse" and "Accuracy: worse" in text


def test_the_tests_match_known_values():
    before, after = np.array([True] * 10 + [False] * 2), np.array([False] * 10 + [True] * 2)
    assert sign_test(before, after, np.arange(12)) == pytest.approx(2 * (1 + 12 + 66) / 4096)
    assert sign_test(before, after, np.array([0] * 10 + [1, 2])) == 1
    # t = 3 / sqrt(2.5 * (1/5 + 1/4)) with four degrees of freedom.
    assert corrected_t_test([1, 2, 3, 4, 5]) == pytest.approx(0.0474, abs=1e-4)
    assert holm([0.04, 0.01, 0.03]) == pytest.approx([0.06, 0.03, 0.06])
