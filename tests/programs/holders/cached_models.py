"""The cache of a method keeps each object that it was called on, and each of those has many parts."""

import functools
import gc
import time


class Model:
    def __init__(self):
        self.layers = [{"weight": b"x" * size, "hooks": {}, "shape": (size, [])} for size in range(2000, 2200)]

    @functools.lru_cache(maxsize=1000)  # noqa: B019 - this is the leak
    def anchors(self, side):
        return [(side, index) for index in range(50)]


for step in range(150):
    model = Model()
    boxes = model.anchors(step % 3)  # here
    gc.collect()
    time.sleep(0.01)
