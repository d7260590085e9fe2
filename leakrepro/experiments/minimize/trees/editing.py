"""Syntax trees whose nodes keep their identity from one edit to the next. No tree is ever changed in place."""

import ast
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Literal, TypeVar

Node = TypeVar("Node", bound=ast.AST)
# Given a copy of a node, whose children have been changed already, gives what takes its place.
Change = Callable[[Any], "ast.AST | list[ast.stmt] | None"]
Edit = Mapping[int, Change]  # by the id of the node
Mark = Literal[
    "leak",  # the statement that the diagnosis blames
    "holder",  # it sets an attribute along the holder's path
    "pause",  # the sleep that makes the loop slow enough to measure
    "start-up",  # it acts on the imports, which a forked trial has done already, so only a fresh run can test it
    "stand-in",  # an expression that replaces data
]

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
DEFINITIONS = (*FUNCTIONS, ast.ClassDef)
LOOPS = (ast.For, ast.AsyncFor, ast.While)
IMPORTS = (ast.Import, ast.ImportFrom)
_BLOCKS = ("body", "orelse", "finalbody")
_ids = itertools.count(1)


def id_of(node: ast.AST) -> int:
    found: int = vars(node).get("node_id") or vars(node).setdefault("node_id", next(_ids))
    return found


def marked(node: Node, mark: Mark | None) -> Node:
    vars(node)["mark"] = mark
    return node


def mark_of(node: ast.AST) -> Mark | None:
    return vars(node).get("mark")


def has_mark(node: ast.AST, *marks: Mark) -> bool:
    """On itself or anywhere inside."""
    return any(mark_of(each) in marks for each in ast.walk(node))


def remove(node: ast.AST) -> None:
    """The change that deletes."""


def becomes(replacement: ast.AST | list[ast.stmt]) -> Change:
    return lambda node: replacement


def edited(tree: Node, edit: Edit) -> Node:
    result: Node = _rebuild(tree, edit)
    return result


def _rebuild(node: Any, edit: Edit) -> Any:
    if not isinstance(node, ast.AST) or not (node._fields or isinstance(node, ast.stmt)):
        return node
    change, twin = edit.get(id_of(node)), changed(node)
    for name, old in ast.iter_fields(node):
        if isinstance(old, list):
            new = []
            for item in old:
                result = _rebuild(item, edit)
                new += result if isinstance(result, list) else [] if result is None and item is not None else [result]
            is_needed = old and (name == "body" or (name == "finalbody" and not getattr(node, "handlers", None)))
            setattr(twin, name, new or ([statement("pass")] if is_needed else []))
        elif isinstance(old, ast.AST):
            setattr(twin, name, _rebuild(old, edit))
    return change(twin) if change else twin


def combined(edits: Iterable[Edit]) -> Edit:
    """Where two change the same node, the first counts."""
    return {node: change for edit in reversed(list(edits)) for node, change in edit.items()}


def changed(node: Node, **fields: object) -> Node:
    """A copy with the same id."""
    id_of(node)
    twin = type(node).__new__(type(node))
    vars(twin).update(vars(node), **fields)
    return twin


def statement(source: str) -> ast.stmt:
    return ast.parse(source).body[0]


def expression(source: str) -> ast.expr:
    return ast.parse(source, mode="eval").body


def assignment(target: ast.expr, value: ast.expr) -> ast.stmt:
    return ast.Assign(targets=[target], value=value, lineno=0)


def blocks_of(node: ast.AST) -> Iterator[list[ast.stmt]]:
    """The lists of statements directly inside it."""
    for part in (node, *getattr(node, "handlers", []), *getattr(node, "cases", [])):
        yield from (block for name in _BLOCKS if isinstance(block := getattr(part, name, None), list) and block)


def statements(node: ast.AST) -> Iterator[ast.stmt]:
    """All that are inside it, each before its own."""
    for each in itertools.chain.from_iterable(blocks_of(node)):
        yield each
        yield from statements(each)


def own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """Those of one statement, without the statements inside it."""
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.stmt):
            yield child
            yield from own_nodes(child)


def parents_of(tree: ast.AST) -> dict[int, ast.AST]:
    return {id_of(child): node for node in ast.walk(tree) for child in ast.iter_child_nodes(node) if child._fields}


def ancestors(tree: ast.AST, wanted: int) -> list[ast.stmt]:
    """The statement with that id and those around it, outermost first. Empty if it has gone."""
    for each in itertools.chain.from_iterable(blocks_of(tree)):
        inner = [] if id_of(each) == wanted else ancestors(each, wanted)
        if inner or id_of(each) == wanted:
            return [each, *inner]
    return []


def names_in(node: ast.AST) -> set[str]:
    """Every name that it reads or binds."""
    names = set()
    for each in ast.walk(node):
        if isinstance(each, ast.Name):
            names.add(each.id)
        elif isinstance(each, ast.arg):
            names.add(each.arg)
        elif isinstance(each, DEFINITIONS):
            names.add(each.name)
        elif isinstance(each, ast.alias):
            names.add(bound_by(each))
    return names


def bound_by(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def free_name(wanted: str, taken: set[str]) -> str:
    return next(name for n in itertools.count(1) if (name := wanted if n == 1 else f"{wanted}_{n}") not in taken)


def root_name(node: ast.AST) -> str | None:
    """`a`, for `a.b[0].c()`."""
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else None


def last_name(node: ast.AST) -> str:
    """`c`, for `a.b.c` and for `a.b.c()`."""
    node = node.func if isinstance(node, ast.Call) else node
    return str(getattr(node, "attr", None) or getattr(node, "id", ""))


def imported_names(tree: ast.AST) -> set[str]:
    return {bound_by(alias) for each in statements(tree) if isinstance(each, IMPORTS) for alias in each.names}


def source_of(tree: ast.Module) -> str:
    return ast.unparse(tree) + "\n"


def statements_by_line(tree: ast.Module, source: str) -> dict[int, ast.stmt]:
    """The innermost one at each line of `source`, which is the tree's text in any layout."""
    found = {}
    for own, parsed in zip(statements(tree), statements(ast.parse(source)), strict=True):
        first = min(each.lineno for each in (parsed, *getattr(parsed, "decorator_list", [])))
        found.update(dict.fromkeys(range(first, (parsed.end_lineno or first) + 1), own))
    return found


def count_lines(source: str) -> int:
    """Those that are neither blank nor only a comment."""
    return sum(1 for line in source.split("\n") if line.strip() and not line.lstrip().startswith("#"))
