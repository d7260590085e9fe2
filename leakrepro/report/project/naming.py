"""Find the files that a program names, since a watched run does not show which ones it opened.

A file counts as named if each part of its path, from the folder of some code or from the working folder, is a word in
the arguments, in the code's strings, or in a configuration file that is named itself. So `config_path="conf"` and a
`db: dev` in conf/config.yaml name conf/db/dev.yaml, and not conf/db/prod.yaml.
"""

import contextlib
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from leakrepro.record.start import path_in
from leakrepro.report.project.contents import attachable_text
from leakrepro.report.project.layout import Layout
from leakrepro.source.files import try_parse
from leakrepro.source.syntax import strings_in

MOST_ENTRIES = 1000  # A folder with more than this holds data, and is not searched to its end.
_WORD = re.compile(r"\.?[\w-]+(?:\.[\w-]+)*")
_COMMENT = re.compile(r"(?:^|\s)#.*", re.MULTILINE)
_SYSTEM_FOLDERS = ("", "dev", "etc", "home", "lib", "proc", "root", "run", "sys", "tmp", "usr", "var")
_NEVER_NAMED = (".git", "__pycache__", "pyproject.toml", "setup.cfg", "setup.py")


def named_files(layout: Layout, code: dict[Path, str], arguments: Sequence[str]) -> list[Path]:
    """Return the named files other than `code`, which has the text of each Python file that ran."""
    strings = {text for source in code.values() for text in _strings(source)}
    words = _words(" ".join([*strings, *arguments]))
    folders = {layout.cwd}
    for path in code:
        folders.update(layout.folders_around(path))
        folders.update(Path(os.path.normpath(path.parent / text)) for text in strings if text.startswith("../"))
    found: dict[Path, None] = {}
    waiting = [given[1] for argument in arguments if (given := path_in(argument, layout.cwd))]
    whole = (Path(text) for text in strings if text.startswith("/"))
    waiting += [path for path in whole if any(path.is_relative_to(top) for top in layout.tops if top.name)]
    words.update(path.name for path in waiting)
    listings: dict[Path, list[Path]] = {}
    known = -1
    while known != (known := len(words) + len(folders) + len(found)):
        for folder in folders - listings.keys():
            listings[folder] = _entries(folder)
        waiting += [path for entries in listings.values() for path in entries if {path.name, path.stem} & words]
        for path in waiting:
            if path in found or path in code or path in folders:
                continue
            if os.path.isdir(path):
                if _is_worth_searching(path):
                    folders.add(path)
            # Without its suffix, a module's name is too often an ordinary word. So is the name of a data file.
            elif path.suffix == ".py" and path.name not in words:
                continue
            elif (text := attachable_text(path, layout)) is not None:
                found[path] = None
                words.update(_words(_COMMENT.sub("", text)))
            elif path.name in words and os.path.isfile(path):
                found[path] = None
        waiting = []
    return sorted(found)


def _is_worth_searching(folder: Path) -> bool:
    """It is not if it is an environment, one of the system's folders, or a link back to a folder above it."""
    is_systems = len(folder.parts) <= 2 and folder.name in _SYSTEM_FOLDERS
    is_circular = os.path.realpath(folder) in map(os.path.realpath, folder.parents)
    return not (is_systems or is_circular or os.path.exists(folder / "pyvenv.cfg"))


def _words(text: str) -> set[str]:
    """A first dot may be a part of the name, as in `.env`, or may follow a field, as in `{name}.yaml`."""
    return {spelling for word in _WORD.findall(text) for spelling in (word, word.lstrip("."))}


def _strings(source: str) -> Iterator[str]:
    """The strings that may be paths or parts of them, which docstrings and sentences are not."""
    return (text for text in strings_in(try_parse(source)) if not re.search(r"[\s\0]", text))


def _entries(folder: Path) -> list[Path]:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        names: Iterable[str] = (entry.name for entry in itertools.islice(entries, MOST_ENTRIES))
        return [folder / name for name in names if name not in _NEVER_NAMED]
    return []
