"""Follow what a line allocates to the containers that it is stored in."""

import ast
import contextlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from leakrepro.source.containers import ADDING
from leakrepro.source.program import CALLED_BY_LIBRARIES, Call, Line, Name, Program
from leakrepro.source.syntax import (
    COMPREHENSIONS,
    FUNCTIONS,
    LOOPS,
    arguments_in,
    called_name,
    inner_statements,
    last_name,
    own_expressions,
)

# These functions return a plain number, which keeps nothing of their argument.
_NUMBERS = {"float", "int", "bool", "len", "item", "round"}
# The result of these can be, or can contain, what they were given. Any other call is taken to allocate its own.
_PASSING_ON = {
    "dict", "list", "tuple", "zip", "sorted", "enumerate", "tqdm", "result", "get", "values", "items", "asarray",
    "ascontiguousarray", "as_tensor", "from_numpy", "frombuffer", "fromarray", "memoryview", "reshape", "view", "ravel",
    "flatten", "squeeze", "unsqueeze", "transpose", "permute", "detach", "cpu", "numpy", "to", "contiguous", "astype",
    "block_until_ready", "head", "tail", "narrow",
}  # fmt: skip
# These functions return what their callback returned.
_GATHERING = {"map", "imap", "imap_unordered", "starmap", "thread_map", "gather", "result", "apply", "Parallel"}
# These functions make a longer array of shorter ones, so `rows = concat([rows, row])` adds to `rows`.
_JOINING = {"concatenate", "concat", "cat", "vstack", "hstack", "append"}
_MOST_PASSES = 6  # Each pass over the code carries a value at least one statement further back.


class Keeper(NamedTuple):
    """A container or a variable that an allocation ends up in."""

    name: Name
    line: Line | None = None  # the line that stores the value
    key: str | None = None  # If this is set, the container is that entry of the dict `name`.
    field: str | None = None  # the key or position that the value has in each entry
    is_value: bool = False  # The value is stored under a key or an index, and is not itself the key.
    is_guess: bool = False  # The value went through a call that may not pass it on.
    is_result: bool = False  # The keeper is a variable that is assigned only once the growth is over.

    @property
    def label(self) -> str:
        return self.name.text.removeprefix(".") + (f"[{self.key!r}]" if self.key else "")


class _Value(NamedTuple):
    """One way in which an object has the allocation in it."""

    field: str | None = None  # the key or position that it is under, if that is known


def keepers_of(program: Program, stack: Sequence[Call]) -> list[Keeper]:
    """The containers that are filled with what the stack allocates, or else the variable that gets it all at once."""
    for is_guess in (False, True):
        flow = _Flow(program, is_guess)
        flow.follow(stack)
        if found := _lasting(program, stack, list(flow.containers.values())) or flow.results:
            return [keeper._replace(is_guess=is_guess or keeper.is_guess) for keeper in found]
    return filled_by(program, program.statements_at(stack[0].line)) if stack else []


def filled_by(program: Program, statements: Iterable[ast.stmt]) -> list[Keeper]:
    """Every container that the statements add to. This is the fallback when the line that allocates is not known."""
    flow = _Flow(program, is_guess=True)
    flow.allocating = {node for statement in statements for node in own_expressions(statement)}
    flow.takes_any_value = True
    for statement in statements:
        flow.run_statement(statement)
    return [keeper._replace(field=None, is_guess=True) for keeper in flow.containers.values()]


def is_summed(program: Program, stack: Sequence[Call]) -> bool:
    """Whether a result of the allocation is added to a running total, which keeps the graph of each term."""
    flow = _Flow(program, is_guess=True)
    flow.follow(stack)
    # Inside a model, such a sum is a residual connection.
    return any(getattr(program.scope_of(statement), "name", "") != "forward" for statement in flow.sums)


def has_limit(program: Program, keeper: Keeper) -> bool:
    """Whether the container is always made with a maximum length."""
    values = program.assignments(keeper.name)
    return bool(values) and all(map(_is_limited, values))


def is_mapping(program: Program, keeper: Keeper) -> bool:
    """Whether the container is ever made as a dict."""
    if keeper.key is not None:
        return False
    for value in program.assignments(keeper.name):
        if isinstance(value, ast.Dict | ast.DictComp) or called_name(value).lower().endswith("dict"):
            return True
    return False


def _term_added_by(statement: ast.stmt) -> ast.expr | None:
    match statement:
        case ast.AugAssign(op=ast.Add(), value=term):
            return term
        case ast.Assign(targets=[total], value=ast.BinOp(op=ast.Add()) as value):
            return value.right if ast.unparse(total) == ast.unparse(value.left) else None
    return None


