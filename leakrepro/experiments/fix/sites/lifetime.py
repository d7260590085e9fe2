"""Follow something that a pass makes to where its use ends, through constructors and returned values."""

import re
from collections.abc import Sequence

import libcst as cst

from leakrepro.experiments.fix.case import Case
from leakrepro.experiments.fix.editing import Source
from leakrepro.experiments.fix.sites.draft import Draft
from leakrepro.experiments.fix.sites.passes import (
    INLINE,
    Spot,
    all_calls,
    callers,
    class_of,
    finish,
    is_inside,
    passes,
    siblings,
)
from leakrepro.experiments.fix.sites.spelling import (
    binds,
    dotted,
    last_name,
    parameters,
    reads,
    receiver,
    root,
    snake_case,
)

# A method with such a name ends its object's life.
ENDING = re.compile(r"_*(close|clean_?up|shut_?down|stop|release|dispose|tear_?down|finish|finali[sz]e|destroy|exit)_*")
_MOST_CALLERS = 4  # how far something is followed


def name_result(draft: Draft, spot: Spot, wanted: str) -> str | None:
    """The variable that gets an expression's value. One is added if there is none, and if that is possible."""
    source, node = spot
    parent, statement = source.parent(node), spot.statement
    if isinstance(parent, cst.Assign | cst.AnnAssign):
        target = parent.targets[0].target if isinstance(parent, cst.Assign) else parent.target
        if dotted(target) != "_":
            return source.code(target)
    if isinstance(parent, cst.WithItem) and parent.asname:
        return source.code(parent.asname.name)
    uncertain = (*INLINE, cst.IfExp, cst.BooleanOperation, cst.While, cst.SimpleStatementSuite)
    if any(is_inside(source, outer, statement) for outer in source.around(node, uncertain)):
        return None
    name = draft.new_name(source, wanted)
    if spot.function and spot.function.name.value == "__init__":
        name = f"self.{name}"
    if isinstance(parent, cst.Expr):
        new = cst.parse_expression(name)
        assert isinstance(new, cst.Name | cst.Attribute)
        draft.update(source, parent, lambda line: cst.Assign([cst.AssignTarget(new)], line.value))
    else:
        draft.before(source, statement, f"{name} = {source.code(node)}")
        draft.replace(source, node, name)
    return name


def release(case: Case, draft: Draft, spot: Spot, needs: Sequence[str], lines: Sequence[str], depth: int = 0) -> bool:
    """Add lines where the use of what a statement made ends. Returns whether such a place was found.

    `needs` are expressions, as the statement would spell them. The lines have {0}, {1} and so on in their place,
    and <module:name> for what a module has, since they may end up in another file.
    """
    spot = Spot(spot.source, spot.statement)
    around = passes(case, spot)
    if not around or depth > _MOST_CALLERS:
        return False
    scope = around[0].scope
    if isinstance(scope, cst.FunctionDef):
        if scope.name.value == "__init__":
            return _release_with_object(case, draft, spot, scope, needs, lines, depth)
        if _outlives_call(spot, scope, needs):
            return _release_in_callers(case, draft, spot, scope, needs, lines, depth)
    statements = _while_in_use(spot, scope, needs)
    if statements:
        finish(draft, spot.source, statements, _spelled(draft, spot.source, lines, needs))
    return bool(statements)


def _spelled(draft: Draft, source: Source, lines: Sequence[str], needs: Sequence[str]) -> list[str]:
    def spell(found: re.Match[str]) -> str:
        return draft.spell(source, found[1], found[2])

    return [re.sub(r"<([\w.]+):(\w+)>", spell, line).format(*needs) for line in lines]


def _while_in_use(spot: Spot, scope: cst.CSTNode, needs: Sequence[str]) -> list[cst.CSTNode]:
    """The statements from the spot to the end of its block. None if the use goes on in a later pass."""
    source, statement = spot
    made = {root(need) for need in needs} & binds(source, statement)
    while True:
        block = siblings(source, statement)
        statements = block[block.index(statement) :]
        outer = Spot(source, source.parent(statement) or statement).statement
        if outer is scope:
            break
        later = siblings(source, outer)[siblings(source, outer).index(outer) + 1 :]
        is_read_later = any(made & reads(source, line) for line in later)
        if isinstance(outer, cst.With | cst.Try) and (is_read_later or len(statements) == 1):
            statement = outer
        elif is_read_later:
            return []
        else:
            break
    roots = {root(need) for need in needs}
    for index, line in enumerate(statements[1:], 1):
        # `model = model.to(device)` goes on with the same object, and `del model` does not.
        if (roots & binds(source, line)) - reads(source, line):
            return statements[:index]
    return statements


def _returns(source: Source, function: cst.FunctionDef) -> list[cst.Return]:
    return [line for line in source.find(cst.Return, function) if Spot(source, line).function is function]


def _returned(source: Source, value: cst.BaseExpression | None) -> list[str]:
    if isinstance(value, cst.Tuple):
        return [source.code(element.value) for element in value.elements]
    return [source.code(value)] if value else []


