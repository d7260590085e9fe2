"""Move a piece of code out of what repeats it, along with the statements that it needs."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import libcst as cst

from leakrepro.experiments.fix.case import Case
from leakrepro.experiments.fix.editing import LOOPS, Source
from leakrepro.experiments.fix.sites.draft import Draft
from leakrepro.experiments.fix.sites.passes import Spot, callers, class_of, is_inside, passes, siblings
from leakrepro.experiments.fix.sites.spelling import (
    argument,
    binds,
    dotted,
    parameters,
    qualified,
    reads,
    receiver,
    root,
)


class Way(NamedTuple):
    """What a piece of code has to leave in order to run only once."""

    source: Source
    left: cst.CSTNode  # a loop or a function
    changing: set[str]  # the variables that may differ from one pass to the next

    @property
    def is_function(self) -> bool:
        return isinstance(self.left, cst.FunctionDef)


def ways_out(case: Case, spot: Spot) -> list[Way]:
    """The loops around the spot in its function, and that function if it is repeated. The outermost is first."""
    source, found = spot.source, []
    for around in passes(case, spot):
        if around.source is not source or not is_inside(source, spot.node, around.scope):
            break
        if around.is_loop:
            found.append(Way(source, around.scope, binds(source, around.scope) | _declared(source)))
            continue
        functions = [around.scope, *source.around(around.scope, cst.FunctionDef)]
        own = {name for function in functions for name in _variables(source, function)}
        found.append(Way(source, around.scope, own | _changing_globals(source)))
        break
    return found[::-1]


def _variables(source: Source, function: Any) -> set[str]:
    stars = (function.params.star_arg, function.params.star_kwarg)
    starred = [one.name.value for one in stars if isinstance(one, cst.Param)]
    return {*parameters(function), *starred}.union(*(binds(source, line) for line in function.body.body))


def _declared(source: Source) -> set[str]:
    """The variables that some function assigns from outside their scope."""
    lines: list[cst.Global | cst.Nonlocal] = [*source.find(cst.Global), *source.find(cst.Nonlocal)]
    return {item.name.value for line in lines for item in line.names}


def _changing_globals(source: Source) -> set[str]:
    loops = [loop for loop in source.find((cst.For, cst.While)) if not Spot(source, loop).function]
    return _declared(source).union(*(binds(source, loop) for loop in loops))


def free_variables(source: Source, node: cst.CSTNode) -> set[str]:
    """What the node reads, and what the file's top-level functions that it names read in turn."""
    functions = {line.name.value: line for line in source.module.body if isinstance(line, cst.FunctionDef)}
    own = {name for function in source.around(node, cst.FunctionDef) for name in _variables(source, function)}
    found = reads(source, node)
    waiting, seen = list(found - own), set()
    while waiting:
        name = waiting.pop()
        if name in functions and name not in seen:
            seen.add(name)
            waiting += reads(source, functions[name])
            # A global variable is not the local one of the same name.
            found |= reads(source, functions[name]) - own
    return found


def needed_statements(way: Way, node: cst.CSTNode) -> tuple[list[cst.CSTNode], set[str]]:
    """The definitions that can move along with the node, and the changing variables that it reads even then."""
    source, moved = way.source, dict[cst.CSTNode, None]()
    changing = free_variables(source, node) & way.changing
    if isinstance(node, cst.FunctionDef):
        changing.discard(node.name.value)
    for name in sorted(changing):
        statement = only_definition(way, name)
        is_earlier = statement and source.lines(statement).start < source.lines(node).start
        if statement and is_earlier and _is_constant(source, statement):
            inner, rest = needed_statements(way, statement)
            if not rest:
                moved |= dict.fromkeys([*inner, statement])
                changing.discard(name)
    return sorted(moved, key=lambda statement: source.lines(statement).start), changing


def only_definition(way: Way, name: str) -> cst.CSTNode | None:
    """The statement that gives a variable its value in a pass, if there is just one, and no condition on it."""
    source, left = way.source, way.left
    assert isinstance(left, cst.For | cst.While | cst.FunctionDef)
    lines = source.find((cst.SimpleStatementLine, cst.BaseCompoundStatement), left.body)
    binding = [line for line in lines if Spot(source, line).function in (left, Spot(source, left).function)]
    binding = [line for line in binding if name in binds(source, line) and not _only_encloses(source, line, name)]
    is_given = isinstance(left, cst.FunctionDef) and name in parameters(left)
    is_counted = isinstance(left, cst.For) and any(part.value == name for part in source.find(cst.Name, left.target))
    if len(binding) != 1 or is_given or is_counted:
        return None
    statement, block = binding[0], source.parent(binding[0]) or left
    # Otherwise some line may read a value from before the loop, or from an earlier pass.
    readers = [line for line in source.find(cst.SimpleStatementLine, left.body) if name in reads(source, line)]
    is_first = all(is_inside(source, line, block) for line in readers)
    return statement if is_first and isinstance(statement, cst.SimpleStatementLine | cst.FunctionDef) else None


