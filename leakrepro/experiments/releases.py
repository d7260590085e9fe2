"""The releases of a package, as a history to bisect. Each runs in an environment of its own."""

import re
from collections.abc import Sequence
from datetime import date, timedelta

from msgspec.structs import replace
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from leakrepro.errors import BadInputError, CannotMeasureError
from leakrepro.experiments.cache import RunCache
from leakrepro.experiments.history import History
from leakrepro.record.bisection import Trial
from leakrepro.record.model import Record
from leakrepro.runner.envs.pythons import choose_python
from leakrepro.runner.envs.releases import Release
from leakrepro.runner.envs.requirements import combine, same_release
from leakrepro.runner.envs.uv import UninstallableError
from leakrepro.workload.base import Workload
from leakrepro.workload.options import Options

# A release can come out some days before a companion package that it requires.
GRACE = timedelta(days=30)
_NEIGHBOURS = 3  # releases to suggest on each side of one that does not exist
_NAME = re.compile(r"[A-Za-z0-9]([\w.-]*[A-Za-z0-9])?", re.ASCII)


class Releases(History):
    noun = "release"
    advice_on_crash = "Choose another end. If the workload lacks a package, add it with --with."

    def __init__(
        self,
        package: str,
        releases: Sequence[Release],
        workload: Workload,
        options: Options,
        cache: RunCache,
        open_ended: bool = False,
    ) -> None:
        """With `open_ended`, the range stops at the newest release that can be installed."""
        self._releases = {str(release.version): release for release in releases}
        super().__init__(list(self._releases), workload, options, cache)
        self.package, self._open_ended, self._newest_problem = package, open_ended, ""
        self.python = choose_python(workload.base_python(options)).version
        while (obstacle := self.obstacle(self.versions[-1])) and self.drop_newest(obstacle):
            pass

    def drop_newest(self, reason: str) -> bool:
        if not self._open_ended or len(self.versions) <= 2:
            return False
        dropped = self.name(self.versions.pop())
        self._newest_problem = self._newest_problem or f"The newest release, {dropped}, cannot be installed. {reason}"
        self.notes = [f"{self._newest_problem} So the range ends at {self.versions[-1]}, the newest that can be."]
        return True

    def name(self, version: str) -> str:
        return f"{self.package} {version}"

    def trial(self, version: str) -> Trial:
        release = self._releases[version]
        return Trial(version=version, released=release.day.isoformat() if release.day else None, yanked=release.yanked)

    def obstacle(self, version: str) -> str | None:
        return self._releases[version].obstacle(self.python)

    def next_to_try(self, untried: Sequence[str], newer: str) -> str:
        """Choose feature releases first, since behaviour mostly changes there, and then the patch just before one."""

        def opens_series(version: str) -> bool:
            previous = self.versions[self.versions.index(version) - 1]
            return Version(version).release[:2] != Version(previous).release[:2]

        if openers := list(filter(opens_series, untried)):
            return super().next_to_try(openers, newer)
        return untried[-1] if opens_series(newer) else super().next_to_try(untried, newer)

    def run(self, version: str, *, again: bool = False, as_of: date | None = None) -> Record:
        day, given = self._releases[version].day, as_of or self.options.as_of
        try:
            return self._run_as_of(version, again, given or day)
        except UninstallableError as error:
            if given or not day or "No solution" not in error.detail:
                raise
            return self._run_as_of(version, again, min(day + GRACE, date.today()))

    def _run_as_of(self, version: str, again: bool, as_of: date | None) -> Record:
        requirements = combine(self.options.requirements, [f"{self.package}=={version}"])
        options = replace(self.options, requirements=requirements, as_of=as_of, isolated=True)
        record = self.measure(version, self.workload, options, again)
        seen = record.packages.get(canonicalize_name(self.package))
        if record.packages and not same_release(seen, version):
            self.cache.discard(self.workload, options)
            raise CannotMeasureError(
                f"The workload saw {self.package} {seen or 'nowhere'}, not {version}. "
                "Check PYTHONPATH, and that the command runs the `python` on its PATH."
            )
        return record


def check_request(package: str, options: Options) -> None:
    if not _NAME.fullmatch(package):
        raise BadInputError(f"--package: {package!r} is not a package's name. Write one like numpy.")
    combine(options.requirements)
    if options.as_reported:
        raise BadInputError("bisect builds each release's own environment. Drop --as-reported, and give --python.")


def in_range(package: str, releases: Sequence[Release], start: str, end: str | None, pre: bool) -> list[Release]:
    """Return the releases between the ends in order of version, whichever way round the ends were given.

    A pre-release can be an end even without `pre`.
    """
    finals = [release for release in releases if not release.version.is_prerelease] or releases
    last = finals[-1].version if end is None else _find(package, releases, end, "--to")
    low, high = sorted([_find(package, releases, start, "--from"), last])
    if low == high:
        raise BadInputError(f"The range holds only {package} {low}. Give --from and --to different releases.")

    def counts(version: Version) -> bool:
        return low < version < high and not version.local and (pre or not version.is_prerelease)

    return [release for release in releases if release.version in (low, high) or counts(release.version)]


def _find(package: str, releases: Sequence[Release], text: str, flag: str) -> Version:
    try:
        wanted = Version(text)
    except InvalidVersion as error:
        raise BadInputError(f"{flag}: {text!r} is not a version. Write one like {releases[-1].version}.") from error
    versions = [release.version for release in releases]
    if wanted in versions:
        return wanted
    place = sum(version < wanted for version in versions)
    nearest = ", ".join(map(str, versions[max(0, place - _NEIGHBOURS) : place + _NEIGHBOURS]))
    raise BadInputError(f"{flag}: the package index has no {package} {text}. The nearest are: {nearest}.")
