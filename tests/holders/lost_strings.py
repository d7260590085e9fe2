"""The same with strings, which the collector does not list."""

import ctypes
import time

for step in range(700):
    text = "x" * (50_000 + step)
    size = len(text)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(text))  # here
    time.sleep(0.005)
