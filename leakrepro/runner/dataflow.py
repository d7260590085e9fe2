"""Tell loading from leaking, in the source: does later work read what an earlier loop fills?

Values are followed by name through assignments, arguments and results, in no order but that of the lines.
"""

import ast
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from leakrepro.runner.mentions import FUNCTIONS, LOOPS

_ADDING = {"append", "appendleft", "extend", "insert", "add", "setdefault", "put", "push"}
_JOINING = {"concatenate", "concat", "cat", "vstack", "hstack", "append"}
_CONTAINERS = {"dict", "set", "defaultdict", "OrderedDict", "Counter"}  # whose `update` adds, unlike a model's
_CALLED_BY_LIBRARIES = {"__getitem__", "__getitems__", "__iter__", "__next__"}

# The scope and the name of a variable, or "." and an attribute's name, or "return" and a function's name.
Name = tuple[object, str]


class Program:
    def __init__(self, trees: Iterable[ast.AST]) -> None:
        self._scopes: dict[ast.AST, ast.AST | None] = {}  # the function that each node is in
        self._definitions: defaultdict[str, list[ast.AST]] = defaultdict(list)
        self._locals: defaultdict[ast.AST | None, set[str]] = defaultdict(set)
        self._reused: dict[Name, int] = {}  # the line from which a name means a new value
        for tree in trees:
            self._index(tree, None)

    def _index(self, node: ast.AST, scope: ast.AST | None) -> None:
        self._scopes[node] = scope
        if isinstance(node, (*FUNCTIONS, ast.ClassDef)):
            self._definitions[node.name].append(node)
        elif isinstance(node, ast.arg):
            self._locals[scope].add(node.arg)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            declared = (each for each in getattr(scope, "body", []) if isinstance(each, ast.Global | ast.Nonlocal))
            if not any(node.id in each.names for each in declared):
                self._locals[scope].add(node.id)
        for child in ast.iter_child_nodes(node):
            self._index(child, node if isinstance(node, FUNCTIONS) else scope)

    def passed_on(self, loop: ast.stmt, later: Sequence[ast.stmt]) -> dict[str, bool]:
        """Each container that `loop` adds to, and whether the `later` statements read it or what is made from it."""
        inside = set(ast.walk(loop))
        filled = {name for node in self._with_callees(loop) for name in self._added_to(node)}
        self._reused = self._fresh_assignments(filled, loop)
        nodes = [
            each for start in later for each in (self._with_callees(start) if isinstance(start, LOOPS) else [start])
        ]
        read = {
            name for node in nodes if node not in inside and isinstance(node, ast.stmt) for name in self._reads(node)
        }
        flows = list(self._flows(inside))
        return {name[1]: not read.isdisjoint(_reach(name, flows)) for name in filled}

    def _with_callees(self, start: ast.AST) -> list[ast.AST]:
        nodes, seen = list(ast.walk(start)), set()
        for node in nodes:
            if isinstance(node, ast.Call) and (called := _last_name(node.func)) not in seen:
                seen.add(called)
                nodes += [inner for each in self._definitions.get(called, []) for inner in ast.walk(each)]
        return nodes

    def _name(self, node: ast.AST) -> Name:
        while isinstance(node, ast.Subscript | ast.Starred | ast.Call):  # as in groups.setdefault(key, [])
            node = getattr(node.func, "value", node.func) if isinstance(node, ast.Call) else node.value
        if not isinstance(node, ast.Name):
            return ".", _last_name(node)
        scope = self._scopes[node]
        while scope is not None and node.id not in self._locals[scope]:
            scope = self._scopes[scope]
        is_reused = scope is self._scopes[node] and node.lineno >= self._reused.get((scope, node.id), node.lineno + 1)
        return scope, node.id + "'" * is_reused

    def _added_to(self, node: ast.AST) -> Iterator[Name]:
        """Not what is only updated, as weights are."""
        match node:
            case ast.Expr(value=ast.Call(func=ast.Attribute(value=target, attr=how))):
                if how in _ADDING or (how == "update" and self._is_container(target)):
                    yield self._name(target)
            case ast.AugAssign(target=target, op=ast.Add(), value=ast.List() | ast.ListComp() | ast.Tuple()):
                yield self._name(target)
            case ast.Assign(targets=[ast.Subscript(slice=key) as target], value=value):
                if not isinstance(key, ast.Constant) and self._name(target) not in self._reads(value):
                    yield self._name(target)
            case ast.Assign(targets=[target], value=ast.Call(func=function) as value):
                if _last_name(function) in _JOINING and self._name(target) in self._reads(value):
                    yield self._name(target)

    def _is_container(self, target: ast.AST) -> bool:
        return any(
            isinstance(node.value, ast.Dict) or _last_name(getattr(node.value, "func", node)) in _CONTAINERS
            for node in self._scopes
            if isinstance(node, ast.Assign) and self._name(node.targets[0]) == self._name(target)
        )

    def _fresh_assignments(self, names: set[Name], loop: ast.stmt) -> dict[Name, int]:
        found: dict[Name, int] = {}
        for node, scope in self._scopes.items():
            if isinstance(node, ast.Assign) and scope is self._scopes[loop] and node.lineno > (loop.end_lineno or 0):
                targets = [each for whole in node.targets for each in getattr(whole, "elts", [whole])]
                assigned = {self._name(each) for each in targets if isinstance(each, ast.Name)}
                for name in assigned & names - set(self._reads(node.value)):
                    found.setdefault(name, node.lineno)
        return found

    def _reads(self, node: ast.AST) -> Iterator[Name]:
        """Adding to a container, or taking its length, does not read what is in it."""
        match node:
            case ast.Call(func=ast.Name(id="len")):
                return
            case ast.Call(func=ast.Attribute(attr=how)) if how in _ADDING:
                parts: Iterable[ast.AST] = [*node.args, *node.keywords]
            case _:
                parts = ast.iter_child_nodes(node)
        if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load):
            yield from (self._name(node), ("return", _last_name(node)))
        for part in parts:
            if not isinstance(part, ast.stmt):
                yield from self._reads(part)

    def _flows(self, loop: set[ast.AST]) -> Iterator[tuple[set[Name], Name]]:
        """What is read, and where that goes. Not within the loop, where weights are updated from what it keeps."""
        for node, scope in self._scopes.items():
            match None if node in loop else node:
                case ast.Assign(targets=[ast.Tuple(elts=targets)], value=ast.Call(func=function)) if (
                    results := self._results(_last_name(function), len(targets))
                ):
                    for result in results:
                        yield from (({*self._reads(v)}, self._name(t)) for v, t in zip(result, targets, strict=True))
                case ast.Assign(targets=targets, value=value):
                    yield from self._into(targets, value)
                case ast.For(target=target, iter=value) | ast.comprehension(target=target, iter=value):
                    yield from self._into([target], value)
                case (
                    ast.AnnAssign(target=target, value=ast.expr() as value) | ast.AugAssign(target=target, value=value)
                ):
                    yield from self._into([target], value)
                case ast.Return(value=ast.expr() as value) | ast.Yield(value=ast.expr() as value):
                    yield {*self._reads(value)}, ("return", getattr(scope, "name", ""))
                case ast.Call(func=ast.Attribute(value=target, attr=how)) if how in _ADDING:
                    yield {*self._reads(node)}, self._name(target)
                case ast.ClassDef(name=name, body=body):
                    yield from (
                        ({read for each in ast.walk(method) for read in self._reads(each)}, ("return", name))
                        for method in body
                        if getattr(method, "name", "") in _CALLED_BY_LIBRARIES
                    )
            if isinstance(node, ast.Call):
                yield from self._arguments(node)

    def _into(self, targets: Sequence[ast.expr], value: ast.expr) -> Iterator[tuple[set[Name], Name]]:
        for whole in targets:
            yield from (({*self._reads(value)}, self._name(each)) for each in getattr(whole, "elts", [whole]))

    def _results(self, function: str, count: int) -> list[list[ast.expr]]:
        """The tuples of that length that it returns."""
        nodes = (node for each in self._definitions.get(function, []) for node in ast.walk(each))
        tuples = (node.value for node in nodes if isinstance(node, ast.Return))
        return [each.elts for each in tuples if isinstance(each, ast.Tuple) and len(each.elts) == count]

    def _arguments(self, call: ast.Call) -> Iterator[tuple[set[Name], Name]]:
        for found in self._definitions.get(_last_name(call.func), []):
            for function in found.body if isinstance(found, ast.ClassDef) else [found]:
                if isinstance(function, FUNCTIONS) and (function is found or function.name == "__init__"):
                    names = [each.arg for each in function.args.args if each.arg not in ("self", "cls")]
                    given = [*zip(names, call.args, strict=False), *((k.arg or "", k.value) for k in call.keywords)]
                    for name, value in given:
                        yield {*self._reads(value)}, (function, name)
                        if isinstance(value, ast.Name):  # a list that the function fills
                            yield {(function, name)}, self._name(value)


def _reach(start: Name, flows: Sequence[tuple[set[Name], Name]]) -> set[Name]:
    reached = {start}
    while more := {target for sources, target in flows if target not in reached and not reached.isdisjoint(sources)}:
        reached |= more
    return reached


def _last_name(node: ast.AST) -> str:
    return str(getattr(node, "id", None) or getattr(node, "attr", ""))
