"""Now one part grows, now another, and now there is a new part."""

import time

shards = {}
for step in range(600):
    shards.setdefault(f"part{step // 70}", []).append(bytes(65536))  # here
    time.sleep(0.005)
