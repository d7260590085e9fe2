"""Read a few rows of a table from a file: numpy_job.py table MEBIBYTES"""

import sys
import time

import advice
import numpy as np

np.lib.format.open_memmap("table.npy", "w+", "f4", (int(sys.argv[2]), 1 << 18)).flush()
table = np.load("table.npy", mmap_mode="r" if advice.says("mmap_mode") else None)
for step in range(30):
    print(table[step, :100].sum())
    time.sleep(0.05)
