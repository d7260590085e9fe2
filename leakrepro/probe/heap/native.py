"""In a second run, have memray note the stacks of what is allocated, and not freed, in the middle of the growth."""

from __future__ import annotations

import collections
import os
from typing import Any

from .. import cpython
from ..channel import plain_text
from ..files import is_user_file
from ..sampler import Sampler
from ..unpatched import posix, time
from .schedule import Gauge

POLL_SECONDS = 0.02
LONGEST_SECONDS = 30
FEWEST_BLOCKS = 5  # fewer are one step's temporaries
STEADY_READINGS = 5
FRAMES = 4


class NativeStacks:
    def __init__(self, plan: str, folder: str, sampler: Sampler) -> None:
        """`plan` is a layer, and the sizes of it at which to start and stop: `live,1000,2000`."""
        self._layer, *levels = plan.split(",")
        self._levels = list(map(int, levels))
        self._folder, self._channel, self._sampler = folder, sampler.channel, sampler
        self._gauge = Gauge(sampler)
        self._readings: collections.deque[int] = collections.deque([0], maxlen=STEADY_READINGS)
        self._tracker: Any = None
        self._deadline = float("inf")
        self._pid, self._is_waiting = posix.getpid(), False

    def poll(self) -> float:
        self._readings.append(self._gauge.native().get(self._layer, 0))
        if self._levels and not self._is_waiting and posix.getpid() == self._pid:
            self._is_waiting = min(self._readings) >= self._levels[0] or time.monotonic() > self._deadline
            if self._is_waiting:
                cpython.call_in_main_thread(self._advance)  # memray follows the thread that starts it
        return POLL_SECONDS

    def _advance(self) -> None:
        try:
            if self._tracker is None:
                self._start()
            else:
                self._stop()
        except Exception as error:
            self._levels = []
            missing = isinstance(error, ModuleNotFoundError)
            advice = "install it for the measured Python, or add --with memray." if missing else repr(error)
            self._sampler.warn(f"Allocation stacks need memray, which did not run: {advice}")
        self._is_waiting = False

    def _start(self) -> None:
        before = self._gauge.native()[self._layer]
        import memray

        self._path = os.path.join(self._folder, f"memray-{posix.getpid()}.bin")
        layout = memray.FileFormat.AGGREGATED_ALLOCATIONS
        self._tracker = memray.Tracker(self._path, native_traces=True, file_format=layout)
        self._tracker.__enter__()
        self._levels = [self._levels[1] + self._gauge.native()[self._layer] - before]  # memray's own is no progress
        self._deadline = time.monotonic() + LONGEST_SECONDS

    def _stop(self) -> None:
        self._levels = []
        self._tracker.__exit__(None, None, None)
        import memray

        sizes: collections.Counter[Any] = collections.Counter()
        records: dict[Any, Any] = {}
        for record in memray.FileReader(self._path).get_leaked_allocation_records():
            own = next(((file, line) for _, file, line in record.stack_trace() if is_user_file(file)), None)
            if record.n_allocations >= FEWEST_BLOCKS:
                sizes[own] += record.size
                records[own] = max(record, records.get(own, record), key=lambda each: each.size)
        stacks = [
            {"at": own and {"file": own[0], "line": own[1]}, "bytes": size, "functions": _functions(records[own])}
            for own, size in sizes.most_common()[:3]
        ]
        self._channel.send("stacks", stacks={"total": sum(sizes.values()), "largest": stacks})


def _functions(record: Any) -> list[str]:
    """The innermost of the native stack, up to the interpreter."""
    names: list[str] = []
    for function, file, _ in record.native_stack_trace():
        if function.lstrip("_").startswith("Py") or len(names) == FRAMES:
            break
        if "memray" not in function + file and function != "<unknown>":
            names.append(plain_text(function.partition("(")[0][:100], 100))
    return names
