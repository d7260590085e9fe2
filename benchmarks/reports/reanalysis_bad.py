"""Split simulated weather fields into one NetCDF file an ensemble member."""

import tempfile
from contextlib import ExitStack
from pathlib import Path

import netCDF4
import numpy as np

MEMBERS, HOURS, ROWS, COLUMNS = 20, 300, 90, 120


def create_output(stack, path):
    dataset = stack.enter_context(netCDF4.Dataset(path, "w"))
    for name, size in (("time", None), ("lat", ROWS), ("lon", COLUMNS)):
        dataset.createDimension(name, size)
    return dataset.createVariable("t2m", "f4", ("time", "lat", "lon"), chunksizes=(1, ROWS, COLUMNS))


def advance(rng, state):
    for _ in range(8):
        state = 0.5 * (np.roll(state, 1, axis=2) + state) + rng.normal(0, 0.2, state.shape).astype(np.float32)
    return state


def main():
    rng = np.random.default_rng(0)
    state = np.full((MEMBERS, ROWS, COLUMNS), 285, np.float32)
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        outputs = [create_output(stack, Path(folder) / f"member{number}.nc") for number in range(MEMBERS)]
        for hour in range(HOURS):
            state = advance(rng, state)
            for output, field in zip(outputs, state, strict=True):
                output[hour] = field
    print(f"final spread {state.std():.3f}")


if __name__ == "__main__":
    main()
