import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgebean.data.corruptions import CORRUPTIONS, SCENE_SIDE, as_scene, corrupt, corrupted_scenes
from edgebean.data.synthetic import draw_leaf

LEAF = draw_leaf("rust", np.random.default_rng(0), SCENE_SIDE)


def corrupted(picture, name, strength):
    return corrupt(picture, name, strength, np.random.default_rng(3))


def shrunk(picture, side):
    return cv2.resize(picture, (side, side), interpolation=cv2.INTER_AREA)


def distance(one, other):
    return np.sqrt(np.mean((one.astype(float) - other) ** 2))


@given(
    st.sampled_from(list(CORRUPTIONS)), st.floats(0, 5), st.integers(1, 150), st.integers(1, 150), st.integers(0, 99)
)
def test_any_picture_keeps_its_shape_and_is_left_alone(name, strength, height, width, seed):
    picture = LEAF[:height, :width]
    before = picture.copy()
    result = corrupt(picture, name, strength, np.random.default_rng(seed))
    assert (result.shape, result.dtype) == (picture.shape, np.uint8)
    assert np.array_equal(picture, before)


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_each_strength_does_more_than_the_last(name):
    distances = [distance(corrupted(LEAF, name, strength), LEAF) for strength in range(6)]
    assert distances[0] < (4 if name == "JPEG" else 0.01)
    assert np.all(np.diff(distances) > 0)


@pytest.mark.parametrize("name", [name for name in CORRUPTIONS if name != "JPEG"])
def test_a_smaller_copy_is_corrupted_as_much(name):
    def effect(picture):
        return distance(shrunk(corrupted(picture, name, 4), 64), shrunk(picture, 64))

    assert effect(shrunk(LEAF, 256)) == pytest.approx(effect(LEAF), rel=0.2)


@pytest.mark.parametrize("name", ["motion blur", "defocus"])
def test_blur_keeps_the_light_where_it_was(name):
    spot = cv2.circle(np.zeros_like(LEAF), (200, 300), 12, (250, 250, 250), cv2.FILLED)
    light = cv2.moments(corrupted(spot, name, 5)[..., 0].astype(float) ** 2)
    assert light["m00"] == pytest.approx((spot[..., 0].astype(float) ** 2).sum(), rel=0.03)
    assert (light["m10"] / light["m00"], light["m01"] / light["m00"]) == pytest.approx((200, 300), abs=1)


def test_a_seed_gives_the_same_forty_scenes_at_a_bounded_size():
    first, second = (list(corrupted_scenes(LEAF[:40, :60], 7)) for _ in range(2))
    assert len(first) == 40
    assert np.array_equal(first, second)
    assert as_scene(np.zeros((720, 2880, 3), np.uint8)).shape == (256, 1024, 3)
