"""Save a project's files in a folder. Only what an earlier save wrote there is ever removed."""

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path

from leakrepro.report.project.contents import MANIFEST, listed_in


def files_folder_of(script: Path) -> Path:
    """The folder that `minimize` writes beside its script."""
    return script.with_name(f"{script.stem}_files")


def empty_folder(folder: Path) -> None:
    if not (folder / MANIFEST).is_file() or folder.is_symlink():
        return
    for path in [*listed_in(folder), folder / MANIFEST]:
        with contextlib.suppress(OSError):  # A folder stays if the user has put something in it.
            if not _is_behind_a_link(path, folder):
                path.rmdir() if path.is_dir() and not path.is_symlink() else path.unlink()
                for parent in path.parents[: len(path.relative_to(folder).parts)]:
                    parent.rmdir()


def fill_folder(folder: Path, entries: Mapping[str, bytes | None]) -> None:
    """Each entry is a file's content, or None for a folder. No link is written through."""
    empty_folder(folder)
    manifest = "".join(f"{name}\n" for name in entries).encode(errors="surrogateescape")
    for name, content in {MANIFEST: manifest, **entries}.items() if entries else ():
        path = folder / name
        for parent in reversed(path.parents[: len(Path(name).parts)]):
            if parent.is_symlink():
                parent.unlink()
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.is_dir() and not path.is_symlink():
            continue
        path.unlink(missing_ok=True)
        if content is None:
            path.mkdir()
        else:
            path.write_bytes(content)


def _is_behind_a_link(path: Path, folder: Path) -> bool:
    return os.path.realpath(path.parent) != os.path.normpath(folder.resolve() / path.parent.relative_to(folder))
