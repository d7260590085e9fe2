"""Average a vegetation index over coarse versions of many satellite scenes."""

import numpy as np
from rasterio.enums import Resampling
from rasterio.io import MemoryFile
from rasterio.transform import from_origin

SIZE = 384
PROFILE = {"driver": "GTiff", "width": SIZE, "height": SIZE, "count": 2, "dtype": "uint16", "crs": "EPSG:32633"}


def acquire(rng):
    red = rng.gamma(4, 200, (SIZE, SIZE))
    infrared = rng.gamma(9, 300, (SIZE, SIZE))
    return np.stack([red, infrared]).astype("uint16")


def as_dataset(bands, easting):
    container = MemoryFile()
    with container.open(transform=from_origin(easting, 5_000_000, 10, 10), **PROFILE) as target:
        target.write(bands)
    return container.open()


def main():
    rng = np.random.default_rng(0)
    means = []
    for scene in range(680):
        with as_dataset(acquire(rng), 300_000 + 100 * scene) as dataset:
            red, infrared = dataset.read(out_shape=(2, 48, 48), resampling=Resampling.average).astype(float)
        means.append(float(((infrared - red) / (infrared + red)).mean()))
    print(f"mean index {np.mean(means):.4f}")


if __name__ == "__main__":
    main()
