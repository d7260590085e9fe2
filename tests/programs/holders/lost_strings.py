"""The same with strings, which the collector does not list."""

import ctypes
import time

for step in range(700):
    text = "x" * (50_000 + step)
    size = sum([len(part) for part in [text, text * 2]])
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(text))  # here
    time.sleep(0.005)
