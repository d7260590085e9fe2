"""Find the statements that give a call its settings, such as `options["dry_run"] = True`.

A trial shows only that the leak remains without one. The call may then do something else, such as delete what it read.
"""

import ast
import re
from collections.abc import Iterable, Iterator

from leakrepro.experiments.minimize.tree import DEFINITIONS, id_of, last_name, own_nodes, statements

STORES_DATA = {"append", "appendleft", "add", "extend", "put"}  # What these are given is data, and never a setting.
_SETS_AN_OPTION = re.compile(r"set|enable|disable|configure")
_LITERALS = (ast.Constant, ast.List, ast.Tuple, ast.Set, ast.Dict, ast.UnaryOp, ast.unaryop, ast.Load, ast.keyword)


def setters_for(tree: ast.Module, kept: Iterable[ast.stmt]) -> list[ast.stmt]:
    """Those of `tree` that put a literal into an argument of a call in `kept`, or into the object that it is made on."""
    own = {each.name for each in statements(tree) if isinstance(each, DEFINITIONS)}
    calls = [node for each in kept for node in own_nodes(each) if isinstance(node, ast.Call)]
    calls = [
        call for call in calls if last_name(call) not in STORES_DATA and not _SETS_AN_OPTION.match(last_name(call))
    ]
    arguments = {name for call in calls for given in (*call.args, *call.keywords) for name in _names_passed(given)}
    methods = [call.func for call in calls if last_name(call) not in own]
    receivers = {ast.unparse(method.value) for method in methods if isinstance(method, ast.Attribute)}
    return [each for each in statements(tree) if _is_setter(each) and _reaches(each, arguments, receivers)]


def loses_a_setting(before: ast.Module, after: ast.Module) -> bool:
    left = set(map(id_of, statements(after)))
    return any(id_of(each) not in left for each in setters_for(before, statements(after)))


def _names_passed(node: ast.AST) -> Iterator[str]:
    """The variables and attributes that are passed whole, also inside a list or a dictionary."""
    if isinstance(node, ast.Name | ast.Attribute):
        yield ast.unparse(node)
    elif isinstance(node, ast.keyword | ast.Starred | ast.List | ast.Tuple | ast.Dict | ast.BinOp):
        for child in ast.iter_child_nodes(node):
            yield from _names_passed(child)


def _is_setter(statement: ast.stmt) -> bool:
    match statement:
        case ast.Assign(value=value) | ast.AugAssign(value=value):
            given: list[ast.AST] = [value]
        case ast.Expr(value=ast.Call(func=ast.Attribute(), args=arguments, keywords=keywords)):
            given = [*arguments, *keywords]
        case _:
            return False
    return bool(given) and all(isinstance(node, _LITERALS) for each in given for node in ast.walk(each))


def _reaches(setter: ast.stmt, arguments: set[str], receivers: set[str]) -> bool:
    match setter:
        case ast.Expr(value=ast.Call(func=ast.Attribute(value=owner, attr=method))):
            return ast.unparse(owner) in (arguments | receivers if _SETS_AN_OPTION.match(method) else arguments)
        case ast.Assign(targets=[target, *_]) | ast.AugAssign(target=target):
            owner_name = ast.unparse(getattr(target, "value", target))
            is_option = isinstance(target, ast.Attribute) and owner_name in receivers
            return is_option or not arguments.isdisjoint((owner_name, ast.unparse(target)))
    return False
