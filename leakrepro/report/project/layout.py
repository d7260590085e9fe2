"""Where each of a project's files goes in the one folder. Files keep their places relative to each other."""

import os
from collections.abc import Iterable
from itertools import takewhile
from pathlib import Path

from leakrepro.probe.program.distributions import PLAIN_DISK
from leakrepro.probe.program.owners import console_script_module
from leakrepro.record.model import Record
from leakrepro.record.start import import_folder, parse_start, path_in

LEVELS_ABOVE = 2  # A project's top is looked for this far above its code.
_MARKS_THE_TOP = ("pyproject.toml", "setup.py", ".git")
_SHARED_BY_USERS = (Path("/"), Path("/home"))  # A path from one of these would name the user.


class Layout:
    def __init__(self, record: Record) -> None:
        workload = record.workload
        self.cwd, script = Path(workload.folder), Path(workload.script or workload.folder)
        start = parse_start(workload.argv)
        self.modules = {own.name: Path(own.file) for own in record.own_modules if os.path.isabs(own.file)}
        arguments = start.arguments if start else []
        # The paths among the arguments, each with the option that it is given to, or with the `@` before it.
        self.options = {
            given[1]: given[0] or (previous if previous.startswith("-") else "")
            for previous, argument in zip(["", *arguments], arguments, strict=False)
            if (given := path_in(argument, self.cwd))
        }
        names = dict(self.modules)
        first = []
        if start and start.kind == "module":
            names[start.name] = script
        elif console_script_module(str(script), PLAIN_DISK) is None:
            first = [script.parent]
        roots = {name: import_folder(name, str(file)) for name, file in names.items()}
        self.import_folders = list(dict.fromkeys([*first, *(Path(root) for root in roots.values() if root)]))
        known = {own.folder for own in record.own_packages if own.modules} - {str(self.cwd)}
        # Of a folder that packages are installed in, only the user's packages are a part of the project.
        self._installed = [
            folder for folder in self.import_folders if folder.name.endswith("-packages") or str(folder) in known
        ]
        packages = (
            Path(root, names[name].relative_to(root).parts[0])
            for name, root in roots.items()
            if root and Path(root) in self._installed
        )
        self.installed_packages = list(dict.fromkeys(packages))
        own = [folder for folder in self.import_folders if folder not in self._installed]
        self.tops = list(dict.fromkeys([self.cwd, *(_top_of(folder) for folder in own if not _is_programs(folder))]))
        self.include(self.modules.values())
        inside = (Path(root, name.partition(".")[0]) for name, root in roots.items() if root and Path(root) in own)
        self.package_folders = list(filter(Path.is_dir, dict.fromkeys(inside)))  # those that are not installed

    def include(self, paths: Iterable[Path]) -> None:
        """Make room for files that are outside the project. One that is near it keeps its relative path."""
        for path in paths:
            if self._top_of(path) is None:
                above = (folder for top in self.tops for folder in top.parents[:LEVELS_ABOVE])
                near = (folder for folder in above if folder not in _SHARED_BY_USERS and path.is_relative_to(folder))
                self.tops.append(path.parent if _is_programs(path.parent) else next(near, path.parent))

    def place(self, path: Path) -> str | None:
        """The path in the one folder. None for a path outside the project."""
        top = self._top_of(path)
        return None if top is None else path.relative_to(top).as_posix()

    @property
    def relative_cwd(self) -> str:
        return self.place(self.cwd) or "."

    @property
    def relative_import_folders(self) -> list[str]:
        return list(dict.fromkeys(filter(None, map(self.place, self.import_folders))))

    def folders_around(self, path: Path) -> list[Path]:
        """The project's folders that the file is in. Those that hold other packages or programs too are left out."""
        own = takewhile(lambda folder: folder not in self._installed and not _is_programs(folder), path.parents)
        return [folder for folder in own if self.place(folder)]

    def is_installed(self, path: Path) -> bool:
        return any(path.is_relative_to(package) for package in self.installed_packages)

    def _top_of(self, path: Path) -> Path | None:
        outermost_first = sorted(self.tops, key=lambda top: (top in _SHARED_BY_USERS, len(top.parts)))
        return next((top for top in (*self._installed, *outermost_first) if path.is_relative_to(top)), None)


def _is_top(folder: Path) -> bool:
    return any(os.path.exists(folder / name) for name in _MARKS_THE_TOP)


def _is_programs(folder: Path) -> bool:
    """Whether it is the folder of an environment's commands."""
    return folder.name == "bin" and os.path.exists(folder / "python3")


def _top_of(folder: Path) -> Path:
    return next(filter(_is_top, (folder, *folder.parents[:LEVELS_ABOVE])), folder)
