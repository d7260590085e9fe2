"""Three leaks of one kind."""

import time

inputs, outputs, errors = [], [], []
for _ in range(500):
    inputs.append(bytes(45_000))  # here
    outputs.append(bytes(35_000))  # also
    errors.append(bytes(20_000))  # also
    time.sleep(0.005)
