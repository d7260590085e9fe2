"""Add what only the user's source can tell to the findings of --explain: the lines that fill or make an object."""

from collections.abc import Callable, Iterable, Iterator

from msgspec.structs import replace

from leakrepro.record.inspection import Holder, Inspection, Site, Snapshot, Trace
from leakrepro.record.peak import ArrayGroup, PeakSample
from leakrepro.source.files import Sources
from leakrepro.source.mentions import Mentions

MAX_MENTIONS = 4  # lines for one name


class Lookups:
    def __init__(self, sources: Sources) -> None:
        self._sources = sources

    # ---- As a finding arrives. The files are read now, because the user may edit them while the job runs. ----

    def take_snapshot(self, snapshot: Snapshot) -> None:
        for holder in _holders_in(snapshot):
            for name in holder.names:
                holder.changed_at = holder.changed_at or self._additions(holder.own_files, name)
                holder.assigned_at = holder.assigned_at or self._assignments(holder.own_files, name)
            holder.made_at = self._made_at(holder)
        if snapshot.garbage:
            for link in snapshot.garbage.cycle:
                link.assigned_at = self._assignments([link.file], link.name)
        for anchored in snapshot.anchored:
            anchored.passed_at = self._passes(anchored.file, anchored.kind.removesuffix("()"))

    def take_trace(self, trace: Trace) -> None:
        self._read_files(gain.at for gain in trace.lines)
        # A value that is being returned is not in any variable, though nothing has kept it yet.
        trace.escapes = [escape for escape in trace.escapes if not self._is_in_return(escape.at)]

    def take_peak(self, sample: PeakSample) -> None:
        self._read_files(_peak_sites(sample))

    # ---- When the run has ended ----

    def complete(self, inspection: Inspection, files: list[str]) -> None:
        """`files` are the user's that were seen to run. An object that no variable has can come from any of them."""
        for snapshot in inspection.snapshots:
            for holder in snapshot.holders:
                holder.maker_at = self._maker_calls(holder, holder.own_files or files)
            if snapshot.garbage and (main := snapshot.garbage.main):
                main.built_at = self._calls(files, (main.kind,))
        for site in set(_adding_sites(inspection)):
            inputs = self._sources(site.file).mentions.inputs_of(site.line)
            inspection.inputs.setdefault(site.file, {})[site.line] = inputs
        inspection.code = self._code_at(_all_sites(inspection))

    def completed_peak(self, sample: PeakSample) -> PeakSample:
        groups = [replace(group, made_at=self._group_made_at(group)) for group in sample.groups]
        sample = replace(sample, groups=groups)
        return replace(sample, code=self._code_at(_peak_sites(sample)))

    # ---- Single questions ----

    def _read_files(self, sites: Iterable[Site]) -> None:
        for site in sites:
            self._sources(site.file)

    def _code_at(self, sites: Iterable[Site]) -> dict[str, dict[int, str]]:
        code: dict[str, dict[int, str]] = {}
        for site in sites:
            code.setdefault(site.file, {})[site.line] = self._sources(site.file).text(site.line)
        return code

    def _is_in_return(self, site: Site) -> bool:
        return self._sources(site.file).mentions.is_in_return(site.line)

    def _find(self, files: list[str], query: Callable[[Mentions], list[int]]) -> list[Site]:
        return [Site(file=file, line=line) for file in files for line in query(self._sources(file).mentions)]

    def _additions(self, files: list[str], name: str) -> list[Site]:
        return self._find(files, lambda mentions: mentions.additions(name))[:MAX_MENTIONS]

    def _assignments(self, files: list[str], name: str) -> list[Site]:
        return self._find(files, lambda mentions: mentions.assignments(name))[:MAX_MENTIONS]

    def _passes(self, file: str, name: str) -> list[Site]:
        return self._find([file], lambda mentions: mentions.passes(name))[:MAX_MENTIONS]

    def _calls(self, files: list[str], names: tuple[str, ...]) -> list[Site]:
        return self._find(files, lambda mentions: mentions.calls(names))[:MAX_MENTIONS]

    def _made_at(self, holder: Holder) -> list[Site]:
        """The lines that assign the holder's last name, in the scope that the name belongs to."""
        name = holder.names[-1]
        if not holder.path.startswith(name):  # It is an attribute, which any function can set.
            return self._assignments(holder.own_files, name)
        if holder.file not in holder.own_files:
            return []
        source = self._sources(holder.file)
        lines = [
            line for line in source.mentions.assignments(name) if source.index.function_at(line) == holder.function
        ]
        return [Site(file=holder.file, line=line) for line in lines[:MAX_MENTIONS]]

    def _maker_calls(self, holder: Holder, files: list[str]) -> list[Site]:
        """The lines that use the function which made the holder, such as `lru_cache` or `cycle`."""
        if holder.maker is None:
            return []
        names = holder.maker.calls
        if decorators := self._find(files, lambda mentions: mentions.decorators(holder.cached, names)):
            return decorators
        calls = self._calls(files, names)
        return [site for site in calls if site in holder.made_at] or calls

    def _group_made_at(self, group: ArrayGroup) -> Site | None:
        """The only line that fills the group's attribute, or else the first that fills or assigns its variable."""
        source = self._sources(group.file)
        variable, *attributes = group.name.split(".")
        if attributes:
            lines = source.mentions.additions(attributes[-1]) or source.mentions.assignments(attributes[-1])
            if len(lines) == 1:
                return Site(file=group.file, line=lines[0])
        additions = source.mentions.additions(variable) if group.part == "arrays" else []
        for line in additions + source.mentions.assignments(variable):
            if (source.index.function_at(line) or "") == group.function:
                return Site(file=group.file, line=line)
        return None


def _holders_in(snapshot: Snapshot) -> Iterator[Holder]:
    yield from snapshot.holders
    if snapshot.largest:
        yield snapshot.largest


def _peak_sites(sample: PeakSample) -> Iterator[Site]:
    sites = [sample.at]
    sites += [allocation.at for allocation in sample.allocations]
    sites += [group.made_at for group in sample.groups]
    return filter(None, sites)


def _adding_sites(inspection: Inspection) -> Iterator[Site]:
    """The lines that add to a holder which alone keeps its contents."""
    holders = [holder for snapshot in inspection.snapshots for holder in snapshot.holders if holder.retained]
    paths = {holder.path for holder in holders}
    yield from (site for holder in holders for site in holder.changed_at)
    yield from (gain.at for trace in inspection.traces for gain in trace.lines if gain.what in paths)


def _all_sites(inspection: Inspection) -> Iterator[Site]:
    """Every line that a diagnosis may quote."""
    for trace in inspection.traces:
        yield from (gain.at for gain in trace.lines)
        yield from (gain.caller for gain in trace.lines if gain.caller)
        yield from (escape.at for escape in trace.escapes)
    for snapshot in inspection.snapshots:
        for holder in _holders_in(snapshot):
            yield from (*holder.changed_at, *holder.assigned_at, *holder.made_at, *holder.maker_at)
            if holder.called_at:
                yield holder.called_at
        if snapshot.garbage:
            for link in snapshot.garbage.cycle:
                yield from link.assigned_at
            if snapshot.garbage.main:
                yield from snapshot.garbage.main.built_at
        for anchored in snapshot.anchored:
            yield from anchored.passed_at
