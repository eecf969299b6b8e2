"""Reads image files as square RGB pixels, and draws the built-in sample."""

import random
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageOps

Pixels = NDArray[np.uint8]
"""[side, side, 3]"""

SAMPLE_CLASSES = 8
SAMPLE_IMAGES = 256


def read_square(path: Path, side: int) -> Pixels:
    """Reads the centre of the picture as a viewer shows it: upright, and on white where it is transparent."""
    with Image.open(path) as file:
        file.draft(None, (2 * side, 2 * side))
        image = ImageOps.exif_transpose(file)
    if image.mode.startswith("I"):
        # Pillow's own conversion clips 16-bit grey at 255.
        image = Image.fromarray((np.asarray(image) // 257).clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(ImageOps.fit(image.convert("RGB"), (side, side), Image.Resampling.BICUBIC))


def drawn_sample(number: int, side: int) -> Pixels:
    """Draws polygons on a plain ground. The class, `number % SAMPLE_CLASSES`, sets their corners and hue."""
    rng, label = random.Random(number), number % SAMPLE_CLASSES
    image = Image.new("RGB", (side, side), f"hsv({rng.randrange(360)}, 30%, {rng.randint(10, 100)}%)")
    for _ in range(3):
        circle = (rng.uniform(0.2, 0.8) * side, rng.uniform(0.2, 0.8) * side, rng.uniform(0.1, 0.3) * side)
        colour = f"hsv({360 * label // SAMPLE_CLASSES}, 90%, {rng.randint(50, 100)}%)"
        ImageDraw.Draw(image).regular_polygon(circle, 3 + label, rng.randrange(360), fill=colour)
    return np.asarray(image)


def pixel_latents(images: NDArray[np.uint8]) -> NDArray[np.float32]:
    """The `pixels` encoder: of each 8 x 8 block, the mean colour and the contrast, at about unit scale.

    images: [batch, side, side, 3]. Gives [batch, 4, side / 8, side / 8].
    """
    batch, side = images.shape[:2]
    blocks = images.reshape(batch, side // 8, 8, side // 8, 8, 3).transpose(0, 5, 1, 3, 2, 4)
    blocks = blocks.reshape(batch, 3, side // 8, side // 8, 64).astype(np.float32) / 127.5 - 1
    return 2 * np.concatenate([blocks.mean(-1), 2 * blocks.mean(1, keepdims=True).std(-1)], axis=1)
