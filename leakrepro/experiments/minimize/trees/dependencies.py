"""What each statement defines and uses. Attributes are matched by name alone: a trial corrects any wrong guess."""

import ast
from collections import defaultdict
from typing import NamedTuple

from leakrepro.experiments.minimize.trees.editing import id_of
from leakrepro.source.scopes import declared_names, inline_variables, local_names, parameter_names
from leakrepro.source.syntax import DEFINITIONS, FUNCTIONS, child_statements, own_nodes, root_name

Key = tuple[int, str]  # the id of a scope, and a name in it
# These stand in for the id of a function, which is always positive.
GLOBAL = 0
ATTRIBUTE = -1  # an attribute of any object, which includes what a class body defines
OWN_ATTRIBUTE = -2  # an attribute that is read from `self`


class Usage(NamedTuple):
    """What one statement does with names, apart from the statements inside it."""

    statement: ast.stmt
    parent: "Usage | None"
    defines: set[Key]
    uses: set[Key]
    updates: set[Key]  # as in `x += 1` and `x[0] = 1`
    calls_on: set[Key]  # as in `x.append(1)`, with the result unused

    @property
    def id(self) -> int:
        return id_of(self.statement)

    @property
    def defines_outside(self) -> set[Key]:
        """What it defines for other code, which a function's parameters are not."""
        return {key for key in self.defines if key[0] != self.id}

    def enclosing(self, *kinds: type[ast.stmt]) -> "Usage | None":
        """The nearest statement of one of those kinds around this one."""
        outer = self.parent
        while outer and not isinstance(outer.statement, kinds):
            outer = outer.parent
        return outer


class _Scope(NamedTuple):
    id: int
    names: set[str]


class Dependencies:
    def __init__(self, tree: ast.Module) -> None:
        self.usages: list[Usage] = []
        self.variables: dict[int, Key] = {}  # by the id of each Name node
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

    def _add(self, node: ast.AST, parent: Usage | None, scopes: list[_Scope]) -> None:
        for statement in child_statements(node):
            usage = self._usage(statement, parent, scopes)
            self.usages.append(usage)
            inner = scopes
            if isinstance(statement, DEFINITIONS):
                # The names of a class body cannot be seen from the definitions inside it.
                inner = [scope for scope in scopes if scope.id != ATTRIBUTE]
                inner.append(
                    _Scope(usage.id if isinstance(statement, FUNCTIONS) else ATTRIBUTE, local_names(statement))
                )
            self._add(statement, usage, inner)

    def _usage(self, statement: ast.stmt, parent: Usage | None, scopes: list[_Scope]) -> Usage:
        def key_of(name: str) -> Key:
            return next((scope.id for scope in reversed(scopes) if name in scope.names), GLOBAL), name

        def keys_of(container: ast.expr) -> set[Key]:
            if isinstance(container, ast.Attribute):
                return {(ATTRIBUTE, container.attr)}
            return {key_of(name)} if (name := root_name(container)) else set()

        usage = Usage(statement, parent, set(), set(), set(), set())
        stores = usage.updates if isinstance(statement, ast.AugAssign) else usage.defines
        nodes = list(own_nodes(statement))
        inline = inline_variables(nodes)
        for node in nodes:
            is_store = isinstance(getattr(node, "ctx", None), ast.Store)
            keys = stores if is_store else usage.uses
            if isinstance(node, ast.Name) and node not in inline:
                self.variables[id_of(node)] = key_of(node.id)
                keys.add(key_of(node.id))
            elif isinstance(node, ast.Attribute):
                keys.add((ATTRIBUTE, node.attr))
                if isinstance(node.value, ast.Name) and node.value.id == "self" and not is_store:
                    usage.uses.add((OWN_ATTRIBUTE, node.attr))
            elif isinstance(node, ast.Subscript) and is_store:
                usage.updates.update(keys_of(node.value))
        usage.defines.update(map(key_of, declared_names(statement)))
        usage.uses.update(usage.updates)
        match statement:
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                usage.defines.update((usage.id, name) for name in parameter_names(statement))
            case ast.Global(names=names) | ast.Nonlocal(names=names):
                usage.updates.update(map(key_of, names))
            case ast.Expr(value=ast.Call(func=ast.Attribute(value=owner))):
                usage.calls_on.update(keys_of(owner))
        return usage
