"""Cut the leaking statement out of its module, with its container, and give it a loop and made-up data.

A large project cannot be joined into one script, and each trial of it is slow. An excerpt needs none of the rest.
"""

import ast
import builtins
import contextlib
import keyword
import re
from collections.abc import Iterator

from leakrepro.experiments.minimize.edits.loops import repeated
from leakrepro.experiments.minimize.edits.stand_ins import NoStandIn, StandIns
from leakrepro.experiments.minimize.trees.editing import (
    assignment,
    becomes,
    changed,
    edited,
    find_statement,
    free_name,
    id_of,
    mark_of,
    marked,
    parse_expression,
    parse_statement,
)
from leakrepro.source.index import Ancestry, FileIndex, parents_in
from leakrepro.source.scopes import bound_by, inline_variables, local_names, names_in, parameter_names
from leakrepro.source.syntax import (
    FUNCTIONS,
    IMPORTS,
    Function,
    all_statements,
    last_name,
    statements_in_scope,
    targets_of,
)

# The excerpt loses the settings that the rest of the program makes, so it calls only libraries that need none.
_HARMLESS = (
    "collections", "copy", "functools", "itertools", "jax", "math", "numpy", "pandas", "random", "tensorflow", "time",
    "torch", "weakref",
)  # fmt: skip
_BUILTINS = set(dir(builtins)) - {"eval", "exec", "input", "open", "super", "__import__"}
_EMPTY = {"append": "[]", "extend": "[]", "insert": "[]", "add": "set()", "setdefault": "{}", "update": "{}"}
_OWN_OBJECT = ("self", "cls", "type(self)", "self.__class__")


def functions_for(tree: ast.Module, statement: ast.stmt) -> list[Function]:
    """The functions whose values an excerpt needs: the statement's own, and its class's constructor."""
    index = FileIndex(tree)
    function = index.function_of(statement)
    if function is None or not isinstance(statement, ast.Expr | ast.Assign | ast.AugAssign):
        return []
    owner = next(index.ancestors(function))
    members = owner.body if isinstance(owner, ast.ClassDef) else []
    constructors = (node for node in members if isinstance(node, FUNCTIONS) and node.name == "__init__")
    return list(dict.fromkeys([function, *constructors]))


def excerpts(
    tree: ast.Module, statement: ast.stmt, stand_ins: StandIns, holder: str, passes: int
) -> Iterator[ast.Module]:
    """First with the container as the code makes it, and then with an empty one in its place.

    There are none if the statement stores an object that cannot be made up.
    """
    for is_plain in (False, True):
        with contextlib.suppress(NoStandIn):
            yield _Excerpt(tree, statement, stand_ins, holder, is_plain).script(passes)


def storing(tree: ast.Module, statement: ast.stmt, value: str) -> tuple[ast.Module, ast.stmt] | None:
    """The module and the statement, with `value` in place of what it stores. None if it is not plain what that is."""
    match statement:
        case ast.Expr(ast.Call(ast.Attribute(attr="append"), [stored])):
            edit = {id_of(stored): becomes(marked(parse_expression(value), "stand-in"))}
        case ast.Assign([ast.Subscript(container, key)], stored):
            edit = {id_of(stored): becomes(marked(parse_expression(value), "stand-in"))}
            edit[id_of(key)] = becomes(parse_expression(f"len({ast.unparse(container)})"))
        case _:
            return None
    tree = edited(tree, edit)
    found = find_statement(all_statements(tree), id_of(statement))
    return (tree, found) if found else None


def _container_of(statement: ast.stmt) -> tuple[ast.expr | None, str]:
    """What the statement adds to, and an empty one of its kind."""
    match statement:
        case ast.Expr(ast.Call(ast.Attribute(container, method))) if method in _EMPTY:
            return container, _EMPTY[method]
        case ast.Assign([ast.Subscript(container)]):
            return container, "{}"
    return None, ""


