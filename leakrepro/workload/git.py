"""Ask git about the user's repository. Nothing here writes to it."""

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from leakrepro.errors import BadInputError, CannotMeasureError
from leakrepro.files import printable
from leakrepro.record.commit import short_hash

# Git sets these for hooks and aliases. They would point a command for a copy at the user's own repository.
LOCATION_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY")
_SETTINGS = ("core.fsmonitor=false", "core.splitIndex=false", "core.hooksPath=/dev/null", "log.showSignature=false")
_LOG_FORMAT = ("--format=%cd%n%P%n%s", "--date=short", "--no-notes")


class GitError(CannotMeasureError):
    pass


class Commit(NamedTuple):
    hash: str
    day: str
    subject: str
    parents: list[str]


class Repository(NamedTuple):
    root: Path

    def git(self, *arguments: str, env: Mapping[str, str] | None = None) -> str:
        variables = {name: value for name, value in os.environ.items() if name not in LOCATION_VARIABLES}
        settings = [word for setting in _SETTINGS for word in ("-c", setting)]
        try:
            result = subprocess.run(
                ["git", "--no-optional-locks", "-C", self.root, *settings, *arguments],
                env={**variables, **(env or {})},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                check=False,
            )
        except FileNotFoundError as error:
            raise CannotMeasureError("--commits needs git, which is not on the PATH. Install git.") from error
        if result.returncode:
            raise GitError(f"`git {arguments[0]}` failed. Git said:", result.stderr.decode(errors="replace"))
        return os.fsdecode(result.stdout).removesuffix("\n")

    def paths(self, *arguments: str, env: Mapping[str, str] | None = None) -> list[str]:
        return self.git(arguments[0], "-z", *arguments[1:], env=env).split("\0")[:-1]

    def resolve(self, revision: str) -> str:
        """Return the full hash of a branch, a tag or any other name for a commit."""
        if revision.startswith("-"):
            raise BadInputError(f"--commits: {revision} is an option, not a commit. Give the commits first.")
        try:
            found = self.git("rev-parse", "--verify", "--quiet", revision)
            return self.git("rev-parse", "--verify", "--quiet", f"{found}^{{commit}}")
        except GitError:
            shallow = self.git("rev-parse", "--is-shallow-repository") == "true"
            advice = "This clone is shallow: run `git fetch --unshallow`." if shallow else "Check it with `git log`."
            raise BadInputError(f"--commits: this repository has no commit {revision!r}. {advice}") from None

    def describe(self, commit: str) -> Commit:
        day, parents, subject = self.git("log", "-1", *_LOG_FORMAT, commit, "--").split("\n", 2)
        return Commit(commit, day, printable(subject), parents.split())

    def merge_base(self, one: str, other: str) -> str | None:
        try:
            return self.git("merge-base", one, other)
        except GitError:
            return None

    def line(self, ancestor: str, commit: str) -> list[str]:
        """List the commits from `ancestor` to `commit`, each a parent of the next. It prefers first parents."""
        rows = map(
            str.split, self.git("rev-list", "--ancestry-path", "--parents", f"{ancestor}..{commit}").splitlines()
        )
        parents = {row[0]: row[1:] for row in rows}
        line = [commit]
        while line[-1] != ancestor:
            line.append(next(parent for parent in parents[line[-1]] if parent in parents or parent == ancestor))
        return line[::-1]

    def cautions(self) -> list[str]:
        if not self.git("status", "--porcelain", "--untracked-files=no"):
            return []
        return ["Your uncommitted changes to tracked files were not measured. Commit them to include them."]


def find_repository() -> Repository:
    """Return the repository that holds the current folder."""
    try:
        return Repository(Path(Repository(Path.cwd()).git("rev-parse", "--show-toplevel")).resolve())
    except GitError as error:
        raise BadInputError(
            "--commits needs a git repository, and git finds none here. Run it from your project's folder.",
            error.detail,
        ) from error


def display_name(revision: str, commit: str) -> str:
    """Return the revision as it was typed, or the short hash if the whole hash was typed."""
    return short_hash(commit) if revision == commit else printable(revision)
