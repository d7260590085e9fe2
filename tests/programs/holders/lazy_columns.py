"""One library reads each column, and another keeps it."""

import os
import sys
import time

sys.path.append(os.path.abspath("site-packages"))
import tables

table = tables.Table(400)  # made
for name in range(400):
    size = len(table.read(name))  # here
    time.sleep(0.008)
