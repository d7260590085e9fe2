"""A throwaway copy of the project at one commit, with the user's untracked files beside the commit's own."""

import contextlib
import itertools
import os
import re
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path

from leakrepro.errors import CannotMeasureError
from leakrepro.files import require_writable, state_dir
from leakrepro.runner.scratch import scratch_folder
from leakrepro.units import GIB, MIB
from leakrepro.workload.git import GitError, Repository
from leakrepro.workload.sources import is_environment

# Untracked files are copied, since Python follows a script's link back to the work tree, and imports from there. Past
# these limits copying would take longer than a run, so the rest are linked.
MAX_COPIED_BYTES = 2 * GIB
MAX_FOLDER_FILES = 10_000
SMALL_FILE = MIB  # code, settings and logs, which are copied first
_SUBMODULE_MODE = "160000"
_SHA256_DIGITS = 64


class Checkout:
    def __init__(self, repository: Repository, scratch: Path) -> None:
        self.repository, self.scratch = repository, scratch
        self.root = repository.root
        self.folder = scratch / "tree" / (self.root.name or "root")
        self.environments: list[str] = []  # virtual environments in the project, which are used where they are
        self.linked: list[Path] = []  # files and folders that were too large to copy

    def fill(self, commit: str) -> None:
        untracked = _export(self.repository, commit, self.folder)
        files = [file for path in untracked for file in self._files_in(path)]
        room = min(MAX_COPIED_BYTES, shutil.disk_usage(self.scratch).free // 4)
        # Of the large files the newest go first, because a script's outputs are newer than its data.
        for path, found in sorted(files, key=lambda file: (file[1].st_size > SMALL_FILE, -file[1].st_mtime)):
            if not (target := self._free_place(path)):
                continue
            if stat.S_ISLNK(found.st_mode):
                target.symlink_to(self.relocate(os.path.normpath(path.parent / os.readlink(path))))
            elif stat.S_ISREG(found.st_mode) and found.st_size <= room and os.access(path, os.R_OK):
                room -= found.st_size
                shutil.copy2(path, target)
            else:
                target.symlink_to(path)
                self.linked.append(path)
        with contextlib.suppress(OSError):  # so that ../data is found too
            for neighbour in itertools.islice(self.root.parent.iterdir(), MAX_FOLDER_FILES):
                if neighbour != self.root:
                    (self.folder.parent / neighbour.name).symlink_to(neighbour)

    def _files_in(self, path: Path) -> list[tuple[Path, os.stat_result]]:
        """List the files to copy or link.

        A folder with too many files is listed only one level deep. If that is still too many, the folder itself is
        returned, and so gets a link.
        """
        entries = list(itertools.islice(self._walk(path), MAX_FOLDER_FILES + 1))
        if len(entries) > MAX_FOLDER_FILES:
            entries = list(itertools.islice(path.iterdir(), MAX_FOLDER_FILES + 1))
            entries = entries if len(entries) <= MAX_FOLDER_FILES else [path]
        else:
            folders = {entry for entry in entries if entry.is_dir() and not entry.is_symlink()}
            for target in filter(None, map(self._free_place, folders)):
                target.mkdir()
            entries = [entry for entry in entries if entry not in folders]
        return [(entry, entry.lstat()) for entry in entries if os.path.lexists(entry)]

    def _walk(self, path: Path) -> Iterator[Path]:
        if path.name in ("__pycache__", ".git") or path == state_dir().resolve():
            return
        if path.is_dir() and is_environment(path):
            self.environments.append(str(path))
            if target := self._free_place(path):
                target.symlink_to(path)
            return
        yield path
        if path.is_dir() and not path.is_symlink():
            with contextlib.suppress(PermissionError):
                for child in path.iterdir():
                    yield from self._walk(child)

    def _free_place(self, path: Path) -> Path | None:
        """Return where `path` belongs in the copy, or None if the commit has a file or a link of its own there."""
        target = self.folder / path.relative_to(self.root)
        if os.path.lexists(target) or os.path.realpath(target.parent) != str(target.parent):
            return None
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
        except (FileExistsError, NotADirectoryError):
            return None
        return target

    def relocate(self, text: str) -> str:
        """Points the absolute paths in `text` that lead into the project at the copy, also those through a link."""

        def move(match: re.Match[str]) -> str:
            path = Path(match[0])
            for top in (*reversed(path.parents), path):
                if (real := Path(os.path.realpath(top))).is_relative_to(self.root):
                    inside = Path(os.path.normpath(real / path.relative_to(top)))
                    kept = any(inside.is_relative_to(folder) for folder in [*self.environments, str(self.scratch)])
                    if kept or not inside.is_relative_to(self.root):
                        break
                    slash = "/" if match[0].endswith("/") else ""
                    return str(self.folder / inside.relative_to(self.root)) + slash
            return match[0]

        whole = re.fullmatch(r"/.*", text) if os.path.lexists(text) else None  # it may hold spaces
        paths = rf"(?<![\w./~}}-])(?:{re.escape(str(self.root))}|/)[^\s:;,'\"|&<>()]*"
        return move(whole) if whole else re.sub(paths, move, text)


@contextlib.contextmanager
def check_out(repository: Repository, commit: str) -> Iterator[Checkout]:
    home = state_dir().resolve() / "checkouts"
    require_writable(home / "any", "Commits are copied there. Set LEAKREPRO_HOME to a writable folder.")
    with scratch_folder(home, "commit-") as scratch:
        checkout = Checkout(repository, scratch)
        checkout.fill(commit)
        yield checkout


def _export(repository: Repository, commit: str, folder: Path) -> list[Path]:
    """Writes the commit's files and its submodules' to `folder`. Returns the user's paths that HEAD does not track.

    `git worktree` would register the copy in the user's repository, and a kill would leave it there. So the copy is
    a repository of its own that borrows the objects, and a script can still ask it for its commit.
    """
    folder.mkdir(parents=True, exist_ok=True)
    copy, data = Repository(folder), folder / ".git"
    # The user's defaults for a new repository must not apply: the copy shares its objects, and has its refs written as
    # files below. Variables override the configuration, and unlike options they do not trouble an old git.
    hash_name = "sha256" if len(commit) == _SHA256_DIGITS else "sha1"
    copy.git("init", "--template=", env={"GIT_DEFAULT_HASH": hash_name, "GIT_DEFAULT_REF_FORMAT": "files"})
    common = repository.root / repository.git("rev-parse", "--git-common-dir")
    (data / "objects" / "info" / "alternates").write_bytes(os.fsencode(common / "objects"))
    (data / "HEAD").write_text(f"{commit}\n")
    if tags := repository.git("for-each-ref", "--format=%(objectname) %(refname)", "refs/tags"):
        (data / "packed-refs").write_bytes(os.fsencode(f"{tags}\n"))
    if (common / "shallow").exists():
        shutil.copy(common / "shallow", data)
    # Check out through the user's repository, whose settings know its filters, such as LFS. Use the copy's index, so
    # that the user's is not changed.
    into_copy = {"GIT_INDEX_FILE": str(data / "index"), "GIT_WORK_TREE": str(folder)}
    repository.git("read-tree", "--no-sparse-checkout", "--no-recurse-submodules", commit, env=into_copy)
    repository.git("checkout-index", "--all", "--index", env=into_copy)

    names = repository.paths("ls-files", "--others", "--directory")
    names += repository.paths("diff-index", "--cached", "--name-only", "--diff-filter=A", "HEAD", "--")
    untracked = [repository.root / name for name in names]
    for row in copy.paths("ls-files", "--stage"):
        details, _, name = row.partition("\t")
        mode, wanted, _ = details.split()
        if mode == _SUBMODULE_MODE and (repository.root / name / ".git").exists():
            try:
                untracked += _export(Repository(repository.root / name), wanted, folder / name)
            except GitError as error:
                raise CannotMeasureError(
                    f"The submodule {name} lacks the commit that is needed. Run `git fetch` in it.", error.detail
                ) from error
    return untracked
