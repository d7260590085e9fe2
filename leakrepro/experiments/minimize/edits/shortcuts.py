"""Run an inner statement straight from an outer one's place, without the calls between them.

Inlining cannot do that where a library makes the call, as it does of a model's `forward` or a callback's methods.
"""

import ast
import contextlib
from collections.abc import Iterator
from itertools import combinations

from leakrepro.experiments.minimize.edits.loops import repeated
from leakrepro.experiments.minimize.edits.stand_ins import NoStandIn, StandIns
from leakrepro.experiments.minimize.trees.dependencies import local_names
from leakrepro.experiments.minimize.trees.editing import (
    FUNCTIONS,
    Change,
    Edit,
    ancestors,
    becomes,
    changed,
    edited,
    expression,
    id_of,
    mark_of,
    names_in,
    remove,
    root_name,
)
from leakrepro.experiments.minimize.trials.survey import Survey

_SIMPLE = (ast.Expr, ast.Assign, ast.AugAssign, ast.Return)


def shortcuts(tree: ast.Module, survey: Survey, stand_ins: StandIns, holder: str) -> Iterator[tuple[int, int, Edit]]:
    """Each with the ids of the outer statement and the inner one."""
    paths = [path for node in survey.stack if (path := ancestors(tree, node))]
    has_loop = bool(survey.loops(tree))
    for (start, (*_, outer)), (end, (*around, inner)) in combinations(enumerate(paths), 2):
        if not (isinstance(outer, _SIMPLE) and isinstance(inner, _SIMPLE) and isinstance(inner.value, ast.Call)):
            continue
        own = {name for each in around if isinstance(each, FUNCTIONS) for name in local_names(each)}
        try:
            call = edited(inner.value, dict(_made_up(inner.value, own, stand_ins, holder)))
        except NoStandIn:
            continue
        moved: ast.stmt = changed(ast.Expr(call), node_id=id_of(inner), mark=mark_of(inner))
        if not has_loop:
            moved = repeated(tree, moved)
        skipped = {id_of(path[-1]): remove for path in paths[start + 1 : end + 1]}
        yield id_of(outer), id_of(inner), {**skipped, id_of(outer): becomes(moved)}


def _made_up(node: ast.AST, own: set[str], stand_ins: StandIns, holder: str) -> Iterator[tuple[int, Change]]:
    """Stand-ins for all that it reads from `own`, the variables that will be out of reach."""
    for child in (each for each in ast.iter_child_nodes(node) if names_in(each) & own):
        if root_name(child) in own and (value := _along(holder, child) or stand_ins.like(child)):
            yield id_of(child), becomes(value)
        elif isinstance(child, ast.Name):
            raise NoStandIn
        else:
            yield from _made_up(child, own, stand_ins, holder)


def _along(holder: str, node: ast.AST) -> ast.expr | None:
    """`hooks[1].events` for `self.events`, if the holder is `hooks[1].events.queue`."""
    match node:
        case ast.Attribute(value=ast.Name(id="self"), attr=name):
            owner, found, _ = f"{holder}.".partition(f".{name}.")
            with contextlib.suppress(SyntaxError):  # not every path is an expression
                return expression(f"{owner}.{name}") if found else None
    return None
