"""Find the source files of a project, to notice when one is edited."""

import contextlib
import itertools
import os
import shutil
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path

from leakrepro.files import state_dir

CODE_SUFFIXES = (".py", ".sh")
_SETTINGS_SUFFIXES = (".yaml", ".yml", ".toml", ".gin")
# Enough for a large project. It keeps a data set of a million files from slowing every run.
MAX_ENTRIES = 20_000
MAX_FOLDER_ENTRIES = 1_000


def source_files(folders: Iterable[Path]) -> list[Path]:
    """List the code and settings files in these folders, and in the git repositories that hold them."""
    tops = {folder.resolve() for folder in folders}
    tops |= {next((parent for parent in top.parents if os.path.exists(parent / ".git")), top) for top in tops}
    paths = {path for top in tops for path in itertools.islice(_nearest_first(top), MAX_ENTRIES)}
    return sorted(Path(path) for path in paths if path.endswith(CODE_SUFFIXES + _SETTINGS_SUFFIXES))


def package_folders(program: str) -> list[Path]:
    """Return the site-packages folders of the environment that holds `program`.

    Installing a package changes their modification time.
    """
    found = shutil.which(program)
    return list(Path(found).absolute().parent.parent.glob("lib/python*/site-packages")) if found else []


def is_environment(folder: str | Path) -> bool:
    return any(os.path.exists(os.path.join(folder, marker)) for marker in ("pyvenv.cfg", "conda-meta"))


def _nearest_first(top: Path) -> Iterator[str]:
    waiting, own_files = deque([str(top)]), os.path.realpath(state_dir())
    while waiting:
        with contextlib.suppress(OSError), os.scandir(waiting.popleft()) as entries:
            for entry in itertools.islice(entries, MAX_FOLDER_ENTRIES):
                yield entry.path
                is_folder = entry.is_dir(follow_symlinks=False) and not entry.name.startswith(".")
                if is_folder and entry.path != own_files and not is_environment(entry.path):
                    waiting.append(entry.path)
