"""What each kind of backend needs of the integers."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Scheme:
    name: str
    weight_bits: int


SCHEMES = {
    # Without VNNI, x86 adds two uint8 x int8 products in 16 bits and saturates in silence. 2 x 255 x 63 fits.
    "cpu": Scheme("cpu", weight_bits=7),
}
