"""A library's object refers to itself, so each is garbage until a full collection."""

import gc
import os
import sys
import time

sys.path.append(os.path.abspath("site-packages"))
import ranking


def best(question):
    model = ranking.Ranker()  # here
    return model.score(question)


gc.set_threshold(100_000)
for step in range(400):
    best(step)
    time.sleep(0.008)