def _is_limited(value: ast.expr) -> bool:
    for keyword in getattr(value, "keywords", []):
        if keyword.arg in ("maxlen", "maxsize"):
            return not isinstance(keyword.value, ast.Constant) or bool(keyword.value.value)
    return False


def _lasting(program: Program, stack: Sequence[Call], keepers: list[Keeper]) -> list[Keeper]:
    """Drop the containers that each pass of the loop makes anew, unless that would leave none."""
    statements = [statement for call in stack for statement in program.statements_at(call.line)]
    loops = [loop for statement in statements for loop in program.loops_around(statement)[:1]]
    passes = [statement for loop in loops for statement in program.with_callees(loop)]
    if (repeater := program.repeater(stack)) and not isinstance(repeater, LOOPS):
        passes += program.with_callees(repeater)
    return [keeper for keeper in keepers if not program.assignments(keeper.name, passes)] or keepers


class _Flow:
    """Carries an allocation through assignments, calls and returns, and notes where it is stored."""

    def __init__(self, program: Program, is_guess: bool) -> None:
        """With `is_guess`, every call is taken to pass its arguments on to its result."""
        self._program, self._is_guess = program, is_guess
        self._held: defaultdict[Name | None, set[_Value]] = defaultdict(set)
        self._returned: defaultdict[ast.AST, set[_Value]] = defaultdict(set)  # by function
        self._scopes: list[ast.AST] = []  # the scopes that the value has reached
        self._calls: dict[ast.AST, set[_Value]] = {}  # the calls on the stack, with what they return
        self.allocating: set[ast.AST] = set()  # the nodes on the line that allocates
        self.takes_any_value = False  # Every expression counts as the allocation.
        self.containers: dict[tuple[Name, str | None], Keeper] = {}
        self.results: list[Keeper] = []
        self.sums: set[ast.stmt] = set()  # the statements that add the value to a total

    def follow(self, stack: Sequence[Call]) -> None:
        """Go outwards from the line that allocates, for as long as each function returns the value."""
        program, repeater = self._program, self._program.repeater(stack)
        returned: set[_Value] = set()
        # Outside the repeated code, a plain variable gets all that the passes have made.
        is_outside = repeater is None
        for depth, call in enumerate(stack):
            is_caller = depth > 0
            statements = program.statements_at(call.line)
            if not statements or (is_caller and not returned):
                return
            nodes = [node for statement in statements for node in own_expressions(statement)]
            if is_caller:
                gathers = not _GATHERING.isdisjoint(map(last_name, nodes))
                if _is_handed_to_a_library(program, stack[depth - 1]) and not gathers:
                    return  # What a library does with a callback's result is not known.
                self._calls.update({node: returned for node in nodes if isinstance(node, ast.Call)})
            else:
                self.allocating = set(nodes)
            scope = program.scope_of(statements[0])
            self._spread(scope)
            if repeater in statements and not isinstance(repeater, LOOPS):
                is_outside = True
            is_called_in_a_loop = is_caller and bool(program.loops_around(statements[0]))
            if is_outside and not self.results and not is_called_in_a_loop:
                self.results = [keeper for statement in statements for keeper in self._results_of(statement)]
            if repeater is scope or _is_generator(scope):
                is_outside = True
            returned = self._returned[scope]

    def _results_of(self, statement: ast.stmt) -> list[Keeper]:
        """The variables that get the allocation all at once from this statement."""
        program, line = self._program, self._program.line_of(statement)
        results = []
        match statement:
            case ast.Assign(targets=[whole, *_]) | ast.AnnAssign(target=whole):
                for target in getattr(whole, "elts", [whole]):
                    root, key = _root(target)
                    if (name := program.name_of(root)) and self._held[name]:
                        field = _common_field(self._held[name])
                        results.append(Keeper(name, line, key, field, is_value=True, is_result=True))
            case ast.Expr(value=ast.Call() as call) if call in self.allocating:
                # A call whose result is dropped, such as fit(), may fill a list that it is given, or its own object.
                owner = program.name_of(getattr(call.func, "value", call))
                for name in self._containers_among(call.args, statement) or [owner]:
                    if name and program.is_assigned(name):
                        results.append(Keeper(name, line, is_guess=True, is_result=True))
        return results

    def _containers_among(self, arguments: list[ast.expr], statement: ast.stmt) -> list[Name | None]:
        """The arguments that the statement's own scope makes as a list or a dict."""
        statements = list(inner_statements(self._program.scope_of(statement)))
        found: list[Name | None] = []
        for name in filter(None, map(self._program.name_of, arguments)):
            if any(isinstance(value, ast.List | ast.Dict) for value in self._program.assignments(name, statements)):
                found.append(name)
        return found

    def _spread(self, scope: ast.AST) -> None:
        """Run the scope, and the functions that it gives the value to, until the value reaches no new name."""
        self._scopes = [scope]
        for _ in range(_MOST_PASSES):
            before = sum(map(len, self._held.values()))
            for reached in self._scopes:
                for statement in inner_statements(reached):
                    self.run_statement(statement)
            if sum(map(len, self._held.values())) == before:
                return

    def run_statement(self, statement: ast.stmt) -> None:
        with contextlib.suppress(RecursionError):  # An expression that is hundreds of levels deep is skipped.
            self._run_statement(statement)

    def _run_statement(self, statement: ast.stmt) -> None:
        for node in own_expressions(statement):
            if isinstance(node, ast.comprehension):
                self._bind(node.target, self._values(node.iter))
            elif isinstance(node, ast.Yield) and node.value:
                self._returned[self._program.scope_of(statement)] |= self._values(node.value)
            elif isinstance(node, ast.Call):
                self._run_call(node, statement)
        if (term := _term_added_by(statement)) and self._values(term):
            self.sums.add(statement)
        match statement:
            case ast.Assign(targets=targets, value=value):
                for target in targets:
                    self._assign(target, value, statement)
            case ast.AnnAssign(target=target, value=ast.expr() as value):
                self._assign(target, value, statement)
            case ast.AugAssign(target=target, op=ast.Add(), value=ast.List() | ast.ListComp() | ast.Tuple() as value):
                self._store(target, self._values(value), statement)
            case ast.For(target=target, iter=value) | ast.AsyncFor(target=target, iter=value):
                self._bind(target, self._values(value))
            case ast.Return(value=ast.expr() as value):
                self._returned[self._program.scope_of(statement)] |= self._values(value)

    def _run_call(self, call: ast.Call, statement: ast.stmt) -> None:
        if not self._all_values(arguments_in(call)):
            return  # This saves matching the call to every method of that name.
        parameters = list(self._program.parameters(call))
        for argument, name, function in parameters:
            if values := self._values(argument):
                self._held[name] |= values
                if function not in self._scopes:
                    self._scopes.append(function)
        if isinstance(call.func, ast.Attribute) and call.func.attr in ADDING and not parameters:
            if call.func.attr == "update" and self.takes_any_value:
                return  # A model and a progress bar have update() too, so the name alone proves nothing.
            if self._program.parents[call] is statement:
                self._store(call.func.value, self._all_values(call.args[-1:]), statement)

    def _assign(self, target: ast.expr, value: ast.expr, statement: ast.stmt) -> None:
        values, program = self._values(value), self._program
        reads_target = program.name_of(_root(target)[0]) in map(program.name_of, ast.walk(value))
        is_joined = called_name(value) in _JOINING or _has_list(value)
        if isinstance(target, ast.Subscript) and not isinstance(target.slice, ast.Constant):
            # `counts[key] = counts[key] + 1` may only replace an entry, so it needs more than a guess.
            if not (reads_target and self.takes_any_value):
                self._store(target.value, values, statement)
        elif reads_target and is_joined:
            self._store(target, values, statement)
        else:
            self._bind(target, values)

    def _bind(self, target: ast.expr, values: set[_Value]) -> None:
        if isinstance(target, ast.Tuple | ast.List):
            for position, part in enumerate(target.elts):
                self._bind(part, _field(values, str(position)))
        elif name := self._program.name_of(_root(target)[0]):
            self._held[name] |= values

    def _store(self, container: ast.expr, values: set[_Value], statement: ast.stmt) -> None:
        root, key = _root(container)
        name = self._program.name_of(root)
        if name and values:
            field, line = _common_field(values), self._program.line_of(statement)
            is_value = isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Subscript)
            self.containers.setdefault((name, key), Keeper(name, line, key, field, is_value))
            # A function's own list may be returned or passed on whole, so it carries the value. Any other container
            # does not: an entry that is read from it again is only a step's temporary.
            if isinstance(name.scope, FUNCTIONS):
                self._held[name] |= values

    def _all_values(self, nodes: Iterable[ast.AST]) -> set[_Value]:
        return {value for node in nodes for value in self._values(node)}

    def _values(self, node: ast.AST) -> set[_Value]:
        """The ways in which the expression's result has the allocation in it. Empty if it has not."""
        if self.takes_any_value:
            return {_Value()}
        found = self._passed_on(node)
        if isinstance(node, ast.Call) and last_name(node.func) in _NUMBERS and not _is_conversion(node):
            return set()
        if node in self._calls and not found:
            return self._calls[node]
        may_allocate = isinstance(node, (ast.Call, ast.BinOp, ast.JoinedStr, ast.List, ast.Dict, *COMPREHENSIONS))
        return {_Value()} if may_allocate and node in self.allocating and not found else found

    def _passed_on(self, node: ast.AST) -> set[_Value]:
        """The values that the expression takes over from its parts."""
        match node:
            case ast.Name():
                return self._held.get(self._program.name_of(node), set())
            case ast.Attribute(value=owner, attr=attribute) if attribute not in ("shape", "size", "dtype", "nbytes"):
                return self._held.get(self._program.name_of(node), set()) | _whole(self._values(owner))
            case ast.Tuple(elts=parts):
                return {_Value(str(position)) for position, part in enumerate(parts) if self._values(part)}
            case ast.Dict(keys=keys, values=parts):
                return {_Value(_constant(key)) for key, part in zip(keys, parts, strict=True) if self._values(part)}
            case ast.List(elts=parts) | ast.Set(elts=parts) | ast.BoolOp(values=parts):
                return self._all_values(parts)
            case ast.ListComp(elt=part) | ast.GeneratorExp(elt=part) | ast.SetComp(elt=part) | ast.DictComp(value=part):
                return self._values(part)
            case ast.Await(value=part) | ast.Starred(value=part) | ast.NamedExpr(value=part):
                return self._values(part)
            case ast.IfExp(body=first, orelse=second):
                return self._all_values([first, second])
            case ast.BinOp(left=first, right=second) if _has_list(node):
                return self._all_values([first, second])
            case ast.Subscript(value=owner, slice=index):
                return _field(self._values(owner), _constant(index))
            case ast.Call():
                return self._result_of(node)
        return set()

    def _result_of(self, call: ast.Call) -> set[_Value]:
        called = last_name(call.func)
        owner = [call.func.value] if isinstance(call.func, ast.Attribute) else []
        given = self._all_values([*owner, *arguments_in(call)])
        if called in ("list", "tuple", "sorted", "tqdm"):
            return given
        if fields := self._program.fields_of(called):
            keywords = [(keyword.arg, keyword.value) for keyword in call.keywords]
            named = [*zip(fields, call.args, strict=False), *keywords]
            return {_Value(field) for field, part in named if self._values(part)}
        is_constructor = called[:1].isupper()
        if called in _PASSING_ON or is_constructor or _is_conversion(call) or self._is_guess:
            return _whole(given)
        functions = self._program.functions_named(call.func) if given else []
        return {value for function in functions for value in self._returned[function]}


