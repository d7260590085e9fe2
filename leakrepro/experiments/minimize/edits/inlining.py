"""Put a function's body in the place of its call, and a variable's value in the place of its use."""

import ast
from collections import Counter
from collections.abc import Iterator
from functools import partial

from leakrepro.experiments.minimize.edits.signatures import Callee, arguments_of, callees
from leakrepro.experiments.minimize.trees.dependencies import (
    ATTRIBUTE,
    Dependencies,
    Usage,
    local_names,
    statements_in_scope,
)
from leakrepro.experiments.minimize.trees.editing import (
    DEFINITIONS,
    FUNCTIONS,
    IMPORTS,
    LOOPS,
    Change,
    Edit,
    assignment,
    becomes,
    changed,
    edited,
    free_name,
    id_of,
    mark_of,
    names_in,
    own_nodes,
    remove,
)
from leakrepro.experiments.minimize.trees.tidy import is_inert

LONGEST_LINE = 88  # for two statements to be joined
_DEFERRED = (ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def function_edits(tree: ast.Module) -> Iterator[tuple[int, Edit]]:
    """Each with the function's id."""
    found = Dependencies(tree)
    users = {id_of(node): usage for usage in found.usages for node in own_nodes(usage.statement) if node._fields}
    for callee in callees(tree):
        function = callee.definition
        if isinstance(function, ast.FunctionDef) and _can_inline(function):
            edits = [_inline(tree, callee, call, users[id_of(call)]) for call in callee.calls[:3]]
            if all(edits) and len(edits) == len(callee.calls):
                yield id_of(function), {id_of(function): remove} | {k: v for each in edits for k, v in each.items()}


def _can_inline(function: ast.FunctionDef) -> bool:
    own = list(statements_in_scope(function))
    returns_early = any(isinstance(each, ast.Return) and each is not function.body[-1] for each in own)
    yields = any(isinstance(node, ast.Yield | ast.YieldFrom) for each in own for node in own_nodes(each))
    return not (function.decorator_list or function.name.startswith("__") or returns_early or yields)


def _inline(tree: ast.Module, callee: Callee, call: ast.Call, user: Usage) -> Edit:
    function, site = callee.definition, user.statement
    assert isinstance(function, ast.FunctionDef)
    arguments = arguments_of(callee, call)
    if arguments is None or site in ast.walk(function) or (callee.is_method and not function.args.args):
        return {}
    if callee.is_method and isinstance(call.func, ast.Attribute):
        arguments = {function.args.args[0].arg: call.func.value} | arguments
    body = _bound_body(tree, function, arguments, user)
    result: ast.expr = ast.Constant(None)
    mark = mark_of(site)
    if isinstance(last := body[-1], ast.Return):
        body, result, mark = body[:-1], last.value or result, mark_of(last) or mark
    is_deferred = any(isinstance(node, _DEFERRED) and call in ast.walk(node) for node in own_nodes(site))
    if body and (is_deferred or isinstance(site, (ast.While, *DEFINITIONS))):
        return {}
    return {id_of(call): becomes(result), id_of(site): lambda node: [*body, changed(node, mark=mark)]}


def _bound_body(
    tree: ast.Module, function: ast.FunctionDef, arguments: dict[str, ast.expr], user: Usage
) -> list[ast.stmt]:
    """Its statements, with the arguments put in, and with new names for variables that the caller has too."""
    body = ast.Module(function.body, [])
    assigned, scope = local_names(body) & local_names(function), user.parent
    while scope and not isinstance(scope.statement, FUNCTIONS):
        scope = scope.parent
    taken = names_in(scope.statement) if scope else local_names(tree)
    results = {name for target in getattr(user.statement, "targets", []) for name in names_in(target)}
    reads = Counter(node.id for node in ast.walk(body) if isinstance(node, ast.Name))
    edit: dict[int, Change] = {}
    first: list[ast.stmt] = []
    for name in [*arguments, *sorted(assigned - arguments.keys())]:
        value = arguments.get(name)
        is_same = isinstance(value, ast.Name) and value.id == name
        is_brief = value is not None and (
            isinstance(value, ast.Name | ast.Attribute | ast.Constant) and is_inert(value)
        )
        if value and name not in assigned and (is_brief or (reads[name] == 1 and len(function.body) == 1)):
            edit |= {id_of(node): becomes(value) for node in ast.walk(body) if getattr(node, "id", None) == name}
            continue
        new = name if is_same or name not in taken - results else free_name(name, names_in(tree))
        edit |= renaming(body, name, new)
        first += [assignment(ast.Name(new, ast.Store()), value)] if value else []
    return [*first, *edited(body, edit).body]


def renaming(tree: ast.AST, old: str, new: str) -> dict[int, Change]:
    """Of a variable of `tree`'s own scope, and not of an inner function's that has the same name."""
    edit: dict[int, Change] = {}
    for node in ast.iter_child_nodes(tree):
        if isinstance(node, ast.Name) and node.id == old:
            edit[id_of(node)] = partial(changed, id=new)
        elif isinstance(node, DEFINITIONS) and node.name == old and not isinstance(tree, ast.ClassDef):
            edit[id_of(node)] = partial(changed, name=new)
        elif isinstance(node, ast.Global | ast.Nonlocal):
            edit[id_of(node)] = partial(changed, names=[new if name == old else name for name in node.names])
        elif isinstance(node, ast.alias) and isinstance(tree, IMPORTS) and (node.asname or node.name) == old:
            edit[id_of(node)] = partial(changed, asname=None if new == node.name else new)
        if not (isinstance(node, FUNCTIONS) and old in local_names(node)):
            edit |= renaming(node, old, new)
    return edit if old != new else {}


def variable_edits(tree: ast.Module) -> Iterator[tuple[int, Edit]]:
    """For variables that are set once and read once, in the same loop. Each with the assignment's id."""
    found = Dependencies(tree)
    for key, definers in found.definers.items():
        source = definers[0].statement
        is_simple = isinstance(source, ast.Assign) and [type(each) for each in source.targets] == [ast.Name]
        if len(definers) > 1 or key[0] == ATTRIBUTE or not is_simple or mark_of(source):
            continue
        assert isinstance(source, ast.Assign)
        reads = [
            (usage, node)
            for usage in found.usages
            if key in usage.uses
            for node in own_nodes(usage.statement)
            if isinstance(node, ast.Name) and found.variables.get(id_of(node)) == key
        ]
        edit: dict[int, Change] = {id_of(node): becomes(source.value) for _, node in reads}
        is_alias = isinstance(source.value, ast.Constant | ast.Name | ast.Attribute) and is_inert(source.value)
        is_single = len(reads) == 1 and _loop_of(reads[0][0]) is _loop_of(definers[0])
        lines = (ast.unparse(edited(usage.statement, edit)).partition("\n")[0] for usage, _ in reads)
        if reads and (is_alias or is_single) and all(len(line) <= LONGEST_LINE for line in lines):
            yield id_of(source), edit | {id_of(source): remove}


def _loop_of(usage: Usage) -> ast.stmt | None:
    """Or its function, if that is nearer."""
    around = usage.parent
    while around and not isinstance(around.statement, (*LOOPS, *DEFINITIONS)):
        around = around.parent
    return around.statement if around else None
