"""Tell whether a line runs only when something is missing that its function then stores, as in a cache."""

import ast
from collections.abc import Iterator
from typing import NamedTuple

from leakrepro.source.containers import ADDING
from leakrepro.source.index import FileIndex
from leakrepro.source.scopes import outer_names
from leakrepro.source.syntax import Function, inner_statements, last_name, line_range, own_expressions, targets_of

_MISSES = {"KeyError", "LookupError", "AttributeError", "NameError"}
_STORING = {*ADDING, "set"}


class Guard(NamedTuple):
    name: str  # of the variable or the attribute that is looked at, and filled
    is_keyed: bool = False  # One entry is missing, as in `key not in cache`, and not the whole, as in `model is None`.
    is_global: bool = False  # The function assigns a global variable, so the line runs once in a process.


def guards_at(index: FileIndex, line: int) -> list[Guard]:
    statement = index.statement_at(line)
    function = index.function_of(statement) if statement else None
    if function is None:
        return []
    body = _Body(function)
    missing = [node for other in body.statements if other.lineno <= line for node in _missing_for(other, line)]
    guards = [guard for node, is_keyed in missing for guard in body.looked_up(node, is_keyed)]
    return [guard for guard in guards if guard.name in body.filled]


def _missing_for(statement: ast.stmt, line: int) -> Iterator[tuple[ast.expr, bool]]:
    """Yield what this statement must have found missing, for the line to run."""
    if isinstance(statement, ast.If):
        if _has_line(statement.body, line):
            yield from _missing_if(statement.test, True)
        elif _has_line(statement.orelse, line) or isinstance(statement.body[-1], ast.Return):
            yield from _missing_if(statement.test, False)
    elif isinstance(statement, ast.Try) and not _has_line([*statement.body, *statement.orelse], line):
        returns = isinstance([*statement.body, *statement.orelse][-1], ast.Return)
        for handler in statement.handlers:
            is_for_misses = handler.type and _MISSES.intersection(map(last_name, ast.walk(handler.type)))
            if is_for_misses and (returns or _has_line(handler.body, line)):
                yield from ((value, False) for part in statement.body if (value := getattr(part, "value", None)))


def _has_line(block: list[ast.stmt], line: int) -> bool:
    return any(line in line_range(statement) for statement in block)


def _missing_if(test: ast.expr, outcome: bool) -> Iterator[tuple[ast.expr, bool]]:
    """Yield what is missing when the test has that outcome, and whether only one key of it is."""
    match test:
        case ast.UnaryOp(op=ast.Not(), operand=inner):
            yield from _missing_if(inner, not outcome)
        case ast.BoolOp(values=values):
            for value in values:
                yield from _missing_if(value, outcome)
        case ast.Compare(ops=[ast.In() | ast.NotIn() as operator], comparators=[container]):
            if isinstance(operator, ast.NotIn) == outcome:
                yield container, True
        case (
            ast.Compare(left=left, ops=[ast.Is() | ast.IsNot() as operator])
            | ast.Compare(
                left=left, ops=[ast.Eq() | ast.NotEq() as operator], comparators=[ast.Constant(value=None | 0)]
            )
        ):
            if isinstance(operator, ast.Is | ast.Eq) == outcome:
                yield left, False
        case _ if not outcome:
            yield test, False


class _Body:
    """The statements of one function."""

    def __init__(self, function: Function) -> None:
        self.statements = list(inner_statements(function))
        self._outer = outer_names(self.statements)
        self._globals = outer_names(part for part in self.statements if isinstance(part, ast.Global))
        self._values: dict[str, list[ast.expr]] = {}  # what each local variable is given
        self.filled: set[str] = set()
        for statement in self.statements:
            if isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value:
                for target in targets_of(statement):
                    self._note_assignment(target, statement.value)
            elif isinstance(statement, ast.Expr | ast.Return):
                self.filled.update(_filled_by(node) for node in own_expressions(statement))

    def _note_assignment(self, target: ast.expr, value: ast.expr) -> None:
        if isinstance(target, ast.Name) and target.id not in self._outer:
            self._values.setdefault(target.id, []).append(value)
        else:
            self.filled.add(last_name(target.value if isinstance(target, ast.Subscript) else target))

    def looked_up(self, node: ast.expr, is_keyed: bool, follows_locals: bool = True) -> Iterator[Guard]:
        match node:
            case ast.NamedExpr(value=inner) | ast.Call(func=ast.Name(id="len"), args=[inner]):
                yield from self.looked_up(inner, is_keyed, follows_locals)
            case ast.Subscript(value=container) | ast.Call(func=ast.Attribute(value=container, attr="get")):
                yield from self.looked_up(container, True, follows_locals)
            case ast.Call(func=ast.Name(id="hasattr" | "getattr"), args=[_, ast.Constant(value=str(name)), *_]):
                yield Guard(name, is_keyed)
            case ast.Name(id=name) if name in self._values and follows_locals and not is_keyed:
                for value in self._values[name]:
                    yield from self.looked_up(value, is_keyed, follows_locals=False)
            case ast.Name() | ast.Attribute():
                yield Guard(last_name(node), is_keyed, not is_keyed and last_name(node) in self._globals)


def _filled_by(node: ast.AST) -> str:
    """The name of what a call may store into, or else an empty one."""
    match node:
        case ast.Call(func=ast.Name(id="setattr"), args=[_, ast.Constant(value=str(name)), _]):
            return name
        case ast.Call(func=ast.Attribute(value=container, attr=method)) if method in _STORING:
            return last_name(container)
    return ""
