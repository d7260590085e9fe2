"""Clean up after an edit, in ways that do not change what the script does."""

import ast
import itertools
import os
import sys
from typing import Any

from leakrepro.experiments.minimize.trees.dependencies import local_names, statements_in_scope
from leakrepro.experiments.minimize.trees.editing import (
    DEFINITIONS,
    FUNCTIONS,
    IMPORTS,
    Change,
    assignment,
    bound_by,
    changed,
    edited,
    id_of,
    mark_of,
    names_in,
    remove,
    statement,
    statements,
)

# What edits bring in, and the script may not have imported.
_IMPORTS = {
    "islice": "from itertools import islice",
    "jax": "import jax",
    "np": "import numpy as np",
    "sleep": "from time import sleep",
    "tf": "import tensorflow as tf",
    "time": "import time",
    "torch": "import torch",
}
_ACTIVE = (ast.Call, ast.Await, ast.Yield, ast.YieldFrom, ast.NamedExpr)


def tidied(tree: ast.Module) -> ast.Module:
    edit: dict[int, Change] = {id_of(node): _simplified for node in ast.walk(tree) if node._fields}
    edit |= {id_of(each): remove for each in statements_in_scope(tree) if isinstance(each, ast.Global)}
    return _with_imports(edited(tree, edit))


def is_inert(node: ast.AST) -> bool:
    """Working it out has no effect."""
    return not any(isinstance(each, _ACTIVE) for each in ast.walk(node))


def _simplified(node: Any) -> Any:
    for name in ("body", "orelse", "finalbody"):
        if isinstance(block := getattr(node, name, None), list) and block:
            kept = [each for each in block if not isinstance(each, ast.Pass)]
            setattr(node, name, kept or (block[:1] if name != "orelse" else []))
    if mark_of(node) == "leak":
        return node
    match node:
        case ast.If(test=ast.Constant(value=value)) | ast.IfExp(test=ast.Constant(value=value)):
            return node.body if value else node.orelse
        case ast.If(body=[ast.Pass()], orelse=[]) if is_inert(node.test):
            return None
        case ast.If(body=[ast.Pass()], orelse=[_, *_]):
            return changed(node, test=ast.UnaryOp(ast.Not(), node.test), body=node.orelse, orelse=[])
        case ast.Try(body=[ast.Pass()]):
            return node.orelse + node.finalbody
        case ast.BoolOp(op=op, values=[ast.Constant(value=value), *rest]):
            if bool(value) == isinstance(op, ast.Or):
                return node.values[0]
            return changed(node, values=rest) if rest[1:] else rest[0]
        case ast.UnaryOp(op=ast.Not(), operand=ast.Constant(value=value)):
            return ast.Constant(not value)
        case ast.Expr() if is_inert(node):
            return None
        case ast.Assign(targets=[ast.Name(id=target)], value=ast.Name(id=value)) if target == value:
            return None
        case ast.Assign(targets=[ast.Tuple(elts=targets)], value=ast.Tuple(elts=values)):
            return _split(targets, values) or node
        case ast.Call(args=arguments):
            return changed(node, args=[each for argument in arguments for each in _spread(argument)])
        case ast.ClassDef(body=body, bases=bases):
            kept = [each for each in body if not _is_default_constructor(each, bool(bases))]
            return changed(node, body=kept or [statement("pass")])
    return node


def _spread(argument: ast.expr) -> list[ast.expr]:
    if isinstance(argument, ast.Starred) and isinstance(argument.value, ast.Tuple):
        return argument.value.elts
    return [argument]


def _is_default_constructor(node: ast.stmt, has_base: bool) -> bool:
    default = f"def __init__(self):\n    {'super().__init__()' if has_base else 'pass'}"
    return isinstance(node, ast.FunctionDef) and node.name == "__init__" and ast.unparse(node) == default


def _split(targets: list[ast.expr], values: list[ast.expr]) -> list[ast.stmt] | None:
    """`a, b = 1, 2` as two statements, so that each can go by itself."""
    if len(targets) != len(values) or any(isinstance(each, ast.Starred) for each in (*targets, *values)):
        return None
    pairs = [pair for pair in zip(targets, values, strict=True) if ast.unparse(pair[0]) != ast.unparse(pair[1])]
    for (target, _), (_, later) in itertools.combinations(pairs, 2):
        if ast.unparse(target) in map(ast.unparse, ast.walk(later)):
            return None
    return [assignment(*pair) for pair in pairs] or [statement("pass")]


