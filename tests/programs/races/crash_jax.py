from itertools import repeat

import jax
import numpy as np

data = list(map(jax.device_put, repeat(np.ones(4, np.float32), 15_000)))
for step in range(40):
    sum(range(200_000))
    if step == 12:
        raise ValueError("bad batch")