def _is_handed_to_a_library(program: Program, call: Call) -> bool:
    """Whether a library gets the frame's result, and does more than pass it on as it does that of `forward`."""
    functions = [program.function_of(statement) for statement in program.statements_at(call.line)]
    return call.is_callback and not any(function and function.name in CALLED_BY_LIBRARIES for function in functions)


def _is_generator(scope: ast.AST) -> bool:
    nodes = (node for statement in inner_statements(scope) for node in own_expressions(statement))
    return any(isinstance(node, ast.Yield) for node in nodes)


def _is_conversion(call: ast.Call) -> bool:
    """Unlike float(x), x.float() gives a tensor."""
    return isinstance(call.func, ast.Attribute) and call.func.attr in ("float", "int", "bool")


def _has_list(node: ast.AST) -> bool:
    """Whether it is an operation on a list, such as `rows + [row]`."""
    return isinstance(node, ast.BinOp) and any(isinstance(side, ast.List) for side in (node.left, node.right))


def _constant(node: ast.AST | None) -> str | None:
    return str(node.value) if isinstance(node, ast.Constant) else None


def _common_field(values: set[_Value]) -> str | None:
    fields = {value.field for value in values}
    return fields.pop() if len(fields) == 1 else None


def _whole(values: set[_Value]) -> set[_Value]:
    """The values, once it is no longer known which field has them."""
    return {value._replace(field=None) for value in values}


def _field(values: set[_Value], field: str | None) -> set[_Value]:
    """What reading that field gives. None is a field that is not known."""
    if field is None:
        return values
    return _whole({value for value in values if value.field in (None, field)})


def _root(node: ast.AST) -> tuple[ast.AST, str | None]:
    """The variable or attribute that an expression such as `groups.setdefault(key, [])` begins with, and its key."""
    key = None
    while isinstance(node, ast.Subscript | ast.Starred | ast.Call):
        if isinstance(node, ast.Call):
            node, key = getattr(node.func, "value", node.func), None
        else:
            index = getattr(node, "slice", None)
            key = index.value if isinstance(index, ast.Constant) and isinstance(index.value, str) else None
            node = node.value
    return node, key
