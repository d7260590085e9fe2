"""What is installed and loaded in this interpreter."""

from __future__ import annotations

import os
import sys

from ..channel import plain_text
from ..frameworks import FRAMEWORKS
from ..interpreter.objects import attributes_of
from ..program import files

_NOTABLE = (
    "flair", "flax", "jax", "jaxlib", "optax", "torch", "tensorflow", "keras", "lupa", "transformers", "lightning",
    "torchmetrics", "numpy",
)  # fmt: skip


def loaded_versions() -> dict[str, str]:
    versions = {"python": ".".join(map(str, sys.version_info[:3]))}
    for name in dict.fromkeys([*_NOTABLE, *FRAMEWORKS]):
        version = getattr(sys.modules.get(name), "__version__", None)
        if version:
            versions[name] = str(version)
    return versions


def import_folders() -> list[str]:
    """Return the folders in which the supervisor can find the installed packages."""
    return [plain_text(os.path.abspath(folder), 2000) for folder in sys.path if type(folder) is str]


class OwnModules:
    """Finds the user's modules as they are imported."""

    def __init__(self) -> None:
        self._seen: set[str] = set()
        self._packages: dict[str, bool] = {}  # whether the package in each folder is the user's

    def new(self) -> dict[str, str]:
        """Return the file of each, by name, of those that have been imported since the last call."""
        found = {}
        for name, module in sys.modules.copy().items():
            if type(name) is str and name not in self._seen:
                self._seen.add(name)
                path = attributes_of(module).get("__file__")
                # A few libraries give a made-up module a file name with no folder.
                if type(path) is str and "/" in path and not name.startswith("__") and self._is_own(path):
                    found[plain_text(name, 300)] = plain_text(os.path.abspath(path), 2000)
        return found

    def _is_own(self, path: str) -> bool:
        """A module is whoever's its package is. Asking about each of a framework's thousands would be slow."""
        folder, _, name = path.rpartition("/")
        is_package = name == "__init__.py"
        is_own = self._packages.get(folder.rpartition("/")[0] if is_package else folder)
        if is_own is None:
            is_own = files.is_user_file(path)
        if is_package:
            self._packages[folder] = is_own
        return is_own


def loaded_modules() -> list[str]:
    """Return the top-level names, and the next level of a namespace that several packages share, such as `google`."""
    names = set()
    modules = sys.modules.copy()
    for name, module in modules.items():
        parent = name.rpartition(".")[0] if type(name) is str else "."
        if module is None or "." in parent:
            continue
        if not parent or attributes_of(modules.get(parent)).get("__file__", "") is None:
            names.add(plain_text(name, 100))
    return sorted(names.difference(getattr(sys, "stdlib_module_names", ())))
