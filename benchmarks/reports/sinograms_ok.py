"""Filter tomography slabs, staging each one in an HDF5 file."""

import tempfile
import weakref
from pathlib import Path

import h5py
import numpy as np
from scipy import ndimage


class Stage:
    def __init__(self, path, slab):
        self.path = path
        self.slab = slab
        with h5py.File(path, "w") as file:
            file["raw"] = slab
        weakref.finalize(self, path.unlink, missing_ok=True)

    def residual(self):
        self.slab = ndimage.median_filter(self.slab, size=(1, 3, 5))
        with h5py.File(self.path) as file:
            return float(np.abs(file["raw"][:] - self.slab).mean())


def main():
    rng = np.random.default_rng(0)
    residuals = []
    with tempfile.TemporaryDirectory() as folder:
        for index in range(200):
            counts = rng.poisson(900, (8, 90, 256)).astype(np.float32)
            stage = Stage(Path(folder) / f"slab{index}.h5", -np.log(counts / 1000))
            residuals.append(stage.residual())
    print(f"mean residual {np.mean(residuals):.5f}")


if __name__ == "__main__":
    main()
