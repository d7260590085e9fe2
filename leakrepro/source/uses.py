"""Does the code that runs after a growth use all of the container that grew?"""

import ast
import re
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from leakrepro.source.keepers import Keeper, is_mapping
from leakrepro.source.program import (
    ADDING,
    CALLED_BY_LIBRARIES,
    COMPREHENSIONS,
    FUNCTIONS,
    LOOPS,
    Call,
    Line,
    Name,
    Program,
    inner_statements,
    last_name,
    own_expressions,
)

_NOT_READING = {
    "len", "bool", "id", "type", "isinstance", "getsizeof", "clear", "maxlen", "qsize", "empty", "keys", "sort",
    "reverse", "shuffle", "shape", "size", "dtype", "nbytes", "ndim", *ADDING,
}  # fmt: skip
_SAME_ENTRIES = {"list", "tuple", "iter", "reversed", "sorted", "tqdm", "copy"}
_CHOOSING = {"min", "max", "nlargest", "nsmallest", "next"}  # They keep a few entries, and drop the rest.
_TAKING_ONE = {"get", "pop", "popleft", "choice"}
_PRINTING = {"str", "repr", "print", "format"}
AS_TEXT = "__str__"  # stands among the fields for an entry that is printed
_A_GLANCE = 33  # entries; fewer are what a program prints or plots
_TRAINING = re.compile(r"fit|train")


class Use(NamedTuple):
    fields: frozenset[str] | None  # the only ones of each entry that are read; None if whole entries are
    feeds_work: bool  # It is read in a loop or by training, itself or through what is made from it.
    is_by_method: bool = False  # Only a library's method is called on each entry, and that may read little of it.

    def may_read(self, field: str) -> bool:
        """A named tuple's fields are read by name or by position, so those of the other sort may be that one."""
        if self.fields is None or field in self.fields:
            return True
        return any(name.isdecimal() != field.isdecimal() for name in self.fields - {AS_TEXT})


class Seen(NamedTuple):
    """What was measured of the container, and of the code."""

    later: Collection[Line] = ()  # lines that ran after the growth
    ever: Collection[Line] | None = None  # If it is given, a branch counts only if it has one of these lines.
    length: int = 0


def use_of(program: Program, keeper: Keeper, stack: Sequence[Call], seen: Seen | None = None) -> Use | None:
    """None unless its entries are read. `stack` allocated the growth."""
    seen = seen or Seen()
    reader = _Reader(program, keeper, seen)
    statements = [found[-1] for call in stack if (found := program.statements_at(call.line))]
    first, ends = _first_frame_after(program, keeper, stack, statements)
    growing = set(program.with_callees(ends[first])) if first < len(statements) else set()
    reader.passed = {program.scope_of(each) for each in (*statements, *growing)}
    for depth in range(first, len(statements)):
        reader.go_on_after(ends[depth], statements[depth], is_caller=depth > first)
    for line in sorted(seen.later):
        for statement in program.statements_at(line)[-1:]:
            reader.read_elsewhere(statement, growing)
    if reader.has_later_code:
        reader.read_implicit_methods()
    if reader.is_whole or reader.calls_methods:
        return Use(None, reader.feeds_work, is_by_method=not reader.is_whole)
    return Use(frozenset(reader.fields), reader.feeds_work) if reader.fields else None


def _first_frame_after(
    program: Program, keeper: Keeper, stack: Sequence[Call], statements: list[ast.stmt]
) -> tuple[int, list[ast.stmt]]:
    """Code inside the passes that fill a container is not later than its growth, so it is left out.

    Gives the innermost frame that goes on after them, and for each frame the statement that it goes on from.
    """
    ends, first = list(statements), 0
    for depth, statement in enumerate(statements):
        filling = [loop for loop in program.loops_around(statement) if not _makes(program, keeper, loop)]
        if filling:
            ends[depth], first = filling[0], depth
        elif program.repeater([Call(program.region_of(statement)[:2])]) is statement:
            first = depth
    repeater = program.repeater(stack)
    for depth, statement in enumerate(statements):
        if repeater is statement:
            first = max(first, depth)
        elif repeater is program.scope_of(statement) and not _makes(program, keeper, repeater):
            first = max(first, depth + 1)
    return first, ends


def _makes(program: Program, keeper: Keeper, block: ast.stmt) -> bool:
    return any(program.assignments(keeper.name, program.with_callees(block)))


