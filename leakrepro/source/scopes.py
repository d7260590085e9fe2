"""Which names a statement binds, and which scope they belong to."""

import ast
import enum
from collections.abc import Iterable, Iterator

from leakrepro.source.syntax import (
    COMPREHENSIONS,
    DEFINITIONS,
    FUNCTIONS,
    IMPORTS,
    Function,
    all_statements,
    last_name,
    own_nodes,
    statements_in_scope,
)


class Binding(enum.Enum):
    """How a statement binds a name."""

    ASSIGNED = enum.auto()  # by `=`, `:=`, `for` or `with`
    INLINE = enum.auto()  # as the variable of a comprehension or a lambda, so that only that expression can see it
    DECLARED = enum.auto()  # by `def`, `class`, `import` or `except`


def bindings_of(statement: ast.stmt) -> Iterator[tuple[str, Binding]]:
    """The names that one statement binds, without a function's parameters and the statements inside it."""
    nodes = list(own_nodes(statement))
    inline = inline_variables(nodes)
    for node in nodes:
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id, Binding.INLINE if node in inline else Binding.ASSIGNED
        elif isinstance(node, ast.Lambda):
            for parameter in parameter_names(node):
                yield parameter, Binding.INLINE
    for name in declared_names(statement):
        yield name, Binding.DECLARED


def declared_names(statement: ast.stmt) -> list[str]:
    """The names that a statement binds with no Name node."""
    if isinstance(statement, DEFINITIONS):
        return [statement.name]
    if isinstance(statement, IMPORTS):
        return [bound_by(alias) for alias in statement.names]
    return [handler.name for handler in getattr(statement, "handlers", []) if handler.name]


def inline_variables(nodes: Iterable[ast.AST]) -> set[ast.Name]:
    """The Name nodes that mean a variable of one of the lambdas or comprehensions among `nodes`."""
    found: set[ast.Name] = set()
    for node in nodes:
        # A lambda's defaults and a comprehension's first iterable are evaluated in the scope around it.
        outside: ast.AST
        if isinstance(node, ast.Lambda):
            names, outside = set(parameter_names(node)), node.args
        elif isinstance(node, COMPREHENSIONS):
            names = {last_name(part) for generator in node.generators for part in ast.walk(generator.target)}
            outside = node.generators[0].iter
        else:
            continue
        inside = set(ast.walk(node)) - set(ast.walk(outside))
        found.update(part for part in inside if isinstance(part, ast.Name) and part.id in names)
    return found


def local_names(scope: ast.AST) -> set[str]:
    """The names that belong to a function, a class or a module, by Python's own rules."""
    names = set(parameter_names(scope)) if isinstance(scope, FUNCTIONS) else set()
    statements = list(statements_in_scope(scope))
    for statement in statements:
        names.update(name for name, binding in bindings_of(statement) if binding is not Binding.INLINE)
    return names - outer_names(statements)


def outer_names(statements: Iterable[ast.stmt]) -> set[str]:
    """The names that the statements declare `global` or `nonlocal`."""
    declarations = (statement for statement in statements if isinstance(statement, ast.Global | ast.Nonlocal))
    return {name for declaration in declarations for name in declaration.names}


def parameter_names(function: Function | ast.Lambda) -> list[str]:
    signature = function.args
    parameters = [*signature.posonlyargs, *signature.args, *signature.kwonlyargs, signature.vararg, signature.kwarg]
    return [parameter.arg for parameter in parameters if parameter]


def bound_by(alias: ast.alias) -> str:
    """`a` for `import a.b`, and `c` for `import a.b as c`."""
    return alias.asname or alias.name.partition(".")[0]


def imported_names(tree: ast.AST) -> set[str]:
    """The names that imports bind, in any scope."""
    imports = (statement for statement in all_statements(tree) if isinstance(statement, IMPORTS))
    return {bound_by(alias) for statement in imports for alias in statement.names}


def names_in(tree: ast.AST) -> set[str]:
    """Every name that is read or bound inside the node, in any scope."""
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            names.add(node.id)
        elif isinstance(node, ast.arg):
            names.add(node.arg)
        elif isinstance(node, DEFINITIONS):
            names.add(node.name)
        elif isinstance(node, ast.alias):
            names.add(bound_by(node))
    return names
