"""A photo file as upright sRGB pixels."""

import io
import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from edgebean.errors import InputError

MOST_PIXELS = 210_000_000
# Larger photos shrink by whole factors as they are decoded, but keep a short side of at least this.
SMALLEST_REDUCED_SIDE = 720
# Listed, because some of Pillow's other readers start programs such as Ghostscript.
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "PPM")
HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")

# Pillow's own limit is below a 108-megapixel phone photo. It refuses at twice this value, and only warns up to there.
Image.MAX_IMAGE_PIXELS = MOST_PIXELS // 2
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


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
                return _upright_srgb(image)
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


def _upright_srgb(image: Image.Image) -> np.ndarray:
    image.draft(None, (SMALLEST_REDUCED_SIDE, SMALLEST_REDUCED_SIDE))
    ImageOps.exif_transpose(image, in_place=True)
    profile = image.info.get("icc_profile")
    image = _opaque_8_bit(image)
    if (factor := min(image.size) // SMALLEST_REDUCED_SIDE) > 1:
        image = image.reduce(factor)
    if profile and image.mode != "L":
        image = _to_srgb(image, profile)
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def _opaque_8_bit(image: Image.Image) -> Image.Image:
    if image.mode == "F":
        raise ValueError("floating-point pixels have no set range")
    if image.mode.startswith("I"):
        # Pillow's own conversion clips 16-bit grey to white.
        return Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")
    return image if image.mode in ("RGB", "CMYK", "L") else image.convert("RGB")


def _to_srgb(image: Image.Image, profile: bytes) -> Image.Image:
    from PIL import ImageCms

    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if "sRGB" in ImageCms.getProfileDescription(source):
            return image
        return ImageCms.profileToProfile(image, source, ImageCms.createProfile("sRGB"), outputMode="RGB") or image
    except (OSError, ImageCms.PyCMSError):
        return image  # Viewers also show a photo with a broken profile as sRGB.
