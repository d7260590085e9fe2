"""Find the release or commit in which a leak began or was fixed."""

import itertools
import logging
from collections.abc import Sequence
from datetime import date, datetime, timezone

from packaging.utils import canonicalize_name

from leakrepro import __version__
from leakrepro.analysis.bisection import GrowthLine, PeakLine, draw_line, growth_of
from leakrepro.analysis.refusal import Refusal
from leakrepro.errors import BadInputError, CannotMeasureError, LeakreproError
from leakrepro.experiments.history import History
from leakrepro.messages import bisection as words
from leakrepro.record.bisection import Bisection, Boundary, DependencyChange, Trial
from leakrepro.record.model import FORMAT, MEASURED_OUTCOMES, Record
from leakrepro.runner.envs.uv import BuildError, UninstallableError
from leakrepro.units import plural

log = logging.getLogger(__name__)

MAX_ALL = 100  # more runs than this would take hours


def bisect(history: History, max_peak: int | None, everything: bool) -> Bisection:
    """Search the history for the change.

    An end of the range that cannot be judged raises an error, unless `everything` is measured. After an interruption,
    the result so far is returned.
    """
    count = plural(len(history.versions), history.noun)
    if everything and len(history.versions) > MAX_ALL:
        raise BadInputError(f"--all measures at most {MAX_ALL} {history.noun}s, and this range has {count}. Narrow it.")
    log.info("%s", f"{count} of {history.package}, on Python {history.python}" if history.package else count)
    for note in history.notes:
        log.info("%s", note)
    search = _Search(history, max_peak)
    try:
        for before, after in search.measure_all() if everything else search.narrow_range():
            search.confirm(*search.follow_merges(before, after))
    except KeyboardInterrupt:
        if not search.records:
            raise
        return search.result(interrupted=True)
    return search.result()


