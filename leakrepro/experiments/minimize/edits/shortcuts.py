"""Run an inner statement straight from an outer one's place, without the calls between them.

Inlining cannot do that where a library makes the call, as it does of a model's `forward` or a callback's methods.
"""

import ast
import contextlib
from collections.abc import Iterator
from itertools import combinations

from leakrepro.experiments.minimize.edits.loops import repeated
from leakrepro.experiments.minimize.edits.stand_ins import NoStandIn, StandIns
from leakrepro.experiments.minimize.trees.editing import (
    Change,
    Edit,
    becomes,
    changed,
    edited,
    find_statement,
    id_of,
    mark_of,
    parse_expression,
    remove,
)
from leakrepro.experiments.minimize.trials.survey import Survey
from leakrepro.source.index import FileIndex
from leakrepro.source.scopes import local_names, names_in
from leakrepro.source.syntax import FUNCTIONS, root_name

_SIMPLE = (ast.Expr, ast.Assign, ast.AugAssign, ast.Return)


def shortcuts(tree: ast.Module, survey: Survey, stand_ins: StandIns, holder: str) -> Iterator[tuple[int, int, Edit]]:
    """Each edit comes with the ids of the outer statement and the inner one."""
    index = FileIndex(tree)
    stack = [statement for node in survey.stack if (statement := find_statement(index.statements, node))]
    has_loop = bool(survey.loops(tree))
    for (start, outer), (end, inner) in combinations(enumerate(stack), 2):
        if not (isinstance(outer, _SIMPLE) and isinstance(inner, _SIMPLE) and isinstance(inner.value, ast.Call)):
            continue
        functions = (node for node in index.ancestors(inner) if isinstance(node, FUNCTIONS))
        unreachable = {name for function in functions for name in local_names(function)}
        try:
            call = edited(inner.value, dict(_made_up(inner.value, unreachable, stand_ins, holder)))
        except NoStandIn:
            continue
        moved: ast.stmt = changed(ast.Expr(call), node_id=id_of(inner), mark=mark_of(inner))
        if not has_loop:
            moved = repeated(tree, moved)
        skipped = {id_of(statement): remove for statement in stack[start + 1 : end + 1]}
        yield id_of(outer), id_of(inner), {**skipped, id_of(outer): becomes(moved)}


def _made_up(node: ast.AST, unreachable: set[str], stand_ins: StandIns, holder: str) -> Iterator[tuple[int, Change]]:
    """Stand-ins for all that the node reads from `unreachable`, the variables of the functions that it leaves."""
    for child in ast.iter_child_nodes(node):
        if not names_in(child) & unreachable:
            continue
        if root_name(child) in unreachable and (value := _along(holder, child) or stand_ins.like(child)):
            yield id_of(child), becomes(value)
        elif isinstance(child, ast.Name):
            raise NoStandIn
        else:
            yield from _made_up(child, unreachable, stand_ins, holder)


def _along(holder: str, node: ast.AST) -> ast.expr | None:
    """`hooks[1].events` for `self.events`, if the holder is `hooks[1].events.queue`."""
    match node:
        case ast.Attribute(value=ast.Name(id="self"), attr=name):
            owner, found, _ = f"{holder}.".partition(f".{name}.")
            with contextlib.suppress(SyntaxError):  # Not every path is an expression.
                return parse_expression(f"{owner}.{name}") if found else None
    return None
