"""Follow what a line allocates to the containers that it is stored in."""

import ast
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from leakrepro.source.program import (
    ADDING,
    CALLED_BY_LIBRARIES,
    COMPREHENSIONS,
    FUNCTIONS,
    JOINING,
    LOOPS,
    Call,
    Line,
    Name,
    Program,
    inner_statements,
    last_name,
    own_expressions,
)

_NUMBERS = {"float", "int", "bool", "len", "item", "round"}
# Their result can be, or can contain, what they were given. Any other call is taken to allocate its own.
_PASSING_ON = {
    "dict", "list", "tuple", "zip", "sorted", "enumerate", "tqdm", "result", "get", "values", "items", "asarray",
    "ascontiguousarray", "as_tensor", "from_numpy", "frombuffer", "fromarray", "memoryview", "reshape", "view", "ravel",
    "flatten", "squeeze", "unsqueeze", "transpose", "permute", "detach", "cpu", "numpy", "to", "contiguous", "astype",
    "block_until_ready", "head", "tail", "narrow",
}  # fmt: skip
# They give back what their callback returned.
_GATHERING = {"map", "imap", "imap_unordered", "starmap", "thread_map", "gather", "result", "apply", "Parallel"}
_MOST_PASSES = 6  # over the code; each carries a value at least one statement further back


class Keeper(NamedTuple):
    name: Name
    line: Line | None = None  # that stores in it
    key: str | None = None  # if the container is that entry of a dict
    field: str | None = None  # the key or position that the value has in each entry
    is_value: bool = False  # It is stored under a key or an index, and is not that key.
    is_guess: bool = False  # The value went through a call that may not pass it on.
    is_result: bool = False  # It is a variable that is assigned only once the growth is over.

    @property
    def label(self) -> str:
        return self.name.text.removeprefix(".") + (f"[{self.key!r}]" if self.key else "")


class _Value(NamedTuple):
    field: str | None = None


def keepers_of(program: Program, stack: Sequence[Call]) -> list[Keeper]:
    """The containers that are filled with what the stack allocates, or else the variable that gets it all at once."""
    for is_guess in (False, True):
        flow = _Flow(program, is_guess)
        flow.follow(stack)
        if found := _lasting(program, stack, list(flow.containers.values())) or flow.results:
            return [keeper._replace(is_guess=is_guess or keeper.is_guess) for keeper in found]
    return filled_by(program, program.statements_at(stack[0].line)) if stack else []


def filled_by(program: Program, statements: Iterable[ast.stmt]) -> list[Keeper]:
    """Every container that they add to. It stands in where the line that allocates is not known."""
    flow = _Flow(program, is_guess=True)
    flow.allocating = {node for statement in statements for node in own_expressions(statement)}
    flow.takes_any_value = True
    for statement in statements:
        flow.run_statement(statement)
    return [keeper._replace(field=None, is_guess=True) for keeper in flow.containers.values()]


def has_limit(program: Program, keeper: Keeper) -> bool:
    made = _made_as(program, keeper)
    return bool(made) and all(map(_is_limited, made))


def is_mapping(program: Program, keeper: Keeper) -> bool:
    makers = [last_name(getattr(value, "func", value)) or type(value).__name__ for value in _made_as(program, keeper)]
    return keeper.key is None and any(maker.lower().endswith(("dict", "dictcomp")) for maker in makers)


def _made_as(program: Program, keeper: Keeper) -> list[ast.expr]:
    statements = [node for tree in program.trees.values() for node in ast.walk(tree) if isinstance(node, ast.stmt)]
    return list(program.assignments(keeper.name, statements))


def _is_limited(value: ast.expr) -> bool:
    for keyword in getattr(value, "keywords", []):
        if keyword.arg in ("maxlen", "maxsize"):
            return not isinstance(keyword.value, ast.Constant) or bool(keyword.value.value)
    return False


def _lasting(program: Program, stack: Sequence[Call], keepers: list[Keeper]) -> list[Keeper]:
    """Without a list that each pass makes anew, if another container outlasts the passes."""
    statements = [statement for call in stack for statement in program.statements_at(call.line)]
    loops = [loop for statement in statements for loop in program.loops_around(statement)[:1]]
    passes = [statement for loop in loops for statement in program.with_callees(loop)]
    if (repeater := program.repeater(stack)) and not isinstance(repeater, LOOPS):
        passes += program.with_callees(repeater)
    return [keeper for keeper in keepers if not any(program.assignments(keeper.name, passes))] or keepers


