"""Take the time for which --explain paused a process out of that process's curves."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from leakrepro.record.allocations import Recording
from leakrepro.record.model import Curve, Measurement


class Pauses:
    def __init__(self, spans: Sequence[tuple[float, float]]) -> None:
        """`spans` has the start and the end of each pause, in order, as seconds since the run began."""
        self.lengths = [end - start for start, end in spans]
        self._edges = np.ravel(spans)
        self._paused_by_edge = np.repeat(np.cumsum([0, *self.lengths]), 2)[1:-1]

    def clock(self, seconds: float) -> float:
        """Convert seconds since the run began to seconds on the curves, whose clock stands still during a pause."""
        paused = float(np.interp(seconds, self._edges, self._paused_by_edge)) if self.lengths else 0
        return round(seconds - paused, 4)

    def removed_from(self, measurement: Measurement) -> Measurement:
        """The measurement with its times on the curves' clock, and without the readings from inside a pause."""
        clock = self.clock
        return replace(
            measurement,
            allocations=[
                replace(stack, extended_seconds=stack.extended_seconds and clock(stack.extended_seconds))
                for stack in measurement.allocations
            ],
            recording=self._on_clock(measurement.recording),
            gpu_recording=self._on_clock(measurement.gpu_recording),
            origins={
                counter: [replace(origin, seconds=clock(origin.seconds)) for origin in origins]
                for counter, origins in measurement.origins.items()
            },
            mappings=[replace(mapping, seconds=clock(mapping.seconds)) for mapping in measurement.mappings],
            samples=self._unpaused(measurement.samples),
            timeline=self._unpaused(measurement.timeline),
            processes=[
                replace(process, timeline=self._unpaused(process.timeline)) for process in measurement.processes
            ],
        )

    def _on_clock(self, recording: Recording | None) -> Recording | None:
        if recording is None:
            return None
        return Recording(
            seconds=list(map(self.clock, recording.seconds)), peak_seconds=self.clock(recording.peak_seconds)
        )

    def _unpaused(self, curve: Curve) -> Curve:
        # A time is outside every pause if an even number of edges come before it.
        rows = [row for row, seconds in enumerate(curve.seconds) if np.searchsorted(self._edges, seconds) % 2 == 0]
        curve = curve.only(rows)
        return replace(curve, seconds=list(map(self.clock, curve.seconds)))
