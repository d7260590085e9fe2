"""The folder that trials run in: a copy of the project, which is made anew whenever a trial has changed it."""

import contextlib
import itertools
import os
import shutil
from collections import deque
from collections.abc import Sequence
from pathlib import Path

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
        self._folders = [folder for folder in dict.fromkeys(folders) if set(folder.parents).isdisjoint(folders)]
        self.rules = Rules((root,), is_trusted=False, network=network)
        self._listing: list[tuple[str, int, int]] | None = None

    def place(self, path: Path, alone: bool = False) -> Path:
        """Where the user's `path` is for a trial. With `alone`, the trial has none of the project's files."""
        return (self.empty if alone else self.copy) / path.relative_to(path.anchor)

    def relocate(self, argument: str) -> str:
        """Point an argument that names a place in the project at that place in the copy."""
        option, equals, value = argument.rpartition("=")
        is_inside = any(Path(value).is_relative_to(folder) for folder in self._folders)
        return f"{option}{equals}{self.copy}{value}" if is_inside else argument

    def restore(self, text: str) -> str:
        """Put the user's paths in place of the trial's."""
        return text.replace(str(self.copy), "").replace(str(self.empty), "")

    def write(self, path: Path, text: str) -> None:
        """Write a file for a trial. It replaces a link, and is never written through one."""
        for folder in reversed(path.parents):
            if folder.is_relative_to(self.root) and folder.is_symlink():
                folder.unlink()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        path.write_text(text, encoding="utf-8")

    def reset(self, script: Path | None) -> None:
        """Undo what the last trial wrote, so that no trial depends on another. `script` is that trial's."""
        shutil.rmtree(self.empty, ignore_errors=True)
        if script and script.is_relative_to(self.copy):
            script.unlink(missing_ok=True)
        if self._listing != self._list():
            shutil.rmtree(self.copy, ignore_errors=True)
            for folder in self._folders:
                self._copy(folder)
            for above in {above for folder in self._folders for above in list(folder.parents)[:LEVELS_ABOVE]}:
                self._link_entries(above)
            self._listing = self._list()

    def _list(self) -> list[tuple[str, int, int]]:
        """The path, size and time of everything in the copy, which show whether a trial has changed it."""
        listing = []
        for folder, folders, files in os.walk(self.copy):
            listing += [(os.path.join(folder, name), 0, 0) for name in folders]
            for path in (os.path.join(folder, name) for name in files):
                found = os.lstat(path)
                listing.append((path, found.st_size, found.st_mtime_ns))
        return sorted(listing)

    def _copy(self, top: Path) -> None:
        self.place(top).mkdir(parents=True, exist_ok=True)
        waiting, entries_left, bytes_left = deque(self._entries(top)), MOST_ENTRIES, MOST_BYTES
        while waiting:
            path = waiting.popleft()
            with contextlib.suppress(OSError):  # The path has gone, or is not ours to read.
                if self._is_own_folder(path) and len(inside := self._entries(path, entries_left + 1)) <= entries_left:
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
            return sorted(Path(entry) for entry in itertools.islice(entries, most))
        return []
