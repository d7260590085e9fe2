"""The `probe` that a scenario's `run` is given."""

from __future__ import annotations

import contextlib
import gc
import math
import numbers
from types import FrameType
from typing import Any, Iterator, NoReturn

from ..channel import plain_text
from ..interpreter.stacks import own_stack
from ..interpreter.unpatched import time
from ..readings.closing import ACTIONS
from ..session import Session
from .versions import loaded_modules, loaded_versions

MAX_COUNTERS = 32


class Finished(BaseException):
    """Stops a loop that goes on past `total_steps`. Not an Exception, so that the workload does not swallow it."""


class Refused(BaseException):
    """The run cannot be measured here."""


class Probe:
    def __init__(self, job: dict[str, Any], session: Session) -> None:
        self.total_steps: int = job["steps"]
        self.seed: int = job["seed"]
        self.threads: int = job["threads"]
        self.device: str = job["device"]
        self._session = session
        self._channel = session.channel
        self._done = 0
        self._counters: dict[str, float] = {}
        self._step_began = time.perf_counter()
        self._pinned_frames: list[FrameType] = []

    def steps(self) -> Iterator[int]:
        """Count from 0, and take a reading after each pass through the loop."""
        self._step_began = time.perf_counter()
        while self._done < self.total_steps:
            yield self._done
            self.step()

    def step(self) -> None:
        """Mark the end of a step, from a callback."""
        ended = time.perf_counter()
        if self._session.is_forked:
            return  # A forked worker's steps are not part of this curve.
        if self._done >= self.total_steps:
            raise Finished
        self._done += 1
        first, last = self._done == 1, self._done == self.total_steps
        if first or last:
            self._pin_frames(outermost_only=not last)
        if first and gc.isenabled():
            gc.collect()  # Otherwise start-up's garbage is freed at the end, and passes for what the steps left.
        with self._session.lock:
            counts, seconds = {"probe": self._done}, ended - self._step_began
            if first:
                self._channel.send("versions", versions=loaded_versions(), modules=loaded_modules())
                self._require_device()
            self._session.read(counts, self._done, seconds=seconds, counters=self._counters, everything=first or last)
        if last:
            self._session.take_last_snapshot()
        else:
            self._session.step()
        self._step_began = time.perf_counter()

    def close(self) -> None:
        """Run the closing experiments, once `run` has returned. None of the scenario's code runs after this."""
        self._session.take_last_snapshot(self._pinned_frames)
        self._session.stop()
        self._session.measure_releases(ACTIONS, still_to_run="nothing")
        self._pinned_frames.clear()  # This lets Python close the scenario's files.

    def _require_device(self) -> None:
        frameworks = self._session.sampler.frameworks
        if self.device == "gpu" and frameworks and not any(framework.uses_gpu() for framework in frameworks):
            self.refuse("The first step did not use the GPU. Put the model on `probe.device`, or use --device cpu.")

    def _pin_frames(self, outermost_only: bool) -> None:
        """Keep the scenario's variables alive after it returns, or the closing experiments would free its model."""
        frames = own_stack()
        names = [frame.f_code.co_name for frame in frames]
        frames = frames[names.index("_call_scenario") + 1 if "_call_scenario" in names else 0 :]
        self._pinned_frames += frames[:1] if outermost_only else frames

    def counter(self, name: str, value: float, most: float | None = None) -> None:
        """Set a number that is recorded with every following step. `most` is the highest that it can ever reach."""
        name = plain_text(name, 80)
        if name not in self._counters and len(self._counters) >= MAX_COUNTERS:
            raise ValueError(f"probe.counter takes at most {MAX_COUNTERS} names; put what changes in the value")
        if not (math.isfinite(value) and math.isfinite(most or 0)):
            raise ValueError(
                f"probe.counter({name!r}) needs a finite number, not {most if math.isfinite(value) else value!r}"
            )
        if most is not None and name not in self._counters:
            self._channel.send("counter-limit", name=name, most=float(most))
        self._counters[name] = float(value)

    @contextlib.contextmanager
    def phase(self, name: str) -> Iterator[dict[str, Any]]:
        """Mark something that is not a step, such as saving. What is put in the dict goes in the record."""
        notes: dict[str, Any] = {}
        self._channel.send("phase", name=plain_text(name, 80))
        began = time.perf_counter()
        yield notes
        self._channel.send("phase-end", notes={plain_text(key, 80): _plain(value) for key, value in notes.items()})
        self._step_began += time.perf_counter() - began

    def reference(self, name: str, size: int) -> None:
        """Name the size, in bytes, that the peak should be compared with."""
        self._channel.send("reference", name=plain_text(name, 80), size=int(size))

    def refuse(self, reason: str) -> NoReturn:
        """End the run as one that cannot be measured here. Say why, and what to do."""
        raise Refused(reason)


def _plain(value: object) -> object:
    if isinstance(value, bool):
        return value
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real) and math.isfinite(value):
        return float(value)
    return plain_text(value, 200)
