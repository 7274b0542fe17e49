import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from edgebean.data.decode import UnreadablePhoto, read_photo
from edgebean.data.synthetic import draw_leaf
from edgebean.runtime.preprocess import preprocess

LEAF = draw_leaf("rust", np.random.default_rng(0))[:200]
GREY = cv2.cvtColor(LEAF, cv2.COLOR_RGB2GRAY)


def distance(first, second):
    return np.abs(first.astype(int) - second).mean()


@given(st.integers(1, 900), st.integers(1, 900), st.integers(8, 256), st.tuples(*[st.integers(0, 255)] * 3))
def test_preprocess_keeps_a_flat_colour_at_any_shape(height, width, size, colour):
    picture = np.full((height, width, 3), colour, np.uint8)
    assert preprocess(picture, size).shape == (size, size, 3)
    assert np.abs(preprocess(picture, size).astype(int) - colour).max() <= 1
    assert (preprocess(picture[..., ::-1], size, bgr=True) == preprocess(picture, size)).all()


@pytest.mark.parametrize("shape", [(500, 500), (1080, 1920)])
def test_preprocess_averages_noise_away(shape):
    noise = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    assert preprocess(noise, 112).std() < 0.25 * noise.std()


@pytest.mark.parametrize(
    ("name", "image", "expected"),
    [
        ("wrong extension é.JPG", Image.fromarray(LEAF), LEAF),
        ("alpha.png", Image.fromarray(LEAF).convert("RGBA"), LEAF),
        ("palette.png", Image.fromarray(LEAF).quantize(256), LEAF),
        ("cmyk.tif", Image.fromarray(LEAF).convert("CMYK"), LEAF),
        ("grey.png", Image.fromarray(GREY), GREY[..., None]),
        ("deep.png", Image.fromarray(GREY.astype(np.uint16) * 257), GREY[..., None]),
        ("deep.tif", Image.fromarray(GREY.astype(np.uint16) * 257), GREY[..., None]),
    ],
)
def test_each_encoding_gives_the_same_pixels(tmp_path, name, image, expected):
    image.save(tmp_path / name, "TIFF" if name.endswith("tif") else "PNG")
    assert distance(read_photo(tmp_path / name), expected) < 4


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_a_cut_off_photo_is_refused(tmp_path, kind):
    path = tmp_path / "cut.jpg"
    Image.fromarray(LEAF).save(path, kind)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(UnreadablePhoto, match=r"cut\.jpg"):
        read_photo(path)


def test_a_picture_past_the_limit_is_refused_from_its_header(tmp_path):
    (tmp_path / "huge.ppm").write_bytes(b"P6 20000 20000 255\n")
    with pytest.raises(UnreadablePhoto, match="megapixels"):
        read_photo(tmp_path / "huge.ppm")


def test_every_exif_orientation_is_upright(real_data):
    first, *others = (read_photo(path) for path in sorted(real_data.glob("camera_files/exif_*.jpg")))
    assert len(others) == 7
    assert max(distance(preprocess(first, 64), preprocess(other, 64)) for other in others) < 3


@pytest.mark.parametrize(
    ("name", "aspect"),
    [("iphone_rotated.heic", 3 / 4), ("camera_10bit.hif", 4240 / 2832), ("two_frames.mpo", 4 / 3), ("cmyk.jpg", 1)],
)
def test_camera_files(real_data, name, aspect):
    picture = read_photo(real_data / "camera_files" / name)
    assert picture.shape[1] / picture.shape[0] == pytest.approx(aspect, abs=0.01)
    assert picture.dtype == np.uint8
    assert picture.std() > 10
