"""Mark a trial's copy of the user's code, so that it tells probe/witness what it computes.

Marks go inside lines, so every line keeps its number. The original and each changed program are marked alike.
"""

import ast
import importlib.util
import io
import re
import tokenize
from collections.abc import Collection, Iterator
from typing import NamedTuple

from leakrepro.probe.witness import NAME
from leakrepro.source.files import try_parse
from leakrepro.source.syntax import (
    FUNCTIONS,
    LOOPS,
    arguments_in,
    called_name,
    last_name,
    root_name,
    statements_in_scope,
)

_LOSS_NAME = re.compile(r"(?i)loss|(^|_)(cost|nll|mse|elbo|objective)($|_)")
# These read a function's code, and would fail at a mark or compile it too.
_COMPILERS = re.compile(r"(?i)jit|compile|script|trace|vectorize|^function$")
_COMPILED_METHODS = ("forward", "call", "__call__", "train_step", "test_step", "predict_step")
_MEASURING = ("probe", "gc")  # What these are given, or return, is about memory, and is no result.
_END = f"),{NAME})"
_ANY_MARK = re.compile(rf"{NAME}\.ran\('[^']*'\); |{NAME}\.\w+\(('[^']*',)?(\w+,)?\(|{re.escape(_END)}")
_COMPUTED = (ast.Call, ast.BinOp, ast.Name, ast.Attribute, ast.Subscript, ast.IfExp, ast.UnaryOp, ast.ListComp)


class Marks(NamedTuple):
    """What to mark in one file. Loops and statements are given by their first lines."""

    values: bool = False  # every value, for a scenario, which by design prints nothing
    loops: Collection[int] = ()  # to be ended early
    step_loop: int | None = None  # the one of them whose passes are counted
    reads: Collection[int] = ()  # statements that say that they ran


class _Insertion(NamedTuple):
    line: int
    column: int  # in bytes of UTF-8, as the parser counts
    order: int  # among those at one place
    text: str


def marked(content: bytes, name: str, marks: Marks) -> bytes:
    """`name` stands for the file in the keys of notes. Code that cannot be parsed is left to fail in its trial."""
    try:
        text = importlib.util.decode_source(content)
    except (SyntaxError, UnicodeDecodeError):
        return content
    tree = try_parse(text)
    insertions = sorted(_Marker(re.sub(r"[^\w./-]", "_", name), marks).insertions(tree), reverse=True) if tree else []
    if not insertions:
        return content
    lines = text.encode().split(b"\n")
    for line, column, _, inserted in insertions:
        lines[line - 1] = lines[line - 1][:column] + inserted.encode() + lines[line - 1][column:]
    encoding = tokenize.detect_encoding(io.BytesIO(content).readline)[0]
    return b"\n".join(lines).decode().encode(encoding, "backslashreplace")


def markable_lines(tree: ast.Module) -> set[int]:
    statements = (statement for _, statements in _plain_scopes(tree) for statement in statements)
    return {statement.lineno for statement in statements if header_of(statement) or not hasattr(statement, "body")}


def unmarked(text: str) -> str:
    return _ANY_MARK.sub("", text)


