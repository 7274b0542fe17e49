"""What each kind of backend needs of the integers."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Scheme:
    weight_bits: int
    # Signed activations with no zero point, quantized only where a layer reads them: the compiler fuses the rest.
    symmetric: bool = False
    # Every operator of a convolutional network reads and writes integers, the logits too: an NPU has nothing else.
    throughout: bool = False


SCHEMES = {
    # Without VNNI, x86 adds two uint8 x int8 products in 16 bits and saturates in silence. 2 x 255 x 63 fits.
    "cpu": Scheme(weight_bits=7),
    "tensorrt": Scheme(weight_bits=8, symmetric=True),
    # 7 bits here too, since an app's emulator and a Chromebook run the same file on x86.
    "android": Scheme(weight_bits=7, throughout=True),
}
