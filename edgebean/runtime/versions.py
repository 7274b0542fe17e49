"""Version numbers of TensorRT and JetPack."""

import re
from typing import Sequence, Tuple


def version_of(text: str) -> Tuple[int, ...]:
    """Major, minor and patch, with zeros for those left out."""
    return (*map(int, re.findall(r"\d+", text)), 0, 0, 0)[:3]


def is_within(version: str, span: Sequence[str]) -> bool:
    """The span's end takes in all that starts with it: 11 covers 11.4, and 8.2 covers 8.2.1 but not 8.6."""
    oldest, newest = span
    digits = newest.count(".") + 1
    return version_of(oldest) <= version_of(version) and version_of(version)[:digits] <= version_of(newest)[:digits]
