"""Clean up after an edit, in ways that do not change what the script does."""

import ast
import itertools
import os
import sys
from functools import partial
from typing import Any

from leakrepro.experiments.minimize.trees.editing import (
    Change,
    assignment,
    changed,
    edited,
    id_of,
    mark_of,
    parse_statement,
    remove,
)
from leakrepro.source.scopes import bound_by, local_names, names_in
from leakrepro.source.syntax import FUNCTIONS, IMPORTS, all_statements, statements_in_scope

NEW_NUMBER = "next(new_numbers)"  # a counter, for code that no loop's variable reaches
# Edits use these names, which the script may not have.
_IMPORTS = {
    "hydra": "import hydra",
    "islice": "from itertools import islice",
    "jax": "import jax",
    "new_numbers": "new_numbers = iter(range(10 ** 9))",
    "np": "import numpy as np",
    "os": "import os",
    "sleep": "from time import sleep",
    "tf": "import tensorflow as tf",
    "time": "import time",
    "torch": "import torch",
}
_ACTIVE = (ast.Call, ast.Await, ast.Yield, ast.YieldFrom, ast.NamedExpr)


def tidied(tree: ast.Module) -> ast.Module:
    edit: dict[int, Change] = {id_of(node): _simplified for node in ast.walk(tree) if node._fields}
    # Inlining can leave a `global` outside any function.
    edit |= {id_of(node): remove for node in statements_in_scope(tree) if isinstance(node, ast.Global)}
    return with_missing_imports(_without_unused_imports(edited(tree, edit)))


def is_inert(node: ast.AST) -> bool:
    """Whether evaluating the node has no effect."""
    return not any(isinstance(inner, _ACTIVE) for inner in ast.walk(node))


def _simplified(node: Any) -> Any:
    """The change that drops spare `pass` statements, folds constant conditions, and removes what does nothing."""
    for name in ("body", "orelse", "finalbody"):
        if isinstance(block := getattr(node, name, None), list) and block:
            kept = [statement for statement in block if not isinstance(statement, ast.Pass)]
            if not kept and name != "orelse":
                kept = block[:1]
            setattr(node, name, kept)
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
            return changed(node, args=[item for argument in arguments for item in _spread(argument)])
        case ast.ClassDef(body=body, bases=bases):
            kept = [member for member in body if not _is_default_constructor(member, bool(bases))]
            return changed(node, body=kept or [parse_statement("pass")])
    return node


def _spread(argument: ast.expr) -> list[ast.expr]:
    """`a, b` for `*(a, b)`."""
    if isinstance(argument, ast.Starred) and isinstance(argument.value, ast.Tuple):
        return argument.value.elts
    return [argument]


def _is_default_constructor(node: ast.stmt, has_base: bool) -> bool:
    default = f"def __init__(self):\n    {'super().__init__()' if has_base else 'pass'}"
    return isinstance(node, ast.FunctionDef) and node.name == "__init__" and ast.unparse(node) == default


def _split(targets: list[ast.expr], values: list[ast.expr]) -> list[ast.stmt] | None:
    """`a, b = 1, 2` as two statements, so that each can go by itself."""
    if len(targets) != len(values) or any(isinstance(part, ast.Starred) for part in (*targets, *values)):
        return None
    pairs = [pair for pair in zip(targets, values, strict=True) if ast.unparse(pair[0]) != ast.unparse(pair[1])]
    for (target, _), (_, later) in itertools.combinations(pairs, 2):
        if ast.unparse(target) in map(ast.unparse, ast.walk(later)):
            return None  # As in `a, b = b, a`, a later value reads an earlier target.
    return [assignment(*pair) for pair in pairs] or [parse_statement("pass")]


