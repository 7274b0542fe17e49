import io
import struct
import subprocess
import sys
import zlib

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageCms, ImageOps

from edgebean.data.decode import UnreadablePhoto, read_photo
from edgebean.data.synthetic import draw_leaf
from edgebean.data.video import read_video
from edgebean.runtime.preprocess import preprocess
from tests.helpers import ffmpeg

LEAF = draw_leaf("rust", np.random.default_rng(0))[:200]
GREY = cv2.cvtColor(LEAF, cv2.COLOR_RGB2GRAY)


def encoded(image, kind):
    buffer = io.BytesIO()
    image.save(buffer, kind)
    return buffer.getvalue()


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
        ("alpha.tif", Image.fromarray(LEAF).convert("RGBA"), LEAF),
        ("palette.tif", Image.fromarray(LEAF).quantize(256), LEAF),
        ("clear.png", Image.new("RGBA", (9, 9)), 255),
        ("grey.tif", Image.fromarray(GREY).convert("LA"), GREY[..., None]),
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


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize("ending", [b"\xff\xd9", bytes(100_000)], ids=["closed", "padded"])
def test_a_cut_off_jpeg_that_looks_whole_is_refused(tmp_path, mode, ending):
    jpeg = encoded(Image.fromarray(LEAF).convert(mode), "JPEG")
    (tmp_path / "cut.jpg").write_bytes(jpeg[: len(jpeg) // 2] + ending)
    with pytest.raises(UnreadablePhoto, match="cut off"):
        read_photo(tmp_path / "cut.jpg")


def test_a_webcams_stray_bytes_and_a_phones_trailer_do_no_harm(tmp_path):
    jpeg = encoded(Image.fromarray(LEAF), "JPEG")
    for content in (jpeg[:-2] + b"\x01" * 40 + jpeg[-2:], jpeg + b"a motion photo's video"):
        (tmp_path / "odd.jpg").write_bytes(content)
        assert (read_photo(tmp_path / "odd.jpg") == Image.open(io.BytesIO(jpeg))).all()


@pytest.mark.parametrize("subsampling", [0, 1, 2])
@pytest.mark.parametrize("size", [(333, 251), (1601, 1447), (3001, 2900)])
def test_the_quick_jpeg_decoder_gives_pillows_pixels(tmp_path, size, subsampling):
    Image.fromarray(cv2.resize(LEAF, size)).save(
        tmp_path / "a.jpg", subsampling=subsampling, progressive=not subsampling
    )
    image = Image.open(tmp_path / "a.jpg")
    image.draft(None, (720, 720))
    assert np.array_equal(read_photo(tmp_path / "a.jpg"), image)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_16_bit_colour(tmp_path, suffix):
    cv2.imwrite(tmp_path / f"deep{suffix}", LEAF[..., ::-1].astype(np.uint16) * 257)
    assert distance(read_photo(tmp_path / f"deep{suffix}"), LEAF) < 1


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_each_format_is_turned_upright_once(tmp_path, kind):
    for orientation in range(10):
        image = Image.fromarray(LEAF)
        image.getexif()[ExifTags.Base.Orientation] = orientation
        image.save(tmp_path / "turned", kind, exif=image.getexif(), **({} if kind == "TIFF" else {"quality": 95}))
        assert distance(read_photo(tmp_path / "turned"), ImageOps.exif_transpose(image)) < 5


def display_p3():
    """The sRGB profile with the primaries of Display P3, which has the same tone curve."""
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    primaries = {
        b"rXYZ": (0.5151, 0.2412, -0.0011),
        b"gXYZ": (0.292, 0.6922, 0.0419),
        b"bXYZ": (0.1571, 0.0666, 0.7841),
    }
    for tag, values in primaries.items():
        (offset,) = struct.unpack_from(">I", profile, profile.index(tag) + 4)
        struct.pack_into(">3i", profile, offset + 8, *(round(value * 65536) for value in values))
    return bytes(profile).replace("sRGB".encode("utf-16-be"), "P3  ".encode("utf-16-be"))


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_a_wide_gamut_photo_has_the_scenes_colours(tmp_path, kind):
    green = np.full((32, 32, 3), (30, 200, 20), np.uint8)
    wide = ImageCms.profileToProfile(Image.fromarray(green), ImageCms.createProfile("sRGB"), io.BytesIO(display_p3()))
    assert distance(green, wide) > 20
    wide.save(tmp_path / "wide", kind, icc_profile=display_p3())
    assert distance(read_photo(tmp_path / "wide"), green) < 5


def test_a_phone_video_is_turned_upright(tmp_path):
    Image.fromarray(np.rot90(LEAF, -1)).save(tmp_path / "sideways.png")
    ffmpeg("-i", tmp_path / "sideways.png", "-pix_fmt", "yuv420p", "-crf", 5, tmp_path / "raw.mp4")
    content = (tmp_path / "raw.mp4").read_bytes()
    # The track's matrix, written by hand because ffmpeg's option for it differs between versions.
    at = content.rindex(b"tkhd") + 44
    matrix = struct.pack(">9i", 0, -65536, 0, 65536, 0, 0, 0, 0, 1 << 30)
    (tmp_path / "phone.MOV").write_bytes(content[:at] + matrix + content[at + 36 :])
    ((_, bgr),) = read_video(tmp_path / "phone.MOV")
    assert distance(bgr[..., ::-1], LEAF) < 6


def test_108_megapixels_are_read_and_more_than_the_limit_refused_within_a_memory_cap(tmp_path):
    Image.new("L", (12_000, 9_000), 90).save(tmp_path / "phone.jpg")
    png = bytearray(encoded(Image.new("RGB", (8, 8)), "PNG"))
    struct.pack_into(">2I", png, 16, 20_000, 20_000)
    struct.pack_into(">I", png, 29, zlib.crc32(png[12:29]))
    (tmp_path / "huge.png").write_bytes(png)
    program = """
from pathlib import Path
from edgebean.data.decode import UnreadablePhoto, read_photo
from edgebean.runtime.machine import peak_memory_mb
assert read_photo(Path("phone.jpg")).shape == (1125, 1500, 3)
try:
    read_photo(Path("huge.png"))
except UnreadablePhoto as error:
    print(error)
assert peak_memory_mb() < 100
"""
    assert b"over 210 megapixels" in subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path)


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