class _Excerpt:
    def __init__(self, tree: ast.Module, statement: ast.stmt, stand_ins: StandIns, holder: str, is_plain: bool) -> None:
        self._tree, self._statement, self._stand_ins = tree, statement, stand_ins
        self._index = Ancestry(parents_in(tree))
        self._function = functions_for(tree, statement)[0]
        owner = next(self._index.ancestors(self._function))
        is_method = isinstance(owner, ast.ClassDef) and parameter_names(self._function)[:1] in (["self"], ["cls"])
        self._class = owner if is_method and isinstance(owner, ast.ClassDef) else None
        self._holder_names = re.findall(r"[^\W\d]\w*", holder)
        self._container, self._empty = _container_of(statement)
        self._is_plain = is_plain
        self._inline = inline_variables(ast.walk(tree))
        # The statements that give each name its value, by the function that they go in, or None for the module.
        self._definitions: dict[tuple[Function | None, str], ast.stmt] = {}
        self._resolving: set[tuple[Function | None, str]] = set()

    def script(self, passes: int) -> ast.Module:
        leak = marked(changed(self._with_parts_made(self._statement)), "leak")
        top = [value for (scope, name), value in self._definitions.items() if not scope and "." not in name]
        attributes = [value for (scope, name), value in self._definitions.items() if "." in name]
        body = [value for (scope, _), value in self._definitions.items() if scope]
        name, call = self._function.name, f"{self._function.name}()"
        function = changed(parse_statement(f"def {name}({'self' * bool(self._class)}): pass"), body=[*body, leak])
        if self._class:
            constructor = [changed(parse_statement("def __init__(self): pass"), body=attributes)] if attributes else []
            owner = changed(parse_statement(f"class {self._class.name}: pass"), body=[*constructor, function])
            variable = free_name("instance", {name for part in (*top, owner) for name in names_in(part)})
            top += [owner, parse_statement(f"{variable} = {self._class.name}()")]
            call = f"{variable}.{call}"
        else:
            top.append(function)
        script = ast.Module(top, [])
        return changed(script, body=[*top, repeated(script, parse_statement(call), passes)])

    def _made(self, node: ast.AST) -> ast.AST:
        """The node as it is, if all that it reads can be made. Otherwise a stand-in for its value."""
        if mark_of(node) == "stand-in":
            return node
        if node is self._container and self._is_plain:
            return self._plain_container()
        before = dict(self._definitions)
        try:
            if isinstance(node, ast.Attribute) and self._class and self._is_own_object(node.value):
                if not node.attr.startswith("__"):
                    self._define((None, f"self.{node.attr}"), node, self._class)
                return changed(node, value=parse_expression("self"))
            if isinstance(node, ast.Name):
                self._define_name(node)
                return node
            return self._with_parts_made(node)
        except NoStandIn:
            self._definitions = before
            if self._may_hold(node) or (stand_in := self._stand_ins.like(node)) is None:
                raise
            return stand_in

    def _is_own_object(self, node: ast.expr) -> bool:
        return self._class is not None and ast.unparse(node) in (*_OWN_OBJECT, self._class.name)

    def _plain_container(self) -> ast.expr:
        name = self._holder_names[-1] if self._holder_names else ""
        if not name or keyword.iskeyword(name) or name in local_names(self._function):
            raise NoStandIn
        self._definitions[None, name] = parse_statement(f"{name} = {self._empty}")
        return parse_expression(name)

    def _with_parts_made(self, node: ast.AST) -> ast.AST:
        parts = (part for part in ast.iter_child_nodes(node) if part._fields)
        return edited(node, {id_of(part): becomes(self._made(part)) for part in parts}) if node._fields else node

    def _may_hold(self, node: ast.AST) -> bool:
        """Whether it is the call that stores, or is on the path to the container, which has to outlive each step."""
        is_target = isinstance(getattr(node, "ctx", None), ast.Store)
        is_the_call = isinstance(self._statement, ast.Expr) and node is self._statement.value
        return is_target or is_the_call or node is self._container or last_name(node) in self._holder_names

    def _define_name(self, node: ast.Name) -> None:
        name, function = node.id, self._index.function_of(node)
        if node in self._inline or (name == "self" and self._class):
            return
        if function and name in local_names(function):
            if function is not self._function:
                raise NoStandIn
            self._define((function, name), node, function)
        elif name in local_names(self._tree):
            self._define((None, name), node, self._tree)
        elif name not in _BUILTINS:
            raise NoStandIn

    def _define(self, key: tuple[Function | None, str], use: ast.expr, scope: ast.AST) -> None:
        if key in self._definitions:
            return
        if key in self._resolving:
            raise NoStandIn
        self._resolving.add(key)
        try:
            definition = self._definition(key[1], use, scope)
        finally:
            self._resolving.discard(key)
        self._definitions[key] = definition

    def _definition(self, name: str, use: ast.expr, scope: ast.AST) -> ast.stmt:
        target = changed(parse_expression(name), ctx=ast.Store())
        if not self._may_hold(use) and (stand_in := self._stand_ins.like(use)):
            if scope is not self._function and self._stand_ins.is_data(use):
                raise NoStandIn  # It is then made up where it is used, so that each step has new data.
            return assignment(target, stand_in)
        for statement in statements_in_scope(scope):
            if isinstance(statement, IMPORTS) and (kept := _harmless_import(statement, name)):
                return kept
        for value in _values_of(name, scope):
            with contextlib.suppress(NoStandIn):
                made = self._made(value)
                assert isinstance(made, ast.expr)
                if getattr(made, "value", "") is not None:  # None is there only until the real value is known.
                    return assignment(target, made)
        raise NoStandIn


def _values_of(name: str, scope: ast.AST) -> Iterator[ast.expr]:
    """What is assigned to the name. An attribute may be set in any method of its class, or in the class itself."""
    is_class = isinstance(scope, ast.ClassDef)
    for statement in all_statements(scope) if is_class else statements_in_scope(scope):
        if isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value:
            wanted = name.removeprefix("self.") if statement in getattr(scope, "body", []) else name
            if wanted in map(ast.unparse, targets_of(statement)):
                yield statement.value


def _harmless_import(statement: ast.Import | ast.ImportFrom, name: str) -> ast.stmt | None:
    for alias in statement.names:
        module = getattr(statement, "module", None) or alias.name
        if bound_by(alias) == name and not getattr(statement, "level", 0) and module.partition(".")[0] in _HARMLESS:
            return changed(statement, names=[alias])
    return None
