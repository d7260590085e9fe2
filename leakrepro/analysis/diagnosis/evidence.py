"""What was measured of one growth, ready for the rules to ask about."""

import itertools
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from leakrepro.analysis import thresholds as th
from leakrepro.analysis.allocations import AllocatingLine, growing_lines, is_in_main_process, with_growth
from leakrepro.analysis.diagnosis.prefixes import gain_of
from leakrepro.analysis.diagnosis.suspects import Rise, Suspect, find_suspects, overlaps, rise_of
from leakrepro.analysis.failure import FailedAllocation, read_failure
from leakrepro.analysis.gpu_allocations import with_gpu_growth
from leakrepro.analysis.peak.breakdown import break_down
from leakrepro.analysis.trend.axis import on_axis
from leakrepro.analysis.trend.readings import curve_of, freed_by, rise_between
from leakrepro.record import layers
from leakrepro.record.allocations import AllocationStack
from leakrepro.record.inspection import Holder, Inspection, Site, Snapshot, Trace
from leakrepro.record.model import Follows, Measurement, Verdict
from leakrepro.record.peak import PeakBreakdown


class Unfinished(NamedTuple):
    """A result that one statement builds, by the source. No variable has it until all of it is made."""

    name: str  # of the variable that gets it, if one does
    site: Site
    pid: int | None
    bytes: float
    is_from_a_library: bool


