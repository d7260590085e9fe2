"""Each slice is a small object, which keeps a whole buffer in Arrow's own allocator."""

import time

import pyarrow as pa
import pyarrow.compute as pc

numbers = pa.array(range(50_000))


def read(offset):
    return pc.add(numbers, offset)


samples, counts = [], []
for step in range(400):
    column = read(step)
    first = column.slice(0, 5)
    samples.append(first)  # here
    counts.append(len(column))
    time.sleep(0.005)