class _Marker:
    def __init__(self, name: str, marks: Marks) -> None:
        self._name, self._marks = name, marks
        self._count = 0

    def insertions(self, tree: ast.Module) -> Iterator[_Insertion]:
        for scope, statements in _plain_scopes(tree):
            # What is computed before a function's loop would be the same whatever a change did to the loop.
            loop = next((statement.lineno for statement in statements if isinstance(statement, LOOPS)), 0)
            for statement in statements:
                values = self._marks.values and statement.lineno >= loop
                yield from self._of_statement(statement, f"{self._name}:{scope}", values)

    def _of_statement(self, statement: ast.stmt, scope: str, values: bool) -> Iterator[_Insertion]:
        marks, place = self._marks, f"{self._name}:{statement.lineno}"
        if statement.lineno in marks.loops:
            counts = statement.lineno == marks.step_loop
            if isinstance(statement, ast.For):
                key = f"length:{scope}:{re.sub(r'[^a-zA-Z_]+', ' ', ast.unparse(statement.target)).strip()}"
                yield from self._wrap(statement.iter, f"items({key!r},{counts},")
            elif isinstance(statement, ast.While):
                yield from self._wrap(statement.test, f"holds({place!r},{counts},")
        if statement.lineno in marks.reads:
            if header := header_of(statement):
                yield from self._wrap(header, f"ran({place!r},")
            elif not hasattr(statement, "body"):
                yield _Insertion(statement.lineno, statement.col_offset, 0, f"{NAME}.ran({place!r}); ")
        for name, position, value in _named_values(statement):
            is_loss = _LOSS_NAME.search(name) and "(" not in name
            if (position is not None or isinstance(value, _COMPUTED)) and (is_loss or values):
                key = f"{'loss' if is_loss else 'value'}:{scope}:{name}"
                yield from self._wrap(value, f"value({key!r},{position},")

    def _wrap(self, node: ast.expr, call: str) -> Iterator[_Insertion]:
        self._count += 1  # An earlier mark goes around a later one.
        yield _Insertion(node.lineno, node.col_offset, self._count, f"{NAME}.{call}(")
        yield _Insertion(node.end_lineno or 0, node.end_col_offset or 0, -self._count, _END)


def header_of(statement: ast.stmt) -> ast.expr | None:
    """The first expression that a compound statement evaluates."""
    if isinstance(statement, ast.For | ast.AsyncFor):
        return statement.iter
    if isinstance(statement, ast.With | ast.AsyncWith):
        return statement.items[0].context_expr
    return statement.test if isinstance(statement, ast.If | ast.While) else None


def _plain_scopes(tree: ast.Module) -> Iterator[tuple[str, list[ast.stmt]]]:
    """The module and each function that no framework compiles, with its statements."""
    calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call) and _COMPILERS.search(called_name(node)))
    compiled = {last_name(argument) for call in calls for argument in arguments_in(call)}
    waiting: list[ast.AST] = [tree]
    while waiting:
        scope = waiting.pop()
        name = getattr(scope, "name", "")
        if isinstance(scope, FUNCTIONS):
            decorators = (last_name(node) for decorator in scope.decorator_list for node in ast.walk(decorator))
            if name in compiled or name in _COMPILED_METHODS or any(map(_COMPILERS.search, decorators)):
                continue
        yield name, list(statements_in_scope(scope))
        waiting += [node for node in statements_in_scope(scope) if isinstance(node, (*FUNCTIONS, ast.ClassDef))]


def _named_values(statement: ast.stmt) -> Iterator[tuple[str, int | None, ast.expr]]:
    """Each value of the statement under a name that survives most edits, and its position if it is unpacked."""
    if isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign) and statement.value:
        target = statement.targets[0] if isinstance(statement, ast.Assign) else statement.target
        if isinstance(target, ast.Tuple) and not any(isinstance(part, ast.Starred) for part in target.elts):
            for position, part in enumerate(target.elts):
                inner = part.elts[0] if isinstance(part, ast.Tuple) and part.elts else part  # (loss, aux), grads = ...
                if last_name(inner) and (inner is part or _LOSS_NAME.search(last_name(inner))):
                    yield last_name(inner), position, statement.value
        elif name := last_name(target):
            yield name, None, statement.value
    elif isinstance(statement, ast.Expr) and isinstance(call := statement.value, ast.Call):
        if root_name(call) in _MEASURING:
            return
        if called_name(call) == "backward" and isinstance(call.func, ast.Attribute) and not call.args:
            yield "the loss before backward", None, call.func.value
        yield f"{called_name(call)}()", None, call
        for position, argument in enumerate(call.args):
            yield f"{called_name(call)}({position})", None, argument
