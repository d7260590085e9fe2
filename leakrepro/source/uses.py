"""Does the code that runs after a growth use all of the container that grew?"""

import ast
import bisect
import contextlib
import re
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from leakrepro.source.containers import ADDING, Effect, methods_that
from leakrepro.source.keepers import Keeper, is_mapping
from leakrepro.source.program import CALLED_BY_LIBRARIES, Call, Line, Name, Program
from leakrepro.source.syntax import COMPREHENSIONS, FUNCTIONS, LOOPS, inner_statements, last_name, own_expressions

# These functions, methods and attributes do not read what a container holds.
_NOT_READING = {
    "len", "bool", "id", "type", "isinstance", "getsizeof", "maxlen", "qsize", "empty", "keys", "shape", "size",
    "dtype", "nbytes", "ndim", *ADDING, *methods_that(Effect.REORDERS, Effect.EMPTIES),
}  # fmt: skip
_SAME_ENTRIES = {"list", "tuple", "iter", "reversed", "sorted", "tqdm", "copy"}
_CHOOSING = {"min", "max", "nlargest", "nsmallest", "next"}  # These keep a few entries, and drop the rest.
_TAKING_ONE = {"choice", *methods_that(Effect.TAKES)}
_PRINTING = {"str", "repr", "print", "format"}
AS_TEXT = "__str__"  # In `Use.fields`, this means that entries are printed.
_FEWEST_ENTRIES = 33  # A shorter slice is only what a program prints or plots.
_TRAINING = re.compile(r"fit|train")


class Use(NamedTuple):
    """How later code reads a container."""

    fields: frozenset[str] | None  # the only fields of each entry that are read; None if whole entries are
    feeds_work: bool  # A loop or training reads the container, or something that was made from it.
    is_by_method: bool = False  # Only a library's method is called on each entry, and that may read little of it.

    def may_read(self, field: str) -> bool:
        """A named tuple's field has a name and a position, so a read by one cannot rule out the other."""
        if self.fields is None or field in self.fields:
            return True
        return any(name.isdecimal() != field.isdecimal() for name in self.fields - {AS_TEXT})


class Seen(NamedTuple):
    """What was measured of the container, and of the code."""

    later: Collection[Line] = ()  # lines that ran after the growth
    ever: Collection[Line] | None = None  # If it is given, a branch counts only if it has one of these lines.
    length: int = 0
    grew_in_training: bool = False


def use_of(program: Program, keeper: Keeper, stack: Sequence[Call], seen: Seen | None = None) -> Use | None:
    """None if no later code reads the container's entries. `stack` is the one that allocated the growth."""
    seen = seen or Seen()
    reader = _Reader(program, keeper, seen)
    statements = [found[-1] for call in stack if (found := program.statements_at(call.line))]
    first, ends = _first_frame_after(program, keeper, stack, statements)
    growing = set(program.with_callees(ends[first])) if first < len(statements) else set()
    reader.ran_during_growth = {program.scope_of(statement) for statement in (*statements, *growing)}
    if seen.grew_in_training:
        reader.ran_during_growth.update(_methods_beside_callbacks(program, stack))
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


def _methods_beside_callbacks(program: Program, stack: Sequence[Call]) -> list[ast.AST]:
    """A trainer that calls a dataset's `on_epoch_end` is also calling its `__getitem__`, as it grows and not later."""
    callbacks = (statement for call in stack if call.is_callback for statement in program.statements_at(call.line))
    owners = (program.parents.get(program.scope_of(statement)) for statement in callbacks)
    classes = {owner for owner in owners if isinstance(owner, ast.ClassDef)}
    methods = (method for name in CALLED_BY_LIBRARIES for method in program.definitions.get(name, []))
    return [method for method in methods if program.parents[method] in classes]


def _first_frame_after(
    program: Program, keeper: Keeper, stack: Sequence[Call], statements: list[ast.stmt]
) -> tuple[int, list[ast.stmt]]:
    """The depth of the innermost frame that goes on after the growth, and the statement that each goes on from.

    Code inside the loop that fills a container does not come after its growth, so that whole loop is skipped.
    """
    ends, first = list(statements), 0
    for depth, statement in enumerate(statements):
        filling = [loop for loop in program.loops_around(statement) if not _makes(program, keeper, loop)]
        if filling:
            ends[depth], first = filling[0], depth
        elif program.repeater([Call(program.line_of(statement))]) is statement:
            first = depth
    repeater = program.repeater(stack)
    for depth, statement in enumerate(statements):
        if repeater is statement:
            first = max(first, depth)
        elif repeater is program.scope_of(statement) and not _makes(program, keeper, repeater):
            first = max(first, depth + 1)
    return first, ends


