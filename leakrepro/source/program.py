"""An index of the user's code: its scopes, names, functions and loops."""

import ast
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
LOOPS = (ast.For, ast.AsyncFor, ast.While)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
ADDING = {"append", "appendleft", "extend", "insert", "add", "setdefault", "put", "put_nowait", "push", "update"}
JOINING = {"concatenate", "concat", "cat", "vstack", "hstack", "append"}
CALLED_BY_LIBRARIES = ("__getitem__", "__getitems__", "__iter__", "__next__", "__call__", "forward", "call")

Function = ast.FunctionDef | ast.AsyncFunctionDef
Line = tuple[str, int]


class Name(NamedTuple):
    scope: ast.AST | None  # the function whose variable it is; None for a module's, and for an attribute
    text: str  # An attribute's begins with a dot, and stands for that attribute of any object.


class Call(NamedTuple):
    """One frame of the user's on a stack."""

    line: Line
    is_callback: bool = False  # A library called its function.


class Region(NamedTuple):
    file: str
    first: int
    last: int

    def has(self, line: Line) -> bool:
        return line[0] == self.file and self.first <= line[1] <= self.last


def last_name(node: ast.AST) -> str:
    return str(getattr(node, "id", None) or getattr(node, "attr", ""))


def own_expressions(statement: ast.AST) -> Iterator[ast.AST]:
    """Of a compound statement, only those of its header."""
    for child in ast.iter_child_nodes(statement):
        if isinstance(child, ast.expr | ast.withitem):
            yield from ast.walk(child)


def inner_statements(node: ast.AST) -> Iterator[ast.stmt]:
    """In the order of the source, without those of the functions and classes that it defines."""
    pending = list(ast.iter_child_nodes(node))[::-1]
    while pending:
        child = pending.pop()
        if isinstance(child, (*FUNCTIONS, ast.ClassDef, ast.expr)):
            continue
        if isinstance(child, ast.stmt):
            yield child
        pending += list(ast.iter_child_nodes(child))[::-1]