def _with_imports(tree: ast.Module) -> ast.Module:
    """Those that the script uses, and no others."""
    names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    dotted = {ast.unparse(node) for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
    imports = [each for each in statements(tree) if isinstance(each, IMPORTS) and not mark_of(each)]
    plain = {alias.name for each in imports if isinstance(each, ast.Import) for alias in each.names if not alias.asname}
    plain &= names | dotted
    seen: set[tuple[object, ...]] = set()
    edit: dict[int, Change] = {}
    for each in imports:
        kept = []
        for alias in each.names:
            name, identity = bound_by(alias), (getattr(each, "module", None), alias.name, alias.asname)
            is_spare = not alias.asname and alias.name not in plain and any(p.partition(".")[0] == name for p in plain)
            if (name in names or name == "*") and identity not in seen and not (is_spare and "." in alias.name):
                kept.append(alias)
                seen.update([identity] if each in tree.body else [])
        if kept != each.names:
            edit[id_of(each)] = (lambda node, kept=kept: changed(node, names=kept)) if kept else remove  # type: ignore[misc]
    tree = edited(tree, edit) if edit else tree
    bound = local_names(tree) | {
        name for each in statements(tree) if isinstance(each, FUNCTIONS) for name in local_names(each)
    }
    missing = [statement(_IMPORTS[name]) for name in sorted(names & _IMPORTS.keys() - bound)]
    head = list(itertools.takewhile(lambda each: isinstance(each, IMPORTS) or mark_of(each) == "start-up", tree.body))
    return changed(tree, body=[*head, *missing, *tree.body[len(head) :]])


def normalised(tree: ast.Module) -> ast.Module:
    """Without docstrings and annotations, and with what acts on the imports marked."""
    fields = {id_of(each) for owner in statements(tree) if isinstance(owner, ast.ClassDef) for each in owner.body}
    edit: dict[int, Change] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.arg):
            edit[id_of(node)] = lambda node: changed(node, annotation=None)
        elif isinstance(node, FUNCTIONS):
            edit[id_of(node)] = lambda node: changed(node, returns=None)
        elif isinstance(node, ast.AnnAssign) and id_of(node) not in fields:
            edit[id_of(node)] = lambda node: (
                node.value and changed(assignment(node.target, node.value), mark=mark_of(node))
            )
    for each in statements(tree):
        if isinstance(each, ast.Import):
            edit[id_of(each)] = lambda node: [ast.Import([alias]) for alias in node.names]
    return tidied(with_start_up_marked(edited(tree, edit)))


def with_start_up_marked(tree: ast.Module) -> ast.Module:
    """Settings that an import may read, and imports that are there only for their effect."""
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    edit: dict[int, Change] = {}
    for each in statements(tree):
        if isinstance(each, IMPORTS):
            is_start_up = not used & names_in(each) and "*" not in names_in(each) and _may_register(each)
        else:
            text = "" if isinstance(each, DEFINITIONS) or hasattr(each, "body") else ast.unparse(each)
            is_start_up = text.startswith(("os.environ", "environ", "os.putenv", "sys.path"))
        if is_start_up:
            edit[id_of(each)] = lambda node: changed(node, mark="start-up")
    return edited(tree, edit)


def _may_register(node: ast.Import | ast.ImportFrom) -> bool:
    module = node.module or "" if isinstance(node, ast.ImportFrom) else node.names[0].name
    return module.partition(".")[0] not in sys.stdlib_module_names


def modules_imported(tree: ast.Module) -> list[str]:
    """As the script starts. Some of these names are of a module's contents, and cannot be imported."""
    found = []
    for each in tree.body:
        if isinstance(each, ast.Import):
            found += [alias.name for alias in each.names]
        elif isinstance(each, ast.ImportFrom) and each.module and not each.level:
            found += [each.module, *(f"{each.module}.{alias.name}" for alias in each.names)]
    return found


def variables_set(tree: ast.Module) -> dict[str, str]:
    """Those of the environment, that it sets to a fixed text as it starts."""
    found = {}
    for each in (each for each in tree.body if mark_of(each) == "start-up"):
        match each:
            case ast.Assign([ast.Subscript(slice=ast.Constant(str(name)))], ast.Constant(str(value))):
                found[name] = value
            case ast.Expr(ast.Call(ast.Attribute(attr="setdefault"), [ast.Constant(str(name)), ast.Constant(value)])):
                found.setdefault(name, os.environ.get(name, str(value)))
    return found
