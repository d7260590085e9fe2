"""What the traceback of a failed allocation tells. It may quote a worker's, so it is read as text."""

import math
import re
from collections.abc import Container
from typing import NamedTuple

from leakrepro.analysis import thresholds as th
from leakrepro.record.inspection import Site
from leakrepro.record.model import Measurement

_FRAME = re.compile(r'^\s*File "([^"]+)", line (\d+), in .*\n(?: {4,}(\S.*))?', re.MULTILINE)
_SIZE = r"(\d[\d,]*(?:\.\d*)?) ?(bytes|B|[KMGTPE]i?B)\b"  # PyTorch's GB on a Mac is a GiB too.
_ASKED = re.compile(
    rf"(?:(?:[Tt]ried|[Uu]nable|trying|[Ff]ailed) to allocate(?: request for)?|memory allocating) {_SIZE}"
)
_ASKED_SHAPE = re.compile(r"OOM when allocating tensor with shape ?\[(\d+(?:,\d+)*)\] and type (\w+)")  # TensorFlow's
_ITEM_BYTES = {"float": 4, "double": 8, "half": 2, "bfloat16": 2, "int32": 4, "int64": 8, "bool": 1, "uint8": 1}
_UNUSED = re.compile(rf"{_SIZE} is reserved by PyTorch but unallocated")
_ALLOCATED = re.compile(rf"{_SIZE} is allocated by PyTorch")
_FREE = re.compile(rf"of which {_SIZE} is free")
_SETTINGS_VARIABLE = re.compile(r"\bPYTORCH_(?:[A-Z]+_)?ALLOC_CONF\b")
_EXPANDABLE = re.compile(r"expandable_segments\s*:\s*(\w+)")
_POWERS = "BKMGTPE"


class FailedAllocation(NamedTuple):
    at: Site | None  # the user's innermost line
    code: str
    asked: int | None
    allocated: int | None  # on the GPU
    unused: int | None  # reserved there, but not allocated
    free: int | None  # on the GPU, and reserved by no program
    settings_variable: str  # the one that configures this build of PyTorch's allocator

    @property
    def is_fragmented(self) -> bool:
        """Whether the request would have fitted, if the unused memory were in one piece."""
        if self.unused is None or self.allocated is None or self.asked is None:
            return False
        return self.unused >= max(self.asked, th.GPU_FRAGMENTED * self.allocated)


def read_failure(traceback: str, users_files: Container[str] = ()) -> FailedAllocation:
    own = [frame for frame in _FRAME.findall(traceback) if frame[0] in users_files]
    file, line, code = own[-1] if own else ("", 0, "")
    at = Site(file=file, line=int(line)) if own else None
    asked = _size(_ASKED, traceback)
    for shape, kind in _ASKED_SHAPE.findall(traceback)[-1:]:
        asked = math.prod(map(int, shape.split(","))) * _ITEM_BYTES.get(kind, 0) or asked
    usual = "PYTORCH_ALLOC_CONF" if "XPU out of memory" in traceback else "PYTORCH_CUDA_ALLOC_CONF"
    variable = [usual, *_SETTINGS_VARIABLE.findall(traceback)][-1]
    allocated, unused, free = (_size(pattern, traceback) for pattern in (_ALLOCATED, _UNUSED, _FREE))
    return FailedAllocation(at, code.strip(), asked, allocated, unused, free, variable)


def could_be_defragmented(measurement: Measurement) -> bool:
    """Whether `expandable_segments` would help. PyTorch's error advises it even where it is already on."""
    settings = measurement.gpu_allocator_settings
    if settings is None:
        variables = measurement.environment.items()
        settings = ",".join(value for name, value in variables if _SETTINGS_VARIABLE.fullmatch(name))
    return read_failure(measurement.traceback).is_fragmented and _EXPANDABLE.findall(settings)[-1:] != ["True"]


def _size(pattern: re.Pattern[str], text: str) -> int | None:
    for number, unit in pattern.findall(text)[-1:]:
        return round(float(number.replace(",", "")) * 1024 ** _POWERS.index(unit[0].upper()))  # type: ignore[no-any-return]
    return None
