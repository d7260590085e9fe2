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
    advice_on_crash: str  # for an end of the range
    package = ""
    python = ""  # its version, if that is known before the first run

    def __init__(self, versions: list[str], workload: Workload, options: Options, cache: RunCache) -> None:
        self.versions, self.workload, self.options, self.cache = versions, workload, options, cache
        self.notes: list[str] = []  # on how the range was chosen

    @abstractmethod
    def name(self, version: str) -> str: ...

    @abstractmethod
    def trial(self, version: str) -> Trial:
        """What is known of a version before it runs."""

    @abstractmethod
    def run(self, version: str, *, again: bool = False, as_of: date | None = None) -> Record:
        """Raises KeyboardInterrupt if interrupted."""

    def obstacle(self, version: str) -> str | None:
        """Why it is not worth trying."""
        return None

    def drop_newest(self, reason: str) -> bool:
        """Shortens the range by a version that cannot be installed. False if the user chose that end."""
        return False

    def next_to_try(self, untried: Sequence[str], newer: str) -> str:
        return untried[(len(untried) - 1) // 2]

    def branches(self, before: str, after: str) -> Iterator[list[str]]:
        """Other lines of versions that lead to `after`, each from where it left the line of `before`."""
        return iter(())

    def between(self, before: str, after: str, cleared: Collection[str]) -> list[str]:
        """The versions that could have made the change, but for `after`. Those `cleared` behave as `before` does."""
        return self.versions[self.versions.index(before) + 1 : self.versions.index(after)]

    def measure(self, version: str, workload: Workload, options: Options, again: bool) -> Record:
        """A run made `again` is never one from an earlier command."""
        if not again and (record := self.cache.recall(workload, options)):
            log.info("%s: measured already", self.name(version))
            return record
        purpose = "again" if again else ""
        record = self.cache.run(workload, options, self.name(version) + ", again" * again, purpose=purpose)
        if record.outcome == "interrupted":
            raise KeyboardInterrupt
        return record
