"""Read and parse the user's files.

`watch` imports this module before it starts the job, so the index and its queries are imported only when needed.
"""

import ast
import functools
import importlib.util
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

from leakrepro.errors import BadInputError
from leakrepro.files import read_limited
from leakrepro.units import MIB

if TYPE_CHECKING:
    from leakrepro.source.index import FileIndex
    from leakrepro.source.mentions import Mentions

MAX_FILE_BYTES = MIB  # A larger file is generated code or data, and parsing it would stall the supervisor.
MAX_LINE_LENGTH = 200  # characters that are quoted from one line
# Python's parser raises the last two for code that is nested too deeply.
PARSE_ERRORS = (SyntaxError, ValueError, RecursionError, MemoryError)


def parse(code: str | bytes) -> ast.Module:
    """Parse without printing warnings about the user's code. Raises one of PARSE_ERRORS."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ast.parse(code)


def try_parse(code: str | bytes) -> ast.Module | None:
    try:
        return parse(code)
    except PARSE_ERRORS:
        return None


def read_source(path: Path) -> str:
    """Read a file that the user named. Unlike `Sources`, this refuses a file that cannot be read."""
    try:
        return importlib.util.decode_source(read_limited(path, MAX_FILE_BYTES, "Move its data to another file."))
    except (SyntaxError, UnicodeDecodeError) as error:
        raise BadInputError(f"{path} is not UTF-8 text ({error}). Save it as UTF-8.") from error


def parse_source(source: str, path: Path) -> ast.Module:
    try:
        return ast.parse(source, str(path))
    except PARSE_ERRORS as error:
        import traceback

        detail = "".join(traceback.format_exception_only(error))
        raise BadInputError(f"{path} is not valid Python. Fix this and run it again:", detail) from error


class Source:
    """The text of one file or notebook cell. It is parsed and indexed on first use."""

    def __init__(self, text: str, code: str | None = None) -> None:
        """`code` is the plain Python for a notebook cell whose `text` has magics in it."""
        self.lines = text.split("\n") if text else []
        self._code = text if code is None else code

    def text(self, line: int) -> str:
        if not 0 < line <= len(self.lines):
            return ""
        return self.lines[line - 1].strip()[:MAX_LINE_LENGTH]

    @functools.cached_property
    def tree(self) -> ast.Module:
        """The syntax tree, which is empty if the code does not parse."""
        return try_parse(self._code) or ast.Module([], [])

    @functools.cached_property
    def index(self) -> "FileIndex":
        from leakrepro.source.index import FileIndex

        return FileIndex(self.tree)

    @functools.cached_property
    def mentions(self) -> "Mentions":
        from leakrepro.source.mentions import Mentions

        return Mentions(self.index)


class Sources:
    """A cache of sources by path. Each is read only once, because a script is often edited while it trains."""

    def __init__(self) -> None:
        self._by_path: dict[str, Source] = {}

    def __call__(self, path: str) -> Source:
        if path not in self._by_path:
            self._by_path[path] = Source(read_or_empty(path))
        return self._by_path[path]

    def add_cell(self, path: str, text: str, code: str) -> None:
        """Add a notebook's cell, which is in no file, both as it was typed and as plain Python."""
        self._by_path[path] = Source(text, code)


def read_or_empty(path: str) -> str:
    """A file that cannot be read counts as empty. Then only what was measured can name a line."""
    try:
        return read_source(Path(path)) if Path(path).is_file() else ""
    except (BadInputError, OSError, ValueError):
        return ""
