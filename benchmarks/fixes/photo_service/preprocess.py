import numpy as np
from PIL import ImageFilter, ImageOps

PIPELINE = [
    lambda image: image.convert("RGB"),
    lambda image: ImageOps.fit(image, (224, 224)),
    lambda image: image.filter(ImageFilter.GaussianBlur(1)),
    lambda image: image.resize((32, 32)),
]


def prepare(image, stages=[]):
    """Run the pipeline and return the image after each step."""
    for step in PIPELINE:
        image = step(image)
        stages.append(image)
    return stages


def describe(image):
    pixels = np.asarray(image, dtype=float).reshape(-1, 3)
    return np.concatenate([pixels.mean(axis=0), pixels.std(axis=0)])
