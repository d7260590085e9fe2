"""Extensions keep lists and tuples with slots that are still empty, which Python code cannot read without crashing."""

import ctypes
import io
import time
from xml.etree import ElementTree

api = ctypes.PyDLL(None)


def half_filled(kind, length):
    new, put = getattr(api, f"Py{kind}_New"), getattr(api, f"Py{kind}_SetItem")
    new.restype = ctypes.c_void_p
    address = ctypes.c_void_p(new(ctypes.c_ssize_t(length)))
    for position in range(1, length - 1, 2):
        item = ctypes.py_object(bytearray(2000))
        api.Py_IncRef(item)
        put(address, ctypes.c_ssize_t(position), item)
    return ctypes.cast(address, ctypes.py_object).value


kept = [half_filled(kind, length) for kind in ("List", "Tuple") for length in (5, 100, 700, 3001)]
days = 0
for _, element in ElementTree.iterparse(io.StringIO(f"<all>{('<day>' + '<hour/>' * 1000 + '</day>') * 150}</all>")):
    if element.tag == "day":
        days += 1
        kept.append(half_filled("Tuple", 150 if days % 2 else 10))
        time.sleep(0.005)
print(days, len(kept))
