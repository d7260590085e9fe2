"""What --explain saw of one growth, ready to be asked about."""

import os

import numpy as np
from msgspec.structs import replace

from leakrepro.analysis import lines
from leakrepro.analysis.cause import Growth
from leakrepro.analysis.findings import curve_of
from leakrepro.analysis.holders import Rise, Suspect, accounting, find_suspects, rise_of
from leakrepro.record import layers
from leakrepro.record.inspection import Holder, Inspection, Look, Trace
from leakrepro.record.model import Diagnosis
from leakrepro.units import format_number

_GPU_LAYERS = (layers.GPU_ALLOCATED, layers.GPU_RESERVED, layers.GPU_PROCESS)
COMPILE_COUNTERS = {"recompilation": "compilations", "retracing": "traces"}


class Case:
    def __init__(self, growth: Growth, inspection: Inspection, plain: Diagnosis) -> None:
        self.growth, self.inspection, self.plain = growth, inspection, plain
        self.measurement = measurement = growth.measurement
        self.pid = measurement.pid or 0
        self.on_gpu = growth.layer in _GPU_LAYERS
        self.clock = curve = measurement.samples if measurement.samples.step else measurement.timeline
        start, end = np.interp(growth.steps, curve.step, curve.seconds)
        # A jump lies between two readings, and only the later one shows it.
        read_at = curve_of(measurement, growth.layer).readings(growth.layer, by_time=True)[0]
        self.span = float(start), next((seconds for seconds in read_at if seconds >= end), float(end))
        self.judged = self.rise_of(growth.layer)
        names = [layers.GPU_ALLOCATED] if self.on_gpu else [layers.LIVE, layers.OBJECTS]
        parts = [self.rise_of(name) for name in names]
        self.in_use: Rise = lambda since, until: sum(part(since, until) for part in parts)
        # Allocators hold more than is in use, but what is kept is still the thing to fix, unless it is next to nothing.
        in_workers = plain.cause == "other-processes"
        self.is_in_use = self.in_use(*self.span) >= growth.size / 10 and not in_workers
        self.rise = self.in_use if self.is_in_use else self.judged
        self.suspects = find_suspects(self.looks(self.pid), self.span, self.rise)
        if plain.cause == "garbage-cycles" and self._became_garbage_at_exit():
            self.plain = Diagnosis()

    def _became_garbage_at_exit(self) -> bool:
        """An exit handler can let go of what a library kept, as pyplot's does, and fit() of its arguments."""
        if accounting(self.suspects, self.on_gpu):
            return True
        start, end = self.span
        seen = [(look.seconds, look.garbage.bytes) for look in self.looks(self.pid) if look.garbage]
        during = [(self.rise(start, seconds), size) for seconds, size in seen if start < seconds <= end]
        was_small = bool(during) and during[-1][1] < during[-1][0] / 10
        return was_small and any(s.holder.after.size > during[-1][1] for s in self.suspects)

    def rise_of(self, layer: str) -> Rise:
        return rise_of(curve_of(self.measurement, layer), layer, self.span[1])

    def looks(self, pid: int) -> list[Look]:
        return [look for look in self.inspection.looks if look.pid == pid]

    def traces(self, pid: int) -> list[Trace]:
        start, end = self.span
        return [t for t in self.inspection.traces if t.pid == pid and t.seconds > start and t.since < end]

    def pace(self, suspect: Suspect, amount: float) -> float:
        """For each step, or each second where there are none."""
        positions = np.interp([suspect.since, suspect.until], self.clock.seconds, self.clock.step)
        axis = self.growth.axis
        length = axis.seconds(positions[1]) - axis.seconds(positions[0]) if axis.by_time else np.diff(positions)[0]
        return amount / float(length or 1)

    def entries(self, suspect: Suspect) -> str:
        pace = self.pace(suspect, suspect.gained("length"))
        if pace < 0.005:
            return ""
        count, kind = format_number(float(f"{pace:.2g}")), suspect.holder.entry_kind
        return f"{count} {'entry' if count == '1' else 'entries'}{f' ({kind})' if kind else ''} and "

    def retained_share(self, suspect: Suspect, total: str = "size") -> float | None:
        """How much of what it gained is kept by nothing else. None if that was not tested."""
        start = getattr(suspect.sightings[0].before, total)
        tested = [(getattr(h.after, total), getattr(h.retained, total)) for h in suspect.sightings if h.retained]
        if not tested or tested[-1][0] <= start:
            return None
        (first, first_kept), (last, last_kept) = tested[0], tested[-1]
        # What it shares from the start, such as the model, says nothing of the growth.
        between_tests = (last_kept - first_kept) / (last - first) if last - first >= (last - start) / 4 else 0
        return float(max(0, between_tests, 1 - (last - last_kept) / (last - start)))

    def at_holder(self, diagnosis: Diagnosis, suspect: Suspect) -> Diagnosis:
        traces = [trace for trace in self.inspection.traces if trace.pid == suspect.pid]
        during = lines.line_of_holder(self.inspection, self.traces(suspect.pid), suspect.holder)
        blame = during or lines.line_of_holder(self.inspection, traces, suspect.holder)
        if blame is None and len(made := suspect.holder.assigned_at) == 1:
            hint = f"No line was seen to add to it. Going by the source, it is set up at {made[0].label}."
            return replace(diagnosis, evidence=[*diagnosis.evidence, hint])
        return with_line(self.inspection, diagnosis, blame, "It grows")


def with_line(inspection: Inspection, diagnosis: Diagnosis, blame: lines.Blame | None, verb: str) -> Diagnosis:
    if blame is None:
        return diagnosis
    site = blame.site
    caller = f", called from {blame.caller.label}" if blame.caller and blame.caller != site else ""
    sentence = f"{verb} at {site.label}{caller}{'' if blame.seen else ', going by the source'}."
    code = inspection.code.get(site.file, {}).get(site.line) or None
    return replace(diagnosis, file=site.file, line=site.line, code=code, evidence=[*diagnosis.evidence, sentence])


def introduce(holder: Holder) -> str:
    home = f"{holder.function}()" if holder.function else os.path.basename(holder.file)
    if holder.path.startswith("<") or (not holder.function and holder.file not in holder.own_files):
        home = ""  # the path begins with a class's or a library's name
    return f"`{holder.path}`{f' in {home}' if home else ''}"