def _only_encloses(source: Source, line: cst.CSTNode, name: str) -> bool:
    if isinstance(line, cst.SimpleStatementLine | cst.FunctionDef | cst.ClassDef):
        return False
    headers = [line.target] if isinstance(line, cst.For) else line.items if isinstance(line, cst.With) else []
    return not any(part.value == name for header in headers for part in source.find(cst.Name, header))


def _is_constant(source: Source, statement: cst.CSTNode) -> bool:
    """Whether running the statement once is as good as running it each time."""
    if isinstance(statement, cst.FunctionDef):
        return not any(source.find(cst.Nonlocal, statement))
    small = statement.body[0] if isinstance(statement, cst.SimpleStatementLine) else None
    if isinstance(small, cst.Import | cst.ImportFrom):
        return True
    if not isinstance(small, cst.Assign) or any(source.find((cst.List, cst.Dict, cst.Set, cst.BaseComp), small.value)):
        return False
    pure = ("jax.grad", "jax.value_and_grad", "jax.vmap", "jax.jit", "functools.partial")
    calls = source.find(cst.Call, small.value)
    return isinstance(small.value, cst.Lambda) or all(qualified(source, call.func) in pure for call in calls)


def altered_in_place(way: Way) -> set[str]:
    """The variables whose objects a pass may alter: by a method, or by assigning an item or an attribute."""
    source = way.source
    within = source.module if way.is_function else way.left
    owners = (receiver(call) for call in source.find(cst.Call, within))
    found = {root(source.code(owner)) for owner in owners if owner and not isinstance(owner, cst.Call)}
    for target in source.find((cst.AssignTarget, cst.AugAssign), within):
        assert isinstance(target, cst.AssignTarget | cst.AugAssign)
        if not isinstance(target.target, cst.Name):
            found.add(root(source.code(target.target)))
    return found


def reads_what_is_reassigned(way: Way, node: cst.CSTNode) -> bool:
    """Whether the node reads an attribute or an item that gets new values, of which a trace would keep the first."""
    source = way.source
    read = {source.code(part) for part in source.find((cst.Attribute, cst.Subscript), node)}
    names = {code.rpartition(".")[2] for code in read}
    for line in source.find((cst.AssignTarget, cst.AugAssign)):
        assert isinstance(line, cst.AssignTarget | cst.AugAssign)
        function = Spot(source, line).function
        is_setup = function.name.value == "__init__" if function else not any(source.around(line, LOOPS))
        targets = source.find((cst.Attribute, cst.Subscript), line.target)
        if not is_setup and any(source.code(target).rpartition(".")[2] in names for target in targets):
            return True
    return False


def place_before(draft: Draft, way: Way, lines: Sequence[Any], needs: Collection[str]) -> bool:
    """Put lines where they run once, before the way's loop or function. `needs` must have their values by then."""
    source = way.source
    if not way.is_function:
        draft.before(source, way.left, *lines)
        return True
    body = list(source.module.body)
    own = next(line for line in body if is_inside(source, way.left, line))
    binding = [index for index, line in enumerate(body) if binds(source, line) & set(needs) and line is not own]
    at = max([body.index(own), *(index + 1 for index in binding)])
    # Nothing may call the function before the lines have run.
    names = binds(source, own)
    for line in body[body.index(own) + 1 : at]:
        if names & free_variables(source, line) and not isinstance(line, cst.FunctionDef | cst.ClassDef):
            return False
    if at < len(body):
        draft.before(source, body[at], *lines)
    return at < len(body)


def build_in_caller(case: Case, draft: Draft, way: Way, node: cst.CSTNode, name: str, changing: set[str]) -> bool:
    """Build an expression before the loop that calls its function, and pass it in, as `name`.

    That is possible if all it needs is parameters that get the same values in every call.
    """
    source, function = way.source, way.left
    assert isinstance(function, cst.FunctionDef)
    calls, names = callers(case, source, function), parameters(function)
    is_method = class_of(source, function) is not None
    if len(calls) != 1 or calls[0][0] is not source or any(changing & binds(source, one) for one in function.body.body):
        return False
    call = calls[0][1]
    loop = next((one for one in ways_out(case, Spot(source, call)) if not one.is_function), None)
    if loop is None or len(passes(case, Spot(source, loop.left))) > 0 or not changing <= set(names):
        return False
    values: dict[str, cst.BaseExpression] = {}
    for needed in changing:
        position = names.index(needed) - is_method
        given = argument(call, needed, position) if position >= 0 else None
        value = given.value if given else receiver(call) if position < 0 else None
        if value is None or reads(source, value) & loop.changing or any(source.find(cst.Call, value)):
            return False
        values[needed] = value
    outside = draft.new_name(source, name) if _is_used_outside(source, function, name) else name
    built = node.visit(_Substitution(values))
    assert isinstance(built, cst.BaseExpression)
    draft.before(source, loop.left, f"{outside} = {source.code(built)}")
    draft.set_argument(source, call, name, outside)
    draft.update(source, function, lambda old: with_parameters(old, [name]))
    return True


