import json
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from edgebean import api
from edgebean.bundle.reading import Bundle
from edgebean.data.dataset import load_dataset
from edgebean.device.connection import connect
from edgebean.errors import InputError, QualityError
from edgebean.profiles import profiles_for
from edgebean.report.study import study_page
from edgebean.train.recipe import load_recipe
from edgebean.workflows.search import clock, race, space
from edgebean.workflows.search.space import SIZES, families_of, time_space, values_of
from edgebean.workflows.search.step import Budget, search_recipe
from edgebean.workflows.search.timing import profile_to_time, untrained_ms
from edgebean.workflows.study import folder as study_folder
from tests.helpers import TINY
from tests.test_study import answers

V2 = "mobilenetv2_100.ra_in1k"
RECIPE = load_recipe(None, {"backbone": V2, "stages": 4, "size": 112, "width": 1, "epochs": 28})


def made_up_ms(values):
    dense = 3 if "resnet" in values["backbone"] else 1
    return dense * values["stages"] / 4 * values["width"] * (values["size"] / 112) ** 2


@pytest.fixture(scope="module")
def dataset(new_leaves):
    return load_dataset([new_leaves], 48, 0)


@pytest.fixture
def world(dataset, tmp_path, monkeypatch):
    """A timing takes a second and an epoch ten. Only MobileNetV4 on a large input gets every photo right."""
    state = SimpleNamespace(now=0.0, timed=[], trained=[], fails=lambda recipe: False)

    def time(session, profile, dataset, recipe):
        state.now += 1
        state.timed.append(values_of(recipe))
        return made_up_ms(values_of(recipe))

    def train(recipe, split, checkpoints):
        assert all(photo.split != "test" for photo in (*split.dataset.photos, *split.scored))
        if state.fails(recipe):
            raise InputError("Out of memory.")
        optimizer = torch.optim.SGD([torch.zeros(1)])
        for _ in range(recipe.epochs):
            optimizer.step()
            state.now += 10
        state.trained.append(recipe)
        return answers(recipe, split, ("v4" not in recipe.backbone) + (recipe.size < 128))

    monkeypatch.setenv("EDGEBEAN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(clock, "monotonic", lambda: state.now)
    monkeypatch.setattr(race, "untrained_ms", time)
    monkeypatch.setattr(study_folder, "_train_and_score", train)

    def search(ms=1.0, minutes=30, fixed=()):
        return search_recipe(dataset, RECIPE, tmp_path / "work", Budget(ms, "local", minutes), profiles_for([]), fixed)

    state.search = search
    return state


def test_the_best_network_that_fits_wins(world):
    recipe, found = world.search()
    assert (recipe.width, recipe.size, recipe.epochs) == (1, 128, 28) and made_up_ms(values_of(recipe)) <= 1
    assert "mobilenetv4" in recipe.backbone
    assert found.cut_short is None and found.round_epochs == [2, 8]
    assert all(made_up_ms(values_of(each)) <= 1 for each in world.trained)
    finalists = [values_of(each) for each in world.trained if each.epochs == 8]
    assert len(finalists) == 4 < len(world.trained) - 4 and values_of(RECIPE) in finalists
    assert {(each.epochs, each.attack == "none") for each in world.trained} == {(2, True), (8, False)}
    assert world.trained[-1].attack_ramp > RECIPE.attack_ramp == recipe.attack_ramp

    page = study_page(found)
    assert page.count("<img") == 2 and "too slow" in page and found.candidates[0].name in page


def test_a_search_keeps_to_its_limit_and_to_its_winner_and_goes_on_with_a_longer_one(world):
    first = world.search(minutes=2.5)
    assert 100 < world.now <= 160 and "Raise --search-minutes" in first[1].cut_short
    spent = world.now
    assert world.search(minutes=2.5) == first and world.now == spent

    assert world.search(minutes=60)[1].cut_short is None
    assert len(set(world.trained)) == len(world.trained)
    assert len({repr(values) for values in world.timed}) == len(world.timed)


def test_too_little_time_to_train_anything_is_said(world):
    with pytest.raises(InputError, match="ended before it had trained a network"):
        world.search(minutes=0.1)


def test_when_nothing_fits_the_closest_is_named(world):
    with pytest.raises(QualityError, match=r"closest is mobilenetv4_conv_small, 2 stages, width 0.5, at 48.* 0.046 ms"):
        world.search(ms=0.01)
    assert not world.trained and len(world.timed) <= 14


def test_fixed_keys_stay_and_a_network_that_cannot_train_is_passed_over(world):
    world.fails = lambda recipe: recipe.size > 112
    recipe, found = world.search(ms=2, fixed=["stages", "seed"])
    assert {(values["backbone"], values["stages"]) for values in world.timed} == {(V2, 4)}
    assert recipe == RECIPE and any(each.error == "Out of memory." for each in found.candidates)


@given(st.floats(0.05, 40))
def test_few_timings_find_each_networks_largest_input(budget):
    timed = []

    def time(values):
        timed.append(values)
        return made_up_ms(values)

    time_space(RECIPE, (), budget, time)
    # The fastest whole network takes 0.5 ms at the recipe's size.
    widths = {1, 0.5} if budget < 0.5 else {1}
    assert {values["width"] for values in timed} == widths
    shapes = [shape for width in widths for family in families_of(RECIPE, (), width) for shape in family]
    for shape in shapes:
        if fitting := [size for size in SIZES if made_up_ms({**shape, "size": size}) <= budget]:
            assert {**shape, "size": max(fitting)} in timed
    assert len(timed) <= 1 + 3 * len(shapes)


def test_a_budget_for_a_board_is_not_timed_on_this_cpu():
    def on(chip, *targets):
        return profile_to_time(
            SimpleNamespace(name="local", identity=SimpleNamespace(chip=chip)), profiles_for(targets)
        ).name

    assert on("tegra234", "jetson-nano", "jetson-orin-nano") == "jetson-orin-nano"
    assert (on(None), on(None, "nvidia-gpu")) == ("cpu", "nvidia-gpu")
    with pytest.raises(InputError, match="which is no jetson-nano"):
        on(None, "jetson-nano")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budget_ms": 0}, "above 0"),
        ({"budget_ms": float("nan")}, "above 0"),
        ({"budget_ms": 1, "search_minutes": -1}, "above 0"),
        ({"budget_ms": 1, "start_from": "beans"}, "as --teacher"),
        ({"device": "local"}, "Add --budget-ms"),
    ],
)
def test_bad_requests_are_refused_before_any_photo_is_read(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        api.build(tmp_path / "no data", tmp_path / "beans", **options)


def test_a_build_with_a_budget_ships_the_winner_and_its_page(new_leaves, tmp_path, monkeypatch):
    # Only the size is left open, and the recipe's own is made too slow.
    monkeypatch.setattr(space, "SIZES", (32,))
    monkeypatch.setattr(race, "untrained_ms", lambda *args: untrained_ms(*args) + 1e5 * (args[-1].size > 32))
    options = {**TINY, "backbone": V2, "stages": 2, "width": 1}
    del options["size"]
    api.build(new_leaves, tmp_path, budget_ms=1e4, frames=new_leaves / "rust", ptq=True, **options)
    bundle = Bundle(tmp_path)
    winner, too_slow = json.loads(bundle.read("search.json"))["candidates"]
    assert winner["values"]["size"] == bundle.manifest.preprocessing.size == bundle.manifest.recipe["size"] == 32
    assert 0 < winner["ms"] < 1e4 < too_slow["ms"] and (len(winner["rounds"]), too_slow["rounds"]) == (2, [])
    assert bundle.manifest.recipe["epochs"] == TINY["epochs"] and b"at 32" in bundle.read("search.html")


def test_a_candidate_is_timed_with_an_engine_on_a_board(dataset, make_board):
    with connect(make_board("tegra234").address) as session:
        profile = profile_to_time(session, profiles_for(["jetson-nano", "jetson-orin-nano"]))
        assert profile.name == "jetson-orin-nano"
        assert untrained_ms(session, profile, dataset, load_recipe(None, {**TINY, "stages": 1})) > 0