class _Search:
    def __init__(self, history: History, max_peak: int | None) -> None:
        self.history, self.max_peak = history, max_peak
        self.line: GrowthLine | PeakLine | None = None if max_peak is None else PeakLine(max_peak)
        self.records: dict[str, Record] = {}
        self.affected: dict[str, bool] = {}
        self.skipped: dict[str, str] = {}
        self.branches: list[list[str]] = []  # The merged branches that were searched. Each ends with its merge commit.
        self.boundaries: list[Boundary] = []
        self.doubts: list[str] = []

    def narrow_range(self) -> list[tuple[str, str]]:
        """Return the pair of nearest versions that differ, or no pair if the two ends do not differ."""
        versions = self.history.versions
        for end in (versions[0], versions[-1]):  # Check both ends before either costs a download.
            if obstacle := self.history.obstacle(end):
                name = self.history.name(end)
                raise CannotMeasureError(f"{name} cannot be installed. {obstacle} Choose with --python.")
        self._run_end(versions[0])
        while versions[-1] not in self.records:
            try:
                self._run_end(versions[-1])
            except UninstallableError as error:
                if not self.history.drop_newest(_why_it_cannot_run(error)):
                    raise
        self._set_threshold()
        if self.affected.get(versions[0]) == self.affected.get(versions[-1]):
            return []
        return [self._narrow(versions)]

    def measure_all(self) -> list[tuple[str, str]]:
        """Run every version, and return each pair of neighbours that differ."""
        versions = self.history.versions
        for version in (versions[0], versions[-1], *versions[1:-1]):
            self._try(version)
        self._set_threshold()
        pairs = itertools.pairwise(version for version in versions if version in self.affected)
        return [(before, after) for before, after in pairs if self.affected[before] != self.affected[after]]

    def _run_end(self, end: str) -> None:
        self.records[end] = self.history.run(end)
        self._judge(end)
        if end in self.skipped:
            timeout = "Raise --timeout, or shorten the run with --steps."
            advice = {"crashed": self.history.advice_on_crash, "timeout": timeout}.get(self.records[end].outcome, "")
            problem = f"{self.skipped[end].removesuffix('.')}. {advice}".strip()
            raise CannotMeasureError(
                f"{self.history.name(end)} is an end of the range, and cannot be judged. {problem}"
            )

    def _narrow(self, versions: Sequence[str]) -> tuple[str, str]:
        """Return the two nearest versions that differ. The first and the last of `versions` must differ."""
        low, high = 0, len(versions) - 1
        while untried := [version for version in versions[low + 1 : high] if version not in self.skipped]:
            middle = self.history.next_to_try(untried, versions[high])
            if (side := self._try(middle)) is not None:
                place = versions.index(middle)
                low, high = (place, high) if side == self.affected[versions[low]] else (low, place)
        return versions[low], versions[high]

    def follow_merges(self, before: str, after: str) -> tuple[str, str]:
        """Return the boundary inside the merged branch, if `after` is a merge that brought the change in."""
        for branch in self.history.branches(before, after):
            if all(version in self.skipped for version in branch[1:]):
                continue
            self.branches.append([*branch, after])
            if self._try(branch[-1]) == self.affected[before]:
                continue
            start = next((place for place, version in enumerate(branch) if self._try(version) is not None), None)
            if start is not None and self.affected[branch[start]] == self.affected[before]:
                older, newer = self._narrow([*branch[start:], after])
                if newer != after:
                    return self.follow_merges(older, newer)
        return before, after

    def confirm(self, before: str, after: str) -> None:
        """Record the boundary if a second run of both versions agrees with the first. Otherwise record a doubt."""
        old, new = (self._dependencies(self.records[version]) for version in (before, after))
        changed = [name for name in sorted(old | new) if old.get(name) != new.get(name)]
        cleared = [version for version, side in self.affected.items() if side == self.affected[before]]
        boundary = Boundary(
            before=before,
            after=after,
            change="began" if self.affected[after] else "fixed",
            skipped=self.history.between(before, after, cleared),
            dependencies=[DependencyChange(name=name, before=old.get(name), after=new.get(name)) for name in changed],
        )
        crossed = self._try_with_later_dependencies(boundary)
        any_was_tried = any(change.tried for change in boundary.dependencies)
        boundary.caused_by_dependency = crossed == self.affected[after] and any_was_tried
        if crossed == self.affected[after] and not boundary.caused_by_dependency:
            self._doubt(before, None)
        # If `before` behaved the same with the other dependencies, that run counts as its second one.
        elif (crossed == self.affected[before] or self._repeats(before)) and self._repeats(after):
            self.boundaries.append(boundary)

    def _try_with_later_dependencies(self, boundary: Boundary) -> bool | None:
        """Return whether the earlier release is affected when it gets all the later dependencies that it accepts."""
        earlier, later = (_as_of(self.records[version]) for version in (boundary.before, boundary.after))
        if not boundary.dependencies or later is None or later == earlier:
            return None
        try:
            record = self._run(boundary.before, again=True, as_of=date.fromisoformat(later))
            side = self._is_affected(record)
        except Refusal:
            return None
        installed = self._dependencies(record)
        for dependency in boundary.dependencies:
            dependency.tried = installed.get(dependency.name) == dependency.after
        return side

    def _repeats(self, version: str) -> bool:
        problem = None
        try:
            if self._is_affected(self._run(version, again=True)) == self.affected[version]:
                return True
        except Refusal as refusal:
            problem = words.why_skipped(refusal)
        self._doubt(version, problem)
        return False

    def _doubt(self, version: str, problem: str | None) -> None:
        self.doubts.append(words.not_repeated(self.history.name(version), self.history.noun, problem))

    def _run(self, version: str, again: bool = False, as_of: date | None = None) -> Record:
        """Run one version.

        A problem with that version raises Refusal, and one that would stop them all is raised as it is.
        """
        if obstacle := self.history.obstacle(version):
            raise Refusal("quoted", text=obstacle)
        try:
            return self.history.run(version, again=again, as_of=as_of)
        except BuildError:
            raise
        except LeakreproError as error:
            log.info("%s\n%s", error, error.detail.rstrip())
            raise Refusal("quoted", text=_why_it_cannot_run(error)) from error

    def _try(self, version: str) -> bool | None:
        """Return whether the version is affected, or None if that cannot be told. A version is run only once."""
        if version not in self.records and version not in self.skipped:
            try:
                self.records[version] = self._run(version)
            except Refusal as refusal:
                self._skip(version, refusal)
            else:
                self._judge(version)
        return self.affected.get(version)

    def _judge(self, version: str) -> None:
        try:
            if self.line is None:
                growth_of(self.records[version])
            else:
                self.affected[version] = self._is_affected(self.records[version])
        except Refusal as refusal:
            self._skip(version, refusal)

    def _is_affected(self, record: Record) -> bool:
        assert self.line is not None
        return self.line.affected(record)

    def _skip(self, version: str, refusal: Refusal) -> None:
        self.skipped[version] = words.why_skipped(refusal)
        log.info("%s cannot be judged. %s", self.history.name(version), self.skipped[version])

    def _set_threshold(self) -> None:
        judged = [version for version in self.records if version not in self.skipped]
        if self.line is None and (line := draw_line(self.records[version] for version in judged)):
            self.line = line
            for version in judged:
                self._judge(version)

    def _dependencies(self, record: Record) -> dict[str, str]:
        packages = record.built_environment.packages if record.built_environment else {}
        return {name: version for name, version in packages.items() if name != canonicalize_name(self.history.package)}

    def _trial(self, version: str) -> Trial:
        trial = self.history.trial(version)
        trial.affected, trial.skipped = self.affected.get(version), self.skipped.get(version)
        if record := self.records.get(version):
            trial.as_of, trial.packages = _as_of(record), self._dependencies(record)
            trial.outcome, trial.peak_bytes = record.outcome, record.peak_bytes
            if record.outcome in MEASURED_OUTCOMES:
                trial.label = record.verdict.label
                # The memory's slope would be misread as the rate of a leak of files or threads.
                if not record.verdict.only_other_leak:
                    trial.bytes_per_step = record.verdict.bytes_per_step
                    trial.bytes_per_second = record.verdict.bytes_per_second
        return trial

    def _searched(self) -> list[str]:
        """Return the main line of versions, with each searched branch just before its merge."""
        versions = list(self.history.versions)
        for *branch, merge in self.branches:
            place = versions.index(merge)
            versions[place:place] = [version for version in branch if version not in versions]
        return versions

    def result(self, interrupted: bool = False) -> Bisection:
        history, versions = self.history, self._searched()
        boundaries = [] if interrupted else self.boundaries
        judged = [version for version in versions if version in self.records and version not in self.skipped]
        telling = [self.boundaries[0].before, self.boundaries[0].after] if self.boundaries else judged[:1] + judged[-1:]
        telling.sort(key=lambda version: not self.affected.get(version))
        bisection = Bisection(
            format=FORMAT,
            leakrepro=__version__,
            created=datetime.now(timezone.utc).isoformat(timespec="seconds"),
            title=history.workload.label,
            outcome="interrupted" if interrupted else "completed" if len(judged) >= 2 else "crashed",
            over=history.noun,
            package=history.package,
            python=history.python or next((record.versions.get("python", "") for record in self.records.values()), ""),
            versions=versions,
            max_peak_bytes=self.max_peak,
            trials=[self._trial(version) for version in versions if version in self.records or version in self.skipped],
            boundary=boundaries[0] if len(boundaries) == 1 and not self.doubts else None,
            boundaries=boundaries,
            warnings=list(history.notes),
        )
        bisection.records = {bisection.short(version): self.records[version] for version in telling}
        if isinstance(self.line, GrowthLine):
            bisection.threshold_bytes, bisection.threshold_per = round(self.line.rate, 1), self.line.per
        commit_warnings = [warning for run in self.records.values() if run.commit for warning in run.commit.warnings]
        bisection.warnings += dict.fromkeys(commit_warnings)
        undated = [trial.version for trial in bisection.trials if trial.outcome and not trial.as_of]
        if history.package and undated:
            bisection.warnings.append(f"The index gives no date for {', '.join(undated)}, so dependencies are today's.")
        if history.cache.resumed:
            resumed = plural(history.cache.resumed, "run")
            bisection.warnings.append(f"{resumed} came from an unfinished bisection. --force runs them all.")
        bisection.conclusion = words.conclude(bisection, self.doubts)
        return bisection


def _why_it_cannot_run(error: LeakreproError) -> str:
    if isinstance(error, UninstallableError):
        lines = error.detail.strip().splitlines()
        cause = next((line for line in lines if "cause:" in line), lines[0]).rpartition("cause:")[2].strip()
        return f"It cannot be installed: {cause[:300]}"
    return str(error).partition(". ")[0].removesuffix(".") + "."


def _as_of(record: Record) -> str | None:
    return record.built_environment.as_of if record.built_environment else None
