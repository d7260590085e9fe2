"""Find the lines of one file that mention a name. This is the fallback for growth that no trace caught in the act.

Names are matched as text, whatever their scope: `rows` stands for `rows`, `self.rows` and `rows[key]` alike.
"""

import ast
import functools
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Literal, NamedTuple

from leakrepro.source.containers import GROWING
from leakrepro.source.index import FileIndex
from leakrepro.source.syntax import FUNCTIONS, arguments_in, called_name, last_name, line_range, targets_of

_Kind = Literal["added to", "assigned", "passed", "called"]


class _Step(NamedTuple):
    """A simple statement, or the header of a `for` or a `with`."""

    lines: range
    reads: set[str]
    assigns: set[str]


class Mentions:
    def __init__(self, index: FileIndex) -> None:
        self._index = index

    def additions(self, name: str) -> list[int]:
        """The lines that add to something of that name."""
        return sorted(self._lines.get((name, "added to"), ()))

    def assignments(self, name: str) -> list[int]:
        """The lines that give something of that name a new value."""
        return sorted(self._lines.get((name, "assigned"), ()))

    def passes(self, name: str) -> list[int]:
        """The lines that give something of that name to a call."""
        return sorted(self._lines.get((name, "passed"), ()))

    def calls(self, names: Collection[str]) -> list[int]:
        """The lines that call something with one of the names. A name that begins with a dot matches only a method."""
        return sorted({line for name in names for line in self._lines.get((name, "called"), ())})

    def decorators(self, function: str, names: Collection[str]) -> list[int]:
        """The lines on which a function of that name gets one of those decorators."""
        return [line for name, line in self._decorators.get(function, []) if name in names]

    def is_in_return(self, line: int) -> bool:
        return line in self._return_lines

    def inputs_of(self, line: int) -> list[int]:
        """The lines of the same function whose values can reach that line, through any number of variables."""
        steps = self._steps_by_function.get(self._index.function_at(line), [])
        assigning = defaultdict(list)
        for step in steps:
            for name in step.assigns:
                assigning[name].append(step)
        pending = [step for step in steps if line in step.lines]
        lines: set[int] = set()
        while pending:
            step = pending.pop()
            lines.update(step.lines)
            for name in step.reads:
                pending += assigning.pop(name, [])  # Removing the name means that it is followed only once.
        return sorted(lines)

    @functools.cached_property
    def _lines(self) -> dict[tuple[str, _Kind], set[int]]:
        lines = defaultdict(set)
        for node in ast.walk(self._index.tree):
            if isinstance(node, ast.Call):
                for mention in _mentions_in_call(node):
                    lines[mention].add(node.lineno)
            elif isinstance(node, ast.stmt):
                for mention in _mentions_in_statement(node):
                    lines[mention].add(node.lineno)
        return lines

    @functools.cached_property
    def _decorators(self) -> dict[str, list[tuple[str, int]]]:
        """The name and the line of each decorator, by the name of its function."""
        found = defaultdict(list)
        for statement in self._index.statements:
            if isinstance(statement, FUNCTIONS):
                for decorator in statement.decorator_list:
                    found[statement.name].append((called_name(decorator), decorator.lineno))
        return found

    @functools.cached_property
    def _return_lines(self) -> set[int]:
        returns = (statement for statement in self._index.statements if isinstance(statement, ast.Return))
        return {line for statement in returns for line in line_range(statement)}

    @functools.cached_property
    def _steps_by_function(self) -> dict[str | None, list[_Step]]:
        steps = defaultdict(list)
        for statement in self._index.statements:
            for step in _steps_in(statement):
                steps[self._index.function_at(step.lines.start)].append(step)
        return steps


def _mentions_in_call(call: ast.Call) -> Iterator[tuple[str, _Kind]]:
    yield _name_of(call.func), "called"
    if isinstance(call.func, ast.Attribute):
        yield f".{call.func.attr}", "called"
        if call.func.attr in GROWING:
            yield _name_of(call.func.value), "added to"
    for argument in arguments_in(call):
        yield _name_of(argument), "passed"


def _mentions_in_statement(statement: ast.stmt) -> Iterator[tuple[str, _Kind]]:
    match statement:
        case ast.AugAssign():
            yield _name_of(statement.target), "added to"
        case ast.Raise(exc=ast.Name() | ast.Attribute() as exception):
            yield _name_of(exception), "added to"  # Raising the same exception again lengthens its traceback.
        case ast.Assign() | ast.AnnAssign() if statement.value is not None:
            read = {last_name(node) for node in ast.walk(statement.value)} - {""}
            is_copy = isinstance(statement.value, ast.Name)  # as in `self.rows = rows`
            for target in targets_of(statement):
                name = _name_of(target)
                is_addition = isinstance(target, ast.Subscript) or (name in read and not is_copy)
                yield name, "added to" if is_addition else "assigned"
        case ast.With(items=items) | ast.AsyncWith(items=items):
            for item in items:
                if item.optional_vars:
                    yield _name_of(item.optional_vars), "assigned"
        case ast.FunctionDef(name=name):
            yield name, "assigned"


def _name_of(node: ast.AST) -> str:
    """`rows` for `self.rows[key]`."""
    while isinstance(node, ast.Subscript):
        node = node.value
    return last_name(node)


def _steps_in(statement: ast.stmt) -> Iterator[_Step]:
    match statement:
        case ast.Assign() | ast.AnnAssign() | ast.AugAssign() | ast.Expr():
            yield _step_of(statement)
        case ast.For() | ast.AsyncFor():
            yield _step_of(statement.target, statement.iter)
        case ast.With(items=items) | ast.AsyncWith(items=items):
            for item in items:
                if item.optional_vars:
                    yield _step_of(item.context_expr, item.optional_vars)


def _step_of(*parts: ast.stmt | ast.expr) -> _Step:
    names = [node for part in parts for node in ast.walk(part) if isinstance(node, ast.Name)]
    reads = {name.id for name in names if isinstance(name.ctx, ast.Load)}
    assigns = {name.id for name in names if isinstance(name.ctx, ast.Store)}
    return _Step(range(parts[0].lineno, line_range(parts[-1]).stop), reads, assigns)
