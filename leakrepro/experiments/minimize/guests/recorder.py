"""Note which statements of an instrumented script run, and what its expressions give. Runs on Python 3.7."""

from __future__ import annotations

import atexit
import builtins
import collections
import contextlib
import functools
import itertools
import json
import math
import operator
import os
import sys
import threading
import time
from typing import Any

MOST_ITEMS = 8  # A longer container is not described item by item.
LONGEST_TEXT = 200
FIRST_SAMPLES = 12  # After this many samples of one expression, ever fewer are taken.
STACK_STRIDE = 101  # This is a prime, so that callers that take turns are all seen.
MOST_STACKS = 8
MOST_REMEMBERED = 4096  # values of one expression
ENOUGH_HITS, ENOUGH_SECONDS = 12, 3  # A first survey stops once the leaking statement has run this often and this long.
_SCALARS = (bool, int, float, str, type(None))
_LIBRARIES = {"numpy": "numpy", "torch": "torch", "jax": "jax", "jaxlib": "jax", "tensorflow": "tensorflow"}
# The objects of these modules are layers, optimizers, loaders and callbacks.
_MODEL_MODULES = ("torch.", "jax", "flax.", "optax.", "keras.", "tf_keras.", "tensorflow.", "lightning.", "sklearn.")
_VARIES = object()


def describe(value: Any, depth: int = 0) -> dict[str, Any]:
    """Describe a value by its type and shape, or as itself if it is plain. An array's contents are never kept."""
    kind = type(value)
    library = _LIBRARIES.get(kind.__module__.partition(".")[0])
    if library == "numpy" and getattr(value, "ndim", None) == 0 and value.dtype.kind in "biuf":
        return describe(value.item())
    if kind in _SCALARS and len(repr(value)) <= LONGEST_TEXT and (kind is not float or math.isfinite(value)):
        return {"kind": "plain", "value": value}
    if library and hasattr(value, "shape") and hasattr(value, "dtype"):
        return _describe_array(value, library)
    if depth < 3 and kind in (tuple, list) and len(value) <= MOST_ITEMS:
        return {"kind": kind.__name__, "items": [describe(item, depth + 1) for item in value]}
    if depth < 3 and kind is list:
        return {"kind": "many", "length": len(value), "items": [describe(value[0], depth + 1)]}
    if depth < 5 and kind is dict and len(value) <= MOST_ITEMS and all(type(key) is str for key in value):
        return {"kind": "dict", "keys": list(value), "items": [describe(item, depth + 1) for item in value.values()]}
    if depth < 3 and kind in (dict, collections.OrderedDict) and value:
        largest = max(itertools.islice(value.values(), 1000), key=_size)
        if _size(largest):  # These are arrays, such as a model's weights.
            count = sum(map(_size, value.values())) // _size(largest)
            return {"kind": "mapping", "length": count, "items": [describe(largest, depth + 1)]}
    is_model = any(str(base.__module__).startswith(_MODEL_MODULES) for base in kind.__mro__)
    length = len(value) if kind is range else None
    return {"kind": "other", "name": kind.__name__, "length": length, "is_model": is_model}


def _size(value: Any) -> int:
    """The number of elements in an array, and 0 for anything else."""
    is_array = type(value).__module__.partition(".")[0] in _LIBRARIES and hasattr(value, "shape")
    return int(functools.reduce(operator.mul, value.shape, 1)) if is_array else 0


def _describe_array(array: Any, library: str) -> dict[str, Any]:
    dtype, highest = str(getattr(array.dtype, "name", array.dtype)).rpartition(".")[2], 1
    if "int" in dtype:
        with contextlib.suppress(Exception):  # The array is empty, or is being traced and has no values.
            highest = int((array if library == "torch" else sys.modules["numpy"].asarray(array)).max())
    return {
        "kind": "array",
        "name": library,
        "shape": [int(size) for size in array.shape],
        "dtype": dtype,
        "highest": highest,
        "has_gradient": getattr(array, "requires_grad", False) is True,
    }


class _Series:
    """The values of one expression, or of one of its items. Samples are too few to show whether any comes back."""

    def __init__(self) -> None:
        self._seen: set[object] = set()
        self._last: object = None
        self._has_come_back = False

    def add(self, value: object) -> None:
        if self._has_come_back or value == self._last:  # A step's number is often used several times in a row.
            return
        self._last, self._has_come_back = value, value in self._seen
        if len(self._seen) < MOST_REMEMBERED:
            self._seen.add(value)

    @property
    def never_repeats(self) -> bool:
        return len(self._seen) > 2 and not self._has_come_back


def _numbers(value: Any) -> list[tuple[int | None, object]]:
    """The value's whole numbers, each with its position among the items. None is the position of the value itself."""
    kind = type(value)
    if kind is int or (kind.__module__ == "numpy" and "int" in kind.__name__):
        return [(None, int(value))]
    if kind not in (tuple, list, dict) or len(value) > MOST_ITEMS:
        return []
    items = list(value.values() if kind is dict else value)
    found: list[tuple[int | None, object]] = [(at, item) for at, item in enumerate(items) if type(item) is int]
    is_key = kind is tuple and found and all(type(item) in _SCALARS for item in items)
    return [*found, (None, value)] if is_key else found


