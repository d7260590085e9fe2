"""Syntax trees whose nodes keep their identity from one edit to the next. No tree is ever changed in place."""

import ast
import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, TypeVar

from leakrepro.source.index import FileIndex
from leakrepro.source.syntax import all_statements

Node = TypeVar("Node", bound=ast.AST)
# A change is given a copy of a node, whose children have been edited already. It returns what takes the node's place.
Change = Callable[[Any], "ast.AST | list[ast.stmt] | None"]
Edit = Mapping[int, Change]  # by the id of the node
Mark = Literal[
    "leak",  # the statement that the diagnosis blames
    "holder",  # a statement that sets an attribute along the holder's path
    "pause",  # the sleep that makes the loop slow enough to measure
    "start-up",  # a statement that acts on the imports; a forked trial has done those, so only a fresh run tests it
    "run-length",  # a number that was the program's count of steps, as in a schedule
    "stand-in",  # an expression that replaces data
]

_ids = itertools.count(1)


def id_of(node: ast.AST) -> int:
    """A number that stays the same in every copy of the node. It is given on first use."""
    attributes = vars(node)
    if "node_id" not in attributes:
        attributes["node_id"] = next(_ids)
    node_id: int = attributes["node_id"]
    return node_id


def marked(node: Node, mark: Mark | None) -> Node:
    """Mark a node that is not in any tree yet."""
    vars(node)["mark"] = mark
    return node


def mark_of(node: ast.AST) -> Mark | None:
    return vars(node).get("mark")


def has_mark(node: ast.AST, *marks: Mark) -> bool:
    """Whether the node, or any node inside it, has one of the marks."""
    return any(mark_of(inner) in marks for inner in ast.walk(node))


def remove(node: ast.AST) -> None:
    """The change that deletes a node."""


def becomes(replacement: ast.AST | list[ast.stmt]) -> Change:
    return lambda node: replacement


def edited(tree: Node, edit: Edit) -> Node:
    result: Node = _rebuild(tree, edit)
    return result


def _rebuild(node: Any, edit: Edit) -> Any:
    # Operators and contexts such as Load have no fields. Python shares them between trees, so they get no id.
    if not isinstance(node, ast.AST) or not (node._fields or isinstance(node, ast.stmt)):
        return node
    copy = changed(node)
    for field, old in ast.iter_fields(node):
        if isinstance(old, list):
            new = []
            for item in old:
                result = _rebuild(item, edit)
                if isinstance(result, list):
                    new += result
                elif result is not None or item is None:  # None is a real item, as the key of `**rest` in a dict.
                    new.append(result)
            if old and not new and _needs_a_statement(node, field):
                new = [parse_statement("pass")]
            setattr(copy, field, new)
        elif isinstance(old, ast.AST):
            setattr(copy, field, _rebuild(old, edit))
    change = edit.get(id_of(node))
    return change(copy) if change else copy


def _needs_a_statement(node: ast.AST, block: str) -> bool:
    return block == "body" or (block == "finalbody" and not getattr(node, "handlers", None))


def combined(edits: Iterable[Edit]) -> Edit:
    """One edit that makes all of them. Where two change the same node, the first wins."""
    return {node: change for edit in reversed(list(edits)) for node, change in edit.items()}


def changed(node: Node, **fields: object) -> Node:
    """A copy of the node with those fields replaced."""
    id_of(node)  # The id must exist before the copy is made, so that both have it.
    copy = type(node).__new__(type(node))
    vars(copy).update(vars(node), **fields)
    return copy


def parse_statement(source: str) -> ast.stmt:
    return ast.parse(source).body[0]


def parse_expression(source: str) -> ast.expr:
    return ast.parse(source, mode="eval").body


def assignment(target: ast.expr, value: ast.expr) -> ast.stmt:
    return ast.Assign(targets=[target], value=value, lineno=0)


def find_statement(statements: Iterable[ast.stmt], wanted: int | None) -> ast.stmt | None:
    """The first statement with that id. None if an edit has removed it."""
    return next((statement for statement in statements if id_of(statement) == wanted), None)


def free_name(wanted: str, taken: set[str]) -> str:
    """The first of `name`, `name_2`, `name_3` and so on that is not taken."""
    name, number = wanted, 1
    while name in taken:
        number += 1
        name = f"{wanted}_{number}"
    return name


def source_of(tree: ast.Module) -> str:
    return ast.unparse(tree) + "\n"


def statements_by_line(tree: ast.Module, source: str) -> dict[int, ast.stmt]:
    """The tree's innermost statement at each line of `source`, which is the tree's text in any layout."""
    index = FileIndex(ast.parse(source))
    originals = dict(zip(index.statements, all_statements(tree), strict=True))
    found = {}
    for line in range(1, source.count("\n") + 2):
        if parsed := index.statement_at(line, with_decorators=True):
            found[line] = originals[parsed]
    return found


def count_lines(source: str) -> int:
    """Count the lines that are neither blank nor only a comment."""
    return sum(1 for line in source.split("\n") if line.strip() and not line.lstrip().startswith("#"))
