"""Read the names in a piece of the user's code, and spell new ones as the file would."""

import ast
import functools
import re
from collections.abc import Collection

import libcst as cst

from leakrepro.experiments.fix.editing import Source
from leakrepro.source.scopes import inline_variables, local_names, names_in
from leakrepro.source.syntax import DEFINITIONS, FUNCTIONS


def dotted(node: cst.CSTNode | None) -> str:
    """`self.pool` for that expression. Empty unless it is a name or a chain of attributes."""
    if isinstance(node, cst.Attribute):
        return f"{owner}.{node.attr.value}" if (owner := dotted(node.value)) else ""
    return node.value if isinstance(node, cst.Name) else ""


def last_name(node: cst.CSTNode | None) -> str:
    """`pool` for both `pool` and `workers[0].pool`."""
    return node.attr.value if isinstance(node, cst.Attribute) else dotted(node)


def receiver(call: cst.Call) -> cst.BaseExpression | None:
    return call.func.value if isinstance(call.func, cst.Attribute) else None


def root(code: str) -> str:
    """The variable that an expression begins with."""
    return re.split(r"\W", code, maxsplit=1)[0]


def argument(call: cst.Call, keyword: str, position: int | None = None) -> cst.Arg | None:
    named = next((given for given in call.args if dotted(given.keyword) == keyword), None)
    unnamed = [given for given in call.args if not given.keyword and not given.star]
    return named or (unnamed[position] if position is not None and position < len(unnamed) else None)


def parameters(function: cst.FunctionDef | cst.Lambda) -> list[str]:
    found = function.params
    return [parameter.name.value for parameter in (*found.posonly_params, *found.params, *found.kwonly_params)]


@functools.lru_cache(maxsize=64)
def imports(source: Source) -> dict[str, str]:
    """The full name of what each imported name stands for."""
    found = {}
    for node in ast.walk(ast.parse(source.content)):
        if isinstance(node, ast.Import):
            for alias in node.names:
                found[alias.asname or root(alias.name)] = alias.name if alias.asname else root(alias.name)
        elif isinstance(node, ast.ImportFrom):
            found |= {alias.asname or alias.name: f"{node.module or ''}.{alias.name}" for alias in node.names}
    return found


def qualified(source: Source, node: cst.CSTNode | None) -> str:
    """`matplotlib.pyplot.figure` for `plt.figure`. Empty unless the expression begins with an imported name."""
    first, dot, rest = dotted(node).partition(".")
    return f"{imports(source)[first]}{dot}{rest}" if first in imports(source) else ""


def imported_as(source: Source, name: str) -> str | None:
    """How the file spells a full name with the imports that it has at its top level."""
    at_top = {bound for line in source.module.body for bound in binds(source, line)}
    for local, full in sorted(imports(source).items(), key=lambda item: -len(item[1])):
        if local in at_top and f"{name}.".startswith(f"{full}."):
            return local + name.removeprefix(full)
    return None


def reads(source: Source, node: cst.CSTNode) -> set[str]:
    """The variables that the node reads, without those of functions, lambdas and comprehensions inside it."""
    return _free_names(_parsed(source, node))


def binds(source: Source, node: cst.CSTNode) -> set[str]:
    """The variables that a statement assigns, defines or deletes in the scope that it is in."""
    tree = _parsed(source, node)
    deleted = (part for part in ast.walk(tree) if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Del))
    return local_names(tree) | {part.id for part in deleted}


def unused_name(source: Source, wanted: str, also_taken: Collection[str] = ()) -> str:
    taken = names_in(ast.parse(source.content)) | set(also_taken)
    choices = (wanted, *(f"{wanted}_{number}" for number in range(2, len(taken) + 3)))
    return next(name for name in choices if name not in taken)


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name).lower()


@functools.lru_cache(maxsize=4096)
def _parsed(source: Source, node: cst.CSTNode) -> ast.Module:
    code = source.module.code_for_node(node)
    return ast.parse(f"[{code}]" if isinstance(node, cst.BaseExpression) else code)


def _free_names(tree: ast.AST) -> set[str]:
    inline = inline_variables(ast.walk(tree))

    def visit(node: ast.AST) -> set[str]:
        if isinstance(node, ast.Name):
            return {node.id} if isinstance(node.ctx, ast.Load) and node not in inline else set()
        found = {name for child in ast.iter_child_nodes(node) for name in visit(child)}
        if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            found.add(node.target.id)
        if isinstance(node, DEFINITIONS):
            # Decorators and defaults are evaluated outside the definition.
            outside = [*node.decorator_list, *([node.args] if isinstance(node, FUNCTIONS) else [])]
            return (found - local_names(node)).union(*map(visit, outside))
        return found

    return visit(tree)
