"""Which installed distribution a file belongs to, by the metadata that installers write.

The supervisor uses this too, so it depends on nothing else of the probe's. importlib.metadata would not do: Python 3.7
lacks it, and it lets other threads run in the middle of a snapshot.
"""

from __future__ import annotations

import os
import re
from typing import Callable, Iterator, NamedTuple

_METADATA_FOLDER = re.compile(r"([^-]+)-([^-]+?)(?:-py.*)?\.(?:dist|egg)-info$")
_IN_SITE_PACKAGES = re.compile(r"(.*/(?:site|dist)-packages)/(.+)")
_CODE = (".py", ".so")


class Disk(NamedTuple):
    """How files are read. Both functions may raise OSError."""

    read_file: Callable[[str], bytes]
    list_folder: Callable[[str], list[str]]

    def text(self, path: str) -> str:
        try:
            return self.read_file(path).decode("utf-8", "surrogateescape")
        except (OSError, ValueError):
            return ""

    def names(self, folder: str) -> list[str]:
        try:
            return self.list_folder(folder)
        except (OSError, ValueError):
            return []


def _read_file(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


PLAIN_DISK = Disk(_read_file, os.listdir)


class Distribution(NamedTuple):
    name: str  # in the form that `canonical` gives
    version: str
    folder: str  # the import folder that it is installed in
    metadata: str  # its .dist-info or .egg-info folder


class Place(NamedTuple):
    """An installed file's path, in two parts."""

    folder: str
    inside: str


def canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


class Installed:
    """What is installed on a disk. Each folder is read once, when it is first asked about."""

    def __init__(self, disk: Disk = PLAIN_DISK, is_import_folder: Callable[[str], bool] = bool) -> None:
        """Only import folders are searched for metadata, since any other may hold millions of files."""
        self.disk, self._is_import_folder = disk, is_import_folder
        self._distributions: dict[str, list[Distribution]] = {}
        self._top_names: dict[str, set[str]] = {}
        self._roots: dict[Distribution, tuple[str, ...]] = {}

    def place_of(self, path: str) -> Place | None:
        """Return None if the file is not installed, as the files of an editable project are not."""
        found = _IN_SITE_PACKAGES.match(path)
        if found:  # Some packagers leave the metadata out, but nobody keeps their own code there.
            return Place(found.group(1), found.group(2))
        folder = path
        while "/" in folder:
            folder = folder.rpartition("/")[0]
            place = Place(folder, path[len(folder) + 1 :])
            if self._is_import_folder(folder) and self.distribution_at(place):
                return place
        return None

    def distributions(self, folder: str) -> list[Distribution]:
        """The metadata folders' names give each name and version, which is much faster than reading them."""
        if folder not in self._distributions:
            names = sorted(self.disk.names(folder))
            found = filter(None, map(_METADATA_FOLDER.match, names))
            installed = [Distribution(canonical(m[1]), m[2], folder, f"{folder}/{m[0]}") for m in found]
            self._top_names[folder] = {name.partition(".")[0] for name in names} if installed else set()
            self._distributions[folder] = installed
        return self._distributions[folder]

    def distribution_at(self, place: Place) -> Distribution | None:
        """The distribution that installed this file, or this package's folder if the path ends in a slash."""
        candidates = self.distributions(place.folder)
        top_name = re.split(r"[/.]", place.inside)[0]
        if top_name not in self._top_names[place.folder]:
            return None
        # Reading every list of files is slow, and most distributions are named after their package.
        for distribution in sorted(candidates, key=lambda other: not other.name.startswith(canonical(top_name))):
            if place.inside.startswith(self.roots(distribution)):
                return distribution
        return None

    def distribution_of_module(self, folder: str, module: str) -> Distribution | None:
        path = module.replace(".", "/")
        inside = (f"{path}/__main__.py", f"{path}.py")
        return next(filter(None, (self.distribution_at(Place(folder, name)) for name in inside)), None)

    def distribution_of_script(self, folder: str, script: str) -> Distribution | None:
        """The distribution that installed a command, such as PREFIX/bin/train."""
        if folder.startswith(os.path.dirname(os.path.dirname(script)) + "/"):
            for distribution in self.distributions(folder):
                outside = (path for path in self.files(distribution) if path.startswith("../"))
                if any(os.path.normpath(f"{folder}/{path}") == script for path in outside):
                    return distribution
        return None

    def roots(self, distribution: Distribution) -> tuple[str, ...]:
        """The outermost packages and modules that it installed, such as `torch/`, `google/protobuf/` and `six.py`."""
        if distribution not in self._roots:
            code = [path for path in self.files(distribution) if path.endswith(_CODE) and not path.startswith("../")]
            packages = {path[: -len("__init__.py")] for path in code if path.endswith("/__init__.py")}
            roots = {next((folder for folder in _folders_of(path) if folder in packages), path) for path in code}
            self._roots[distribution] = tuple(sorted(roots))
        return self._roots[distribution]

    def display_name(self, distribution: Distribution) -> str:
        """The name as its authors spell it."""
        found = re.search(r"^Name: (\S+)", self.disk.text(f"{distribution.metadata}/METADATA"), re.MULTILINE)
        return found.group(1) if found else distribution.name

    def files(self, distribution: Distribution) -> list[str]:
        """Each file that it installed, from its import folder."""
        if distribution.metadata.endswith(".egg-info"):  # Only one that was installed has this list.
            lines = self.disk.text(f"{distribution.metadata}/installed-files.txt").splitlines()
            return [line[len("../") :] for line in lines if line.startswith("../")]
        lines = self.disk.text(f"{distribution.metadata}/RECORD").splitlines()
        return [line.rsplit(",", 2)[0].strip('"') for line in lines]


def _folders_of(path: str) -> Iterator[str]:
    """The outermost first, each with its slash."""
    end = path.find("/")
    while end >= 0:
        yield path[: end + 1]
        end = path.find("/", end + 1)