class _Reader:
    def __init__(self, program: Program, keeper: Keeper, seen: Seen) -> None:
        self._program, self._key, self._lines_that_ran = program, keeper.key, seen.ever
        # A slice such as rows[:800] is how a training set is split off.
        self._least_entries = seen.length // 2 or _A_GLANCE
        self._is_in_values = keeper.is_value and is_mapping(program, keeper)
        self._is_in_work = False  # The function that is being read was called by a loop or a library.
        self._names: dict[Name, str | None] = {keeper.name: keeper.key}  # that mean the container, or have it by a key
        self._returned: dict[ast.AST, int | None] = {}  # the functions that return it, and where in their tuple
        self._entered: set[tuple[ast.AST, int]] = set()
        self._depth = 0  # of calls
        self.passed: set[ast.AST] = set()  # the functions that the growth itself ran
        self.fields: set[str] = set()
        self._derived: set[Name | None] = set()  # variables that were made from it
        self.is_whole = self.calls_methods = self.feeds_work = self.has_later_code = False

    def go_on_after(self, end: ast.stmt, statement: ast.stmt, is_caller: bool) -> None:
        program = self._program
        for node in own_expressions(statement) if is_caller else ():
            self._read_result(node)
            for argument, name, _ in program.parameters(node) if isinstance(node, ast.Call) else ():
                if name in self._names:  # The caller gave it the container to fill.
                    self._alias(argument, self._names[name], None)
        scope, region = program.scope_of(end), program.region_of(end)
        self._read(each for each in inner_statements(scope) if each.lineno > region.last)
        if region.file in program.cells and not isinstance(scope, FUNCTIONS):
            for cell in program.cells[program.cells.index(region.file) + 1 :]:
                self._read(inner_statements(program.trees[cell]))

    def read_elsewhere(self, statement: ast.stmt, growing: set[ast.stmt]) -> None:
        """For code that a library calls, such as a server's handler, or that runs in another thread."""
        scope = self._program.scope_of(statement)
        if isinstance(scope, FUNCTIONS) and scope not in self.passed:
            self._enter([scope], is_work=True)
        elif statement not in growing:
            for loop in self._program.loops_around(statement)[:1]:
                self._read([] if growing.intersection(inner_statements(loop)) else [loop, *inner_statements(loop)])

    def read_implicit_methods(self) -> None:
        self._lines_that_ran = None  # They may run in a loader's workers.
        for name in CALLED_BY_LIBRARIES:
            self._enter([each for each in self._program.definitions.get(name, []) if each not in self.passed], True)

    def _enter(self, functions: Iterable[ast.AST], is_work: bool) -> None:
        was_in_work = self._is_in_work
        for function in functions:
            if (function, len(self._names)) not in self._entered:
                self._entered.add((function, len(self._names)))
                self._depth, self._is_in_work = self._depth + 1, was_in_work or is_work
                self._read(inner_statements(function))
                self._depth, self._is_in_work = self._depth - 1, was_in_work

    def _may_have_run(self, statement: ast.stmt) -> bool:
        """Code that reads much memory allocates, or takes time, so a branch with no sighting was not taken."""
        if self._lines_that_ran is None:
            return True
        inner: ast.AST = statement
        for outer in self._program.ancestors(statement):
            if isinstance(outer, ast.If):
                branch = outer.body if inner in outer.body else outer.orelse
                region = self._program.region_of(branch[0])._replace(last=branch[-1].end_lineno or 0)
                return any(map(region.has, self._lines_that_ran))
            inner = outer
        return True

    def _read(self, statements: Iterable[ast.stmt]) -> None:
        program = self._program
        for statement in filter(self._may_have_run, statements):
            self.has_later_code = True
            known = list(self._names)
            nodes = [node for node in own_expressions(statement) if not _is_stored(node)]
            for node in nodes:
                if (name := program.name_of(node)) in self._names:
                    self._read_container(node, self._names[name])
                elif self._key and isinstance(node, ast.Subscript) and getattr(node.slice, "value", 0) == self._key:
                    self._read_container(node, None)  # A dict that stages share has another name in each.
            self._note_work(statement, nodes)
            for node in nodes:
                called = filter(self._may_enter, program.functions_named(node))
                self._enter(called, is_work=bool(program.loops_around(statement)))
            for node in nodes:
                self._read_result(node)
            for name in known:
                if name in self._names and not self._depth and any(program.assignments(name, [statement])):
                    del self._names[name]

    def _note_work(self, statement: ast.stmt, nodes: list[ast.AST]) -> None:
        program = self._program
        read = {name for node in nodes if (name := program.name_of(node))}
        if read.isdisjoint(self._names) and read.isdisjoint(self._derived):
            return
        self._derived.update(program.name_of(node) for node in own_expressions(statement) if _is_stored(node))
        trains = any(_TRAINING.match(last_name(node.func)) for node in nodes if isinstance(node, ast.Call))
        self.feeds_work = self.feeds_work or trains or self._is_in_work or bool(program.loops_around(statement))

    def _may_enter(self, function: ast.AST) -> bool:
        """One that filled the container can read it all at every step, and still be what leaks."""
        return function not in self.passed or any(name.scope is function for name in list(self._names)[1:])

    def _read_result(self, node: ast.AST) -> None:
        for function in self._program.functions_named(node.func) if isinstance(node, ast.Call) else []:
            if function in self._returned:
                self._read_container(node, None, self._returned[function])

    def _read_container(self, node: ast.AST, key: str | None, position: int | None = None) -> None:
        """`node` gives the container, a dict that has it under `key`, or a tuple that has it at `position`."""
        parent = self._program.parents[node]
        match parent:
            case ast.Assign(targets=targets):
                for target in targets:
                    self._alias(target, key, position)
            case ast.AnnAssign(target=target):
                self._alias(target, key, position)
            case ast.Return():
                self._returned[self._program.scope_of(parent)] = position
            case ast.Tuple(elts=parts) if isinstance(self._program.parents[parent], ast.Return | ast.Assign):
                self._read_container(parent, key, parts.index(node))  # type: ignore[arg-type]
            case ast.Await() | ast.IfExp() if getattr(parent, "test", None) is not node:
                self._read_container(parent, key, position)
            case ast.Subscript(value=owner, slice=index) if owner is node:
                self._read_subscript(parent, index, key)
            case ast.Attribute(attr=method):
                self._read_method(parent, method)
            case ast.Call() | ast.keyword():
                self._read_argument(node, key)
            case ast.For() | ast.AsyncFor() | ast.comprehension():
                if not self._gives_keys(node):
                    self._read_entries(parent.target, parent)
            case ast.Compare() if self._gives_keys(node):
                pass
            case ast.If() | ast.IfExp() | ast.While() | ast.Assert() | ast.UnaryOp() | ast.BoolOp() | ast.Expr():
                pass
            case _:
                self.is_whole = True

    def _gives_keys(self, node: ast.AST) -> bool:
        """Going through a dict, or a sorted copy of it, reads none of its values."""
        return self._is_in_values and not any(last_name(each) in ("values", "items") for each in ast.walk(node))

    def _read_method(self, node: ast.Attribute, method: str) -> None:
        call = self._program.parents[node]
        loop = self._program.parents.get(call)
        pair = getattr(getattr(loop, "target", None), "elts", [])
        if (
            method == "items"
            and isinstance(loop, ast.For | ast.comprehension)
            and len(pair) == 2
            and self._is_in_values
        ):
            self._read_entries(pair[1], loop)
        elif _is_called(self._program, node) and method in ("copy", "values"):
            self._read_container(call, None)
        elif _is_called(self._program, node) and method in _TAKING_ONE:
            self._read_one(call)
        elif method not in _NOT_READING:
            self.is_whole = True

    def _read_one(self, node: ast.AST) -> None:
        """One entry at a time comes to all of them, if that is repeated."""
        repeaters = (*LOOPS, *COMPREHENSIONS, ast.Lambda)
        if self._is_in_work or any(isinstance(each, repeaters) for each in self._program.ancestors(node)):
            self._read_entry(node)

    def _alias(self, target: ast.AST, key: str | None, position: int | None) -> None:
        if isinstance(target, ast.Tuple | ast.List) and position is not None and position < len(target.elts):
            target = target.elts[position]
        if name := self._program.name_of(target.value if isinstance(target, ast.Subscript) else target):
            self._names.setdefault(name, key)
        else:
            self.is_whole = True

    def _read_subscript(self, node: ast.Subscript, index: ast.expr, key: str | None) -> None:
        if _is_stored(node):
            return
        if isinstance(index, ast.Constant) and isinstance(index.value, str):
            if key in (None, index.value):
                self._read_container(node, None)
        elif isinstance(index, ast.Slice):
            first = getattr(index.upper, "value", None) if isinstance(index.upper, ast.Constant) else None
            is_a_glance = isinstance(first, int) and first < self._least_entries
            skips_most = isinstance(index.step, ast.Constant) and index.step.value not in (1, 2)
            if not (is_a_glance or skips_most or _is_number(index.lower, negative=True)):
                self._read_container(node, None)
        elif not _is_number(index, negative=True) and not _is_number(index, negative=False):
            self._read_one(node)

    def _read_argument(self, node: ast.AST, key: str | None) -> None:
        program = self._program
        call = next(each for each in program.ancestors(node) if isinstance(each, ast.Call | ast.ClassDef))
        if not isinstance(call, ast.Call):
            return
        called, around = last_name(call.func), program.parents[call]
        names = [name for argument, name, _ in program.parameters(call) if argument is node]
        if names:
            self._names.update(dict.fromkeys(names, key))
        elif called in _CHOOSING or (called in _SAME_ENTRIES and self._gives_keys(node)):
            return
        elif called in _TAKING_ONE:
            self._read_one(call)
        elif called in _SAME_ENTRIES:
            self._read_container(call, key)
        elif called in ("enumerate", "zip") and isinstance(around, ast.For | ast.comprehension) and node in call.args:
            position = 1 if called == "enumerate" else call.args.index(node)
            targets = getattr(around.target, "elts", [])
            self._read_entries(targets[position] if position < len(targets) else around.target, around)
        elif called in ("append", "extend") and isinstance(call.func, ast.Attribute) and len(call.args) == 1:
            self._alias(call.func.value, None, None)
        else:
            self.is_whole = self.is_whole or called not in _NOT_READING

    def _read_entries(self, target: ast.AST, binding: ast.AST) -> None:
        """`target` gets one entry after another."""
        program = self._program
        if isinstance(binding, ast.comprehension):
            block = program.parents[binding]
        else:
            block = binding if isinstance(binding, LOOPS) else program.scope_of(binding)
        reads = [node for node in ast.walk(block) if isinstance(node, ast.Name) and not _is_stored(node)]
        if isinstance(target, ast.Name):
            own = [node for node in reads if node.id == target.id]
            self.is_whole = self.is_whole or not (own or target.id.startswith("_"))  # It still goes through them all.
            for node in own:
                self._read_entry(node)
            return
        for position, part in enumerate(getattr(target, "elts", [])):
            names = {node.id for node in ast.walk(part) if isinstance(node, ast.Name)}
            if any(node.id in names for node in reads):
                self.fields.add(str(position))

    def _read_entry(self, node: ast.AST) -> None:
        program, parent = self._program, self._program.parents[node]
        match parent:
            case ast.Subscript(value=owner, slice=ast.Constant(value=field)) if owner is node:
                self.fields.add(str(field))
            case ast.Attribute(attr=field) if field in _NOT_READING:
                pass
            case ast.Attribute(attr=method) if _is_called(program, parent) and method not in program.definitions:
                self.calls_methods = True
            case ast.FormattedValue():
                self.fields.add(AS_TEXT)
            case ast.Call():
                self._read_given_entry(node, parent)
            case ast.Attribute(attr=field) if not _is_called(program, parent) and field not in program.definitions:
                self.fields.add(field)
            case ast.Assign(targets=[ast.Name() | ast.Tuple() as target]) if last_name(target) != last_name(node):
                if (parent, -1) not in self._entered:
                    self._entered.add((parent, -1))
                    self._read_entries(target, parent)
            case _:
                self.is_whole = True

    def _read_given_entry(self, node: ast.AST, call: ast.Call) -> None:
        called = last_name(call.func)
        parameters = [(name, function) for given, name, function in self._program.parameters(call) if given is node]
        for name, function in parameters:
            if (function, -1) not in self._entered:
                self._entered.add((function, -1))
                self._read_entries(ast.Name(name.text), function.body[0])
        if called in _PRINTING:
            self.fields.add(AS_TEXT)
        elif not parameters and (called not in _NOT_READING or called in ADDING):
            self.is_whole = True


def _is_called(program: Program, node: ast.AST) -> bool:
    return getattr(program.parents[node], "func", None) is node


def _is_stored(node: ast.AST) -> bool:
    return isinstance(getattr(node, "ctx", None), ast.Store | ast.Del)


def _is_number(node: ast.AST | None, negative: bool) -> bool:
    if negative:
        return (
            isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub) and isinstance(node.operand, ast.Constant)
        )
    return isinstance(node, ast.Constant)
