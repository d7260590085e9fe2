"""Find which packages a measured interpreter has installed, and which of them it imported, from its import folders.

`run_key` is any value that differs from run to run. The folders are listed once in each run, although every worker
process asks, and again in the next run, since a package may have been installed meanwhile.
"""

import functools
import os
import re
from pathlib import Path
from typing import NamedTuple

from leakrepro.files import printable

_METADATA_FOLDER = re.compile(r"([^-]+)-([^-]+?)(?:-py.*)?\.(?:dist|egg)-info$")
_MODULE_PATH = re.compile(r"^(\w+)(?:/(\w+)|\.py,|\.[\w.-]*so,)", re.MULTILINE)  # on a line of a RECORD file
_LOADED_AT_START_UP = {"__main__", "_distutils_hack", "sitecustomize"}  # Python loads these for any program.


class _Package(NamedTuple):
    version: str
    metadata: Path  # its .dist-info or .egg-info folder


def installed_packages(folders: tuple[str, ...], run_key: float) -> dict[str, str]:
    """Return each package's version, by name."""
    return {name: package.version for name, package in _find_packages(folders, run_key).items()}


def imported_packages(modules: set[str], folders: tuple[str, ...], run_key: float) -> list[str]:
    """Return the installed packages that these modules come from."""
    # A module has a dot in its name only if it is in a namespace, such as `google`, that several packages share.
    namespaces = {name.partition(".")[0] for name in modules if "." in name}
    loaded = modules - namespaces - _LOADED_AT_START_UP
    if not loaded:
        return []
    found = []
    for name, package in _find_packages(folders, run_key).items():
        provided = _top_level_modules(package.metadata)
        if not provided or provided & namespaces:
            provided = _recorded_modules(package.metadata)
        if provided & loaded:
            found.append(name)
    return found


@functools.lru_cache(maxsize=16)
def _find_packages(folders: tuple[str, ...], run_key: float) -> dict[str, _Package]:
    """The names of the metadata folders give each name and version, which is much faster than reading them."""
    packages: dict[str, _Package] = {}
    for folder in folders:
        try:
            entries = os.listdir(folder)
        except (OSError, ValueError):
            continue
        for entry in entries:
            if match := _METADATA_FOLDER.match(entry):
                name = re.sub(r"[_.]+", "-", printable(match[1])).lower()
                packages.setdefault(name, _Package(printable(match[2]), Path(folder, match[0])))
    return dict(sorted(packages.items()))


@functools.cache
def _top_level_modules(metadata: Path) -> set[str]:
    return set(_read_metadata(metadata / "top_level.txt").split())


@functools.cache
def _recorded_modules(metadata: Path) -> set[str]:
    """Return a package's modules to two levels. They come from its list of files, which is slow to read."""
    paths = set(_MODULE_PATH.findall(_read_metadata(metadata / "RECORD")))
    return {module for top, inner in paths for module in (top, f"{top}.{inner}")}


def _read_metadata(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""
