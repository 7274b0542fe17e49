import numpy as np
from PIL import Image


def draw_noise(folder, count):
    """Pictures that are unlike each other, and unlike those of a folder with another name."""
    folder.mkdir(parents=True)
    for number in range(count):
        noise = np.random.default_rng([number, *folder.name.encode()]).integers(0, 256, (16, 16, 3), np.uint8)
        Image.fromarray(noise).resize((64, 64)).save(folder / f"{number}.png")
