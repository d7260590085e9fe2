import tempfile
from pathlib import Path

import h5py
import numpy as np

rng = np.random.default_rng(0)
record = np.dtype([("samples", h5py.vlen_dtype(np.float32)), ("time", np.int64)])


def next_window():
    samples = rng.normal(size=rng.integers(20_000, 30_000))
    return np.convolve(samples, np.hanning(2001), "same").astype(np.float32)


def append(events, samples):
    count = len(events)
    start = events[count - 1, "time"] if count else 0
    events.resize((count + 1,))
    events[count] = (samples, start + len(samples))


with tempfile.TemporaryDirectory() as tmp, h5py.File(Path(tmp) / "capture.h5", "w") as file:
    events = file.create_dataset("events", (0,), maxshape=(None,), dtype=record)
    for window in range(800):
        append(events, next_window())
        if window % 200 == 0:
            print("stored", len(events), "windows")
