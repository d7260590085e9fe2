"""What each statement defines and uses. Attributes are matched by name alone: a trial corrects any wrong guess."""

import ast
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from leakrepro.experiments.minimize.trees.editing import (
    DEFINITIONS,
    FUNCTIONS,
    blocks_of,
    bound_by,
    id_of,
    last_name,
    own_nodes,
    root_name,
)

Key = tuple[int, str]  # the id of a scope, and a name in it
GLOBAL, ATTRIBUTE, OWN_ATTRIBUTE = 0, -1, -2  # the last is for what is read from `self`


class Usage(NamedTuple):
    statement: ast.stmt
    parent: "Usage | None"
    scope: int  # that its own variables are in
    defines: set[Key]
    uses: set[Key]
    updates: set[Key]  # as in `x += 1` and `x[0] = 1`
    calls_on: set[Key]  # as in `x.append(1)`, with the result unused


class Dependencies:
    def __init__(self, tree: ast.Module) -> None:
        self.usages: list[Usage] = []
        self.variables: dict[int, Key] = {}  # by the id of each Name
        self._add(tree, None, [])
        self.definers: dict[Key, list[Usage]] = defaultdict(list)
        self.used: set[Key] = set()
        for usage in self.usages:
            # `x = f(x)` alone gives x no purpose, but `x, y = f(x)` may be there for y.
            written = usage.defines | usage.updates
            self.used |= usage.uses - (written if len(usage.defines) <= 1 else usage.updates)
            for key in usage.defines:
                self.definers[key].append(usage)
        self.defined = set(self.definers)

    def _add(self, node: ast.AST, parent: Usage | None, scopes: list[tuple[int, set[str]]]) -> None:
        for each in (each for block in blocks_of(node) for each in block):
            usage = self._usage(each, parent, scopes)
            self.usages.append(usage)
            inner = scopes
            if isinstance(each, DEFINITIONS):
                scope = id_of(each) if isinstance(each, FUNCTIONS) else ATTRIBUTE
                inner = [*(outer for outer in scopes if outer[0] != ATTRIBUTE), (scope, local_names(each))]
            self._add(each, usage, inner)

    def _usage(self, statement: ast.stmt, parent: Usage | None, scopes: list[tuple[int, set[str]]]) -> Usage:
        def key(name: str) -> Key:
            return next((scope for scope, names in reversed(scopes) if name in names), GLOBAL), name

        def keys_of(holder: ast.expr) -> set[Key]:
            if isinstance(holder, ast.Attribute):
                return {(ATTRIBUTE, holder.attr)}
            return {key(name)} if (name := root_name(holder)) else set()

        usage = Usage(statement, parent, scopes[-1][0] if scopes else GLOBAL, set(), set(), set(), set())
        stores = usage.updates if isinstance(statement, ast.AugAssign) else usage.defines
        nodes = list(own_nodes(statement))
        hidden = _expression_variables(nodes)
        for node in nodes:
            if isinstance(node, ast.Name) and id_of(node) not in hidden:
                self.variables[id_of(node)] = key(node.id)
                (stores if isinstance(node.ctx, ast.Store) else usage.uses).add(key(node.id))
            elif isinstance(node, ast.Attribute):
                is_store = isinstance(node.ctx, ast.Store)
                (stores if is_store else usage.uses).add((ATTRIBUTE, node.attr))
                if isinstance(node.value, ast.Name) and node.value.id == "self" and not is_store:
                    usage.uses.add((OWN_ATTRIBUTE, node.attr))
            elif isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store):
                usage.updates.update(keys_of(node.value))
        usage.defines.update(map(key, _bound_without_a_name(statement)))
        usage.uses.update(usage.updates)
        if isinstance(statement, FUNCTIONS):
            usage.defines.update((id_of(statement), each.arg) for each in parameters_of(statement))
        elif isinstance(statement, ast.Global | ast.Nonlocal):
            usage.updates.update(map(key, statement.names))
        elif isinstance(statement, ast.Expr) and isinstance(call := statement.value, ast.Call):
            usage.calls_on.update(keys_of(call.func.value) if isinstance(call.func, ast.Attribute) else ())
        return usage


def parameters_of(function: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> list[ast.arg]:
    given = function.args
    return [*given.posonlyargs, *given.args, *given.kwonlyargs, *filter(None, [given.vararg, given.kwarg])]


def _expression_variables(nodes: list[ast.AST]) -> set[int]:
    """The ids of the names that a lambda or a comprehension binds."""
    hidden: set[int] = set()
    for node in nodes:
        if isinstance(node, ast.Lambda):
            names, outside = {each.arg for each in parameters_of(node)}, node.args
        elif generators := getattr(node, "generators", None):
            names = {last_name(name) for each in generators for name in ast.walk(each.target)}
            outside = generators[0].iter
        else:
            continue
        inside = set(ast.walk(node)) - set(ast.walk(outside))
        hidden.update(id_of(each) for each in inside if isinstance(each, ast.Name) and each.id in names)
    return hidden


def _bound_without_a_name(statement: ast.stmt) -> Iterator[str]:
    if isinstance(statement, DEFINITIONS):
        yield statement.name
    elif isinstance(statement, ast.Import | ast.ImportFrom):
        yield from map(bound_by, statement.names)
    yield from (handler.name for handler in getattr(statement, "handlers", []) if handler.name)


def statements_in_scope(node: ast.AST) -> Iterator[ast.stmt]:
    """Not those in the functions and classes that it defines."""
    for each in (each for block in blocks_of(node) for each in block):
        yield each
        if not isinstance(each, DEFINITIONS):
            yield from statements_in_scope(each)


def local_names(scope: ast.AST) -> set[str]:
    """Of a function, a class or a module."""
    names = {each.arg for each in parameters_of(scope)} if isinstance(scope, FUNCTIONS) else set()
    outer: set[str] = set()
    for each in statements_in_scope(scope):
        nodes = list(own_nodes(each))
        hidden = _expression_variables(nodes)
        stored = (node for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))
        names.update(_bound_without_a_name(each), (node.id for node in stored if id_of(node) not in hidden))
        outer.update(each.names if isinstance(each, ast.Global | ast.Nonlocal) else ())
    return names - outer
