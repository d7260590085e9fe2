"""The files and folders that a script may test for or list. Neither leaves a trace, as reading a file does."""

import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path

from leakrepro.experiments.minimize.script.parcel import Needs
from leakrepro.report.project.contents import attachable_text
from leakrepro.report.project.layout import Layout
from leakrepro.report.project.naming import named_files
from leakrepro.source.files import try_parse
from leakrepro.source.syntax import strings_in

MOST_LISTED = 200  # files in one folder


def widening(read: Needs, layout: Layout, code: dict[Path, str]) -> Iterator[Needs]:
    """First only what was read. Then also what `code` names, and last the data in the folders that it names."""
    yield read
    named = (path for path in named_files(layout, code, []) if path not in read.files)
    folders = _named_folders(layout, code)
    needs = read._replace(looked_for=tuple(named), folders=[*read.folders, *folders])
    yield needs
    entries = (path for folder in folders for path in itertools.islice(folder.iterdir(), MOST_LISTED))
    data = [path for path in entries if path.is_file() and attachable_text(path, layout) is None]
    yield needs._replace(looked_for=(*needs.looked_for, *data), has_metadata=True)


def _named_folders(layout: Layout, code: dict[Path, str]) -> list[Path]:
    texts = {text for source in code.values() for text in strings_in(try_parse(source))}
    # A folder may come after an option's `=`, and before a pattern or a file's name.
    starts = (Path(re.split(r"[*?{]", text.rpartition("=")[2])[0]) for text in texts)
    paths = {Path(os.path.normpath(layout.cwd / part)) for start in starts for part in (start, start.parent)}
    inside = (path for path in paths if layout.place(path) and not layout.cwd.is_relative_to(path))
    return sorted(path for path in inside if os.path.isdir(path) and os.access(path, os.R_OK | os.X_OK))
