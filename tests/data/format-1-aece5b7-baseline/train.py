import sys
import time

KIB = 0
kept = []
for _step in range(40):
    kept.append(b"x" * (KIB << 10))
    batch = b"x" * (int(sys.argv[-1]) << 20)
    time.sleep(0.02)
