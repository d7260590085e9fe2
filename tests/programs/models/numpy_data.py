"""Average batches of a data file with NumPy alone."""

import tempfile
import time

import numpy as np

with tempfile.NamedTemporaryFile(suffix=".npy") as file:
    np.lib.format.open_memmap(file.name, "w+", "float32", (50_000, 1000))
    data = np.load(file.name)
    for step in range(40):
        data[step * 32 : step * 32 + 32].mean()
        time.sleep(0.02)
