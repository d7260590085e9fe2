"""Gather what --explain finds, and take the time that it spent looking out of the curves."""

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterator

from msgspec.structs import replace

from leakrepro.collect import events
from leakrepro.collect.mentions import Source
from leakrepro.record.allocations import Recording
from leakrepro.record.inspection import Holder, Inspection, Site, Snapshot, Trace
from leakrepro.record.model import Curve, Measurement
from leakrepro.record.peak import ArrayGroup, PeakSample

MAX_KEPT = 200  # the latest, for each process
MAX_PROCESSES = 32
MAX_MENTIONS = 4
KEEPER_STACKS = 5

Finding = Snapshot | Trace


class Inspector:
    def __init__(self, started: float, sources: Callable[[str], Source]) -> None:
        self._started = started
        self._found: dict[int, deque[Finding]] = {}
        self._pauses: defaultdict[int, list[tuple[float, float]]] = defaultdict(list)
        self._peaks: dict[int, dict[tuple[str, str], PeakSample]] = {}  # the latest of each kind
        self._source = sources

    def take(self, event: events.Explained) -> None:
        now = event.time - self._started
        match event:
            case events.Paused():
                self._pauses[event.pid].append((now - event.seconds, now))
            case events.SnapshotTaken(snapshot=snapshot):
                snapshot.seconds, snapshot.since = now, event.since and event.since - self._started
                self._find_mentions(snapshot)
                self._keep(event.pid, snapshot)
            case events.Traced(trace=trace):
                trace.since, trace.seconds = event.since - self._started, event.until - self._started
                for gain in trace.lines:
                    self._source(gain.at.file)
                # A value that is being returned is not in any variable, though nothing has kept it yet.
                trace.escapes = [each for each in trace.escapes if not self._is_in_return(each.at)]
                self._keep(event.pid, trace)
            case events.PeakSeen(sample=sample):
                sample.seconds = event.when - self._started
                if event.pid not in self._peaks and len(self._peaks) >= MAX_PROCESSES:
                    del self._peaks[
                        min(self._peaks, key=lambda pid: max(each.in_use for each in self._peaks[pid].values()))
                    ]
                latest = self._peaks.setdefault(event.pid, {})
                if before := latest.get((sample.device, sample.method)):
                    sample.earlier = [*before.earlier[-MAX_KEPT:], (before.seconds, before.in_use, before.phase)]
                latest[sample.device, sample.method] = sample
                for site in _peak_sites(sample):
                    self._source(site.file)

    def _is_in_return(self, site: Site) -> bool:
        return self._source(site.file).is_in_return(site.line)

    def _keep(self, pid: int, finding: Finding) -> None:
        if pid not in self._found and len(self._found) >= MAX_PROCESSES:  # workers that are replaced every epoch
            least = min(self._found, key=lambda other: len(self._found[other]))
            del self._found[least]
            self._pauses.pop(least, None)
        finding.pid = pid
        self._found.setdefault(pid, deque(maxlen=MAX_KEPT)).append(finding)

    def _find_mentions(self, snapshot: Snapshot) -> None:
        for holder in filter(None, [*snapshot.holders, snapshot.largest]):
            for name in holder.names:
                holder.changed_at = holder.changed_at or self._writes(holder.own_files, name, adding=True)
                holder.assigned_at = holder.assigned_at or self._writes(holder.own_files, name, adding=False)
            holder.made_at = self._makers(holder)
        for link in snapshot.garbage.cycle if snapshot.garbage else []:
            link.assigned_at = self._writes([link.file], link.name, adding=False)
        for kind in snapshot.anchored:
            lines = self._source(kind.file).passes(kind.kind.removesuffix("()"))
            kind.passed_at = [Site(file=kind.file, line=line) for line in lines[:MAX_MENTIONS]]

    def _makers(self, holder: Holder) -> list[Site]:
        name = holder.names[-1]
        if not holder.path.startswith(name):  # an attribute, which any function can set
            return self._writes(holder.own_files, name, adding=False)
        source = self._source(holder.file if holder.file in holder.own_files else "")
        lines = [line for line in source.writes(name, adding=False) if source.function_at(line) == holder.function]
        return [Site(file=holder.file, line=line) for line in lines[:MAX_MENTIONS]]

    def _find_calls(self, snapshot: Snapshot, files: list[str]) -> None:
        """`files` are the user's that were seen to run. An object that no variable has can come from any of them."""
        for holder in snapshot.holders:
            holder.maker_at = self._maker_calls(holder, holder.own_files or files)
        if snapshot.garbage and (main := snapshot.garbage.main):
            main.built_at = self._calls(files, [main.kind])

    def _maker_calls(self, holder: Holder, files: list[str]) -> list[Site]:
        if holder.maker is None:
            return []
        names = holder.maker.calls
        decorators = [
            Site(file=file, line=line) for file in files for line in self._source(file).decorators(holder.cached, names)
        ]
        calls = self._calls(files, names)
        return decorators or [site for site in calls if site in holder.made_at] or calls

    def _calls(self, files: list[str], names: Collection[str]) -> list[Site]:
        sites = [Site(file=file, line=line) for file in files for line in self._source(file).calls(names)]
        return sites[:MAX_MENTIONS]

    def _writes(self, files: list[str], name: str, adding: bool) -> list[Site]:
        sites = [Site(file=file, line=line) for file in files for line in self._source(file).writes(name, adding)]
        return sites[:MAX_MENTIONS]

    def _completed(self, sample: PeakSample, clock: Callable[[float], float]) -> PeakSample:
        """With what only the source can tell."""
        earlier = [(clock(seconds), size, phase) for seconds, size, phase in sample.earlier]
        groups = [replace(group, made_at=self._maker(group)) for group in sample.groups]
        sample = replace(sample, seconds=clock(sample.seconds), earlier=earlier, groups=groups, code={})
        for site in _peak_sites(sample):
            sample.code.setdefault(site.file, {})[site.line] = self._source(site.file).text(site.line)
        donates = any("donate" in line for file in sample.code for line in self._source(file).lines)
        return replace(sample, traits=sample.traits | {"donates": int(donates)})

    def _maker(self, group: ArrayGroup) -> Site | None:
        """The one line that fills the attribute, or else the first that fills or assigns the variable."""
        source, (variable, *attributes) = self._source(group.file), group.name.split(".")
        for name in attributes[-1:]:
            if len(lines := source.writes(name, adding=True) or source.writes(name, adding=False)) == 1:
                return Site(file=group.file, line=lines[0])
        for adding in (True, False) if group.part == "arrays" else (False,):
            for line in source.writes(variable, adding):
                if (source.function_at(line) or "") == group.function:
                    return Site(file=group.file, line=line)
        return None

    def clock_of(self, pid: int) -> Callable[[float], float]:
        """From seconds since the start to those on that process's curves."""
        import numpy as np  # late, so that a watched command can start first

        pauses = self._pauses.get(pid, [])
        edges = np.ravel(pauses)
        paused = np.repeat(np.cumsum([0, *(end - start for start, end in pauses)]), 2)[1:-1]

        def clock(seconds: float) -> float:
            return round(seconds - (float(np.interp(seconds, edges, paused)) if pauses else 0), 4)

        return clock

    def added_to(self, measurement: Measurement) -> Measurement:
        import numpy as np

        pauses, clock = self._pauses.get(measurement.pid or 0, []), self.clock_of(measurement.pid or 0)
        edges = np.ravel(pauses)

        def unpaused(curve: Curve) -> Curve:
            curve = curve.only([row for row, at in enumerate(curve.seconds) if np.searchsorted(edges, at) % 2 == 0])
            return replace(curve, seconds=list(map(clock, curve.seconds)))

        inspection = Inspection(paused_seconds=round(sum((end - start for start, end in pauses), 0.0), 3))
        inspection.longest_pause_seconds = max((round(end - start, 3) for start, end in pauses), default=None)
        for finding in (finding for findings in self._found.values() for finding in findings):
            if isinstance(finding, Trace):
                inspection.traces.append(replace(finding, since=clock(finding.since), seconds=clock(finding.seconds)))
            else:
                since = finding.since and clock(finding.since)
                inspection.snapshots.append(replace(finding, since=since, seconds=clock(finding.seconds)))
        frames = (frame for stack in measurement.allocations for frame in stack.frames)
        files = list(dict.fromkeys(frame.file for frame in frames if frame.owner == "user"))
        for snapshot in inspection.snapshots:
            self._find_calls(snapshot, files)
        for site in set(_adding_sites(inspection)):
            inspection.inputs.setdefault(site.file, {})[site.line] = self._source(site.file).inputs_of(site.line)
        for site in _sites(inspection):
            inspection.code.setdefault(site.file, {})[site.line] = self._source(site.file).text(site.line)
        peaks = self._peaks.get(measurement.pid or 0) or max(
            self._peaks.values(), key=lambda found: max(each.in_use for each in found.values()), default={}
        )
        recording = measurement.recording
        return replace(
            measurement,
            inspection=inspection,
            allocations=[
                replace(stack, extended_seconds=stack.extended_seconds and clock(stack.extended_seconds))
                for stack in measurement.allocations
            ],
            recording=recording
            and Recording(seconds=list(map(clock, recording.seconds)), peak_seconds=clock(recording.peak_seconds)),
            peak_samples=[self._completed(each, clock) for each in peaks.values()],
            origins={
                counter: [replace(each, seconds=clock(each.seconds)) for each in origins]
                for counter, origins in measurement.origins.items()
            },
            mappings=[replace(each, seconds=clock(each.seconds)) for each in measurement.mappings],
            samples=unpaused(measurement.samples),
            timeline=unpaused(measurement.timeline),
            processes=[replace(process, timeline=unpaused(process.timeline)) for process in measurement.processes],
        )


