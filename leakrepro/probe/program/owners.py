"""Whose code a path is. The supervisor uses this too, so it reads files only through the `Installed` it is given."""

from __future__ import annotations

import os
import re
from typing import Iterable, NamedTuple

from .distributions import Disk, Distribution, Installed, canonical

_LONGEST_CONSOLE_SCRIPT = 1024
_ENTRY_POINT = re.compile(r"^\s*from ([\w.]+) import (\w+)\b.*^\s*sys\.exit\(\2\b", re.MULTILINE | re.DOTALL)
_GENERATED = ("__autograph_generated_file", "/torchinductor_", "/_remote_module_")
# Other libraries are built on these, so a line of theirs is the place to look only if no other library is involved.
FRAMEWORKS = ("flax", "jax", "jaxlib", "keras", "numpy", "tensorflow", "tensorflow_core", "tf_keras", "torch")


class Folders(NamedTuple):
    """Two folders of the measured process. Each ends with a slash."""

    leakrepro: str
    standard_library: str


def is_generated(path: str) -> bool:
    return any(part in path for part in _GENERATED)


def console_script_module(path: str, disk: Disk) -> str | None:
    """If this is the short script that an installer writes for a command, such as bin/uvicorn, name what it imports.

    The name is empty for setuptools' old scripts, which look their module up when they run.
    """
    text = disk.text(path) if os.path.basename(os.path.dirname(path)) == "bin" else ""
    if len(text) >= _LONGEST_CONSOLE_SCRIPT or not text.startswith("#!"):
        return None
    found = _ENTRY_POINT.search(text)
    if found and ("sys.argv[0] = " in text or text.count("import ") == 2):
        return found.group(1)
    return "" if "load_entry_point(" in text else None


class Owners:
    """Installed code is a library's, unless its distribution is among `mine`. All other code is the user's."""

    def __init__(
        self, folders: Folders, installed: Installed, mine: Iterable[str] = (), own_files: Iterable[str] = ()
    ) -> None:
        """Each of `mine` is the name of a distribution, or of one of its modules, or the path of its command."""
        self.folders, self.installed, self.mine = folders, installed, tuple(dict.fromkeys(mine))
        self.own_files = set(own_files)  # These are the user's wherever they are, as a notebook's cells are.
        self._own_roots: dict[str, tuple[str, ...]] = {}

    def of(self, path: str) -> str:
        """Return `user`, `library`, `framework`, `probe` or `python`."""
        if path in self.own_files:
            return "user"
        if path.startswith(self.folders.leakrepro) or path.endswith("/leakrepro/__init__.py"):
            return "probe"
        is_in_python = path.startswith(self.folders.standard_library) and "-packages/" not in path
        if not path or path.startswith("<") or is_in_python or is_generated(path):
            return "python"
        place = self.installed.place_of(path)
        if place is None:
            return "user" if console_script_module(path, self.installed.disk) is None else "python"
        if place.inside.startswith(self._roots_in(place.folder)):
            return "user"
        return "framework" if place.inside.partition("/")[0] in FRAMEWORKS else "library"

    def own_distributions(self, folder: str) -> list[Distribution]:
        found = (self.distribution_named(folder, name) for name in self.mine)
        return list(dict.fromkeys(filter(None, found)))

    def distribution_named(self, folder: str, name: str) -> Distribution | None:
        if name.startswith("/"):
            return self.installed.distribution_of_script(folder, name)
        namesakes = (other for other in self.installed.distributions(folder) if other.name == canonical(name))
        return next(namesakes, None) or self.installed.distribution_of_module(folder, name)

    def _roots_in(self, folder: str) -> tuple[str, ...]:
        if folder not in self._own_roots:
            roots = [root for own in self.own_distributions(folder) for root in self.installed.roots(own)]
            # A module that is named counts even where it has no metadata.
            modules = [name.replace(".", "/") for name in self.mine]
            self._own_roots[folder] = (*roots, *(path + end for path in modules for end in ("/", ".py")))
        return self._own_roots[folder]
