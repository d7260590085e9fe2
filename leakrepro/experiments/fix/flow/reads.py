"""Find all that the user's code does with a container and its parts, under any name and on any branch."""

import ast
import enum
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from leakrepro.experiments.fix.case import Case
from leakrepro.experiments.fix.flow.code import Binding, Code, code_of, is_stored
from leakrepro.experiments.fix.flow.rewrite import listed
from leakrepro.experiments.fix.flow.stores import (
    ANY,
    Steps,
    Store,
    Way,
    holder_stores,
    is_empty,
    root_of,
    step_of,
    stores_in,
    stores_to,
)
from leakrepro.experiments.fix.flow.values import fields_of
from leakrepro.source.syntax import FUNCTIONS, Function, called_name, last_name, strings_in

_SAME_ENTRIES = {"list", "tuple", "reversed", "tqdm", "deque", "iter"}
_REFLECTING = {"vars", "asdict", "astuple", "dump", "dumps", "save", "print", "repr", "str"}
_LITERALS = (ast.List, ast.ListComp, ast.Dict, ast.DictComp)
_DEEPEST = 8  # A loop that walks a chain would make paths without end.


class How(enum.Enum):
    ADDS = enum.auto()
    CLEARS = enum.auto()
    TESTS = enum.auto()  # whether it is empty
    COUNTS = enum.auto()  # its length
    SEARCHES = enum.auto()  # a dict's keys
    PICKS = enum.auto()  # an entry, a slice or an attribute, whose own uses follow
    ITERATES = enum.auto()
    WHOLE = enum.auto()  # anything else, which may read all that it has


class Use(NamedTuple):
    node: ast.expr  # It gives the container, or the part of it at `steps`.
    steps: Steps
    how: How
    is_slice: bool = False  # The node gives only some of its entries.
    is_wrapped: bool = False  # The node gives something else that has it, such as a dict.

    @property
    def is_direct(self) -> bool:
        return not (self.is_slice or self.is_wrapped)


class Container:
    """The list, dict or other object that a store adds to."""

    def __init__(self, code: Code, store: Store) -> None:
        self.code, self.store = code, store
        self.steps: Steps = ()  # It may be a part of another, as `history["loss"]` is.
        self.starts: list[ast.expr] = []  # the expressions that make the outermost one
        self._find_starts(store.target, (), set())
        is_list = any(isinstance(start, ast.List | ast.ListComp | ast.BinOp) for start in self.starts)
        self.is_dict = store.way is Way.SETS and not is_list
        reader = _Reader(code)
        for start in self.starts:
            reader.follow(start, _At())
        self.all_uses = reader.uses
        self.uses = [use for use in self.all_uses if len(use.steps) == len(self.steps) and self._is_on_way(use)]
        self.stores = [
            found
            for use in self.uses
            if use.how is How.ADDS
            for found in stores_in(code, code.statement_of(use.node))
            if found.target is use.node and not found.is_in_lambda
        ]
        self.readers = [use for use in self.uses if use.how not in (How.ADDS, How.CLEARS) and not use.is_slice]
        outer = (use for use in self.all_uses if len(use.steps) < len(self.steps) and self._is_on_way(use))
        # Code out of sight may have it if it came from there, or if what has it goes there.
        self.is_private = (
            store in self.stores
            and len(self.stores) == sum(use.how is How.ADDS for use in self.uses)
            and all(is_empty(start) or (isinstance(start, _LITERALS) and not self.steps) for start in self.starts)
            and not any(use.how is How.WHOLE for use in outer)
            and all(use.is_direct for use in self.uses if use.how is How.ADDS)
        )

    def _find_starts(self, node: ast.expr, steps: Steps, seen: set[ast.expr]) -> None:
        root, own = root_of(node)
        seen.add(root)
        self.steps = max(self.steps, (*own, *steps), key=len)
        for origin in self.code.origins(root):
            if root_of(origin)[1]:
                if root_of(origin)[0] not in seen:
                    self._find_starts(origin, (*own, *steps), seen)
            elif not (isinstance(origin, ast.Constant) and origin.value is None):
                self.starts.append(origin)

    def _is_on_way(self, use: Use) -> bool:
        return may_match(use.steps, self.steps)

    @property
    def starts_empty(self) -> bool:
        """Whether all its entries come from its stores."""
        parts = list(self.starts)
        for _ in self.steps:
            parts = [value for part in parts for _, value in fields_of(self.code, part)]
        return all(is_empty(part) and not (fields_of(self.code, part) or isinstance(part, ast.BinOp)) for part in parts)

    @property
    def label(self) -> str:
        return listed(self.code, [store.target for store in self.stores])

    def uses_under(self, *steps: str) -> list[Use]:
        """The uses that read that part of an entry: those of it or its own parts, and of the whole of what has it."""
        path = (*self.steps, ANY, *steps)
        found = (use for use in self.all_uses if may_match(use.steps, path))
        return [use for use in found if use.how is How.WHOLE or len(use.steps) >= len(path)]


