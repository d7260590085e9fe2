"""Put a function's body in the place of its call, and a variable's value in the place of its use."""

import ast
from collections import Counter
from collections.abc import Iterator

from leakrepro.experiments.minimize.edits.signatures import Callee, arguments_of, callees
from leakrepro.experiments.minimize.trees.dependencies import ATTRIBUTE, Dependencies, Usage
from leakrepro.experiments.minimize.trees.editing import (
    Change,
    Edit,
    assignment,
    becomes,
    changed,
    combined,
    edited,
    free_name,
    id_of,
    mark_of,
    remove,
)
from leakrepro.experiments.minimize.trees.renaming import renaming
from leakrepro.experiments.minimize.trees.tidy import is_inert
from leakrepro.source.scopes import local_names, names_in
from leakrepro.source.syntax import COMPREHENSIONS, DEFINITIONS, FUNCTIONS, LOOPS, own_nodes, statements_in_scope

LONGEST_LINE = 88  # Two statements are not joined into a longer line.
MOST_CALLS = 3  # A function with more calls is shorter as it is.
_DEFERRED = (ast.Lambda, *COMPREHENSIONS)  # The code in these does not run just once, where the statement stands.


def function_edits(tree: ast.Module) -> Iterator[tuple[int, Edit]]:
    """For each function that can be inlined at all of its calls, its id and that edit."""
    usages = Dependencies(tree).usages
    callers = {id_of(node): usage for usage in usages for node in own_nodes(usage.statement) if node._fields}
    for callee in callees(tree):
        function = callee.definition
        if isinstance(function, ast.FunctionDef) and _can_inline(function) and len(callee.calls) <= MOST_CALLS:
            edits = [_inline(tree, callee, call, callers[id_of(call)]) for call in callee.calls]
            if all(edits):
                yield id_of(function), combined([*reversed(edits), {id_of(function): remove}])


def _can_inline(function: ast.FunctionDef) -> bool:
    own = list(statements_in_scope(function))
    returns_early = any(isinstance(statement, ast.Return) and statement is not function.body[-1] for statement in own)
    yields = any(isinstance(node, ast.Yield | ast.YieldFrom) for statement in own for node in own_nodes(statement))
    return not (function.decorator_list or function.name.startswith("__") or returns_early or yields)


def _inline(tree: ast.Module, callee: Callee, call: ast.Call, caller: Usage) -> Edit:
    """The edit for one call. It is empty if that call cannot be inlined."""
    function, site = callee.definition, caller.statement
    assert isinstance(function, ast.FunctionDef)
    arguments = arguments_of(callee, call)
    if arguments is None or site in ast.walk(function) or (callee.is_method and not function.args.args):
        return {}
    if callee.is_method and isinstance(call.func, ast.Attribute):
        arguments = {function.args.args[0].arg: call.func.value} | arguments
    body = _bound_body(tree, function, arguments, caller)
    result: ast.expr = ast.Constant(None)
    mark = mark_of(site)
    if isinstance(last := body[-1], ast.Return):
        body, result, mark = body[:-1], last.value or result, mark_of(last) or mark
    is_deferred = any(isinstance(node, _DEFERRED) and call in ast.walk(node) for node in own_nodes(site))
    if body and (is_deferred or isinstance(site, (ast.While, *DEFINITIONS))):
        return {}
    return {id_of(call): becomes(result), id_of(site): lambda node: [*body, changed(node, mark=mark)]}


def _bound_body(
    tree: ast.Module, function: ast.FunctionDef, arguments: dict[str, ast.expr], caller: Usage
) -> list[ast.stmt]:
    """The function's statements with the arguments put in, and with new names for variables that the caller has."""
    body = ast.Module(function.body, [])
    assigned = local_names(body) & local_names(function)
    calling_function = caller.enclosing(*FUNCTIONS)
    taken = names_in(calling_function.statement) if calling_function else local_names(tree)
    for target in getattr(caller.statement, "targets", []):
        taken -= names_in(target)  # The call's result overwrites these anyway.
    reads = Counter(node.id for node in ast.walk(body) if isinstance(node, ast.Name))
    edit: dict[int, Change] = {}
    bindings: list[ast.stmt] = []
    for name in [*arguments, *sorted(assigned - arguments.keys())]:
        value = arguments.get(name)
        is_read_once = reads[name] == 1 and len(function.body) == 1
        if value and name not in assigned and (_is_brief(value) or is_read_once):
            edit |= {id_of(node): becomes(value) for node in ast.walk(body) if getattr(node, "id", None) == name}
            continue
        is_same = isinstance(value, ast.Name) and value.id == name
        new = name if is_same or name not in taken else free_name(name, names_in(tree))
        edit |= renaming(body, name, new)
        if value:
            bindings.append(assignment(ast.Name(new, ast.Store()), value))
    return [*bindings, *edited(body, edit).body]


def _is_brief(value: ast.expr) -> bool:
    """Whether the value can be repeated wherever it is needed, since it is short and has no effect."""
    return isinstance(value, ast.Name | ast.Attribute | ast.Constant) and is_inert(value)


def variable_edits(tree: ast.Module) -> Iterator[tuple[int, Edit]]:
    """Inline the variables that are set once, and are brief or are read once in the same loop.

    Each edit comes with the id of the assignment.
    """
    script = Dependencies(tree)
    for key, definers in script.definers.items():
        source = definers[0].statement
        is_simple = isinstance(source, ast.Assign) and [type(target) for target in source.targets] == [ast.Name]
        if len(definers) > 1 or key[0] == ATTRIBUTE or not is_simple or mark_of(source):
            continue
        assert isinstance(source, ast.Assign)
        reads = [
            (usage, node)
            for usage in script.usages
            if key in usage.uses
            for node in own_nodes(usage.statement)
            if isinstance(node, ast.Name) and script.variables.get(id_of(node)) == key
        ]
        edit: dict[int, Change] = {id_of(node): becomes(source.value) for _, node in reads}
        is_single = len(reads) == 1 and _loop_of(reads[0][0]) is _loop_of(definers[0])
        lines = (ast.unparse(edited(usage.statement, edit)).partition("\n")[0] for usage, _ in reads)
        if reads and (_is_brief(source.value) or is_single) and all(len(line) <= LONGEST_LINE for line in lines):
            yield id_of(source), edit | {id_of(source): remove}


def _loop_of(usage: Usage) -> Usage | None:
    """The nearest loop around the statement, or its function if that is nearer."""
    return usage.enclosing(*LOOPS, *DEFINITIONS)