class Program:
    def __init__(self, trees: Mapping[str, ast.Module], cells: Sequence[str] = ()) -> None:
        """`cells` are those of the files that a notebook ran, in that order."""
        self.trees, self.cells = trees, list(cells)
        self.parents: dict[ast.AST, ast.AST] = {}
        self.definitions: defaultdict[str, list[Function | ast.ClassDef]] = defaultdict(list)
        self._files = {tree: file for file, tree in trees.items()}
        self._statements: defaultdict[Line, list[ast.stmt]] = defaultdict(list)
        self._locals: defaultdict[ast.AST | None, set[str]] = defaultdict(set)
        self._modules = {file.rpartition("/")[2].removesuffix(".py") for file in trees}
        for file, tree in trees.items():
            self._index(file, tree)

    def _index(self, file: str, tree: ast.Module) -> None:
        declared: set[tuple[ast.AST | None, str]] = set()
        for node in ast.walk(tree):
            self.parents.update(dict.fromkeys(ast.iter_child_nodes(node), node))
            if isinstance(node, (*FUNCTIONS, ast.ClassDef)):
                self.definitions[node.name].append(node)
            elif isinstance(node, ast.stmt):
                last = max((getattr(each, "end_lineno", 0) for each in own_expressions(node)), default=node.lineno)
                for line in range(node.lineno, last + 1):
                    self._statements[file, line].append(node)
            if isinstance(node, ast.Global | ast.Nonlocal):
                declared.update((self.function_of(node), name) for name in node.names)
            elif isinstance(node, ast.arg):
                self._locals[self.function_of(node)].add(node.arg)
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                self._locals[self.function_of(node)].add(node.id)
        for scope, name in declared:
            self._locals[scope].discard(name)

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self.parents:
            node = self.parents[node]
            yield node

    def function_of(self, node: ast.AST) -> Function | None:
        return next((each for each in self.ancestors(node) if isinstance(each, FUNCTIONS)), None)

    def scope_of(self, node: ast.AST) -> ast.AST:
        return self.function_of(node) or [node, *self.ancestors(node)][-1]

    def statements_at(self, line: Line) -> list[ast.stmt]:
        return self._statements.get(line, [])

    def region_of(self, node: ast.stmt) -> Region:
        return Region(self._files[list(self.ancestors(node))[-1]], node.lineno, node.end_lineno or node.lineno)  # type: ignore[index]

    def loops_around(self, statement: ast.stmt) -> list[ast.stmt]:
        """Within its function, the outermost first. A loop's header counts as inside it."""
        loops: list[ast.stmt] = []
        for node in (statement, *self.ancestors(statement)):
            if isinstance(node, FUNCTIONS):
                break
            if isinstance(node, LOOPS):
                loops.insert(0, node)
        return loops

    def name_of(self, node: ast.AST) -> Name | None:
        if isinstance(node, ast.Attribute):
            is_global = isinstance(node.value, ast.Name) and node.value.id in self._modules - self._variables(node)
            return Name(None, node.attr if is_global else f".{node.attr}")
        if not isinstance(node, ast.Name):
            return None
        scopes = (each for each in self.ancestors(node) if isinstance(each, FUNCTIONS))
        return Name(next((scope for scope in scopes if node.id in self._locals[scope]), None), node.id)

    def is_assigned(self, name: Name) -> bool:
        """As against the name of a module."""
        return name.text.startswith(".") or name.text in self._locals[name.scope]

    def _variables(self, node: ast.AST) -> set[str]:
        return self._locals[self.function_of(node)] | self._locals[None]

    def variable(self, function: str | None, text: str) -> Name:
        """A variable, from its name and that of its function."""
        scopes = (each for each in self.definitions.get(function or "", []) if text in self._locals[each])
        return Name(next(scopes, None), text)

    def functions_named(self, node: ast.AST) -> list[Function]:
        """Those that calling the expression may run. A class stands for its constructor."""
        found: list[Function] = []
        for each in self.definitions.get(last_name(node), []):
            if isinstance(each, ast.ClassDef):
                found += [part for part in each.body if isinstance(part, FUNCTIONS) and part.name == "__init__"]
            elif each.name != "__init__":
                found.append(each)
        return found

    def fields_of(self, name: str) -> list[str]:
        """Of a data class or a named tuple. Empty for any other class."""
        for each in self.definitions.get(name, []):
            if isinstance(each, ast.ClassDef) and not any(isinstance(part, FUNCTIONS) for part in each.body):
                return [last_name(part.target) for part in each.body if isinstance(part, ast.AnnAssign)]
        return []

    def parameters(self, call: ast.Call) -> Iterator[tuple[ast.expr, Name, Function]]:
        """Each argument that goes to a function of the user's, with the name that it has there."""
        for function in self.functions_named(call.func):
            names = [each.arg for each in function.args.args if each.arg not in ("self", "cls")]
            keywords = [(keyword.arg or "", keyword.value) for keyword in call.keywords]
            for name, value in (*zip(names, call.args, strict=False), *keywords):
                yield value, Name(function, name), function

    def with_callees(self, start: ast.stmt) -> list[ast.stmt]:
        """That statement, those inside it, and those of each function that they name."""
        statements, seen = [start, *inner_statements(start)], set()
        for statement in statements:
            for node in own_expressions(statement):
                for function in self.functions_named(node):
                    if function not in seen:
                        seen.add(function)
                        statements += inner_statements(function)
        return statements

    def repeater(self, stack: Sequence[Call]) -> ast.stmt | None:
        """What runs the stack's innermost line again and again: the nearest loop, comprehension or callback.

        None if that line runs only once. The stack has its innermost frame first.
        """
        inner: Function | None = None
        for call in stack:
            for statement in self.statements_at(call.line)[-1:]:
                if self._repeats(statement, inner):
                    return statement
                if loops := self.loops_around(statement):
                    return loops[-1]
                inner = self.function_of(statement)
                if inner and call.is_callback:
                    return inner
        return None

    def _repeats(self, statement: ast.stmt, inner: Function | None) -> bool:
        """A built-in such as map() leaves no frame, so a function that it calls is known by being passed to it."""
        for node in own_expressions(statement):
            is_passed = inner and last_name(node) == inner.name and getattr(self.parents[node], "func", 0) is not node
            if is_passed or isinstance(node, (*COMPREHENSIONS, ast.Lambda)):
                return True
        return False

    def assignments(self, name: Name, statements: Sequence[ast.stmt]) -> Iterator[ast.expr]:
        """The values that give that name a fresh start in those statements."""
        for statement in statements:
            if isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value:
                wholes = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
                targets = [each for whole in wholes for each in getattr(whole, "elts", [whole])]
                is_read = name in map(self.name_of, ast.walk(statement.value))
                if name in map(self.name_of, targets) and not is_read:
                    yield statement.value
