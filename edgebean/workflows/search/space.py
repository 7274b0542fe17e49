"""The networks that a search may choose from, and the order in which to time them."""

from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import zip_longest
from typing import Any

from edgebean.train.recipe import Recipe

Values = dict[str, Any]

KEYS = ("backbone", "stages", "width", "size")
# Each with its depths. All are pretrained and use plain ReLUs, which every target runs in INT8.
BACKBONES = {
    "mobilenetv4_conv_small.e2400_r224_in1k": (2, 3, 4),
    "mobilenetv2_100.ra_in1k": (3, 4, 5),
    # Dense convolutions are slow on a CPU, but they are what a GPU or an NPU is built for.
    "resnet18.a1_in1k": (3, 4),
}
WIDTHS = (1.0, 0.5)
SIZES = (48, 64, 80, 96, 112, 128, 160, 192, 224)


def values_of(recipe: Recipe) -> Values:
    return {key: getattr(recipe, key) for key in KEYS}


def families_of(recipe: Recipe, fixed: Collection[str], width: float) -> list[list[Values]]:
    """For each backbone, its depths from the least. A backbone that is not ours stays as it is."""
    if recipe.backbone not in BACKBONES:
        return [[values_of(recipe)]]
    # A number of stages means something else in another backbone.
    backbones = [recipe.backbone] if {"backbone", "stages"} & set(fixed) else BACKBONES
    return [
        [
            {"backbone": backbone, "stages": stages, "width": width, "size": recipe.size}
            for stages in ([recipe.stages] if "stages" in fixed else BACKBONES[backbone])
        ]
        for backbone in backbones
    ]


def sizes_of(recipe: Recipe, fixed: Collection[str]) -> list[int]:
    if "size" in fixed:
        return [recipe.size]
    return sorted({recipe.size, *(size for size in SIZES if size % (recipe.patch or 1) == 0)})


def time_space(recipe: Recipe, fixed: Collection[str], budget_ms: float, time: Callable[[Values], float]) -> None:
    """Time just enough to know each network's largest input. `time` must remember what it has been asked."""
    time(values_of(recipe))
    sizes = sizes_of(recipe, fixed)

    def walk(family: Sequence[Values]) -> Iterator[None]:
        for shape in family:
            if not _largest_fit(shape, sizes, budget_ms, time):
                return  # A deeper one is slower still.
            yield

    for width in [recipe.width] if "width" in fixed else WIDTHS:
        families = families_of(recipe, fixed, width)
        # The families take turns, so that a time limit cuts them all alike.
        for _ in zip_longest(*map(walk, families)):
            pass
        # At equal latency, pruned networks lost to whole ones. So they are tried only where the input has to shrink.
        if any(time(family[0]) <= budget_ms for family in families):
            return


def _largest_fit(shape: Values, sizes: Sequence[int], budget_ms: float, time: Callable[[Values], float]) -> int | None:
    fits, size = None, shape["size"]
    while True:
        ms = time({**shape, "size": size})
        if ms <= budget_ms:
            # Time grows faster than the side on a CPU, and hardly at all on an accelerator that is far from full.
            fits, sizes = size, [each for each in sizes if size < each <= size * budget_ms / ms]
        else:
            sizes = [each for each in sizes if each < size]
        if not sizes:
            return fits
        size = max((each for each in sizes if ms * (each / size) ** 2 <= budget_ms), default=sizes[0])
