"""Find the release in which a leak began or was fixed."""

import itertools
import logging
from collections.abc import Sequence
from datetime import date, datetime, timezone

from packaging.utils import canonicalize_name

from leakrepro import __version__
from leakrepro.analysis import bisection_words as words
from leakrepro.analysis.sides import GrowthLine, PeakLine, Undecided, draw_line, growth_of
from leakrepro.errors import BadInputError, CannotMeasureError, LeakreproError
from leakrepro.experiments.search import next_to_try
from leakrepro.experiments.trials import TrialRunner
from leakrepro.record.bisection import Bisection, Boundary, DependencyChange, Trial
from leakrepro.record.model import FORMAT, MEASURED_OUTCOMES, Record
from leakrepro.runner.envs.releases import Release
from leakrepro.runner.envs.uv import BuildError, UninstallableError
from leakrepro.units import plural

log = logging.getLogger(__name__)

MAX_ALL = 100


def bisect(runner: TrialRunner, releases: Sequence[Release], max_peak: int | None, everything: bool) -> Bisection:
    """An end that cannot be judged raises, unless `everything` is measured. An interrupted bisection is returned."""
    if everything and len(releases) > MAX_ALL:
        raise BadInputError(
            f"--all measures at most {MAX_ALL} releases, and this range has {len(releases)}. Narrow it."
        )
    log.info("%s of %s, on Python %s", plural(len(releases), "release"), runner.package, runner.python.version)
    search = _Search(runner, releases, max_peak)
    try:
        search.measure_all() if everything else search.narrow()
        search.confirm_boundaries()
    except KeyboardInterrupt:
        if not search.records:
            raise
        return search.result(interrupted=True)
    return search.result()


