"""Tell the supervisor of a notebook's cells, which are the user's code but are in no file."""

from __future__ import annotations

import contextlib
import functools
import itertools
import linecache
from typing import TYPE_CHECKING, Any

from ..channel import plain_text
from ..interpreter import patches
from ..interpreter.imports import when_imported
from ..program import files, ipython
from ..session import Session

if TYPE_CHECKING:
    from .retention import RetentionCheck

MOST_EARLIER_CELLS = 300
LONGEST_CELL = 50_000
_TIMED = "<timed exec>"


class Cells:
    def __init__(self, session: Session, explain: bool) -> None:
        self._session, self._explain = session, explain
        self._retention: RetentionCheck | None = None
        self._count = 0  # This is the execution count of the running cell.
        self._numbers: dict[str, int] = {}  # by file name
        when_imported("IPython.core.compilerop", self._hook_compiler)

    def _hook_compiler(self, module: Any) -> None:
        compile_code = module.CachingCompiler.__call__

        @functools.wraps(compile_code)
        def note_and_compile(compiler: Any, source: Any, filename: str, *arguments: Any, **keywords: Any) -> Any:
            with contextlib.suppress(Exception):
                filename = self._note_compiling(filename)
            return compile_code(compiler, source, filename, *arguments, **keywords)

        patches.replace(module.CachingCompiler, "__call__", note_and_compile)

    def _note_compiling(self, path: str) -> str:
        """Return the file name to compile under. IPython uses one name for all `%%time` cells, so each gets its own."""
        shell = ipython.running_shell()
        typed = ipython.inputs(shell)
        count = len(typed) - 1
        is_first, has_body = count != self._count, typed[count].lstrip().startswith("%%")
        if self._session.is_forked or not (is_first or has_body):
            return path
        if is_first:
            if not (self._count or self._session.is_attached):
                shell.events.register("post_run_cell", self._after_cell)
            self._begin_cell(typed)
        path = f"<timed exec {count}>" if path == _TIMED and has_body else path
        if self._numbers.get(path) != count and (path in linecache.cache or path.startswith(_TIMED[:-1])):
            self._send(shell, path, count, typed)
        return path

    def join(self, is_between_statements: bool) -> None:
        """Catch up, in a session that starts in the middle of a cell.

        The notebook's variables can be walked only if the cell is waiting for this call: `is_between_statements`.
        """
        shell = ipython.running_shell()
        if shell is None:
            return
        typed = ipython.inputs(shell)
        for path, count in list(ipython.compiled_cells(shell).items())[-MOST_EARLIER_CELLS:]:
            # Some releases have counted the next cell already, when a magic compiles its body.
            near = (number for number in (count, count - 1) if 0 < number < len(typed))
            lines = [line.strip() for line in linecache.getlines(path) if line.strip() and "get_ipython()" not in line]
            count = next((number for number in near if all(line in typed[number] for line in lines)), 0)
            if count:
                self._send(shell, path, count, typed)
        self._explain = self._explain and is_between_statements
        self._begin_cell(typed)

    def _send(self, shell: Any, path: str, count: int, typed: list[str]) -> None:
        lines, source = typed[count].split("\n"), "".join(linecache.getlines(path))
        is_body = not source.startswith("get_ipython().run_cell_magic(")

        def is_dropped(line: str) -> bool:
            return not line.strip() or (is_body and line.lstrip().startswith("%%"))

        skipped = len(list(itertools.takewhile(is_dropped, lines)))
        text = "\n".join(lines[skipped:])
        source = source or shell.transform_cell(text)
        self._numbers[path] = count
        files.add_cell(path, source)
        self._session.channel.send(
            "cell",
            path=plain_text(path, 400),
            number=count,
            skipped=skipped,
            text=plain_text(text[:LONGEST_CELL], LONGEST_CELL),
            source=plain_text(source[:LONGEST_CELL], LONGEST_CELL),
        )

    def _begin_cell(self, typed: list[str]) -> None:
        self._count = len(typed) - 1
        if self._explain and self._retention is None:
            from .retention import RetentionCheck

            self._retention = RetentionCheck(self._session, self._numbers)
        if self._retention:
            self._retention.before_cell(self._count, runs=typed.count(typed[-1]))

    def _after_cell(self, *_: object) -> None:
        with contextlib.suppress(Exception):
            if self._retention and self._session.is_active:
                self._retention.after_cell(is_last=False)

    def finish(self) -> None:
        if self._retention and not self._session.is_forked:
            self._retention.after_cell(is_last=True)
