"""Follow names and calls across the user's files. Attributes and functions are matched by name alone."""

import ast
import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from leakrepro.source.index import Ancestry, FileIndex, parents_in
from leakrepro.source.scopes import Binding, bindings_of, outer_names, parameter_names
from leakrepro.source.syntax import (
    COMPREHENSIONS,
    DEFINITIONS,
    FUNCTIONS,
    Function,
    field_names,
    inner_statements,
    last_name,
    own_expressions,
    targets_of,
)

# A library calls these methods of the user's, and only passes their results on.
CALLED_BY_LIBRARIES = ("__getitem__", "__getitems__", "__iter__", "__next__", "__call__", "forward", "call")

Line = tuple[str, int]  # a file and a line number


class Name(NamedTuple):
    """A variable or an attribute."""

    scope: ast.AST | None  # the function whose variable it is; None for a global variable and for an attribute
    text: str  # An attribute's text begins with a dot, and stands for that attribute of any object.


class Call(NamedTuple):
    """One frame of the user's on a stack."""

    line: Line
    is_callback: bool = False  # A library called the frame's function.


class Region(NamedTuple):
    file: str
    first: int
    last: int

    def has(self, line: Line) -> bool:
        return line[0] == self.file and self.first <= line[1] <= self.last


class Program(Ancestry):
    def __init__(self, trees: Mapping[str, ast.Module], cells: Sequence[str] = ()) -> None:
        """`cells` are the files among `trees` that a notebook ran, in the order that it ran them."""
        super().__init__({child: parent for tree in trees.values() for child, parent in parents_in(tree).items()})
        self.trees, self.cells = trees, list(cells)
        self._indexes = {file: FileIndex(tree) for file, tree in trees.items()}
        self._files: dict[ast.AST, str] = {tree: file for file, tree in trees.items()}
        self._modules = {file.rpartition("/")[2].removesuffix(".py") for file in trees}
        self.definitions: dict[str, list[Function | ast.ClassDef]] = {}  # by name, the least deeply nested first
        for node in self.parents:
            if isinstance(node, DEFINITIONS):
                self.definitions.setdefault(node.name, []).append(node)
        self._reads: dict[ast.AST, dict[str, list[ast.Name]]] = {}
        self._variables: defaultdict[ast.AST | None, set[str]] = defaultdict(set)  # by function; None for globals
        for index in self._indexes.values():
            self._add_variables(index)

    def _add_variables(self, index: FileIndex) -> None:
        """Note the names that can hold data, which those of imports and definitions cannot.

        A Name's scope is only ever a function, so the variables of a class body, a comprehension or a lambda count
        as those of the function around them.
        """
        by_function: defaultdict[Function | None, list[ast.stmt]] = defaultdict(list)
        for statement in index.statements:
            function = statement if isinstance(statement, FUNCTIONS) else index.function_of(statement)
            by_function[function].append(statement)
        for function, statements in by_function.items():
            variables = self._variables[function]
            if function:
                variables.update(parameter_names(function))
            for statement in statements:
                variables.update(name for name, binding in bindings_of(statement) if binding is not Binding.DECLARED)
            variables -= outer_names(statements)

    # ---- Lines ----

    def statements_at(self, line: Line) -> list[ast.stmt]:
        """The statements that run code on the line, outermost first."""
        file, number = line
        return self._indexes[file].statements_at(number) if file in self._indexes else []

    def region_of(self, statement: ast.stmt) -> Region:
        file = self._files[self.module_of(statement)]
        return Region(file, statement.lineno, statement.end_lineno or statement.lineno)

    def line_of(self, statement: ast.stmt) -> Line:
        return self.region_of(statement).file, statement.lineno

    # ---- Names ----

    def name_of(self, node: ast.AST) -> Name | None:
        """None unless the node is a variable or an attribute."""
        if isinstance(node, ast.Attribute):
            return Name(None, node.attr if self._is_own_module(node.value) else f".{node.attr}")
        if not isinstance(node, ast.Name):
            return None
        for outer in self.ancestors(node):
            if isinstance(outer, FUNCTIONS) and node.id in self._variables[outer]:
                return Name(outer, node.id)
        return Name(None, node.id)

    def _is_own_module(self, node: ast.AST) -> bool:
        """Whether the node names one of the user's files, whose attributes are global variables."""
        if not isinstance(node, ast.Name) or node.id not in self._modules:
            return False
        return node.id not in self._variables[self.function_of(node)] and node.id not in self._variables[None]

    def is_assigned(self, name: Name) -> bool:
        """Whether it is a variable or an attribute, and not an imported name."""
        return name.text.startswith(".") or name.text in self._variables[name.scope]

    def variable(self, function: str | None, text: str) -> Name:
        """Find a variable from its name and the name of its function."""
        for definition in self.definitions.get(function or "", []):
            if text in self._variables[definition]:
                return Name(definition, text)
        return Name(None, text)

    def assignments(self, name: Name, statements: Iterable[ast.stmt] | None = None) -> list[ast.expr]:
        """The values that give the name a fresh start, in those statements or else anywhere.

        `rows = []` is a fresh start, and `rows = rows + [row]` is not.
        """
        values = self._fresh_values.get(name, {})
        if statements is None:
            return list(values.values())
        return [values[statement] for statement in statements if statement in values]

    def names_started_by(self, statement: ast.stmt) -> set[Name | None]:
        """The names that the statement gives a fresh start."""
        if not isinstance(statement, ast.Assign | ast.AnnAssign) or not statement.value:
            return set()
        assigned = set(map(self.name_of, targets_of(statement)))
        return assigned.difference(map(self.name_of, ast.walk(statement.value)))

    @functools.cached_property
    def _fresh_values(self) -> dict[Name | None, dict[ast.stmt, ast.expr]]:
        found: defaultdict[Name | None, dict[ast.stmt, ast.expr]] = defaultdict(dict)
        for index in self._indexes.values():
            for statement in index.statements:
                if isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value:
                    for name in self.names_started_by(statement):
                        found[name][statement] = statement.value
        return found

    def reads_in(self, block: ast.AST) -> Mapping[str, list[ast.Name]]:
        """The nodes inside the block that read each variable, by the variable's text."""
        if block not in self._reads:
            reads = self._reads[block] = {}
            for node in ast.walk(block):
                if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
                    reads.setdefault(node.id, []).append(node)
        return self._reads[block]

    # ---- Calls ----

    def functions_named(self, node: ast.AST) -> list[Function]:
        """The functions that calling the expression may run. A class stands for its constructor."""
        found: list[Function] = []
        for definition in self.definitions.get(last_name(node), []):
            if isinstance(definition, ast.ClassDef):
                found += [part for part in definition.body if isinstance(part, FUNCTIONS) and part.name == "__init__"]
            elif definition.name != "__init__":
                found.append(definition)
        return found

    def fields_of(self, name: str) -> list[str]:
        """The fields of a data class or a named tuple. Empty for a class that has methods."""
        for definition in self.definitions.get(name, []):
            if not isinstance(definition, ast.ClassDef):
                continue
            if not any(isinstance(part, FUNCTIONS) for part in definition.body):
                return field_names(definition)
        return []

    def parameters(self, call: ast.Call) -> Iterator[tuple[ast.expr, Name, Function]]:
        """Each argument that goes to a function of the user's, with the name that it has there, and the function."""
        for function in self.functions_named(call.func):
            names = [parameter.arg for parameter in function.args.args if parameter.arg not in ("self", "cls")]
            keywords = [(keyword.arg or "", keyword.value) for keyword in call.keywords]
            for name, value in (*zip(names, call.args, strict=False), *keywords):
                yield value, Name(function, name), function

    def is_called(self, node: ast.AST) -> bool:
        """Whether the node is the `f` of a call `f()`."""
        parent = self.parents[node]
        return isinstance(parent, ast.Call) and parent.func is node

    def with_callees(self, start: ast.stmt) -> list[ast.stmt]:
        """That statement, the statements inside it, and those of each function that they name, and so on."""
        statements = [start, *inner_statements(start)]
        followed: set[str] = set()
        entered: set[Function] = set()
        for statement in statements:  # The list grows during the loop.
            for node in own_expressions(statement):
                if last_name(node) in followed:
                    continue
                followed.add(last_name(node))
                for function in self.functions_named(node):
                    if function not in entered:
                        entered.add(function)
                        statements += inner_statements(function)
        return statements

    def repeater(self, stack: Sequence[Call]) -> ast.stmt | None:
        """What runs the stack's innermost line again and again: the nearest loop, comprehension or callback.

        None if that line runs only once. The stack has its innermost frame first.
        """
        callee: Function | None = None
        for call in stack:
            statements = self.statements_at(call.line)
            if not statements:
                continue
            statement = statements[-1]
            if self._repeats(statement, callee):
                return statement
            if loops := self.loops_around(statement):
                return loops[-1]
            callee = self.function_of(statement)
            if callee and call.is_callback:
                return callee
        return None

    def _repeats(self, statement: ast.stmt, callee: Function | None) -> bool:
        """Whether one statement runs code many times, without being a loop."""
        for node in own_expressions(statement):
            if isinstance(node, (*COMPREHENSIONS, ast.Lambda)):
                return True
            # A built-in such as map() leaves no frame. The only sign of it is that the callee is passed as a value.
            if callee and last_name(node) == callee.name and not self.is_called(node):
                return True
        return False
