"""Where the user's source mentions a name. The fallback for growth that no trace caught in the act."""

import ast
import functools
import tokenize
import warnings
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from leakrepro.units import MIB

_ADDING = {"append", "appendleft", "extend", "insert", "add", "update", "setdefault", "put", "write"}
LOOPS = (ast.For, ast.AsyncFor, ast.While)
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


class Source:
    def __init__(self, path: str, cell: tuple[str, str] | None = None) -> None:
        """A notebook's `cell` is in no file. It comes as it was typed, and as plain Python."""
        try:
            text, self._code = cell or [_read(path)] * 2
        except (OSError, SyntaxError, ValueError):
            text = self._code = ""  # Then only what was measured can name a line.
        self.lines = text.split("\n") if text else []

    @functools.cached_property
    def tree(self) -> ast.Module:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return ast.parse(self._code)
        except (SyntaxError, ValueError, RecursionError):
            return ast.Module([], [])

    def text(self, line: int) -> str:
        return self.lines[line - 1].strip()[:200] if 0 < line <= len(self.lines) else ""

    def statement_at(self, line: int) -> ast.stmt | None:
        """The outermost loop around that line within its function, or else the line's own statement."""
        found: ast.stmt | None = None
        node: ast.AST | None = self.tree
        while node is not None:
            node = self._child_at(node, line)
            if isinstance(node, ast.stmt) and (isinstance(node, FUNCTIONS) or not isinstance(found, LOOPS)):
                found = node
        return found

    def function_at(self, line: int) -> str | None:
        """The name of the innermost function around that line."""
        return self._functions.get(line)

    @staticmethod
    def _child_at(node: ast.AST, line: int) -> ast.AST | None:
        parts = (part for part in ast.iter_child_nodes(node) if not isinstance(part, ast.expr))
        return next((part for part in parts if _spans(part, line)), None)

    def writes(self, name: str, adding: bool) -> list[int]:
        """The lines that add to something of that name, or else those that assign it afresh."""
        return sorted(self._mentions.get((name, adding), ()))

    def passes(self, name: str) -> list[int]:
        """The lines that give something of that name to a call."""
        return sorted(self._mentions.get((name, None), ()))

    def calls(self, names: Collection[str]) -> list[int]:
        """The lines that call something of one of those names. With a dot before it, a name is only a method's."""
        return sorted({call.lineno for call in self._calls if _is_named(call.func, names)})

    def decorators(self, function: str, names: Collection[str]) -> list[int]:
        """The lines on which a function of that name gets one of those decorators."""
        lines = []
        for node in ast.walk(self.tree):
            if isinstance(node, FUNCTIONS) and node.name == function:
                for decorator in node.decorator_list:
                    if _is_named(decorator.func if isinstance(decorator, ast.Call) else decorator, names):
                        lines.append(decorator.lineno)
        return lines

    def is_in_return(self, line: int) -> bool:
        return any(isinstance(node, ast.Return) and _spans(node, line) for node in ast.walk(self.tree))

    def inputs_of(self, line: int) -> list[int]:
        """The lines of the same function whose values can reach that line, through any number of variables."""
        function = self.function_at(line)
        steps = [step for step in self._steps if self.function_at(step.lines[0]) == function]
        reaching = [step for step in steps if line in step.lines]
        for step in reaching:
            reaching += [other for other in steps if other.assigns & step.reads and other not in reaching]
        return sorted({number for step in reaching for number in step.lines})

    @functools.cached_property
    def _functions(self) -> dict[int, str]:
        """By line. The walk meets an inner function after the one around it."""
        functions = (node for node in ast.walk(self.tree) if isinstance(node, FUNCTIONS))
        return {line: node.name for node in functions for line in range(node.lineno, (node.end_lineno or 0) + 1)}

    @functools.cached_property
    def _calls(self) -> list[ast.Call]:
        return [node for node in ast.walk(self.tree) if isinstance(node, ast.Call)]

    @functools.cached_property
    def _steps(self) -> list["_Step"]:
        return [step for node in ast.walk(self.tree) for step in _steps_in(node)]

    @functools.cached_property
    def _mentions(self) -> dict[tuple[str, bool | None], set[int]]:
        """By name, and by whether it is added to, assigned, or (None) passed."""
        mentions: dict[tuple[str, bool | None], set[int]] = {}
        for node in ast.walk(self.tree):
            if isinstance(node, ast.stmt | ast.Call):
                for write in _writes(node):
                    mentions.setdefault(write, set()).add(node.lineno)
            if isinstance(node, ast.Call):
                for argument in [*node.args, *(keyword.value for keyword in node.keywords)]:
                    mentions.setdefault((_name_of(argument), None), set()).add(node.lineno)
        return mentions


