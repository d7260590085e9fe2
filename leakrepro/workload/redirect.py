"""Makes a Python process import the project from the copy of a commit, and never from the user's work tree.

An editable install points at the work tree, through sys.path or through an import hook. This file is copied to a folder
on the workload's PYTHONPATH as sitecustomize.py. It runs on Python 3.7, without leakrepro installed.
"""

from __future__ import annotations

import json
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import spec_from_file_location
from typing import Any

SETTINGS_FILE = "redirect.json"
STARTED_FILE = "started"
ESCAPED_FILE = "escaped"  # a process runs a script from the work tree, or works in it


class Redirect:
    def __init__(self, root: str, copy: str, kept: list[str], packages: dict[str, str]) -> None:
        self.root, self.copy, self.packages = root, copy, packages
        prefixes = [os.path.realpath(prefix) for prefix in (sys.prefix, sys.base_prefix)]
        self.kept = kept + [prefix for prefix in prefixes if not _is_inside(root, prefix)]

    def moved(self, path: str) -> str:
        real = os.path.realpath(path)
        if not _is_inside(real, self.root) or any(_is_inside(real, folder) for folder in self.kept):
            return path
        return self.copy + real[len(self.root) :]

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name.startswith("_leakrepro"):
            return None
        later = [finder for finder in sys.meta_path[sys.meta_path.index(self) + 1 :] if hasattr(finder, "find_spec")]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        origin = spec.origin if spec and spec.has_location else None
        if name in self.packages and not (origin and _is_inside(origin, self.copy)):
            # It is installed from somewhere else, or this commit keeps it in another folder.
            return PathFinder.find_spec(name, [self.packages[name]])
        if spec is None:
            return None
        if origin is None:
            folders = list(spec.submodule_search_locations or [])
            if folders != list(map(self.moved, folders)):
                spec.submodule_search_locations = list(map(self.moved, folders))
            return spec
        moved = self.moved(origin)
        if moved == origin or _is_inside(origin, self.copy):
            return spec
        if os.path.exists(moved):
            return spec_from_file_location(name, moved)
        folder = os.path.dirname(moved)
        found = PathFinder.find_spec(name, [os.path.dirname(folder) if spec.submodule_search_locations else folder])
        if found is None:  # to return None would let the next finder import it from the work tree
            raise ModuleNotFoundError(f"No module named {name!r} in this commit", name=name)
        return found


def _is_inside(path: str, folder: str) -> bool:
    return (path + os.sep).startswith(folder.rstrip(os.sep) + os.sep)


def _start() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    with open(os.path.join(here, SETTINGS_FILE), encoding="utf-8") as file:
        redirect = Redirect(**json.load(file))
    sys.path[:] = [redirect.moved(entry) for entry in sys.path if os.path.abspath(entry) != here]
    sys.meta_path.insert(0, redirect)
    places = [os.getcwd(), *filter(os.path.isfile, getattr(sys, "argv", [])[:1])]
    escaped = any(redirect.moved(place) != place for place in places)
    open(os.path.join(here, STARTED_FILE), "w").close()
    if escaped:
        open(os.path.join(here, ESCAPED_FILE), "w").close()
    # Hand over to the sitecustomize that this one hides.
    this = sys.modules.pop("sitecustomize")
    try:
        if PathFinder.find_spec("sitecustomize"):
            __import__("sitecustomize")
    finally:
        sys.modules.setdefault("sitecustomize", this)


if __name__ == "sitecustomize":
    _start()