def _peak_sites(sample: PeakSample) -> Iterator[Site]:
    places = (sample.at, *(each.at for each in sample.allocations), *(each.made_at for each in sample.groups))
    return filter(None, places)


def keeper_sites(measurement: Measurement) -> Iterator[Site]:
    """The lines of the largest stacks that are in a package which has a holder."""
    snapshots = measurement.inspection.snapshots if measurement.inspection else []
    owners = {
        holder.owner for snapshot in snapshots for holder in snapshot.holders if holder.is_foreign and holder.retained
    }
    folders = {f"-packages/{owner.partition('.')[0]}" for owner in owners if owner}
    for stack in sorted(measurement.allocations, key=lambda stack: -stack.peak_bytes)[:KEEPER_STACKS]:
        yield from (frame.site for frame in stack.frames if any(folder in frame.file for folder in folders))


def _adding_sites(inspection: Inspection) -> Iterator[Site]:
    holders = [holder for snapshot in inspection.snapshots for holder in snapshot.holders if holder.retained]
    paths = {holder.path for holder in holders}
    yield from (site for holder in holders for site in holder.changed_at)
    yield from (gain.at for trace in inspection.traces for gain in trace.lines if gain.what in paths)


def _sites(inspection: Inspection) -> Iterator[Site]:
    for trace in inspection.traces:
        yield from (gain.at for gain in trace.lines)
        yield from (gain.caller for gain in trace.lines if gain.caller)
        yield from (escape.at for escape in trace.escapes)
    for snapshot in inspection.snapshots:
        for holder in filter(None, [*snapshot.holders, snapshot.largest]):
            yield from (*holder.changed_at, *holder.assigned_at, *holder.made_at, *holder.maker_at)
            yield from filter(None, [holder.called_at])
        for link in snapshot.garbage.cycle if snapshot.garbage else []:
            yield from link.assigned_at
        if snapshot.garbage and snapshot.garbage.main:
            yield from snapshot.garbage.main.built_at
        for kind in snapshot.anchored:
            yield from kind.passed_at
