"""Rename a variable, when code is moved into a scope where its name is taken."""

import ast
from functools import partial

from leakrepro.experiments.minimize.trees.editing import Change, changed, id_of
from leakrepro.source.scopes import local_names
from leakrepro.source.syntax import DEFINITIONS, FUNCTIONS, IMPORTS


def renaming(tree: ast.AST, old: str, new: str) -> dict[int, Change]:
    """The edit that renames a variable of `tree`'s own scope, but not an inner function's of the same name."""
    edit: dict[int, Change] = {}
    for node in ast.iter_child_nodes(tree):
        if isinstance(node, ast.Name) and node.id == old:
            edit[id_of(node)] = partial(changed, id=new)
        elif isinstance(node, DEFINITIONS) and node.name == old and not isinstance(tree, ast.ClassDef):
            edit[id_of(node)] = partial(changed, name=new)
        elif isinstance(node, ast.Global | ast.Nonlocal):
            edit[id_of(node)] = partial(changed, names=[new if name == old else name for name in node.names])
        elif isinstance(node, ast.alias) and isinstance(tree, IMPORTS) and (node.asname or node.name) == old:
            edit[id_of(node)] = partial(changed, asname=None if new == node.name else new)
        if not (isinstance(node, FUNCTIONS) and old in local_names(node)):
            edit |= renaming(node, old, new)
    return edit if old != new else {}
