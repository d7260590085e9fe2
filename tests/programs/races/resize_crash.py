import time

import numpy as np


def train():
    samples = np.zeros(0)
    for step in range(600):
        samples.resize(samples.size + 10_000)
        samples[-10_000:] = step
        time.sleep(0.005)


train()
print("finished")
