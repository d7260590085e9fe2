"""What the traceback of a failed allocation tells. It may quote a worker's, so it is read as text."""

import math
import re
from typing import NamedTuple

from leakrepro.record.inspection import Site

_FRAME = re.compile(r'^\s*File "([^"]+)", line (\d+), in .*\n(?: {4,}(\S.*))?', re.MULTILINE)
_NOT_THE_USERS = re.compile(
    r"^<|-packages/|/lib/python3[.\d]*t?/|/leakrepro/probe/|__autograph_|/torchinductor_|^[^/].*\.(pyx|pxi|pxd)$"
)
_SIZE = r"(\d[\d,]*(?:\.\d*)?) ?(bytes|B|[KMGTPE]iB)\b"
_ASKED = re.compile(rf"(?:[Tt]ried to allocate|[Uu]nable to allocate|trying to allocate|memory allocating) {_SIZE}")
_ASKED_SHAPE = re.compile(r"OOM when allocating tensor with shape ?\[(\d+(?:,\d+)*)\] and type (\w+)")  # TensorFlow's
_ITEM_BYTES = {"float": 4, "double": 8, "half": 2, "bfloat16": 2, "int32": 4, "int64": 8, "bool": 1, "uint8": 1}
_UNUSED = re.compile(rf"{_SIZE} is reserved by PyTorch but unallocated")
_ALLOCATED = re.compile(rf"{_SIZE} is allocated by PyTorch")
_POWERS = "BKMGTPE"


class FailedAllocation(NamedTuple):
    at: Site | None  # the user's innermost line
    code: str
    asked: int | None
    allocated: int | None  # on the GPU
    unused: int | None  # reserved there, but not allocated


def read_failure(traceback: str) -> FailedAllocation:
    own = [frame for frame in _FRAME.findall(traceback) if not _NOT_THE_USERS.search(frame[0])]
    file, line, code = own[-1] if own else ("", 0, "")
    at = Site(file=file, line=int(line)) if own else None
    asked = _size(_ASKED, traceback)
    for shape, kind in _ASKED_SHAPE.findall(traceback)[-1:]:
        asked = math.prod(map(int, shape.split(","))) * _ITEM_BYTES.get(kind, 0) or asked
    return FailedAllocation(at, code.strip(), asked, _size(_ALLOCATED, traceback), _size(_UNUSED, traceback))


def _size(pattern: re.Pattern[str], text: str) -> int | None:
    for number, unit in pattern.findall(text)[-1:]:
        return round(float(number.replace(",", "")) * 1024 ** _POWERS.index(unit[0].upper()))  # type: ignore[no-any-return]
    return None
