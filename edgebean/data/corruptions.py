"""What a field does to a photo: eight corruptions, each at five strengths.

They act on the picture before preprocessing, and every length is a share of the picture's side, so models of any
input size are given the same corrupted scene. Light adds up in linear units, taken as the square of a pixel: that
is close to sRGB's curve, and far quicker.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from math import ceil, log2, sqrt

import cv2
import numpy as np

STRENGTHS = (1, 2, 3, 4, 5)
# Larger pictures shrink to this side first. Noise is stated for a pixel at this scale.
SCENE_SIDE = 512
# The photon noise of a well-lit photo, in levels of 255.
PHOTON_NOISE = 4
# Shadows and glare are smooth, so they are drawn this small and then enlarged.
SKETCH_SIDE = 64
# In pixels. OpenCV turns to a Fourier transform for a wider kernel, which takes several times longer.
WIDEST_DISC = 4.4

Random = np.random.Generator


@dataclass(frozen=True)
class Corruption:
    apply: Callable[[np.ndarray, float, Random], np.ndarray]
    # At strength 0, which does next to nothing, and at each of STRENGTHS.
    amounts: tuple[float, float, float, float, float, float]


def as_scene(picture: np.ndarray) -> np.ndarray:
    """The picture at the scale at which it is corrupted."""
    scale = SCENE_SIDE / _side(picture)
    if scale >= 1:
        return picture
    height, width = (max(1, round(length * scale)) for length in picture.shape[:2])
    return cv2.resize(picture, (width, height), interpolation=cv2.INTER_AREA)


def corrupt(picture: np.ndarray, name: str, strength: float, random: Random) -> np.ndarray:
    """A new uint8 RGB picture of the same shape. `strength` is any number from 0 to 5."""
    corruption = CORRUPTIONS[name]
    amount = float(np.interp(strength, (0, *STRENGTHS), corruption.amounts))
    return corruption.apply(np.ascontiguousarray(picture), amount, random)


def corrupted_scenes(picture: np.ndarray, seed: int, strengths: Iterable[int] = STRENGTHS) -> Iterator[np.ndarray]:
    """Each corruption at each strength, in order. A corruption keeps its place and direction as it grows."""
    scene, strengths = as_scene(picture), list(strengths)
    for number, name in enumerate(CORRUPTIONS):
        for strength in strengths:
            yield corrupt(scene, name, strength, np.random.default_rng([seed, number]))


def _low_light(picture: np.ndarray, stops: float, random: Random) -> np.ndarray:
    """The signal falls and the noise does not."""
    return _noisy(picture, 2 ** (-stops / 2), PHOTON_NOISE * min(1, stops), random)


def _sensor_noise(picture: np.ndarray, levels: float, random: Random) -> np.ndarray:
    return _noisy(picture, 1, levels, random)


def _motion_blur(picture: np.ndarray, length: float, random: Random) -> np.ndarray:
    """A straight streak. Each pass adds a copy moved half as far as the last, so a long one costs little more."""
    angle, length = random.uniform(0, np.pi), length * _side(picture)
    passes = ceil(log2(length + 1))
    moves = np.outer(length / 2 ** np.arange(1, passes + 1), (np.sin(angle), np.cos(angle))).round().astype(int)
    rows, columns = np.abs(moves).sum(0).tolist()
    margins = (rows // 2, rows - rows // 2, columns // 2, columns - columns // 2)
    light = _linear(cv2.copyMakeBorder(picture, *margins, cv2.BORDER_REFLECT))
    for down, right in moves:
        height, width = light.shape[0] - down, light.shape[1] - abs(right)
        upper, lower = light[:height, max(0, -right) :][:, :width], light[down:, max(0, right) :][:, :width]
        light = cv2.addWeighted(upper, 0.5, lower, 0.5, 0)
    return _encoded(light)


def _defocus(picture: np.ndarray, radius: float, random: Random) -> np.ndarray:
    """Each point becomes a disc. A wide disc leaves no fine detail, so it is applied to a smaller copy."""
    light, radius = _linear(picture), radius * _side(picture)
    while radius > WIDEST_DISC:
        halved = [-(-length // 2) for length in light.shape[1::-1]]
        light, radius = cv2.resize(light, halved, interpolation=cv2.INTER_LINEAR), radius / 2
    offsets = np.arange(-round(radius), round(radius) + 1)
    disc = np.clip(radius + 0.5 - np.hypot(offsets, offsets[:, None]), 0, 1)
    return cv2.resize(_encoded(cv2.filter2D(light, -1, disc / disc.sum())), picture.shape[1::-1])


def _glare(picture: np.ndarray, peak: float, random: Random) -> np.ndarray:
    """Sunlight scattered in the lens: a bright core, and a veil that reaches over the whole frame."""
    rows, columns = np.indices((SKETCH_SIDE, SKETCH_SIDE), np.float32) / SKETCH_SIDE
    (row, column), width = random.uniform(0.15, 0.85, 2).tolist(), random.uniform(0.12, 0.22)
    veil = peak * 255**2 / (1 + ((rows - row) ** 2 + (columns - column) ** 2) / width**2) ** 1.5
    light = _linear(picture)
    light += _enlarged(veil, picture)
    return _encoded(light)


def _shadow(picture: np.ndarray, stops: float, random: Random) -> np.ndarray:
    """Other leaves, or the photographer, take the sun from a third to a half of the frame."""
    canopy = cv2.resize(random.normal(size=(4, 4)), (SKETCH_SIDE, SKETCH_SIDE), interpolation=cv2.INTER_CUBIC)
    shade = cv2.GaussianBlur((canopy < np.quantile(canopy, random.uniform(1 / 3, 1 / 2))).astype(np.float32), (0, 0), 1)
    gain = np.sqrt(1 - shade * (1 - 2**-stops))
    return cv2.multiply(picture, _enlarged((255 * gain).round().astype(np.uint8), picture), scale=1 / 255)


def _colour_cast(picture: np.ndarray, stops: float, random: Random) -> np.ndarray:
    """A wrong white balance: red and blue move against green, in any direction."""
    angle = random.uniform(0, 2 * np.pi)
    gains = 2 ** (stops / 2 * np.array([np.cos(angle), 0, np.sin(angle)]))
    return cv2.LUT(picture, (np.arange(256)[:, None, None] * gains).round().clip(0, 255).astype(np.uint8))


def _jpeg(picture: np.ndarray, quality: float, random: Random) -> np.ndarray:
    _, file = cv2.imencode(".jpg", cv2.cvtColor(picture, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, round(quality)])
    return cv2.cvtColor(np.asarray(cv2.imdecode(file, cv2.IMREAD_COLOR)), cv2.COLOR_BGR2RGB)


CORRUPTIONS = {
    "low light": Corruption(_low_light, (0, 1, 2, 3, 4, 5)),
    "motion blur": Corruption(_motion_blur, (0, 0.015, 0.028, 0.045, 0.065, 0.09)),
    "defocus": Corruption(_defocus, (0, 0.005, 0.009, 0.014, 0.02, 0.03)),
    "sensor noise": Corruption(_sensor_noise, (0, 8, 14, 22, 32, 45)),
    "glare": Corruption(_glare, (0, 0.2, 0.4, 0.8, 1.4, 2.4)),
    "shadow": Corruption(_shadow, (0, 0.8, 1.6, 2.4, 3.2, 4)),
    "colour cast": Corruption(_colour_cast, (0, 0.25, 0.5, 0.75, 1, 1.3)),
    "JPEG": Corruption(_jpeg, (100, 40, 25, 15, 10, 6)),
}
# Those that a recipe's `field` trains on. The others stay unseen, to show how a model meets what nobody planned for.
TRAINED_ON = ("low light", "sensor noise", "defocus", "shadow")


def _side(picture: np.ndarray) -> float:
    return sqrt(picture.shape[0] * picture.shape[1])


def _linear(picture: np.ndarray) -> np.ndarray:
    return np.square(picture, dtype=np.float32)


def _encoded(light: np.ndarray) -> np.ndarray:
    return cv2.convertScaleAbs(np.sqrt(light, out=light))


def _enlarged(sketch: np.ndarray, picture: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(cv2.resize(sketch, picture.shape[1::-1]), cv2.COLOR_GRAY2RGB)


def _noisy(picture: np.ndarray, gain: float, levels: float, random: Random) -> np.ndarray:
    """Photon noise grows as the square root of the light, so in a pixel's own units it is the same everywhere."""
    # A smaller picture's pixel has gathered more light.
    levels *= _side(picture) / SCENE_SIDE
    start = random.integers(len(_white_noise()) // 2)
    noise = _white_noise()[start : start + picture.size]
    if len(noise) < picture.size:
        noise = np.resize(noise, picture.size)
    return cv2.addWeighted(picture, gain, noise.reshape(picture.shape), levels, 0, dtype=cv2.CV_8U)


@cache
def _white_noise() -> np.ndarray:
    """Drawing new noise for each picture would take longer than the corruption and the model together."""
    return np.random.default_rng(0).standard_normal(8 * SCENE_SIDE**2, np.float32)
