"""Kinds of nodes, and ways to walk a syntax tree.

Nothing here needs line numbers, so it also works on the trees that `minimize` builds. Nothing here is recursive,
because a long chain of `elif` or of method calls makes a tree that is deeper than Python's recursion limit.
"""

import ast
from collections.abc import Iterator

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
DEFINITIONS = (*FUNCTIONS, ast.ClassDef)
LOOPS = (ast.For, ast.AsyncFor, ast.While)
IMPORTS = (ast.Import, ast.ImportFrom)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)

Function = ast.FunctionDef | ast.AsyncFunctionDef
Loop = ast.For | ast.AsyncFor | ast.While


def child_statements(node: ast.AST) -> list[ast.stmt]:
    """The statements directly inside the node, from all of its blocks, in the order of the source."""
    found: list[ast.stmt] = []
    for field in ("body", "handlers", "cases", "orelse", "finalbody"):
        parts = getattr(node, field, None)
        if isinstance(parts, list):  # The body of a lambda is an expression.
            for part in parts:
                found += [part] if isinstance(part, ast.stmt) else part.body
    return found


def all_statements(node: ast.AST) -> Iterator[ast.stmt]:
    """Every statement inside the node, in the order of the source."""
    return _statements(node, enters_definitions=True)


def statements_in_scope(node: ast.AST) -> Iterator[ast.stmt]:
    """The statements inside the node, with its definitions of functions and classes but without their bodies."""
    return _statements(node, enters_definitions=False)


def inner_statements(node: ast.AST) -> Iterator[ast.stmt]:
    """The statements inside the node, without its definitions of functions and classes."""
    return (statement for statement in statements_in_scope(node) if not isinstance(statement, DEFINITIONS))


def _statements(node: ast.AST, enters_definitions: bool) -> Iterator[ast.stmt]:
    pending = child_statements(node)[::-1]
    while pending:
        statement = pending.pop()
        yield statement
        if enters_definitions or not isinstance(statement, DEFINITIONS):
            pending += reversed(child_statements(statement))


def own_nodes(statement: ast.AST) -> Iterator[ast.AST]:
    """Every node of one statement, depth first, without the statements inside it."""
    pending = list(ast.iter_child_nodes(statement))[::-1]
    while pending:
        node = pending.pop()
        if not isinstance(node, ast.stmt):
            yield node
            pending += reversed(list(ast.iter_child_nodes(node)))


def own_expressions(statement: ast.AST) -> Iterator[ast.AST]:
    """The nodes of the expressions in a simple statement, or in the header of a compound one, breadth first."""
    for child in ast.iter_child_nodes(statement):
        if isinstance(child, ast.expr | ast.withitem):
            yield from ast.walk(child)


def last_name(node: ast.AST) -> str:
    """`c` for `c` and for `a.b.c`. Empty for any other kind of node."""
    if isinstance(node, ast.Name):
        return node.id
    return node.attr if isinstance(node, ast.Attribute) else ""


def called_name(node: ast.AST) -> str:
    """`c` for `a.b.c()`. It is also `c` for `a.b.c`, because a decorator can be written either way."""
    return last_name(node.func if isinstance(node, ast.Call) else node)


def root_name(node: ast.AST) -> str | None:
    """`a` for `a.b[0].c()`."""
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else None


def dotted_root(node: ast.AST) -> ast.Name | None:
    """The node `a` of `a.b.c`. None if the expression is more than a dotted name."""
    while isinstance(node, ast.Attribute):
        node = node.value
    return node if isinstance(node, ast.Name) else None


def strings_in(node: ast.AST | None) -> Iterator[str]:
    """Every string literal. None stands for source that could not be parsed."""
    parts = ast.walk(node) if node else ()
    return (part.value for part in parts if isinstance(part, ast.Constant) and isinstance(part.value, str))


def arguments_in(call: ast.Call) -> list[ast.expr]:
    """The values that the call is given, by position and then by keyword."""
    return [*call.args, *(keyword.value for keyword in call.keywords)]


def targets_of(assignment: ast.Assign | ast.AnnAssign) -> list[ast.expr]:
    """`a`, `b` and `c` for `a = b, c = value`."""
    found: list[ast.expr] = []
    for target in assignment.targets if isinstance(assignment, ast.Assign) else [assignment.target]:
        found += target.elts if isinstance(target, ast.Tuple | ast.List) else [target]
    return found


def field_names(definition: ast.ClassDef) -> list[str]:
    """The annotated names in a class, which are the fields of a data class or a named tuple."""
    return [last_name(part.target) for part in definition.body if isinstance(part, ast.AnnAssign)]


def line_range(node: ast.stmt | ast.expr) -> range:
    """The lines of a node that was parsed from text. A definition's decorators are not among them."""
    return range(node.lineno, (node.end_lineno or node.lineno) + 1)
