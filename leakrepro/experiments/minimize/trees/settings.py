"""Find the statements that give a call its settings, such as `options["dry_run"] = True`.

A trial shows only that the leak remains without one. The call may then do something else, such as delete what it read.
"""

import ast
import re
from collections.abc import Iterable, Iterator

from leakrepro.experiments.minimize.trees.dependencies import ATTRIBUTE, Dependencies, Key, Usage
from leakrepro.experiments.minimize.trees.editing import FUNCTIONS, id_of, last_name, own_nodes

STORES_DATA = {"append", "appendleft", "add", "extend", "put"}  # What these are given is data, and never a setting.
_SETS_AN_OPTION = re.compile(r"set|enable|disable|configure")
_LITERALS = (ast.Constant, ast.List, ast.Tuple, ast.Set, ast.Dict, ast.UnaryOp, ast.unaryop, ast.Load, ast.keyword)

Place = tuple[Key | str, ...]  # a variable, and then the attributes that are followed from it


def setters_for(found: Dependencies, kept: Iterable[Usage], found_in: Dependencies) -> list[Usage]:
    """Those that put a literal into an argument of a kept call, or into the object that the call is made on.

    `kept` belongs to `found_in`, which may be the same script after an edit.
    """
    arguments: set[Place] = set()
    receivers: set[Place] = set()
    for call in (node for usage in kept for node in own_nodes(usage.statement) if isinstance(node, ast.Call)):
        name = last_name(call)
        if name in STORES_DATA or _SETS_AN_OPTION.match(name):
            continue
        arguments.update(_place(part, found_in) for given in (*call.args, *call.keywords) for part in _parts(given))
        is_own = any(isinstance(usage.statement, FUNCTIONS) for usage in found.definers.get((ATTRIBUTE, name), []))
        if isinstance(call.func, ast.Attribute) and not is_own:
            receivers.add(_place(call.func.value, found_in))
    arguments.discard(())
    receivers.discard(())
    return [usage for usage in found.usages if _sets(usage.statement, found, arguments, receivers)]


def loses_a_setting(before: Dependencies, after: Dependencies) -> bool:
    left = {id_of(usage.statement) for usage in after.usages}
    return any(id_of(usage.statement) not in left for usage in setters_for(before, after.usages, after))


def _place(node: ast.AST, found: Dependencies) -> Place:
    """Empty for anything but a variable, or an attribute or an entry of one."""
    if isinstance(node, ast.Attribute | ast.Subscript):
        owner = _place(node.value, found)
        return owner and (*owner, node.attr if isinstance(node, ast.Attribute) else ast.unparse(node.slice))
    return (found.variables[id_of(node)],) if isinstance(node, ast.Name) and id_of(node) in found.variables else ()


def _parts(argument: ast.AST) -> Iterator[ast.AST]:
    if isinstance(argument, ast.keyword | ast.Starred | ast.List | ast.Tuple | ast.Dict | ast.BinOp):
        for child in ast.iter_child_nodes(argument):
            yield from _parts(child)
    else:
        yield argument


def _sets(statement: ast.stmt, found: Dependencies, arguments: set[Place], receivers: set[Place]) -> bool:
    match statement:
        case ast.Expr(value=ast.Call(func=ast.Attribute(value=owner, attr=method)) as call):
            values: list[ast.AST] = [*call.args, *call.keywords]
            place = _place(owner, found)
            is_option = place in receivers and bool(_SETS_AN_OPTION.match(method))
        case ast.Assign(targets=[target, *_], value=value) | ast.AugAssign(target=target, value=value):
            values, place = [value], _place(target, found)
            is_option = isinstance(target, ast.Attribute) and place[:-1] in receivers
        case _:
            return False
    is_passed = any(place[:length] in arguments for length in range(1, len(place) + 1))
    nodes = (node for value in values for node in ast.walk(value))
    return (is_passed or is_option) and bool(values) and all(isinstance(node, _LITERALS) for node in nodes)
