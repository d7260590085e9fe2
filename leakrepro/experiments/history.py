"""What a bisection searches: the versions of something, from older to newer."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from datetime import date
from typing import Literal

from leakrepro.experiments.cache import RunCache
from leakrepro.record.bisection import Trial
from leakrepro.record.model import Record
from leakrepro.workload.base import Workload
from leakrepro.workload.options import Options

log = logging.getLogger(__name__)


class History(ABC):
    noun: Literal["release", "commit"]
    advice_on_crash: str  # Shown when an end of the range crashes.
    package = ""
    python = ""  # Python's version, if that is known before the first run.

    def __init__(self, versions: list[str], workload: Workload, options: Options, cache: RunCache) -> None:
        self.versions, self.workload, self.options, self.cache = versions, workload, options, cache
        self.notes: list[str] = []  # These say how the range was chosen.

    @abstractmethod
    def name(self, version: str) -> str: ...

    @abstractmethod
    def trial(self, version: str) -> Trial:
        """Return what is known of a version before it runs."""

    @abstractmethod
    def run(self, version: str, *, again: bool = False, as_of: date | None = None) -> Record:
        """Measure one version. It raises KeyboardInterrupt if the run is interrupted."""

    def obstacle(self, version: str) -> str | None:
        """Say why the version is not worth trying, or return None if it is."""
        return None

    def drop_newest(self, reason: str) -> bool:
        """Drop the newest version, which cannot be installed. It returns False if the user chose that end."""
        return False

    def next_to_try(self, untried: Sequence[str], newer: str) -> str:
        return untried[(len(untried) - 1) // 2]

    def branches(self, before: str, after: str) -> Iterator[list[str]]:
        """Yield the other lines of versions that lead to `after`, each from where it left the line of `before`."""
        return iter(())

    def between(self, before: str, after: str, cleared: Collection[str]) -> list[str]:
        """Return the versions other than `after` that could have made the change.

        The `cleared` versions are known to behave as `before` does.
        """
        return self.versions[self.versions.index(before) + 1 : self.versions.index(after)]

    def measure(self, version: str, workload: Workload, options: Options, again: bool) -> Record:
        """Run the workload, or reuse an earlier command's run. With `again`, it always runs."""
        if not again and (record := self.cache.recall(workload, options)):
            log.info("%s: measured already", self.name(version))
            return record
        purpose = "again" if again else ""
        name = f"{self.name(version)}, again" if again else self.name(version)
        record = self.cache.run(workload, options, name, purpose=purpose)
        if record.outcome == "interrupted":
            raise KeyboardInterrupt
        return record
