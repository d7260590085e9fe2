"""The commits of the current repository, as a history to bisect."""

from collections.abc import Collection, Iterator
from datetime import date

from leakrepro.errors import BadInputError
from leakrepro.experiments.cache import RunCache
from leakrepro.experiments.history import History
from leakrepro.record.bisection import Trial
from leakrepro.record.commit import short_hash
from leakrepro.record.model import Record
from leakrepro.workload.base import Workload
from leakrepro.workload.commit import AtCommit
from leakrepro.workload.git import Repository
from leakrepro.workload.options import Options


class Commits(History):
    """The main line is searched first. A merged branch is searched only if the change came in with its merge."""

    noun = "commit"
    advice_on_crash = "Choose another end. If the script is newer than that commit, run an untracked copy of it."

    def __init__(
        self, repository: Repository, span: str, workload: Workload, options: Options, cache: RunCache
    ) -> None:
        """`span` is GOOD..BAD, either way round. An end that is left out is HEAD, as for git."""
        first, dots, second = span.partition("..")
        if not dots or second.startswith("."):
            raise BadInputError(f"--commits: {span!r} is not a range. Write GOOD..BAD with two dots, like v1.2..HEAD.")
        good, bad = (repository.resolve(end or "HEAD") for end in (first, second))
        base = repository.merge_base(good, bad)
        if good == bad:
            raise BadInputError(f"--commits: both ends of {span} are commit {short_hash(good)}. Give two commits.")
        if base is None:
            raise BadInputError(
                f"--commits: the ends of {span} share no history. Give an ancestor of the second end as the first. "
                "In a shallow clone, run `git fetch --unshallow`."
            )
        super().__init__(repository.line(base, good if base == bad else bad), workload, options, cache)
        self._repository = repository
        self.notes = repository.cautions()
        if base not in (good, bad):
            self.notes.append(
                f"{first or 'HEAD'} is not an ancestor of {second or 'HEAD'}, so the range starts at the last commit "
                f"that they share, {short_hash(base)}."
            )

    def name(self, version: str) -> str:
        return f"commit {short_hash(version)}"

    def trial(self, version: str) -> Trial:
        commit = self._repository.describe(version)
        return Trial(version=version, released=commit.day, subject=commit.subject)

    def run(self, version: str, *, again: bool = False, as_of: date | None = None) -> Record:
        return self.measure(version, AtCommit(self.workload, self._repository, version), self.options, again)

    def branches(self, before: str, after: str) -> Iterator[list[str]]:
        parents = self._repository.describe(after).parents
        for parent in parents if len(parents) > 1 else []:
            base = self._repository.merge_base(before, parent)
            if base and base != parent:
                yield self._repository.line(base, parent)

    def between(self, before: str, after: str, cleared: Collection[str]) -> list[str]:
        known = [commit for commit in {before, *cleared} if self._repository.merge_base(commit, after) == commit]
        return self._repository.git("rev-list", "--topo-order", "--reverse", after, "--not", *known).split()[:-1]