class Recorder:
    def __init__(self, request: dict[str, Any]) -> None:
        self._request, self._pid, self._variables = request, os.getpid(), dict(os.environ)
        self._counts: dict[int, int] = collections.defaultdict(int)
        self._constants: dict[int, Any] = {}
        self._samples: dict[int, list[dict[str, Any]]] = collections.defaultdict(list)
        self._series: dict[tuple[int, int | None], _Series] = collections.defaultdict(_Series)
        self._stacks: dict[bool, list[tuple[int, ...]]] = {True: [], False: []}  # by whether it was at the leak
        self._first_hit = math.inf
        self._saving = threading.Lock()

    def ran(self, node: int) -> None:
        self._counts[node] += 1
        count = self._counts[node]
        if node == self._request["leak"] and (count <= STACK_STRIDE or count % STACK_STRIDE == 0):
            self._first_hit = min(self._first_hit, time.monotonic())
            self._stacks[True].append(self._stack())

    def gave(self, node: int, value: Any) -> Any:
        self._counts[node] += 1
        is_plain = type(value) in _SCALARS or (type(value) is tuple and all(type(item) in _SCALARS for item in value))
        first = self._constants.setdefault(node, value if is_plain else _VARIES)
        has_changed = first is not _VARIES and not (is_plain and type(first) is type(value) and first == value)
        if has_changed:
            self._constants[node] = _VARIES
        for position, number in _numbers(value):
            self._series[node, position].add(number)
        if has_changed or self._is_sampled(node):
            try:
                self._samples[node].append(describe(value))
            except Exception:  # For example, its shape is not known yet.
                self._samples[node].append({"kind": "other"})
        return value

    def _is_sampled(self, node: int) -> bool:
        count = self._counts[node]
        return count <= FIRST_SAMPLES or count & (count - 1) == 0  # a power of two

    def _stack(self) -> tuple[int, ...]:
        """The script's lines that are running: the main thread's first, and outermost first."""
        frames, lines = sys._current_frames(), []
        for thread in dict.fromkeys([threading.get_ident(), threading.main_thread().ident or 0]):
            frame = frames.get(thread)
            while frame is not None:
                if frame.f_code.co_filename == self._request["script"]:
                    lines.append(frame.f_lineno)
                frame = frame.f_back
        return tuple(reversed(lines))

    def keep_time(self) -> None:
        """Sample the stack from another thread, and end the process when the time is up."""
        deadline = time.monotonic() + self._request["seconds"]
        while time.monotonic() < deadline and not self._has_seen_enough():
            time.sleep(0.1)
            self._stacks[False].append(self._stack())
        self.save(is_whole=False)
        os._exit(0)

    def _has_seen_enough(self) -> bool:
        has_lasted = time.monotonic() > self._first_hit + ENOUGH_SECONDS
        return self._request["is_first"] and has_lasted and self._counts[self._request["leak"]] >= ENOUGH_HITS

    def save(self, is_whole: bool = True) -> None:
        if os.getpid() != self._pid:
            return
        # A leak in a worker process is not seen here, so the place where most time went stands in for it.
        stacks = collections.Counter(self._stacks[True] or filter(None, self._stacks[False]))
        found = {
            "is_whole": is_whole,
            "counts": self._counts.copy(),
            "constants": [node for node, value in self._constants.copy().items() if value is not _VARIES],
            "samples": {node: samples[:] for node, samples in self._samples.copy().items()},
            "never_repeating": [key for key, series in self._series.copy().items() if series.never_repeats],
            "stacks": list(dict(stacks.most_common(MOST_STACKS if self._stacks[True] else 1))),
            "modules": [name for name, module in sys.modules.copy().items() if _is_installed(module)],
            "variables": {name: value for name, value in os.environ.items() if self._variables.get(name) != value},
        }
        with self._saving, open(self._request["path"], "w", encoding="utf-8") as file:
            json.dump(found, file)


def _is_installed(module: Any) -> bool:
    with contextlib.suppress(Exception):  # getattr() would make a lazy module load itself.
        return "-packages/" in object.__getattribute__(module, "__dict__")["__file__"]
    return False


def start(request: dict[str, Any]) -> None:
    recorder = Recorder(request)
    for method in (Recorder.ran, Recorder.gave):
        vars(method)["autograph_info__"] = None  # Otherwise tf.function would rewrite it.
    vars(builtins).update(_survey_ran=recorder.ran, _survey_gave=recorder.gave)
    os.environ["TORCHDYNAMO_DISABLE"] = recorder._variables["TORCHDYNAMO_DISABLE"] = "1"
    atexit.register(recorder.save)
    threading.Thread(target=recorder.keep_time, daemon=True).start()