def _without_unused_imports(tree: ast.Module) -> ast.Module:
    names = _variable_names(tree)
    dotted = {ast.unparse(node) for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
    imports = [node for node in all_statements(tree) if isinstance(node, IMPORTS) and not mark_of(node)]
    aliases = (alias for node in imports if isinstance(node, ast.Import) for alias in node.names)
    used_modules = {alias.name for alias in aliases if not alias.asname} & (names | dotted)
    used_packages = {module.partition(".")[0] for module in used_modules}
    seen: set[tuple[object, ...]] = set()  # imports at the top level, which make a repeat needless
    edit: dict[int, Change] = {}
    for statement in imports:
        kept = []
        for alias in statement.names:
            name, identity = bound_by(alias), (getattr(statement, "module", None), alias.name, alias.asname)
            # `import a.b` is spare if the script never says `a.b`, and another import gives it `a`.
            is_submodule = "." in alias.name and not alias.asname
            is_spare = is_submodule and alias.name not in used_modules and name in used_packages
            if (name in names or name == "*") and identity not in seen and not is_spare:
                kept.append(alias)
                if statement in tree.body:
                    seen.add(identity)
        if kept != statement.names:
            edit[id_of(statement)] = partial(changed, names=kept) if kept else remove
    return edited(tree, edit) if edit else tree


def with_missing_imports(tree: ast.Module) -> ast.Module:
    """Add the imports that edits rely on, after those that the script begins with."""
    unbound = (_variable_names(tree) & _IMPORTS.keys()) - local_names(tree)
    for statement in all_statements(tree):
        if isinstance(statement, FUNCTIONS):
            unbound -= local_names(statement)
    missing = [parse_statement(_IMPORTS[name]) for name in sorted(unbound)]
    head = list(itertools.takewhile(lambda node: _is_head(node) or mark_of(node) == "start-up", tree.body))
    return changed(tree, body=[*head, *missing, *tree.body[len(head) :]])


def _is_head(node: ast.stmt) -> bool:
    return isinstance(node, IMPORTS) or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))


def _variable_names(tree: ast.Module) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


def normalised(tree: ast.Module) -> ast.Module:
    """Remove docstrings and annotations, import one module a statement, and mark what acts on the imports."""
    classes = (statement for statement in all_statements(tree) if isinstance(statement, ast.ClassDef))
    members = {id_of(member) for owner in classes for member in owner.body}
    edit: dict[int, Change] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.arg):
            edit[id_of(node)] = partial(changed, annotation=None)
        elif isinstance(node, FUNCTIONS):
            edit[id_of(node)] = partial(changed, returns=None)
        elif isinstance(node, ast.AnnAssign) and id_of(node) not in members:  # A data class needs its annotations.
            edit[id_of(node)] = _without_annotation
        elif isinstance(node, ast.Import):
            edit[id_of(node)] = lambda node: [ast.Import([alias]) for alias in node.names]
    return tidied(_with_start_up_marked(edited(tree, edit)))


def _without_annotation(node: ast.AnnAssign) -> ast.stmt | None:
    return changed(assignment(node.target, node.value), mark=mark_of(node)) if node.value else None


def _with_start_up_marked(tree: ast.Module) -> ast.Module:
    """Mark the settings that an import may read, and the imports that are there only for their effect."""
    used = _variable_names(tree)
    edit: dict[int, Change] = {}
    for statement in all_statements(tree):
        if isinstance(statement, IMPORTS):
            imported = names_in(statement)
            is_start_up = used.isdisjoint(imported) and "*" not in imported and _may_register(statement)
        else:
            text = "" if hasattr(statement, "body") else ast.unparse(statement)
            is_start_up = text.startswith(("os.environ", "environ", "os.putenv", "sys.path"))
        if is_start_up:
            edit[id_of(statement)] = partial(changed, mark="start-up")
    return edited(tree, edit)


def _may_register(node: ast.Import | ast.ImportFrom) -> bool:
    """Importing a library can register a plug-in or a backend. Importing from the standard library does not."""
    module = (node.module or "") if isinstance(node, ast.ImportFrom) else node.names[0].name
    return module.partition(".")[0] not in sys.stdlib_module_names


def modules_imported(tree: ast.Module) -> list[str]:
    """The modules that the script imports at its top level. Some may be only names in a module, and not importable."""
    found = []
    for statement in tree.body:
        if isinstance(statement, ast.Import):
            found += [alias.name for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom) and statement.module and not statement.level:
            found += [statement.module, *(f"{statement.module}.{alias.name}" for alias in statement.names)]
    return found


def variables_set(tree: ast.Module) -> dict[str, str]:
    """The environment variables that the script sets to a fixed text at its top level."""
    found = {}
    for statement in tree.body:
        if mark_of(statement) != "start-up":
            continue
        match statement:
            case ast.Assign([ast.Subscript(slice=ast.Constant(str(name)))], ast.Constant(str(value))):
                found[name] = value
            case ast.Expr(ast.Call(ast.Attribute(attr="setdefault"), [ast.Constant(str(name)), ast.Constant(value)])):
                found.setdefault(name, os.environ.get(name, str(value)))
    return found