class _Flow:
    def __init__(self, program: Program, is_guess: bool) -> None:
        self._program, self._is_guess = program, is_guess
        self._held: defaultdict[Name, set[_Value]] = defaultdict(set)
        self._returned: defaultdict[ast.AST, set[_Value]] = defaultdict(set)  # by function
        self._scopes: list[ast.AST] = []  # that the value has reached
        self._calls: dict[ast.AST, set[_Value]] = {}  # on the stack, with what they give back
        self.allocating: set[ast.AST] = set()
        self.takes_any_value = False
        self.containers: dict[tuple[Name, str | None], Keeper] = {}
        self.results: list[Keeper] = []

    def follow(self, stack: Sequence[Call]) -> None:
        program, repeater = self._program, self._program.repeater(stack)
        returned: set[_Value] = set()
        is_outside = repeater is None  # of the passes, so that a plain variable gets what they all have made
        for depth, call in enumerate(stack):
            statements = program.statements_at(call.line)
            if not statements or (depth and not returned):
                return
            nodes = [node for statement in statements for node in own_expressions(statement)]
            if (
                depth
                and _is_handed_to_a_library(program, stack[depth - 1])
                and _GATHERING.isdisjoint(map(last_name, nodes))
            ):
                return  # What a library does with a callback's result is not known.
            if depth:
                self._calls.update({node: returned for node in nodes if isinstance(node, ast.Call)})
            else:
                self.allocating = set(nodes)
            scope = program.scope_of(statements[0])
            self._spread(scope)
            is_outside = is_outside or (repeater in statements and not isinstance(repeater, LOOPS))
            if is_outside and not self.results and not (depth and program.loops_around(statements[0])):
                self.results = [keeper for statement in statements for keeper in self._results_of(statement)]
            is_outside = is_outside or repeater is scope or _is_generator(scope)
            returned = self._returned[scope]

    def _results_of(self, statement: ast.stmt) -> list[Keeper]:
        """A call whose result is dropped, such as fit(), may fill a list that it is given, or else its own object."""
        line = self._program.region_of(statement)[:2]
        match statement:
            case ast.Assign(targets=[whole, *_]) | ast.AnnAssign(target=whole):
                roots = [_root(each) for each in getattr(whole, "elts", [whole])]
                names = [(self._program.name_of(root), key) for root, key in roots]
                return [
                    Keeper(name, line, key, self._field_in(name), is_value=True, is_result=True)
                    for name, key in names
                    if name and self._held[name]
                ]
            case ast.Expr(value=ast.Call() as call) if call in self.allocating:
                owner = self._program.name_of(getattr(call.func, "value", call))
                filled = self._made_empty(call.args, statement) or [owner]
                variables = [name for name in filled if name and self._program.is_assigned(name)]
                return [Keeper(name, line, is_guess=True, is_result=True) for name in variables]
        return []

    def _field_in(self, name: Name) -> str | None:
        fields = {value.field for value in self._held[name]}
        return fields.pop() if len(fields) == 1 else None

    def _made_empty(self, arguments: list[ast.expr], statement: ast.stmt) -> list[Name | None]:
        statements = list(inner_statements(self._program.scope_of(statement)))
        found: list[Name | None] = []
        for name in filter(None, map(self._program.name_of, arguments)):
            if any(isinstance(value, ast.List | ast.Dict) for value in self._program.assignments(name, statements)):
                found.append(name)
        return found

    def _spread(self, scope: ast.AST) -> None:
        self._scopes = [scope]
        for _ in range(_MOST_PASSES):
            before = sum(map(len, self._held.values()))
            for reached in self._scopes:
                for statement in inner_statements(reached):
                    self.run_statement(statement)
            if sum(map(len, self._held.values())) == before:
                return

    def run_statement(self, statement: ast.stmt) -> None:
        for node in own_expressions(statement):
            if isinstance(node, ast.comprehension):
                self._bind(node.target, self._values(node.iter))
            elif isinstance(node, ast.Yield) and node.value:
                self._returned[self._program.scope_of(statement)] |= self._values(node.value)
            elif isinstance(node, ast.Call):
                self._run_call(node, statement)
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
        parameters = list(self._program.parameters(call))
        for argument, name, function in parameters:
            if values := self._values(argument):
                self._held[name] |= values
                self._scopes += [] if function in self._scopes else [function]
        if isinstance(call.func, ast.Attribute) and call.func.attr in ADDING and not parameters:
            is_update = call.func.attr == "update"  # which a model and a progress bar have too
            if not (is_update and self.takes_any_value) and self._program.parents[call] is statement:
                self._store(call.func.value, self._all_values(call.args[-1:]), statement)

    def _assign(self, target: ast.expr, value: ast.expr, statement: ast.stmt) -> None:
        values, program = self._values(value), self._program
        is_read = program.name_of(_root(target)[0]) in map(program.name_of, ast.walk(value))
        is_joined = last_name(getattr(value, "func", value)) in JOINING or _has_list(value)
        if isinstance(target, ast.Subscript) and not isinstance(target.slice, ast.Constant):
            self._store(target.value, set() if is_read and self.takes_any_value else values, statement)
        elif is_read and is_joined:
            self._store(target, values, statement)
        else:
            self._bind(target, values)

    def _bind(self, target: ast.expr, values: set[_Value]) -> None:
        if isinstance(target, ast.Tuple | ast.List):
            for position, each in enumerate(target.elts):
                self._bind(each, _field(values, str(position)))
        elif name := self._program.name_of(_root(target)[0]):
            self._held[name] |= values

    def _store(self, container: ast.expr, values: set[_Value], statement: ast.stmt) -> None:
        root, key = _root(container)
        name = self._program.name_of(root)
        if name and values:
            fields = {value.field for value in values}
            field = fields.pop() if len(fields) == 1 else None
            line = self._program.region_of(statement)[:2]
            is_value = isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Subscript)
            self.containers.setdefault((name, key), Keeper(name, line, key, field, is_value))
            # An entry that is read again is a step's temporary. Only a list that is handed on whole carries the value.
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
        match node:
            case ast.Name():
                return self._held.get(self._program.name_of(node), set())  # type: ignore[arg-type]
            case ast.Attribute(value=owner, attr=attribute) if attribute not in ("shape", "size", "dtype", "nbytes"):
                return self._held.get(self._program.name_of(node), set()) | _whole(self._values(owner))  # type: ignore[arg-type]
            case ast.Tuple(elts=parts):
                return {each._replace(field=str(at)) for at, part in enumerate(parts) for each in self._values(part)}
            case ast.Dict(keys=keys, values=parts):
                pairs = zip(map(_constant, keys), parts, strict=True)
                return {each._replace(field=key) for key, part in pairs for each in self._values(part)}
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
        given = self._all_values([*owner, *call.args, *(keyword.value for keyword in call.keywords)])
        if called in ("list", "tuple", "sorted", "tqdm"):
            return given
        if fields := self._program.fields_of(called):
            named = [*zip(fields, call.args, strict=False), *((each.arg, each.value) for each in call.keywords)]
            return {_Value(field) for field, part in named if self._values(part)}
        if called in _PASSING_ON or called[:1].isupper() or _is_conversion(call) or self._is_guess:
            return _whole(given)
        functions = self._program.functions_named(call.func) if given else []
        return {value for function in functions for value in self._returned[function]}


def _is_handed_to_a_library(program: Program, call: Call) -> bool:
    """Not a method such as `forward` or `__getitem__`, whose result the library only passes on."""
    functions = [program.function_of(statement) for statement in program.statements_at(call.line)]
    return call.is_callback and not any(each and each.name in CALLED_BY_LIBRARIES for each in functions)


def _is_generator(scope: ast.AST) -> bool:
    return any(isinstance(node, ast.Yield) for each in inner_statements(scope) for node in own_expressions(each))


def _is_conversion(call: ast.Call) -> bool:
    """Unlike float(x), x.float() gives a tensor."""
    return isinstance(call.func, ast.Attribute) and call.func.attr in ("float", "int", "bool")


def _has_list(node: ast.AST) -> bool:
    return isinstance(node, ast.BinOp) and any(isinstance(side, ast.List) for side in (node.left, node.right))


def _constant(node: ast.AST | None) -> str | None:
    return str(node.value) if isinstance(node, ast.Constant) else None


def _whole(values: set[_Value]) -> set[_Value]:
    return {value._replace(field=None) for value in values}


def _field(values: set[_Value], field: str | None) -> set[_Value]:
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