class Evidence:
    """Without --explain there are no snapshots and no traces, so the rules that need them find nothing."""

    def __init__(
        self, measurement: Measurement, verdict: Verdict, any_label: bool = False, results: Sequence[Unfinished] = ()
    ) -> None:
        """Only a leak or a plateau has a growth to explain, unless `any_label` is set."""
        self.measurement, self.axis = on_axis(measurement)
        self.as_measured, self._results = measurement, results
        self.verdict, self.inspection = verdict, measurement.inspection or Inspection()
        self.pid, self.layer = measurement.pid or 0, verdict.layer or ""
        self.on_gpu = self.layer in layers.OWN_GPU
        first, last = verdict.growth_steps or map(self.axis.position, verdict.growth_seconds or (0, 0))
        self.steps = float(first), float(last)
        self.size = float(verdict.growth_bytes or 0) if any_label or verdict.label in ("leak", "plateau") else 0.0
        self.clock = self.measurement.samples if self.measurement.samples.step else self.measurement.timeline

    # ---- The curves, and the experiments at the end ----

    def rise(self, layer: str) -> float:
        return rise_between(self.measurement, layer, *self.steps) or 0.0

    def freed(self, action: str, layer: str | None = None) -> float | None:
        return freed_by(self.measurement, action, layer or self.layer)

    def explains(self, freed: float | None) -> bool:
        return freed is not None and th.MOST * self.size <= freed <= th.DWARFS * self.size

    def follows(self, counter: str) -> Follows | None:
        return next((follows for follows in self.verdict.follows if follows.counter == counter), None)

    @cached_property
    def compile_counter(self) -> Follows | None:
        """The counter of compilations or traces that rose with the memory.

        Compiled code lives in caches, so if clearing those freed little, compiling is not what grew.
        """
        freed = self.freed("caches")
        is_partial = any(release.partial for release in self.measurement.releases)
        outlasts_caches = freed is not None and freed < th.LITTLE * self.size and not is_partial
        return (None if outlasts_caches else self.follows("compilations")) or self.follows("traces")

    @cached_property
    def shared_rise(self) -> float:
        return self.rise(layers.TREE_SHARED)

    @cached_property
    def has_workers(self) -> bool:
        timeline = self.measurement.timeline
        counts = [count for step, count in zip(*timeline.counts("processes"), strict=True) if step >= self.steps[0]]
        return not counts or max(counts) > 1

    @cached_property
    def is_in_shared_memory(self) -> bool:
        """Whether the growth is in the main process's shared memory. With workers, its own mappings must show that."""
        is_own = not self.has_workers or any(mapping.shared > 0 for mapping in self.measurement.mappings)
        return self.layer == layers.TREE and self.shared_rise >= th.MOST * self.size and is_own

    @cached_property
    def is_in_workers(self) -> bool:
        is_elsewhere = self.layer == layers.TREE and self.rise(layers.ANON) < th.MOST * self.size
        return is_elsewhere and self.has_workers and not self.is_in_shared_memory

    # ---- The snapshots and traces, whose times are in seconds ----

    @cached_property
    def span(self) -> tuple[float, float]:
        start, end = np.interp(self.steps, self.clock.step, self.clock.seconds)
        # A jump lies between two readings, and either of the two may lie outside its steps.
        read_at = curve_of(self.measurement, self.layer).readings(self.layer, by_time=True)[0]
        before = max((seconds for seconds in read_at if seconds <= start), default=float(start))
        return before, next((seconds for seconds in read_at if seconds >= end), float(end))

    def rise_of(self, layer: str) -> Rise:
        return rise_of(curve_of(self.measurement, layer), layer, self.span[1])

    @cached_property
    def in_use(self) -> Rise:
        parts = list(map(self.rise_of, [layers.GPU_ALLOCATED] if self.on_gpu else layers.HOST_IN_USE))
        return lambda since, until: sum(part(since, until) for part in parts)

    @cached_property
    def is_in_use(self) -> bool:
        """Whether memory in use is more than a little of the growth.

        Allocators hold more than is in use, but what the program keeps is then still the thing to fix.
        """
        return self.in_use(*self.span) >= th.LITTLE * self.size and not self.is_in_workers

    @cached_property
    def gain(self) -> Rise:
        """The measured growth that objects' sizes are compared with."""
        return self.in_use if self.is_in_use else self.rise_of(self.layer)

    @cached_property
    def suspects(self) -> list[Suspect]:
        is_resident = self.layer in layers.RESIDENT_LAYERS and not self.is_in_use
        suspects = find_suspects(self.snapshots(), self.span, self.gain)
        return [suspect._replace(is_resident=is_resident) for suspect in suspects]

    @cached_property
    def allocations(self) -> list[AllocationStack]:
        """The stacks of the memory that the verdict is about. On a GPU, they cover only what is in use."""
        if self.on_gpu:
            return with_gpu_growth(self.as_measured, self.verdict) if self.is_in_use else []
        stacks = with_growth(self.as_measured, self.verdict)
        if is_in_main_process(self.as_measured, self.verdict):
            return [stack for stack in stacks if not stack.in_workers]
        return stacks

    @cached_property
    def allocating(self) -> AllocatingLine | None:
        """The line whose stacks grew most, if that is a fair part of the growth."""
        lines = growing_lines(self.allocations) if self.size else []
        if self.on_gpu and lines:  # Its stacks may have been read for only a part of the growth.
            times = self.as_measured.gpu_recording.seconds if self.as_measured.gpu_recording else self.span
            allocated = self.in_use(max(self.span[0], times[0]), min(self.span[1], times[-1]))
            return lines[0] if lines[0].bytes >= th.LITTLE * allocated else None
        allocated = max(self.in_use(*self.span), self.size - self.rise(layers.HEAP_FREE)) if lines else 0
        return lines[0] if lines and lines[0].bytes >= th.LITTLE * min(allocated, self.size) else None

    @cached_property
    def growing_stacks(self) -> list[AllocationStack]:
        """The stacks that grew, the largest first. Even the few samples of a small leak show where it is allocated."""
        stacks = [
            stack
            for stack in (self.allocations if self.size else [])
            if (stack.growth_bytes or 0) >= th.LEAST_STACK_GROWTH
            and stack.kind != "import"
            and not stack.is_reserved_earlier
        ]
        return sorted(stacks, key=lambda stack: -(stack.growth_bytes or 0))

    @cached_property
    def has_compared(self) -> bool:
        """Whether snapshots span enough of the growth that finding no holder means something."""
        later = [
            snapshot for snapshot in self.snapshots() if snapshot.since is not None and snapshot.seconds > self.span[0]
        ]
        spanned = sum(
            self.gain(snapshot.since or 0, snapshot.seconds) for snapshot in later if snapshot.scope == "script"
        )
        return bool(later) and spanned >= th.LITTLE * self.gain(*self.span)

    @cached_property
    def has_searched_libraries(self) -> bool:
        """Whether libraries' variables were searched in time. After the loop, what they kept may be garbage."""
        return any(
            self.gain(snapshot.since, snapshot.seconds) > 0
            and (
                snapshot.seconds <= self.span[1] or (snapshot.garbage and snapshot.garbage.bytes < th.MOST * self.size)
            )
            for snapshot in self.snapshots()
            if snapshot.scope == "libraries" and snapshot.since is not None
        )

    @cached_property
    def large_sighting(self) -> Holder | None:
        """The path that gained most between two snapshots, if that is much, whether or not it went on gaining."""
        during = [snapshot for snapshot in self.snapshots() if overlaps(snapshot, self.span)]
        sightings = [holder for snapshot in during for holder in snapshot.holders if holder.before.objects > 0]
        largest = max(sightings, key=gain_of, default=None)
        return largest if largest and gain_of(largest) >= th.LITTLE * self.size else None

    @cached_property
    def unfinished(self) -> Unfinished | None:
        """The result that most of the growth went into."""
        own = (result for result in self._results if result.pid == self.pid and not self.on_gpu)
        return next((result for result in own if result.bytes >= th.MOST * self.size), None)

    def snapshots(self, pid: int | None = None) -> list[Snapshot]:
        return [snapshot for snapshot in self.inspection.snapshots if snapshot.pid == (pid or self.pid)]

    def traces(self, pid: int | None = None, during: bool = True) -> list[Trace]:
        own = [trace for trace in self.inspection.traces if trace.pid == (pid or self.pid)]
        return [trace for trace in own if not during or (trace.seconds > self.span[0] and trace.since < self.span[1])]

    def code_at(self, site: Site) -> str:
        origins = itertools.chain(filter(None, [self.measurement.step_call]), *self.measurement.origins.values())
        noted = (origin.code for origin in origins if origin.at == site)
        frames = (frame for stack in self.measurement.allocations for frame in stack.frames)
        recorded = (frame.code for frame in frames if frame.site == site)
        at_peak = (sample.code.get(site.file, {}).get(site.line) for sample in self.measurement.peak_samples)
        failed = [self.failure.code] if self.failure.at == site else []
        seen = self.inspection.code.get(site.file, {}).get(site.line)
        return next(filter(None, itertools.chain([seen], noted, recorded, at_peak, failed)), "")

    def pace(self, suspect: Suspect, amount: float) -> float:
        """Turn an amount that the suspect gained into a rate: per step, or per second where there are no steps."""
        first, last = np.interp([suspect.since, suspect.until], self.clock.seconds, self.clock.step)
        length = self.axis.seconds(last) - self.axis.seconds(first) if self.axis.by_time else last - first
        return amount / float(length or 1)

    # ---- The peak ----

    @cached_property
    def peak(self) -> PeakBreakdown | None:
        return break_down(self.as_measured, self.verdict)

    @cached_property
    def failure(self) -> FailedAllocation:
        return read_failure(self.measurement.traceback, self.measurement.users_files)
