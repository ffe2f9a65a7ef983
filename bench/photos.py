"""Views of the photographs that come with scikit-image and scikit-learn."""

import numpy as np
from numpy.typing import NDArray

SIDE = 224
MEAN, DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])

Views = list[NDArray[np.float32]]


def views_of(photos: list[NDArray[np.uint8]], count: int) -> Views:
    """Square crops of at least half the shorter side, every other one mirrored."""
    from PIL import Image

    random = np.random.default_rng(0)
    views = []
    for photo in photos:
        image = Image.fromarray(photo).convert("RGB")
        for index in range(count):
            side = int(min(image.size) * random.uniform(0.5, 1))
            left, top = (int(random.integers(extent - side + 1)) for extent in image.size)
            crop = image.resize((SIDE, SIDE), Image.Resampling.BICUBIC, (left, top, left + side, top + side))
            pixels = (np.asarray(crop, np.float32)[:, :: 1 if index % 2 else -1] / 255 - MEAN) / DEVIATION
            views.append(np.ascontiguousarray(pixels.transpose(2, 0, 1), np.float32))
    return views


def photo_sets() -> tuple[Views, Views]:
    """For calibration, and for comparison. No photograph is in both."""
    from skimage import data
    from sklearn.datasets import load_sample_image

    first = [data.astronaut(), data.coffee(), data.coins(), data.grass(), load_sample_image("china.jpg")]
    second = [data.chelsea(), data.rocket(), data.camera(), data.brick(), data.gravel(), data.clock()]
    second += [data.stereo_motorcycle()[0], load_sample_image("flower.jpg")]
    return views_of(first, 6), views_of(second, 25)