def _is_used_outside(source: Source, function: cst.FunctionDef, name: str) -> bool:
    return any(one.value == name and not is_inside(source, one, function) for one in source.find(cst.Name))


def is_free_name(way: Way, name: str) -> bool:
    """Whether a function's variable can become a global one without meeting another of that name."""
    return not way.is_function or not any(name in binds(way.source, line) for line in way.source.module.body)


def with_parameters(function: Any, names: Sequence[str]) -> Any:
    """The function or lambda with more parameters, which are to be given by keyword."""
    old, new = function.params, [cst.Param(cst.Name(name)) for name in names]
    has_default = any(one.default for one in old.params)
    if has_default or old.kwonly_params or isinstance(old.star_arg, cst.Param):
        return function.with_changes(params=old.with_changes(kwonly_params=[*old.kwonly_params, *new]))
    return function.with_changes(params=old.with_changes(params=[*old.params, *new]))


def assigned_name(source: Source, node: cst.CSTNode) -> str:
    """The variable, if the node is all that a statement of its own assigns to one."""
    parent = source.parent(node)
    if not isinstance(parent, cst.Assign) or len(parent.targets) != 1:
        return ""
    line = source.parent(parent)
    is_alone = isinstance(line, cst.SimpleStatementLine) and len(line.body) == 1 and siblings(source, line)
    return dotted(parent.targets[0].target) if is_alone and isinstance(parent.targets[0].target, cst.Name) else ""


class _Substitution(cst.CSTTransformer):
    def __init__(self, values: Mapping[str, cst.BaseExpression]) -> None:
        self._values = values

    def leave_Name(self, original_node: cst.Name, updated_node: cst.Name) -> cst.BaseExpression:
        return self._values.get(original_node.value, updated_node)

    def leave_Attribute(self, original_node: cst.Attribute, updated_node: cst.Attribute) -> cst.Attribute:
        return updated_node.with_changes(attr=original_node.attr)

    def leave_Arg(self, original_node: cst.Arg, updated_node: cst.Arg) -> cst.Arg:
        return updated_node.with_changes(keyword=original_node.keyword)


def move_out(case: Case, draft: Draft, way: Way, node: cst.CSTNode, wanted: str) -> bool:
    """Move an expression or a nested function that reads nothing which changes. Returns whether it could."""
    source = way.source
    moved, changing = needed_statements(way, node)
    name = node.name.value if isinstance(node, cst.FunctionDef) else assigned_name(source, node)
    statement = Spot(source, node).statement
    is_whole = bool(name) and only_definition(way, name) is statement
    if changing:
        if moved or not way.is_function or not isinstance(node, cst.BaseExpression):
            return False
        name = name if is_whole else draft.new_name(source, wanted)
        if not build_in_caller(case, draft, way, node, name, changing):
            return False
    else:
        is_whole = is_whole and is_free_name(way, name)
        if (isinstance(node, cst.FunctionDef) and not is_whole) or not can_move(way, moved):
            return False
        name = name if is_whole else draft.new_name(source, wanted)
        built = bare(statement) if is_whole else f"{name} = {source.code(node)}"
        needs = set().union(*(needed_at_once(source, one) for one in (*moved, node)))
        if not place_before(draft, way, [*map(bare, moved), built], needs):
            return False
    for old in moved:
        draft.remove(source, old)
    if is_whole:
        draft.remove(source, statement)
    else:
        draft.replace(source, node, name)
    return True


def can_move(way: Way, statements: Sequence[cst.CSTNode]) -> bool:
    return all(is_free_name(way, name) for statement in statements for name in binds(way.source, statement))


def needed_at_once(source: Source, node: cst.CSTNode) -> set[str]:
    """A function's body looks its variables up only when it runs."""
    if isinstance(node, cst.FunctionDef):
        return {name for line in node.decorators for name in reads(source, line.decorator)}
    return free_variables(source, node)


def bare(statement: Any) -> Any:
    """The statement with its comments, and without the blank lines above it."""
    return statement.with_changes(leading_lines=[line for line in statement.leading_lines if line.comment])
