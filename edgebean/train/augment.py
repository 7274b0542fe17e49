"""Random views of training photos. Each view is drawn as a few numbers, and a batch is rendered where it trains."""

from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, conv2d, grid_sample, interpolate, pad

from edgebean.train.recipe import Recipe

# A 4:3 photo stretched to a square is this much out of shape on each axis.
STRETCH = 0.15
ZOOM = 0.1
# A share of a whole turn.
ROTATION = 0.1
# These two move a point by up to this share of half the side.
PERSPECTIVE, ELASTIC = 0.2, 0.04
ELASTIC_KNOTS = 8
SATURATION, HUE = 0.2, 0.03
# The widest blur's sigma, as a share of the side, and the share of views that get one.
BLUR, BLURRED_SHARE = 0.008, 0.3

CORNERS = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]], np.float32)
RGB_TO_YIQ = np.array([[0.299, 0.587, 0.114], [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]])


class View(NamedTuple):
    """One view's numbers, or those of a batch. Places run from -1 to 1 across a picture."""

    # From a place in the view to its place in the photo, and a smooth displacement on top of that.
    homography: Tensor
    displacement: Tensor
    colours: Tensor
    # The share of the view's mean that is added back after `colours`, which is how contrast falls.
    lift: Tensor
    blur: Tensor


def draw_view(recipe: Recipe, random: np.random.Generator) -> View:
    chosen = recipe.augment
    knots = random.uniform(-ELASTIC, ELASTIC, (2, ELASTIC_KNOTS, ELASTIC_KNOTS)) * ("elastic" in chosen)
    brightness, contrast = np.exp(random.uniform(-recipe.light, recipe.light, 2) * ("light" in chosen))
    colours = np.eye(3) * brightness * contrast
    if "colour" in chosen:
        chroma = np.eye(3)
        chroma[1:, 1:] = _rotation(random.uniform(-HUE, HUE)) * np.exp(random.uniform(-SATURATION, SATURATION))
        colours = colours @ np.linalg.inv(RGB_TO_YIQ) @ chroma @ RGB_TO_YIQ
    blur = random.uniform(0, BLUR) * ("blur" in chosen and random.random() < BLURRED_SHARE)
    parts = _draw_homography(recipe, random), knots, colours, brightness * (1 - contrast), blur
    return View(*(torch.tensor(part, dtype=torch.float32) for part in parts))


def render(oversize: Tensor, views: View, recipe: Recipe) -> Tensor:
    """NCHW pixels in 0 to 1, from the photos' larger copies as uint8 NHWC."""
    # Sampled at twice the size and halved, as preprocessing does, since one bilinear step would alias.
    pixels = avg_pool2d(warp(oversize.permute(0, 3, 1, 2).float(), views, 2 * recipe.size), 2) / 255
    if "blur" in recipe.augment:
        pixels = _blurred(pixels, views.blur * recipe.size)
    lift = (views.lift * pixels.mean((1, 2, 3)))[:, None, None, None]
    pixels = torch.einsum("nchw,ndc->ndhw", pixels, views.colours) + lift
    return pixels.clamp(0, 1).contiguous(memory_format=torch.channels_last)


def warp(maps: Tensor, views: View, side: int) -> Tensor:
    """What each view shows of NCHW maps that cover the whole photo: its pixels, or a teacher's features."""
    axis = (2 * torch.arange(side, device=maps.device) + 1) / side - 1
    x, y = torch.meshgrid(axis, axis, indexing="xy")
    places = views.homography @ torch.stack([x, y, torch.ones_like(x)]).flatten(1)
    grid = (places[:, :2] / places[:, 2:]).unflatten(2, (side, side))
    if views.displacement.any():
        grid = grid + interpolate(views.displacement, side, mode="bicubic")
    return grid_sample(maps, grid.permute(0, 2, 3, 1), padding_mode="reflection", align_corners=False)


def _draw_homography(recipe: Recipe, random: np.random.Generator) -> np.ndarray:
    chosen, corners = recipe.augment, CORNERS.astype(float)
    if "mirror" in chosen:
        corners[:, 0] *= random.choice((-1, 1))
    if "flip" in chosen:
        corners[:, 1] *= random.choice((-1, 1))
    if "turns" in chosen:
        corners = np.roll(corners, random.integers(4), axis=0)
    if "perspective" in chosen:
        corners *= 1 - random.uniform(0, PERSPECTIVE, (4, 2))
    if "rotate" in chosen:
        corners = corners @ _rotation(random.uniform(-ROTATION, ROTATION))
    if "zoom" in chosen:
        corners *= 1 + random.uniform(-ZOOM, ZOOM)
    if "crop" in chosen:
        stretch = np.exp(random.uniform(-STRETCH, STRETCH) * np.array([1, -1]))
        sides = np.minimum(1, random.uniform(recipe.smallest_crop, 1.05) * stretch)
        corners = corners * sides + random.uniform(sides - 1, 1 - sides)
    return cv2.getPerspectiveTransform(CORNERS, corners.astype(np.float32))


def _rotation(turns: float) -> np.ndarray:
    cosine, sine = np.cos(2 * np.pi * turns), np.sin(2 * np.pi * turns)
    return np.array([[cosine, -sine], [sine, cosine]])


def _blurred(pixels: Tensor, sigmas: Tensor) -> Tensor:
    """A Gaussian of its own for each picture, in one grouped convolution an axis."""
    reach = int(3 * BLUR * pixels.shape[-1]) + 1
    offsets = torch.arange(-reach, reach + 1, device=pixels.device)
    kernels = (-0.5 * (offsets / sigmas.clamp(min=1e-3)[:, None]) ** 2).softmax(1).repeat_interleave(3, 0)
    planes = pad(pixels, [reach] * 4, "reflect").flatten(0, 1)
    for kernel in (kernels[:, None, None, :], kernels[:, None, :, None]):
        planes = conv2d(planes, kernel, groups=len(kernels))
    return planes.unflatten(0, (-1, 3))
