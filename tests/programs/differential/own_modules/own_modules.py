"""A module beside the script wins over the standard one of that name, and an uncaught exception ends it all."""

import time
from resource import ORIGIN

kept = []
for step in range(150):
    kept.append(bytearray(100_000))
    time.sleep(0.002)
raise ValueError(ORIGIN)