def containers_of(case: Case) -> list[Container]:
    """The holder, if the user's code adds to it and all its uses can be seen. One for each key, if it has several."""
    found: list[Container] = []
    for store in holder_stores(case):
        if store.adds and not any(store in container.stores for container in found):
            found.append(Container(code_of(case), store))
    return [container for container in found if container.is_private]


def may_match(first: Steps, second: Steps) -> bool:
    """Whether one path may lead through the other. A named tuple's field has both a name and a position."""
    pairs = zip(first, second, strict=False)
    return all(one == other or ANY in (one, other) or one.isdecimal() != other.isdecimal() for one, other in pairs)


def uses_of(code: Code, node: ast.expr) -> list[Use]:
    """All that is done with the value of the expression."""
    reader = _Reader(code)
    reader.follow(node, _At())
    return reader.uses


def is_reflected(code: Code, binding: Binding) -> bool:
    """Whether code may read a variable or an attribute without naming it, as getattr() and pickle do."""
    name = code.name_of(binding)
    word = name.text.lstrip(".") if name else ""
    if re.search(rf"\b{word}\b", code.unparsed):
        return True
    if not (name and name.text.startswith(".")):
        return any(isinstance(call.func, ast.Name) and call.func.id in ("globals", "locals") for call in code.calls)
    owner = code.class_of(binding)

    def is_instance(node: ast.expr) -> bool:
        made = owner and owner.name in map(called_name, code.origins(node))
        return bool(made) or (last_name(node) == "self" and code.class_of(node) is owner)

    shows_fields = bool(owner and (owner.decorator_list or "NamedTuple" in map(last_name, owner.bases)))
    for call in code.calls:
        called = called_name(call)
        if called in ("getattr", "attrgetter") and word in strings_in(call):
            return True
        is_any = called == "getattr" and not all(isinstance(name, ast.Constant) for name in call.args[1:2])
        is_dump = called in _REFLECTING and (shows_fields or called not in ("print", "repr", "str"))
        given = (part for argument in call.args[:1] for part in getattr(argument, "values", [argument]))
        if (is_any or is_dump) and any(is_instance(part) for part in given if isinstance(part, ast.expr)):
            return True
    attributes = (node for node in code.nodes if isinstance(node, ast.Attribute) and node.attr == "__dict__")
    return any(is_instance(attribute.value) for attribute in attributes)


class _At(NamedTuple):
    """What an expression gives: the part of the container at `steps`, under the keys `inside` of something else."""

    steps: Steps = ()
    inside: Steps = ()
    is_slice: bool = False

    def down(self, step: str) -> "_At | None":
        if not self.inside:
            return _At((*self.steps, step))
        return self._replace(inside=self.inside[1:]) if may_match(self.inside[:1], (step,)) else None

    def within(self, *steps: str) -> "_At":
        return self._replace(inside=(*steps, *self.inside))

    @property
    def copied(self) -> "_At":
        return self if self.inside else self._replace(is_slice=True)


