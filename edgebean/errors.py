"""The failures that a user can cure. Each message names the cause and the cure."""

from collections.abc import Iterable
from difflib import get_close_matches


class EdgebeanError(Exception):
    exit_code: int


class QualityError(EdgebeanError):
    """The work ran, and its result is not fit to ship."""

    exit_code = 1


class InputError(EdgebeanError):
    """Wrong usage or bad input."""

    exit_code = 2


class DeviceError(EdgebeanError):
    """The device could not be reached, or failed."""

    exit_code = 4


def closest(name: str, known: Iterable[str]) -> str:
    """A sentence that suggests what a mistyped name meant, or nothing."""
    by_folded = {option.casefold(): option for option in known}
    matches = get_close_matches(name.casefold(), by_folded, n=1)
    return f' The closest is "{by_folded[matches[0]]}".' if matches else ""


def listing(lines: Iterable[object], most: int = 20) -> str:
    """Indented lines for a message, cut short when there are many."""
    items = [f"  {line}" for line in lines]
    if len(items) > most:
        items[most:] = [f"  and {len(items) - most} more"]
    return "\n".join(items)
