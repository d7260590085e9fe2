"""Describe a library's classes and functions by reading their source.

This file is run by the program's own Python, which may be 3.7, so it imports only the standard library.
"""

from __future__ import annotations

import ast
import functools
import importlib
import inspect
import textwrap
from typing import Any

_EMPTYING = ("clear", "pop", "popitem", "popleft", "remove", "discard", "cache_clear")


def describe(names: list[str]) -> dict[str, Any]:
    """For each full name that can be imported: its parameters, and the methods of its instances or results."""
    found = {}
    for name in names:
        try:
            found[name] = _describe(_resolve(name))
        except Exception:  # Importing a library, or touching a lazy attribute, can raise anything.
            continue
    return found


def _resolve(name: str) -> Any:
    parts = name.split(".")
    found: Any = importlib.import_module(parts[0])
    for count, part in enumerate(parts[1:], 2):
        found = getattr(found, part) if hasattr(found, part) else importlib.import_module(".".join(parts[:count]))
    return found


def _describe(subject: Any) -> dict[str, Any]:
    owner = _result_class(subject) if inspect.isroutine(subject) else subject
    methods = {}
    for name in dir(owner) if owner else []:
        member = inspect.getattr_static(owner, name, None)
        member = getattr(member, "__func__", member)
        if inspect.isroutine(member):
            methods[name] = member
    public = {
        name: {
            "parameters": _parameters(member),
            "empties": sorted(_emptied(name, methods, set())),
            "returns": _returns(member),
        }
        for name, member in methods.items()
        if not name.startswith("_") or name in ("__call__", "__exit__")
    }
    return {"parameters": _parameters(subject), "methods": public}


def _result_class(function: Any) -> Any:
    """The class that a function is annotated to return, or that it is a class method of."""
    result = getattr(function, "__annotations__", {}).get("return")
    if isinstance(result, str):
        result = getattr(inspect.unwrap(function), "__globals__", {}).get(result)
    choices = (result, getattr(function, "__self__", None))
    return next((choice for choice in choices if inspect.isclass(choice)), None)


def _parameters(function: Any) -> dict[str, str | None]:
    """The default of each parameter as text, or None if it has to be given."""
    try:
        found = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return {}
    return {
        one.name: None if one.default is one.empty else repr(one.default)[:40]
        for one in found
        if one.name not in ("self", "cls") and one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)
    }


@functools.lru_cache(maxsize=4096)
def _nodes(function: Any) -> list[ast.AST]:
    if not hasattr(inspect.unwrap(function), "__code__"):
        return []
    try:
        return list(ast.walk(ast.parse(textwrap.dedent(inspect.getsource(function)))))
    except (OSError, TypeError, SyntaxError):
        return []


def _returns(function: Any) -> bool:
    return any(isinstance(node, ast.Return) and node.value is not None for node in _nodes(function))


def _emptied(name: str, methods: dict[str, Any], seen: set[str]) -> set[str]:
    """The attributes that a method empties or replaces, itself or through its object's other methods.

    A star stands for attributes whose names it computes.
    """
    if name in seen or name not in methods:
        return set()
    seen.add(name)
    found: set[str] = set()
    for node in _nodes(methods[name]):
        if isinstance(node, ast.Delete):
            found.update(map(_attribute, node.targets))
        elif isinstance(node, (ast.Assign, ast.AnnAssign)):
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                found |= _given_empty(target, node.value)
        elif isinstance(node, ast.Call):
            called = _attribute(node.func)
            owner = _attribute(node.func.value) if isinstance(node.func, ast.Attribute) else "self"
            if called in ("setattr", "delattr") and len(node.args) > 1 and isinstance(node.args[1], ast.Name):
                found.add("*")
            elif owner in ("self", "cls"):
                private = [other for other in methods if called.startswith("__") and other.endswith(called)]
                found |= _emptied(private[0] if private else called, methods, seen)
            elif called in _EMPTYING:
                found.add(owner)
    return found - {""}


def _given_empty(target: ast.AST, value: ast.AST | None) -> set[str]:
    if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
        return set().union(*map(_given_empty, target.elts, value.elts))
    is_slice = isinstance(target, ast.Subscript) and isinstance(target.slice, ast.Slice)
    return {_attribute(target)} if (is_slice or isinstance(target, ast.Attribute)) and _is_empty(value) else set()


def _is_empty(value: ast.AST | None) -> bool:
    if isinstance(value, ast.Call):
        return not value.args or _attribute(value.func) == "defaultdict"
    parts = getattr(value, "elts", getattr(value, "keys", None))
    return parts == [] or getattr(value, "value", True) is None


def _attribute(node: ast.AST) -> str:
    """`rows` for `rows`, `self.rows` and `self.rows[key]`."""
    while isinstance(node, ast.Subscript):
        node = node.value
    return str(getattr(node, "attr", getattr(node, "id", "")))
