"""A large leak and a small one, beside a list of losses."""

import time

import numpy as np

frames, notes, losses = [], {}, []
for step in range(500):
    frames.append(np.ones(85_000, np.uint8))  # here
    notes[step] = "x" * (15_000 + step)  # also
    losses.append(step / 3)
    time.sleep(0.005)