class _Search:
    """Releases go by their place in the range."""

    def __init__(self, runner: TrialRunner, releases: Sequence[Release], max_peak: int | None) -> None:
        self.runner, self.releases, self.max_peak = runner, releases, max_peak
        self.line: GrowthLine | PeakLine | None = None if max_peak is None else PeakLine(max_peak)
        self.records: dict[int, Record] = {}
        self.affected: dict[int, bool] = {}
        self.skipped: dict[int, str] = {}
        self.boundaries: dict[tuple[int, int], Boundary] = {}
        self.doubts: list[str] = []

    def narrow(self) -> None:
        low, high = 0, len(self.releases) - 1
        for end in (low, high):  # before either has cost a download
            if obstacle := self.releases[end].obstacle(self.runner.python.version):
                raise CannotMeasureError(f"{self._name(end)} cannot be installed. {obstacle} Choose with --python.")
        for end in (low, high):
            self.records[end] = self.runner.run(self.releases[end])
            self._judge(end)
            if end in self.skipped:
                raise CannotMeasureError(self._on_failed_end(end))
        self._draw_line()
        if self.affected.get(low) == self.affected.get(high):
            return
        while (middle := next_to_try(self.releases, low, high, self.skipped)) is not None:
            self._try(middle)
            if middle in self.affected:
                low, high = (middle, high) if self.affected[middle] == self.affected[low] else (low, middle)

    def measure_all(self) -> None:
        last = len(self.releases) - 1
        for place in (0, last, *range(1, last)):
            self._try(place)
        self._draw_line()

    def confirm_boundaries(self) -> None:
        for before, after in itertools.pairwise(sorted(self.affected)):
            if self.affected[before] != self.affected[after] and (boundary := self._confirm(before, after)):
                self.boundaries[before, after] = boundary

    def _confirm(self, before: int, after: int) -> Boundary | None:
        old, new = (self._dependencies(self.records[place]) for place in (before, after))
        changed = [name for name in sorted(old | new) if old.get(name) != new.get(name)]
        boundary = Boundary(
            before=str(self.releases[before].version),
            after=str(self.releases[after].version),
            change="began" if self.affected[after] else "fixed",
            skipped=[str(release.version) for release in self.releases[before + 1 : after]],
            dependencies=[DependencyChange(name=name, before=old.get(name), after=new.get(name)) for name in changed],
        )
        crossed = self._cross(before, after, boundary)
        boundary.caused_by_dependency = crossed == self.affected[after] and any(d.tried for d in boundary.dependencies)
        if crossed == self.affected[after] and not boundary.caused_by_dependency:
            self.doubts.append(words.not_repeated(self._name(before), None))
            return None
        # If it kept its side even with other dependencies, that was its second run.
        return (
            boundary if (crossed == self.affected[before] or self._repeats(before)) and self._repeats(after) else None
        )

    def _cross(self, before: int, after: int, boundary: Boundary) -> bool | None:
        """The side of the earlier release with the later one's dependencies, as far as it accepts them."""
        earlier, later = (_as_of(self.records[place]) for place in (before, after))
        if not boundary.dependencies or later is None or later == earlier:
            return None
        try:
            record = self._run(before, again=True, as_of=date.fromisoformat(later))
            side = self._side(record)
        except Undecided:
            return None
        installed = self._dependencies(record)
        for dependency in boundary.dependencies:
            dependency.tried = installed.get(dependency.name) == dependency.after
        return side

    def _repeats(self, place: int) -> bool:
        problem = None
        try:
            if self._side(self._run(place, again=True)) == self.affected[place]:
                return True
        except Undecided as error:
            problem = str(error)
        self.doubts.append(words.not_repeated(self._name(place), problem))
        return False

    def _run(self, place: int, again: bool = False, as_of: date | None = None) -> Record:
        """What is wrong with one release makes it undecided. What would stop them all is raised as it is."""
        if obstacle := self.releases[place].obstacle(self.runner.python.version):
            raise Undecided(obstacle)
        try:
            return self.runner.run(self.releases[place], again=again, as_of=as_of)
        except BuildError:
            raise
        except LeakreproError as error:
            log.info("%s\n%s", error, error.detail.rstrip())
            lines = error.detail.strip().splitlines()
            if isinstance(error, UninstallableError):
                cause = next((line for line in lines if "cause:" in line), lines[0]).rpartition("cause:")[2].strip()
                raise Undecided(f"It cannot be installed: {cause[:300]}") from error
            raise Undecided(str(error).partition(". ")[0].removesuffix(".") + ".") from error

    def _try(self, place: int) -> None:
        try:
            self.records[place] = self._run(place)
        except Undecided as error:
            self._skip(place, str(error))
        else:
            self._judge(place)

    def _judge(self, place: int) -> None:
        try:
            if self.line is None:
                growth_of(self.records[place])
            else:
                self.affected[place] = self._side(self.records[place])
        except Undecided as error:
            self._skip(place, str(error))

    def _side(self, record: Record) -> bool:
        assert self.line is not None
        return self.line.affected(record)

    def _skip(self, place: int, reason: str) -> None:
        self.skipped[place] = reason
        log.info("%s cannot be judged. %s", self._name(place), reason)

    def _draw_line(self) -> None:
        judged = [place for place in self.records if place not in self.skipped]
        if self.line is None and (line := draw_line(self.records[place] for place in judged)):
            self.line = line
            for place in judged:
                self._judge(place)

    def _name(self, place: int) -> str:
        return f"{self.runner.package} {self.releases[place].version}"

    def _dependencies(self, record: Record) -> dict[str, str]:
        packages = record.built_environment.packages if record.built_environment else {}
        return {name: version for name, version in packages.items() if name != canonicalize_name(self.runner.package)}

    def _on_failed_end(self, end: int) -> str:
        advice = {
            "crashed": " Choose another end. If the workload lacks a package, add it with --with.",
            "timeout": " Raise --timeout, or shorten the run with --steps.",
        }
        problem = self.skipped[end].removesuffix(".") + "." + advice.get(self.records[end].outcome, "")
        return f"{self._name(end)} is an end of the range, and cannot be judged. {problem}"

    def _trial(self, place: int) -> Trial:
        release = self.releases[place]
        trial = Trial(
            version=str(release.version),
            released=release.day.isoformat() if release.day else None,
            yanked=release.yanked,
            affected=self.affected.get(place),
            skipped=self.skipped.get(place),
        )
        if record := self.records.get(place):
            trial.as_of, trial.packages = _as_of(record), self._dependencies(record)
            trial.outcome, trial.peak_bytes = record.outcome, record.peak_bytes
            if record.outcome in MEASURED_OUTCOMES:
                trial.label = record.verdict.label
                if not record.verdict.only_descriptors:  # beside "leak", the memory's slope would pass for its rate
                    trial.bytes_per_step = record.verdict.bytes_per_step
                    trial.bytes_per_second = record.verdict.bytes_per_second
        return trial

    def result(self, interrupted: bool = False) -> Bisection:
        boundaries = [] if interrupted else list(self.boundaries.values())
        judged = sorted(self.records.keys() - self.skipped.keys())
        telling = sorted(next(iter(self.boundaries), {*judged[:1], *judged[-1:]}))
        telling.sort(key=lambda place: not self.affected.get(place))
        bisection = Bisection(
            format=FORMAT,
            leakrepro=__version__,
            created=datetime.now(timezone.utc).isoformat(timespec="seconds"),
            title=self.runner.title,
            outcome="interrupted" if interrupted else "completed" if len(judged) >= 2 else "crashed",
            package=self.runner.package,
            python=self.runner.python.version,
            versions=[str(release.version) for release in self.releases],
            max_peak_bytes=self.max_peak,
            trials=[self._trial(place) for place in sorted({*self.records, *self.skipped})],
            boundary=boundaries[0] if len(boundaries) == 1 and not self.doubts else None,
            boundaries=boundaries,
            records={str(self.releases[place].version): self.records[place] for place in telling},
        )
        if isinstance(self.line, GrowthLine):
            bisection.threshold_bytes, bisection.threshold_per = round(self.line.rate, 1), self.line.per
        if undated := [trial.version for trial in bisection.trials if trial.outcome and not trial.as_of]:
            bisection.warnings.append(f"The index gives no date for {', '.join(undated)}, so dependencies are today's.")
        if self.runner.resumed:
            resumed = plural(self.runner.resumed, "run")
            bisection.warnings.append(f"{resumed} came from an unfinished bisection. --force runs them all.")
        bisection.conclusion = words.conclude(bisection, self.doubts)
        return bisection


def _as_of(record: Record) -> str | None:
    return record.built_environment.as_of if record.built_environment else None
