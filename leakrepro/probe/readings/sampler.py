"""Take one reading of every layer and counter, within a budget of time."""

from __future__ import annotations

import collections
import operator
from typing import Any, Callable, Mapping, NamedTuple

from ..allocators import Allocators
from ..allocators.pymalloc import count_objects, object_bytes
from ..budget import LEAST_DENSITY, Pacer
from ..channel import Channel, plain_text
from ..frameworks.base import Framework
from ..interpreter.collector import count_collected
from ..interpreter.unpatched import time
from ..linux import MemoryReader, count_threads, read_descriptors, sleep_with_gil
from ..program.failure import is_from_signal_handler, is_program_exception
from ..program.threads import commonest_origin
from ..recorder import Recorder
from .gpu import GpuReporter

# Compiling can leave malloc so many free blocks that reading it takes milliseconds. Then it is read less often,
# for as long as each reading is within this much of the recent median.
SLOW_READING_SECONDS, CALM_DENSITY, CALM_BYTES = 0.001, 1.25, 32 << 10
LONGEST_SETTLING_SECONDS = 0.003


class _Meter(NamedTuple):
    name: str
    read: Callable[[], Mapping[str, float]]
    is_counter: bool
    pacer: Pacer


class Sampler:
    def __init__(self, channel: Channel, share: float, allowance: float, wait: bool) -> None:
        """Each meter may take `allowance` seconds, plus `share` of the time since the first reading.

        With `wait`, a reading first waits for the framework's asynchronous work.
        """
        self._wait = wait
        self.channel = channel
        self._share = share
        self._allowance = allowance
        self.spent = 0.0  # The meters have taken this many seconds.
        self.kernel = MemoryReader()
        self.malloc = Allocators()
        self.recorder = Recorder(channel)
        self.gpu = GpuReporter(channel)
        self._settling_seconds = 0.0
        # This is true for a reading that the timer takes, which may come in the middle of a step.
        self.is_in_mid_step = False
        # For such a reading, this is the fewest bytes that large blocks had during the step.
        self.between_steps: int | None = None
        self._malloc_pacer = Pacer(share, allowance)
        self._recent_live: collections.deque[int] = collections.deque(maxlen=16)
        self.frameworks: list[Framework] = []
        self._most_threads = 0
        self.on_gpu = 0  # These bytes were in use at the last reading.
        self._meters = [
            _Meter("Python's objects", _read_objects, False, self._lesser_pacer()),
            _Meter("file descriptors", read_descriptors, True, self._lesser_pacer()),
            _Meter("threads", self._read_threads, True, self._lesser_pacer()),
        ]
        if self.malloc.problem:
            self.warn(f"Live memory was not measured: {self.malloc.problem}. Slow leaks may go unseen.")
        else:
            self._meters.append(_Meter("malloc", self._read_malloc, False, self._malloc_pacer))

    def _read_malloc(self) -> dict[str, int]:
        sleep_with_gil(self._settling_seconds)
        began = time.thread_time()
        large_before, reading, large_after = self.malloc.read_between(self.recorder.count_large)
        seconds = time.thread_time() - began
        # Replace the large blocks, which include the step's temporaries, by their level between two steps.
        if self.is_in_mid_step and self.recorder.is_on:
            small = max(0, reading["live"] - min(large_before, large_after))
            reading["live"] = reading["live"] if self.between_steps is None else small + self.between_steps
            if abs(large_after - large_before) < CALM_BYTES:
                reading["live_small"] = small
            else:  # Native threads went on during the reading. From now on they get a moment to finish first.
                self._settling_seconds = min(LONGEST_SETTLING_SECONDS, seconds)
        usual = sorted(self._recent_live)[len(self._recent_live) // 2] if self._recent_live else 0
        is_slow, is_calm = seconds > SLOW_READING_SECONDS, reading["live"] <= usual + CALM_BYTES
        self._malloc_pacer.density = CALM_DENSITY if is_slow and is_calm else LEAST_DENSITY
        self._recent_live.append(reading["live"])
        return reading

    def _read_threads(self) -> dict[str, int]:
        count = count_threads()
        if count > self._most_threads:
            self._most_threads, origin = count, commonest_origin()
            if origin:
                self.channel.send("origins", counter="threads", origins=[origin])
        return {"threads": count} if count else {}

    def _lesser_pacer(self) -> Pacer:
        return Pacer(self._share / 4, self._allowance, LEAST_DENSITY**2)

    def after_fork(self) -> None:
        self.kernel.close()  # The open file is still the parent's.
        self.kernel = MemoryReader()

    def warn(self, message: str) -> None:
        self.channel.send("warning", message=plain_text(message, 1000))

    def attach(self, framework: Framework) -> None:
        self.frameworks.append(framework)
        self.gpu.attach(framework)

        def read_gpu() -> dict[str, int]:
            try:
                return framework.gpu_layers()
            except Exception as error:
                if is_from_signal_handler(error):
                    raise
                self.gpu.note_unreadable(framework, error)
                # A new error has no frames of the program's, which may have wrapped the framework's functions.
                raise RuntimeError(str(error)) from None

        # These go ahead of malloc's meter, because counting arrays waits for the work that is still running.
        self._meters[:0] = [
            _Meter(f"{framework.name}'s arrays", lambda: framework.arrays(self._wait), True, self._lesser_pacer()),
            _Meter(f"{framework.name}'s counters", framework.counters, True, Pacer(self._share, self._allowance)),
            _Meter(f"{framework.name}'s buffers", framework.buffers, True, self._lesser_pacer()),
            _Meter(f"{framework.name}'s GPU memory", read_gpu, False, Pacer(self._share, self._allowance)),
        ]

    def read(self, progress: float = 0, everything: bool = False) -> tuple[dict[str, Any], dict[str, float]]:
        """Return the layers and the counters. `progress` is how far the run has got, in steps or the like."""
        layers: dict[str, Any] = {}
        counters: dict[str, float] = {}
        now = time.perf_counter()
        for meter in tuple(self._meters):
            if not (everything or meter.pacer.due(now, progress)):
                continue
            began = time.thread_time()  # Waiting for a core or for the framework is not the meter's cost.
            target = counters if meter.is_counter else layers
            try:
                for name, value in meter.read().items():
                    target[name] = target.get(name, 0) + value  # Two frameworks can share a GPU.
            except Exception as error:
                if is_program_exception(error):
                    raise
                self._meters.remove(meter)
                self.warn(f"Stopped reading {meter.name}: {error!r}.")
            cost = time.thread_time() - began
            meter.pacer.charge(now, progress, cost)
            self.spent += cost
        self.on_gpu = layers.get("gpu_allocated", self.on_gpu)
        counters["collected objects"] = count_collected()
        layers.update((name, size) for name, size in self.kernel.read()._asdict().items() if size)
        return layers, counters

    @property
    def reads_gpu(self) -> bool:
        """This is false once a framework's allocator has proved unreadable."""
        return sum(meter.name.endswith("GPU memory") for meter in self._meters) == len(self.frameworks)

    def count_compiled(self) -> int:
        return sum(map(operator.attrgetter("compiled"), self.frameworks))

    def send_origins(self) -> None:
        """Send the lines where the frameworks have compiled since the last call."""
        for framework in self.frameworks:
            while framework.origins:
                counter, counts = framework.origins.popitem()
                origins = [
                    {**origin.as_fields(), "name": plain_text(name, 200), "count": count}
                    for (origin, name), count in list(counts.items())
                ]
                self.channel.send("origins", counter=counter, origins=origins)

    def take_subjects(self) -> dict[str, str]:
        """Return, for each counter that has moved since the last call, the name of the function that moved it."""
        subjects = {}
        for framework in self.frameworks:
            while framework.subjects:
                counter, function = framework.subjects.popitem()
                if function:
                    subjects[counter] = plain_text(function, 200)
        return subjects


def _read_objects() -> dict[str, int]:
    readings = {"objects": count_objects(), "object_bytes": object_bytes()}
    return {layer: value for layer, value in readings.items() if value}
