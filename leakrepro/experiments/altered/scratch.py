"""The folder that trials run in: a copy of the project, which is made anew whenever a trial has changed it."""

import contextlib
import os
import shutil
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import islice, takewhile
from pathlib import Path
from stat import S_ISDIR

from leakrepro.runner.sandbox import Rules
from leakrepro.units import MIB
from leakrepro.workload.sources import is_environment

# What is over these limits is linked and not copied. The sandbox keeps a trial's writes away from the original.
LARGEST_FILE = 8 * MIB
MOST_BYTES = 64 * MIB
MOST_ENTRIES = 2000
LEVELS_ABOVE = 2  # The entries of this many parent folders are linked, for paths such as ../data.


class Scratch:
    def __init__(self, root: Path, folders: Sequence[Path], network: bool) -> None:
        """`folders` are the project's. Each has the same path under `copy` as it has under /."""
        self.root, self.copy, self.empty = root, root / "copy", root / "empty"
        self._folders = list(folders)
        self._packages: list[Path] = []
        self._written: list[Path] = []
        self.rules = Rules((root,), is_trusted=False, network=network)
        self._listing: list[tuple[str, int, int]] | None = None

    def include(self, folders: Sequence[Path], packages: Sequence[Path]) -> None:
        """Copy these too from now on. `packages` are installed, so what is beside them is not the project's."""
        self._folders, self._packages = list(dict.fromkeys([*self._folders, *folders])), list(packages)
        self._listing = None

    def place(self, path: Path, alone: bool = False) -> Path:
        """Where the user's `path` is for a trial. With `alone`, the trial has none of the project's files."""
        return (self.empty if alone else self.copy) / path.relative_to(path.anchor)

    def relocate(self, argument: str) -> str:
        """Point an argument that names a place in the project at that place in the copy."""
        option, equals, value = argument.rpartition("=")
        is_inside = any(Path(value).is_relative_to(folder) for folder in self._folders)
        # An environment inside the project is not copied, so a command of its own stays where it is.
        between = takewhile(lambda folder: folder not in self._folders, Path(value).parents)
        is_inside = is_inside and not any(map(is_environment, between))
        return f"{option}{equals}{self.copy}{value}" if is_inside else argument

    def restore(self, text: str) -> str:
        """Put the user's paths in place of the trial's."""
        return text.replace(str(self.copy), "").replace(str(self.empty), "")

    def write(self, path: Path, content: str | bytes) -> None:
        """Write a file for a trial. It replaces a link, and is never written through one."""
        for folder in reversed(path.parents):
            if folder.is_relative_to(self.root) and folder.is_symlink():
                target = folder.readlink()
                folder.unlink()
                folder.mkdir()
                for entry in self._entries(target):
                    (folder / entry.name).symlink_to(entry)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        self._written.append(path)

    def reset(self) -> None:
        """Undo what the last trial wrote, and what was written for it, so that no trial depends on another."""
        shutil.rmtree(self.empty, ignore_errors=True)
        while self._written:
            with contextlib.suppress(OSError):
                self._written.pop().unlink()
        if self._listing != self._list():
            shutil.rmtree(self.copy, ignore_errors=True)
            # Each folder has the limits to itself, so the code is copied even where data would use them up.
            for folder in sorted([*self._packages, *self._folders], key=lambda folder: -len(folder.parts)):
                self._copy(folder)
            for above in {above for folder in self._folders for above in list(folder.parents)[:LEVELS_ABOVE]}:
                self._link_entries(above)
            self._listing = self._list()

    def forget_reads(self) -> None:
        """Linux notes the next read of a file, and the next use of a link, once its last is older than its content."""
        for path, found in self._walk(self.copy):
            os.utime(path, ns=(0, found.st_mtime_ns), follow_symlinks=False)

    def files_read(self) -> list[Path]:
        """The user's paths of what has been read since `forget_reads`. None are noted on a `noatime` file system."""
        known = {*(path for path, _, _ in self._listing or []), *map(str, self._written)}
        entries = ((path, found) for path, found in self._walk(self.copy) if path in known)
        return [Path(self.restore(path)) for path, found in entries if found.st_atime_ns and not S_ISDIR(found.st_mode)]

    def written(self) -> list[Path]:
        """The files and folders in the copy that the last trial made or changed."""
        before = set(self._listing or [])
        changed = (Path(path) for path, *state in self._list() if (path, *state) not in before)
        return [path for path in changed if path not in self._written]

    def folders_written(self) -> list[Path]:
        """The user's paths of the project's folders in which the last trial made or changed a file."""
        known = {path for path, _, _ in self._listing or []}
        folders = {str(path.parent) for path in self.written()} & known
        return sorted({Path(self.restore(folder)) for folder in folders} - set(self._folders))

    def _list(self) -> list[tuple[str, int, int]]:
        """The path, size and time of everything in the copy, which show whether a trial has changed it."""
        return sorted(
            (path, 0, 0) if S_ISDIR(found.st_mode) else (path, found.st_size, found.st_mtime_ns)
            for path, found in self._walk(self.copy)
        )

    def _walk(self, folder: Path) -> Iterator[tuple[str, os.stat_result]]:
        """Unlike os.walk, this never looks through a link, which would count as a use of it."""
        for path in self._entries(folder):
            found = path.lstat()
            yield str(path), found
            if S_ISDIR(found.st_mode):
                yield from self._walk(path)

    def _copy(self, top: Path) -> None:
        is_folder = top.is_dir()  # An installed package may be a single module.
        self.place(top if is_folder else top.parent).mkdir(parents=True, exist_ok=True)
        waiting, entries_left, bytes_left = deque(self._entries(top) if is_folder else [top]), MOST_ENTRIES, MOST_BYTES
        while waiting:
            path = waiting.popleft()
            with contextlib.suppress(OSError):  # The path has gone, or is not ours to read.
                if os.path.lexists(self.place(path)):  # It is one of the folders, or leads to one.
                    is_done = path in self._folders or path in self._packages or is_environment(path)
                    waiting += [] if is_done else self._entries(path, MOST_ENTRIES)
                elif self._is_own_folder(path) and len(inside := self._entries(path, entries_left + 1)) <= entries_left:
                    self.place(path).mkdir()
                    waiting += inside
                    entries_left -= len(inside)
                elif path.is_file() and (size := path.stat().st_size) <= min(LARGEST_FILE, bytes_left):
                    shutil.copy2(path, self.place(path))
                    bytes_left -= size
                else:
                    self.place(path).symlink_to(path)

    def _is_own_folder(self, path: Path) -> bool:
        is_apart = path.is_symlink() or path.name == ".git" or path == self.root
        return path.is_dir() and not is_apart and not is_environment(path)

    def _link_entries(self, folder: Path) -> None:
        for path in self._entries(folder, MOST_ENTRIES):
            with contextlib.suppress(FileExistsError):
                self.place(path).symlink_to(path)

    @staticmethod
    def _entries(folder: Path, most: int | None = None) -> list[Path]:
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            return sorted(Path(entry) for entry in islice(entries, most))
        return []