def _outlives_call(spot: Spot, function: cst.FunctionDef, needs: Sequence[str]) -> bool:
    """Whether the function hands the thing on, or only sets it up."""
    source = spot.source
    returns = _returns(source, function)
    if any(set(_returned(source, line.value)) & {root(need) for need in needs} for line in returns):
        return True
    if any(is_inside(source, line, spot.node) for line in returns):
        return True
    end = source.lines(spot.node).stop
    return not any(source.lines(call).start >= end for call in source.find(cst.Call, function))


def _is_local(source: Source, function: cst.FunctionDef, name: str) -> bool:
    return name in parameters(function) or any(name in binds(source, line) for line in function.body.body)


def _is_global(source: Source, function: cst.FunctionDef, name: str) -> bool:
    return not _is_local(source, function, name) and any(name in binds(source, line) for line in source.module.body)


def _release_with_object(
    case: Case, draft: Draft, spot: Spot, init: cst.FunctionDef, needs: Sequence[str], lines: Sequence[str], depth: int
) -> bool:
    """Release what a constructor made: in the object's own closing method, or else where the object's use ends."""
    source, kept = spot.source, []
    for need in needs:
        if root(need) != "self" and not need.startswith(("'", '"')) and not _is_global(source, init, root(need)):
            attribute = f"self._{need.rpartition('.')[2] if need.replace('.', '').isidentifier() else root(need)}"
            draft.after(source, spot.node, f"{attribute} = {need}")
            need = attribute
        kept.append(need)
    owner = class_of(source, init)
    called = {last_name(call.func) for _, call in all_calls(case)} | {"__exit__"}
    for method in source.find(cst.FunctionDef, owner):
        name = method.name.value
        if ENDING.fullmatch(name) and name in called and isinstance(method.body, cst.IndentedBlock):
            finish(draft, source, method.body.body, _spelled(draft, source, lines, kept))
            return True
    found = False
    for other, call in callers(case, source, init):
        made = Spot(other, call)
        if passes(case, made) and (variable := name_result(draft, made, snake_case(last_name(call.func)))):
            outside = [variable + need.removeprefix("self") if root(need) == "self" else need for need in kept]
            found |= release(case, draft, made, outside, lines, depth + 1)
    return found


def _release_in_callers(
    case: Case,
    draft: Draft,
    spot: Spot,
    function: cst.FunctionDef,
    needs: Sequence[str],
    lines: Sequence[str],
    depth: int,
) -> bool:
    """Release what a function made in the one that calls it. What is needed for that is returned too."""
    source = spot.source
    calls, returns = callers(case, source, function), _returns(source, function)
    if len(calls) != 1 or len(returns) > 1 or (returns and Spot(source, returns[0]).statement is not _last(function)):
        return False
    other, call = calls[0]
    caller = Spot(other, call)
    value = returns[0].value if returns else None
    # The statement may be `return Writer()`, whose value has since been given a name.
    returned = [needs[0]] if returns and is_inside(source, returns[0], spot.node) else _returned(source, value)

    def outside(need: str) -> str | None:
        if root(need) == "self" and (owner := dotted(receiver(call))):
            return owner + need.removeprefix("self")
        is_constant = need.startswith(("'", '"'))
        return need if is_constant or (other is source and _is_global(source, function, root(need))) else None

    missing = [need for need in dict.fromkeys(needs) if not outside(need) and root(need) not in returned]
    names: dict[str, str] = {}
    if not all(map(outside, needs)):
        if missing and returned and not isinstance(other.parent(call), cst.Assign):
            return False
        targets = _targets(draft, caller, returned, missing)
        if len(targets) != len(returned) + len(missing):
            return False
        names = dict(zip([*returned, *missing], targets, strict=True))
    if missing and value:
        draft.replace(source, value, ", ".join([*returned, *missing]))
    elif missing:
        draft.after(source, _last(function), f"return {', '.join(missing)}")
    if missing and function.returns:
        draft.update(source, function, lambda old: old.with_changes(returns=None))
    spelled = [outside(need) or names.get(need) or names[root(need)] + need.removeprefix(root(need)) for need in needs]
    return release(case, draft, caller, spelled, lines, depth + 1)


def _last(function: cst.FunctionDef) -> cst.CSTNode:
    return function.body.body[-1]


def _targets(draft: Draft, caller: Spot, returned: Sequence[str], added: Sequence[str]) -> list[str]:
    """The caller's variables for each returned value, and for those that are added."""
    source, call = caller
    parent = source.parent(call)
    wanted = [name.rpartition(".")[2] if name.replace(".", "").isidentifier() else "result" for name in added]
    if not returned:
        name = name_result(draft, caller, wanted[0]) if len(added) == 1 else None
        return [name] if name else []
    if not isinstance(parent, cst.Assign):
        name = name_result(draft, caller, root(returned[0]))
        return [name] if name else []
    target = parent.targets[0].target
    names = _returned(source, target)
    if added:
        scope = caller.function or source.module
        taken = {name.value for name in source.find(cst.Name, scope)}
        names += [draft.new_name(source, name) if name in taken else name for name in wanted]
        draft.replace(source, target, ", ".join(names))
    return names
