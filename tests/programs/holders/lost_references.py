"""Native code takes a reference to each row, and never gives it back."""

import ctypes
import time


def make_row(number):
    return {"number": [number], "text": "x" * (50_000 + number)}


for step in range(700):
    row = make_row(step)
    size = len(row["text"])
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(row))  # here
    time.sleep(0.005)