class _Reader:
    def __init__(self, code: Code) -> None:
        self._code = code
        self._seen: set[tuple[ast.expr, _At]] = set()
        self.uses: list[Use] = []

    def _note(self, node: ast.expr, at: _At, how: How) -> None:
        if how is How.WHOLE or not at.inside:
            self.uses.append(Use(node, at.steps, how, at.is_slice, bool(at.inside)))

    def follow(self, node: ast.expr, at: _At | None) -> None:
        if at is None or (node, at) in self._seen:
            return
        self._seen.add((node, at))
        if len(at.steps) + len(at.inside) > _DEEPEST or not self._follow_into(self._code.parents[node], node, at):
            self._note(node, at, How.WHOLE)

    def _follow_into(self, parent: ast.AST, node: ast.expr, at: _At) -> bool:
        """Follow the value into the node around it. False if what that does with it is not known."""
        match parent:
            case ast.Expr() | ast.Compare(ops=[ast.Is() | ast.IsNot()]):
                pass
            case ast.Assign(targets=targets):
                return self._bind_all(targets, node, at)
            case ast.AnnAssign(target=target):
                return self._bind(target, node, at)
            case ast.NamedExpr(target=target):
                self.follow(parent, at)
                return self._bind(target, node, at)
            case ast.arguments():
                pairs = (one for one in ast.walk(parent) if isinstance(one, ast.arg))
                return all(self._bind(one, node, at) for one in pairs if node in (self._code.assigned(one) or []))
            case ast.AugAssign(target=target, op=ast.Add()) if target is node:
                self._note(node, at, How.ADDS)
            case ast.Return():
                return self._follow_result(self._code.function_of(parent), at)
            case ast.Subscript(value=owner) if owner is node:
                self._follow_index(parent, node, at)
            case ast.Attribute():
                return self._follow_attribute(parent, node, at)
            case ast.For(target=target) | ast.comprehension(target=target) if parent.iter is node:
                self._note(node, at, How.ITERATES)
                return self._bind(target, node, at.down(ANY))
            case ast.If() | ast.While() | ast.Assert() | ast.comprehension() | ast.UnaryOp(op=ast.Not()):
                self._note(node, at, How.TESTS)
            case ast.IfExp(test=test) if test is node:
                self._note(node, at, How.TESTS)
            case ast.BoolOp() | ast.IfExp() | ast.Await():
                if isinstance(parent, ast.BoolOp):
                    self._note(node, at, How.TESTS)
                self.follow(parent, at)
            case ast.Compare(ops=[ast.In() | ast.NotIn()], comparators=[last]) if last is node and self._is_dict(node):
                self._note(node, at, How.SEARCHES)
            case ast.Tuple(elts=parts) | ast.List(elts=parts):
                is_shifted = any(isinstance(part, ast.Starred) for part in parts)
                self.follow(parent, at.within(ANY if is_shifted else str(parts.index(node))))
            case ast.Dict(keys=keys, values=values) if node in values and keys[values.index(node)]:
                self.follow(parent, at.within(step_of(keys[values.index(node)])))
            case ast.ListComp() | ast.GeneratorExp():
                self.follow(parent, at.within(ANY))
            case ast.Call(func=func) if func is not node:
                return self._follow_call(parent, node, at)
            case ast.keyword():
                call = self._code.parents[parent]
                return isinstance(call, ast.Call) and self._follow_argument(call, node, at)
            case _:
                return False
        return True

    def _is_dict(self, node: ast.expr) -> bool:
        makers = (origin.func if isinstance(origin, ast.Call) else origin for origin in self._code.origins(node))
        return all(isinstance(one, ast.Dict) or re.search("dict|field", last_name(one).lower()) for one in makers)

    def _bind(self, target: Binding, node: ast.expr, at: _At | None) -> bool:
        if at is None:
            return True
        if isinstance(target, ast.Tuple | ast.List):
            if any(isinstance(part, ast.Starred) for part in target.elts):
                return False
            if isinstance(self._code.parents[target], ast.Assign):
                self._note(node, at, How.ITERATES)
            return all(self._bind(part, node, at.down(str(number))) for number, part in enumerate(target.elts))
        if isinstance(target, ast.Subscript):
            return False
        for load in self._code.readers(target):
            self.follow(load, at)
        return not is_reflected(self._code, target)

    def _follow_result(self, function: Function | None, at: _At) -> bool:
        """A library gets the result too, if the function is one that it calls or that is handed to it."""
        if function is None:
            return False
        code = self._code
        callers: Sequence[ast.expr] = code.callers(function)
        named = [node for node in code.nodes if last_name(node) == function.name and not code.is_called(node)]
        if "property" in map(called_name, function.decorator_list):
            callers, named = [node for node in named if isinstance(node, ast.Attribute)], []
        for call in callers:
            self.follow(call, at)
        owner = code.parents[function]
        may_override = isinstance(owner, ast.ClassDef) and function.name in ("state_dict", "forward", "compute")
        return bool(callers) and not named and not may_override and not function.name.startswith("__")

    def _follow_index(self, parent: ast.Subscript, node: ast.expr, at: _At) -> None:
        is_slice = isinstance(parent.slice, ast.Slice)
        if is_stored(parent) and not isinstance(self._code.parents[parent], ast.AugAssign):
            self._note(node, at, How.PICKS if is_slice else How.ADDS)
        elif isinstance(parent.ctx, ast.Del):
            self._note(node, at, How.CLEARS if ast.unparse(parent.slice) == ":" else How.PICKS)
        else:
            self._note(node, at, How.PICKS)
            self.follow(parent, at.copied if is_slice else at.down(step_of(parent.slice)))

    def _follow_attribute(self, parent: ast.Attribute, node: ast.expr, at: _At) -> bool:
        code, call = self._code, self._code.parents[parent]
        methods = [one for one in code.functions_named(parent) if isinstance(code.parents[one], ast.ClassDef)]
        if methods and (at.steps or at.inside):  # An entry may be an object of the user's.
            if not self._bind_all([one.args.args[0] for one in methods if one.args.args], node, at):
                return False
            if not hasattr(list, parent.attr) and not hasattr(dict, parent.attr):
                return True
        if not (isinstance(call, ast.Call) and call.func is parent):
            self._note(node, at, How.PICKS)
            if isinstance(parent.ctx, ast.Load) or isinstance(call, ast.AugAssign):
                self.follow(parent, at.down(parent.attr))
            return not parent.attr.startswith("__")
        match parent.attr:
            case "append" | "appendleft" | "extend" | "add" | "insert" | "update" | "put" | "put_nowait":
                self._note(node, at, How.ADDS)
            case "setdefault" if isinstance(code.parents[call], ast.Expr):
                self._note(node, at, How.ADDS)
            case "clear":
                self._note(node, at, How.CLEARS)
            case "get" | "pop" | "popleft" | "setdefault":
                self._note(node, at, How.PICKS)
                self.follow(call, at.down(step_of(call.args[0]) if call.args else ANY))
            case "keys":
                self._note(node, at, How.SEARCHES)
            case "values" | "items":
                self._note(node, at, How.ITERATES)
                entry = at.down(ANY)
                self.follow(call, entry and (entry.within(ANY) if parent.attr == "values" else entry.within(ANY, "1")))
            case "sort":
                self._note(node, at, How.ITERATES)
                return self._follow_key(call, node, at)
            case _:
                return False
        return True

    def _follow_call(self, call: ast.Call, node: ast.expr, at: _At) -> bool:
        called, entry = called_name(call), at.down(ANY)
        if self._code.callees(call) or not (isinstance(call.func, ast.Name) or self._code.dotted(call.func)):
            return self._follow_argument(call, node, at)
        if called in ("len", "bool"):
            self._note(node, at, How.COUNTS if called == "len" else How.TESTS)
            return True
        if self._code.dotted(call.func) == "pandas.DataFrame" and (columns := self._columns_read(call)) is not None:
            self._note(node, at, How.ITERATES)
            for part in (entry and entry.down(column) for column in columns):
                if part:
                    self.uses.append(Use(node, part.steps, How.WHOLE, is_wrapped=True))
            return True
        if called in _SAME_ENTRIES or (called in ("sorted", "nlargest", "nsmallest") and call.keywords):
            result = entry and entry.within(ANY)
        elif called in ("enumerate", "zip"):
            result = entry and entry.within(ANY, str(call.args.index(node) + (called == "enumerate")))
        elif called in ("max", "min") and len(call.args) == 1 and call.keywords:
            result = entry
        else:
            return self._follow_argument(call, node, at)
        self._note(node, at, How.ITERATES)
        self.follow(call, result)
        return called in (*_SAME_ENTRIES, "enumerate", "zip") or self._follow_key(call, node, at)

    def _columns_read(self, table: ast.Call) -> list[str] | None:
        """The columns that are read of a table made from dicts, if each use of it names some or only counts it."""
        code = self._code
        rows = table.args[0] if len(table.args) == 1 and not table.keywords else None
        stores = stores_to(code, code.name_of(rows)) if rows else []
        entries = [origin for store in stores if store.adds for origin in code.origins(store.value)]
        if not entries or not all(isinstance(entry, ast.Dict) for entry in entries):
            return None
        parent = code.parents[table]
        loads: list[ast.expr] = [table]
        if isinstance(parent, ast.Assign) and len(parent.targets) == 1 and isinstance(parent.targets[0], ast.Name):
            loads = code.readers(parent.targets[0])
        columns: list[str] = []
        for load in loads:
            match code.parents[load]:
                case ast.Subscript(slice=key) if all(
                    isinstance(one, ast.Constant) for one in getattr(key, "elts", [key])
                ):
                    columns += strings_in(key)
                case ast.Call(func=ast.Name(id="len")):
                    pass
                case _:
                    return None
        return columns

    def _follow_key(self, call: ast.Call, node: ast.expr, at: _At) -> bool:
        """Follow each entry into the function that it is sorted by."""
        match next((word.value for word in call.keywords if word.arg == "key"), None):
            case ast.Lambda(args=ast.arguments(args=[parameter])):
                return self._bind(parameter, node, at.down(ANY))
        return False

    def _follow_argument(self, call: ast.Call, node: ast.expr, at: _At) -> bool:
        functions: Sequence[Function] = self._code.callees(call)
        given = [
            [parameter for parameter, value in self._code.arguments(call, function).items() if value is node]
            for function in functions
        ]
        # A library's object may have a method of the same name as one of the user's.
        if isinstance(call.func, ast.Attribute) and not self._code.dotted(call.func):
            owners = self._code.origins(call.func.value)
            if not all(last_name(one) == "self" or called_name(one) in self._code.definitions for one in owners):
                return False
        is_plain = all(isinstance(one, FUNCTIONS) and not one.args.kwarg for one in functions)
        return bool(given) and all(given) and is_plain and self._bind_all((one[0] for one in given), node, at)

    def _bind_all(self, targets: Iterable[Binding], node: ast.expr, at: _At) -> bool:
        return all(self._bind(target, node, at) for target in targets)
