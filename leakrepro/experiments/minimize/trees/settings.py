"""Find the statements that give a call its settings, such as `options["dry_run"] = True`.

A trial shows only that the leak remains without one. The call may then do something else, such as delete what it read.
"""

import ast
import re
from collections.abc import Iterable, Iterator

from leakrepro.experiments.minimize.trees.dependencies import ATTRIBUTE, Dependencies, Key, Usage
from leakrepro.experiments.minimize.trees.editing import id_of
from leakrepro.source.containers import STORING_DATA
from leakrepro.source.syntax import FUNCTIONS, arguments_in, called_name, own_nodes

_SETS_AN_OPTION = re.compile(r"set|enable|disable|configure")
_LITERALS = (ast.Constant, ast.List, ast.Tuple, ast.Set, ast.Dict, ast.UnaryOp, ast.unaryop, ast.Load)

Place = tuple[Key | str, ...]  # a variable, and then the attributes that are followed from it


def setters_for(script: Dependencies, kept: Iterable[Usage], kept_in: Dependencies) -> list[Usage]:
    """The statements of `script` that put a literal into an argument of a kept call, or into the call's object.

    `kept` belongs to `kept_in`, which may be the same script after an edit.
    """
    arguments: set[Place] = set()
    receivers: set[Place] = set()
    for call in (node for usage in kept for node in own_nodes(usage.statement) if isinstance(node, ast.Call)):
        name = called_name(call)
        if name in STORING_DATA or _SETS_AN_OPTION.match(name):
            continue
        for argument in arguments_in(call):
            arguments.update(_place(part, kept_in) for part in _parts(argument))
        definers = script.definers.get((ATTRIBUTE, name), [])
        is_own_method = any(isinstance(usage.statement, FUNCTIONS) for usage in definers)
        if isinstance(call.func, ast.Attribute) and not is_own_method:
            receivers.add(_place(call.func.value, kept_in))
    arguments.discard(())
    receivers.discard(())
    return [usage for usage in script.usages if _sets(usage.statement, script, arguments, receivers)]


def loses_a_setting(before: Dependencies, after: Dependencies) -> bool:
    """Whether an edit has removed a setting of a call that it has kept."""
    left = {usage.id for usage in after.usages}
    return any(usage.id not in left for usage in setters_for(before, after.usages, after))


def _place(node: ast.AST, script: Dependencies) -> Place:
    """Empty for anything but a variable, or an attribute or an entry of one."""
    if isinstance(node, ast.Attribute | ast.Subscript):
        owner = _place(node.value, script)
        step = node.attr if isinstance(node, ast.Attribute) else ast.unparse(node.slice)
        return (*owner, step) if owner else ()
    if isinstance(node, ast.Name) and id_of(node) in script.variables:
        return (script.variables[id_of(node)],)
    return ()


def _parts(argument: ast.AST) -> Iterator[ast.AST]:
    """`a` and `b` for `[a] + b`."""
    if isinstance(argument, ast.Starred | ast.List | ast.Tuple | ast.Dict | ast.BinOp):
        for child in ast.iter_child_nodes(argument):
            yield from _parts(child)
    else:
        yield argument


def _sets(statement: ast.stmt, script: Dependencies, arguments: set[Place], receivers: set[Place]) -> bool:
    """Whether the statement puts only literals into one of the arguments, or into an option of a receiver."""
    match statement:
        case ast.Expr(value=ast.Call(func=ast.Attribute(value=owner, attr=method)) as call):
            values = arguments_in(call)
            place = _place(owner, script)
            is_option = place in receivers and bool(_SETS_AN_OPTION.match(method))
        case ast.Assign(targets=[target, *_], value=value) | ast.AugAssign(target=target, value=value):
            values, place = [value], _place(target, script)
            is_option = isinstance(target, ast.Attribute) and place[:-1] in receivers
        case _:
            return False
    is_passed = any(place[:length] in arguments for length in range(1, len(place) + 1))
    nodes = (node for value in values for node in ast.walk(value))
    return (is_passed or is_option) and bool(values) and all(isinstance(node, _LITERALS) for node in nodes)
