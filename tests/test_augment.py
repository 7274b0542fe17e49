from typing import get_args

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import default_collate

from edgebean.runtime.preprocess import preprocess
from edgebean.train.augment import draw_view, render, warp
from edgebean.train.network import as_batch
from edgebean.train.recipe import Augmentation, Recipe

NAMES = get_args(Augmentation)
GEOMETRY = [name for name in NAMES if name not in ("light", "colour", "blur")]
PICTURE = np.random.default_rng(0).integers(40, 200, (128, 128, 3), np.uint8)


def views_of(picture, names, seed=0, count=12):
    recipe = Recipe(backbone="any", size=len(picture) // 2, augment=names)
    random = np.random.default_rng(seed)
    views = default_collate([draw_view(recipe, random) for _ in range(count)])
    return views, render(torch.from_numpy(np.stack([picture] * count)), views, recipe)


def test_with_no_augmentation_training_sees_what_a_device_sees():
    assert (views_of(PICTURE, [])[1] - as_batch(preprocess(PICTURE, 64)[None])).abs().max() < 0.51 / 255


@pytest.mark.parametrize("name", NAMES)
def test_each_augmentation_changes_some_views(name):
    assert (views_of(PICTURE, [name])[1] - views_of(PICTURE, [])[1]).abs().max() > 2 / 255


def test_turns_and_mirrors_give_the_eight_orientations_and_nothing_else():
    plain = views_of(PICTURE, [], count=1)[1][0]
    eight = [side.rot90(turns, (1, 2)) for side in (plain, plain.flip(2)) for turns in range(4)]
    views = views_of(PICTURE, ["turns", "mirror", "flip"], count=64)[1]
    found = {next(n for n, each in enumerate(eight) if torch.allclose(view, each, atol=1e-3)) for view in views}
    assert found == set(range(8))


def test_colour_jitter_leaves_grey_grey():
    assert (views_of(np.full((64, 64, 3), 100, np.uint8), ["colour", "blur"])[1] - 100 / 255).abs().max() < 1e-3


@given(st.sets(st.sampled_from(GEOMETRY)), st.integers(0, 1000))
def test_a_teachers_map_moves_with_the_pixels(names, seed):
    rows, columns = np.indices((64, 64)) * 4
    ramp = np.dstack([rows, columns, rows]).astype(np.uint8)
    views, pixels = views_of(ramp, sorted(names), seed, count=2)
    coarse = torch.nn.functional.avg_pool2d(as_batch(np.stack([ramp] * 2)), 4)
    assert (warp(coarse, views, 16) - torch.nn.functional.avg_pool2d(pixels, 2)).abs().max() < 0.04
