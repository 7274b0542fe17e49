"""From a device's address to a session with it."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

from edgebean.device.android.adb import SCHEME, find_phone
from edgebean.device.android.phone import Phone
from edgebean.device.board import Board, connect_board
from edgebean.places import Place, as_paths


@contextmanager
def connect(device: str, aars: Sequence[Place] = ()) -> Iterator[Board | Phone]:
    """`aars` are Android archives that a phone gets its libraries from, in place of the pinned downloads."""
    if device.startswith(SCHEME):
        with closing(Phone(find_phone(device), as_paths(aars))) as phone:
            yield phone
    else:
        with connect_board(device) as board:
            yield board