def _makes(program: Program, keeper: Keeper, block: ast.stmt) -> bool:
    """Whether the block makes the container anew."""
    return bool(program.assignments(keeper.name, program.with_callees(block)))


class _Reader:
    """Goes through later code, follows the container from name to name, and notes how much of it is read."""

    def __init__(self, program: Program, keeper: Keeper, seen: Seen) -> None:
        self._program, self._key = program, keeper.key
        self._lines_that_ran = None if seen.ever is None else sorted(seen.ever)
        # A long slice such as rows[:800] is how a training set is split off, so it counts as the whole.
        self._least_entries = seen.length // 2 or _FEWEST_ENTRIES
        self._is_in_values = keeper.is_value and is_mapping(program, keeper)
        self._is_in_work = False  # The function that is being read was called by a loop or a library.
        # The names that mean the container. One with a key means a dict that has the container under that key.
        self._names: dict[Name, str | None] = {keeper.name: keeper.key}
        self._derived: set[Name | None] = set()  # variables that were made from the container
        self._returned: dict[ast.AST, int | None] = {}  # the functions that return it, and where in their tuple
        # A function is read again once the container has more names, so each is noted with their number.
        self._entered: set[tuple[ast.AST, int]] = set()
        self._followed: set[tuple[str, int, bool]] = set()
        self._given_an_entry: set[ast.AST] = set()  # the functions that an entry has been followed into
        self._entry_variables: set[tuple[str, ast.AST]] = set()  # those that have been read, each with its block
        self._call_depth = 0
        self.ran_during_growth: set[ast.AST] = set()  # scopes
        self.fields: set[str] = set()
        self.is_whole = self.calls_methods = self.feeds_work = self.has_later_code = False

    def go_on_after(self, end: ast.stmt, statement: ast.stmt, is_caller: bool) -> None:
        """Read what one frame runs after `end`. During the growth the frame was at `statement`."""
        program = self._program
        if is_caller:
            self._return_to(statement)
        scope, region = program.scope_of(end), program.region_of(end)
        self._read(later for later in inner_statements(scope) if later.lineno > region.last)
        if region.file in program.cells and not isinstance(scope, FUNCTIONS):
            for cell in program.cells[program.cells.index(region.file) + 1 :]:
                self._read(inner_statements(program.trees[cell]))

    def _return_to(self, statement: ast.stmt) -> None:
        """Find the names that the container has in a caller."""
        for node in own_expressions(statement):
            if not isinstance(node, ast.Call):
                continue
            self._read_result(node)
            for argument, name, _ in self._program.parameters(node):
                if name in self._names:  # The caller gave it the container to fill.
                    self._alias(argument, self._names[name], None)

    def read_elsewhere(self, statement: ast.stmt, growing: set[ast.stmt]) -> None:
        """Read code that a library calls, such as a server's handler, or that runs in another thread."""
        scope = self._program.scope_of(statement)
        if isinstance(scope, FUNCTIONS) and scope not in self.ran_during_growth:
            self._enter([scope], is_work=True)
        elif statement not in growing:
            for loop in self._program.loops_around(statement)[:1]:
                body = list(inner_statements(loop))
                if growing.isdisjoint(body):
                    self._read([loop, *body])

    def read_implicit_methods(self) -> None:
        """Read methods such as `__getitem__`, which only a library calls."""
        self._lines_that_ran = None  # They may run in a loader's workers, where their lines are not seen.
        for name in CALLED_BY_LIBRARIES:
            methods = self._program.definitions.get(name, [])
            self._enter([method for method in methods if method not in self.ran_during_growth], is_work=True)

    def _enter_named(self, node: ast.AST, is_work: bool) -> None:
        """Many classes can have a method of one name, so each name is followed once and not at each of its calls."""
        visit = last_name(node), len(self._names), self._is_in_work or is_work
        if visit not in self._followed:
            self._followed.add(visit)
            self._enter(filter(self._may_enter, self._program.functions_named(node)), is_work)

    def _enter(self, functions: Iterable[ast.AST], is_work: bool) -> None:
        was_in_work = self._is_in_work
        for function in functions:
            if (function, len(self._names)) in self._entered:
                continue
            self._entered.add((function, len(self._names)))
            self._call_depth += 1
            self._is_in_work = was_in_work or is_work
            try:
                self._read(inner_statements(function))
            finally:
                self._call_depth -= 1
                self._is_in_work = was_in_work

    def _may_have_run(self, statement: ast.stmt) -> bool:
        """Code that reads much memory allocates, or takes time, so a branch with no sighting was not taken."""
        if self._lines_that_ran is None:
            return True
        outer = next((node for node in self._program.ancestors(statement) if isinstance(node, ast.If)), None)
        if outer is None:
            return True
        is_else = bool(outer.orelse) and statement.lineno >= outer.orelse[0].lineno
        branch = outer.orelse if is_else else outer.body
        region = self._program.region_of(branch[0])._replace(last=branch[-1].end_lineno or 0)
        first_seen = bisect.bisect_left(self._lines_that_ran, (region.file, region.first))
        return first_seen < len(self._lines_that_ran) and region.has(self._lines_that_ran[first_seen])

    def _read(self, statements: Iterable[ast.stmt]) -> None:
        for statement in filter(self._may_have_run, statements):
            self.has_later_code = True
            with contextlib.suppress(RecursionError):  # Code that is hundreds of calls or levels deep is skipped.
                self._read_statement(statement)

    def _read_statement(self, statement: ast.stmt) -> None:
        program = self._program
        reassigned = [name for name in program.names_started_by(statement) if name and name in self._names]
        nodes = [node for node in own_expressions(statement) if not _is_stored(node)]
        for node in nodes:
            if (name := program.name_of(node)) in self._names:
                self._read_container(node, self._names[name])
            elif self._key and isinstance(node, ast.Subscript) and getattr(node.slice, "value", 0) == self._key:
                self._read_container(node, None)  # Stages that share a dict may each have another name for it.
        self._note_work(statement, nodes)
        for node in nodes:
            if last_name(node) in program.definitions:
                self._enter_named(node, is_work=bool(program.loops_around(statement)))
        for node in nodes:
            self._read_result(node)
        if self._call_depth == 0:
            for name in reassigned:  # The name means something else from here on.
                self._names.pop(name, None)

    def _note_work(self, statement: ast.stmt, nodes: list[ast.AST]) -> None:
        """Note whether a loop or training reads the container, or something that was made from it."""
        program = self._program
        read = {name for node in nodes if (name := program.name_of(node))}
        if self._names.keys().isdisjoint(read) and read.isdisjoint(self._derived):
            return
        self._derived.update(program.name_of(node) for node in own_expressions(statement) if _is_stored(node))
        trains = any(_TRAINING.match(last_name(node.func)) for node in nodes if isinstance(node, ast.Call))
        if trains or self._is_in_work or program.loops_around(statement):
            self.feeds_work = True

    def _may_enter(self, function: ast.AST) -> bool:
        """A function that filled the container can read all of it at every step, and still be what leaks.

        So such a function counts only if later code has given it the container under another name.
        """
        if function not in self.ran_during_growth:
            return True
        aliases = list(self._names)[1:]
        return any(alias.scope is function for alias in aliases)

    def _read_result(self, node: ast.AST) -> None:
        """Follow the container out of a call that returns it."""
        if not isinstance(node, ast.Call) or not self._returned:
            return
        for function in self._program.functions_named(node.func):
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
        return self._is_in_values and not any(last_name(part) in ("values", "items") for part in ast.walk(node))

    def _read_method(self, node: ast.Attribute, method: str) -> None:
        call = self._program.parents[node]
        loop = self._program.parents.get(call)
        pair = getattr(getattr(loop, "target", None), "elts", [])
        loops_over_items = method == "items" and len(pair) == 2
        if loops_over_items and self._is_in_values and isinstance(loop, ast.For | ast.comprehension):
            self._read_entries(pair[1], loop)
        elif self._program.is_called(node) and method in ("copy", "values"):
            self._read_container(call, None)
        elif self._program.is_called(node) and method in _TAKING_ONE:
            self._read_one(call)
        elif method not in _NOT_READING:
            self.is_whole = True

    def _read_one(self, node: ast.AST) -> None:
        """`node` gives one entry. That counts as reading all of them only if it is repeated."""
        repeaters = (*LOOPS, *COMPREHENSIONS, ast.Lambda)
        if self._is_in_work or any(isinstance(outer, repeaters) for outer in self._program.ancestors(node)):
            self._read_entry(node)

    def _alias(self, target: ast.AST, key: str | None, position: int | None) -> None:
        """Note that `target` means the container too."""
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
            stop = index.upper.value if isinstance(index.upper, ast.Constant) else None
            is_short = isinstance(stop, int) and stop < self._least_entries
            skips_most = isinstance(index.step, ast.Constant) and index.step.value not in (1, 2)
            is_tail = _is_negative_number(index.lower)
            if not (is_short or skips_most or is_tail):
                self._read_container(node, None)
        elif not isinstance(index, ast.Constant) and not _is_negative_number(index):
            self._read_one(node)

    def _read_argument(self, node: ast.AST, key: str | None) -> None:
        program = self._program
        call = next(outer for outer in program.ancestors(node) if isinstance(outer, ast.Call | ast.ClassDef))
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
            # Another list now has it.
            self._alias(call.func.value, None, None)
        elif called not in _NOT_READING:
            self.is_whole = True

    def _read_entries(self, target: ast.AST, binding: ast.AST) -> None:
        """`target` gets one entry after another."""
        program = self._program
        if isinstance(binding, ast.comprehension):
            block = program.parents[binding]
        else:
            block = binding if isinstance(binding, LOOPS) else program.scope_of(binding)
        if isinstance(target, ast.Name):
            self._read_variable(target.id, block)
            return
        reads = program.reads_in(block)
        for position, part in enumerate(getattr(target, "elts", [])):
            if any(node.id in reads for node in ast.walk(part) if isinstance(node, ast.Name)):
                self.fields.add(str(position))

    def _read_variable(self, variable: str, block: ast.AST) -> None:
        """Inside the block, the variable is one entry after another."""
        if (variable, block) in self._entry_variables:
            return
        self._entry_variables.add((variable, block))
        reads = self._program.reads_in(block).get(variable, [])
        if not reads and not variable.startswith("_"):
            self.is_whole = True  # The loop ignores its variable, but it still goes through every entry.
        for node in reads:
            self._read_entry(node)

    def _read_entry(self, node: ast.AST) -> None:
        """`node` gives each entry in turn. Note which of its fields are read."""
        program, parent = self._program, self._program.parents[node]
        match parent:
            case ast.Subscript(value=owner, slice=ast.Constant(value=field)) if owner is node:
                self.fields.add(str(field))
            case ast.Attribute(attr=field) if field in _NOT_READING:
                pass
            case ast.Attribute(attr=method) if program.is_called(parent) and method not in program.definitions:
                self.calls_methods = True
            case ast.FormattedValue():
                self.fields.add(AS_TEXT)
            case ast.Call():
                self._read_given_entry(node, parent)
            case ast.Attribute(attr=field) if not program.is_called(parent) and field not in program.definitions:
                self.fields.add(field)
            case ast.Assign(targets=[ast.Name() | ast.Tuple() as target]) if last_name(target) != last_name(node):
                self._read_entries(target, parent)
            case _:
                self.is_whole = True

    def _read_given_entry(self, node: ast.AST, call: ast.Call) -> None:
        """`node` gives each entry in turn, and is an argument of `call`."""
        called = last_name(call.func)
        parameters = [(name, function) for given, name, function in self._program.parameters(call) if given is node]
        for name, function in parameters:
            if function not in self._given_an_entry:
                self._given_an_entry.add(function)
                self._read_entries(ast.Name(name.text), function.body[0])
        if called in _PRINTING:
            self.fields.add(AS_TEXT)
        elif not parameters and (called not in _NOT_READING or called in ADDING):
            self.is_whole = True


def _is_stored(node: ast.AST) -> bool:
    return isinstance(getattr(node, "ctx", None), ast.Store | ast.Del)


def _is_negative_number(node: ast.AST | None) -> bool:
    return isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub) and isinstance(node.operand, ast.Constant)
