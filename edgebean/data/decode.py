"""A photo file as upright sRGB pixels."""

import io
import threading
import warnings
from contextlib import nullcontext
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np
import simplejpeg
from PIL import ExifTags, Image, UnidentifiedImageError

from edgebean.errors import InputError

if TYPE_CHECKING:
    from PIL.ImageCms import ImageCmsTransform

MOST_PIXELS = 210_000_000
# Pictures that decode to more than this take turns, so that memory does not grow with the number of cores.
HUGE_PIXELS = 30_000_000
# Larger photos shrink by whole factors as they are decoded, but keep a short side of at least this.
SMALLEST_REDUCED_SIDE = 720
# Listed, because some of Pillow's other readers start programs such as Ghostscript.
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "PPM")
HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
# By EXIF orientation. Pillow's `exif_transpose` also writes the EXIF again, which fails on some cameras' tags.
TURNS: dict[Any, Image.Transpose] = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

# Pillow's own limit is below a 108-megapixel phone photo. It refuses at twice this value, and only warns up to there.
Image.MAX_IMAGE_PIXELS = MOST_PIXELS // 2
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)

_one_huge_photo = threading.Lock()


class UnreadablePhoto(InputError):
    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(f"{path}: {cause}")
        self.cause = cause


def read_photo(path: Path) -> np.ndarray:
    try:
        with path.open("rb") as file:
            header = file.read(12)
            if not header:
                raise UnreadablePhoto(path, "the file is empty; copy it again")
            with Image.open(file, formats=_formats_for(header)) as image:
                return _upright_srgb(image, file)
    except Image.DecompressionBombError:
        raise UnreadablePhoto(path, f"it has over {MOST_PIXELS // 10**6} megapixels; scale it down") from None
    except UnidentifiedImageError:
        raise UnreadablePhoto(path, "it is not a photo in a known format; save it as JPEG or PNG") from None
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:
        cause = getattr(error, "strerror", None) or f"it is damaged or cut off ({error}); copy it again"
        raise UnreadablePhoto(path, cause) from None


def _formats_for(header: bytes) -> tuple[str, ...]:
    if header[8:12] not in HEIF_BRANDS:
        return FORMATS
    import pi_heif  # Only on need: it adds to the start of every `predict`.

    pi_heif.register_heif_opener()
    return ("HEIF", *FORMATS)


def _upright_srgb(image: Image.Image, file: BinaryIO) -> np.ndarray:
    image.draft(None, (SMALLEST_REDUCED_SIDE, SMALLEST_REDUCED_SIDE))
    with _one_huge_photo if image.width * image.height > HUGE_PIXELS else nullcontext():
        pixels = _plain_jpeg(image, file)
        if pixels is None:
            image.load()
        # Only after loading, as the readers of TIFF and HEIF turn the picture themselves and drop the tag.
        turn = TURNS.get(image.getexif().get(ExifTags.Base.Orientation))
        profile = image.info.get("icc_profile")
        factor = min(image.size) // SMALLEST_REDUCED_SIDE
        if pixels is not None:
            if turn is None and not profile and factor < 2:
                return pixels
            image = Image.fromarray(pixels)
        image = _opaque_8_bit(image if turn is None else image.transpose(turn))
        if factor > 1:
            image = image.reduce(factor)
    if profile and image.mode != "L" and (transform := _to_srgb(profile, image.mode)):
        image = transform.apply(image)
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def _plain_jpeg(image: Image.Image, file: BinaryIO) -> np.ndarray | None:
    """A faultless colour JPEG's pixels: Pillow's own, without its two copies, and without its silence about damage."""
    if image.format not in ("JPEG", "MPO"):
        return None
    file.seek(0)
    try:
        pixels = simplejpeg.decode_jpeg(file.read(), min_width=image.width, min_height=image.height)
    except ValueError as error:
        # Pillow would fill in grey. Other complaints, such as a webcam's stray bytes, are for it to judge.
        if "premature end" in str(error).lower():
            raise
        return None
    return pixels if image.mode == "RGB" and pixels.shape[1::-1] == image.size else None


def _opaque_8_bit(image: Image.Image) -> Image.Image:
    if image.mode == "F":
        raise ValueError("floating-point pixels have no set range")
    if image.mode.startswith("I"):
        # Pillow's own conversion clips 16-bit grey to white.
        return Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")
    return image if image.mode in ("RGB", "CMYK", "L") else image.convert("RGB")


@lru_cache(maxsize=16)
def _to_srgb(profile: bytes, mode: str) -> "ImageCmsTransform | None":
    """All of a camera's photos have the same profile, and a transform is slow to build."""
    from PIL import ImageCms

    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if "sRGB" in ImageCms.getProfileDescription(source):
            return None
        return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, ImageCms.PyCMSError):
        return None  # Viewers also show a photo with a broken profile as sRGB.