class Sources:
    """Each is read once, and early, since a script is often edited while it trains."""

    def __init__(self) -> None:
        self._read: dict[str, Source] = {}

    def __call__(self, path: str) -> Source:
        if path not in self._read:
            self._read[path] = Source(path)
        return self._read[path]

    def add_cell(self, path: str, text: str, code: str) -> None:
        self._read[path] = Source(path, (text, code))


class _Step(NamedTuple):
    """A simple statement, or the head of a `for` or a `with`."""

    lines: range
    reads: set[str]
    assigns: set[str]


def _steps_in(node: ast.AST) -> Iterator[_Step]:
    match node:
        case ast.Assign() | ast.AnnAssign() | ast.AugAssign() | ast.Expr():
            yield _step_of(node, node)
        case ast.For() | ast.AsyncFor():
            yield _step_of(node.target, node.iter)
        case ast.withitem(optional_vars=ast.expr() as target):
            yield _step_of(node.context_expr, target)


def _step_of(first: ast.stmt | ast.expr, last: ast.stmt | ast.expr) -> _Step:
    names = [node for part in (first, last) for node in ast.walk(part) if isinstance(node, ast.Name)]
    reads = {name.id for name in names if isinstance(name.ctx, ast.Load)}
    assigns = {name.id for name in names if isinstance(name.ctx, ast.Store)}
    return _Step(range(first.lineno, (last.end_lineno or last.lineno) + 1), reads, assigns)


def _is_named(node: ast.AST, names: Collection[str]) -> bool:
    return _name_of(node) in names or (isinstance(node, ast.Attribute) and f".{node.attr}" in names)


def _read(path: str) -> str:
    if not Path(path).is_file() or Path(path).stat().st_size >= MIB:
        return ""
    with tokenize.open(path) as file:
        return file.read()


def _spans(node: ast.AST, line: int) -> bool:
    if isinstance(node, ast.match_case):
        return any(_spans(statement, line) for statement in node.body)
    return bool(getattr(node, "lineno", line + 1) <= line <= getattr(node, "end_lineno", 0))


def _writes(node: ast.AST) -> Iterator[tuple[str, bool]]:
    """Each name that it writes to, and whether that adds to what was there."""
    match node:
        case ast.Call(func=ast.Attribute(value=target, attr=method)) if method in _ADDING:
            yield _name_of(target), True
        case ast.AugAssign(target=target) | ast.Raise(exc=ast.Name() | ast.Attribute() as target):
            yield _name_of(target), True
        case ast.Assign() | ast.AnnAssign() if node.value is not None:
            read = {_name_of(part) for part in ast.walk(node.value) if isinstance(part, ast.Name | ast.Attribute)}
            for whole in node.targets if isinstance(node, ast.Assign) else [node.target]:
                for target in whole.elts if isinstance(whole, ast.Tuple) else [whole]:
                    name = _name_of(target)
                    is_parameter = isinstance(node.value, ast.Name)  # self.name = name
                    yield name, isinstance(target, ast.Subscript) or (name in read and not is_parameter)
        case ast.With(items=items) | ast.AsyncWith(items=items):
            yield from ((_name_of(item.optional_vars), False) for item in items if item.optional_vars)
        case ast.FunctionDef(name=name):
            yield name, False


def _name_of(node: ast.AST) -> str:
    while isinstance(node, ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""
