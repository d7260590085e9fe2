"""Match calls to the script's own functions, and drop the parameters that nothing reads."""

import ast
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from leakrepro.experiments.minimize.trees.editing import (
    Change,
    Edit,
    changed,
    edited,
    id_of,
    last_name,
    remove,
    statements,
)


class Callee(NamedTuple):
    """A function, a method or a constructor, which is only ever called by its name."""

    definition: ast.FunctionDef | ast.ClassDef  # a class, if its fields are its parameters
    is_method: bool  # so that its first parameter is not among the arguments
    calls: list[ast.Call]

    @property
    def positional(self) -> list[str]:
        if isinstance(self.definition, ast.ClassDef):
            return [last_name(each.target) for each in self.definition.body if isinstance(each, ast.AnnAssign)]
        return [each.arg for each in self.definition.args.args[self.is_method :]]


def callees(tree: ast.Module) -> Iterator[Callee]:
    calls: dict[tuple[bool, str], list[ast.Call]] = defaultdict(list)  # by whether the name is an attribute's
    mentions: Counter[tuple[bool, str]] = Counter()
    for node in ast.walk(tree):
        if isinstance(node, ast.Name | ast.Attribute):
            mentions[isinstance(node, ast.Attribute), last_name(node)] += 1
        elif isinstance(node, ast.Call) and not _is_spread(node):
            calls[isinstance(node.func, ast.Attribute), last_name(node)].append(node)
    definitions = [each for each in statements(tree) if isinstance(each, ast.FunctionDef | ast.ClassDef)]
    methods = {id_of(each) for owner in definitions if isinstance(owner, ast.ClassDef) for each in owner.body}
    names = Counter((id_of(each) in methods, each.name) for each in definitions)
    for each in definitions:
        key = is_method, _ = id_of(each) in methods, each.name
        if names[key] > 1 or not 0 < len(calls[key]) == mentions[key]:
            continue
        if isinstance(each, ast.ClassDef):
            made_by = [inner for inner in each.body if isinstance(inner, ast.FunctionDef) and inner.name == "__init__"]
            callee = Callee(made_by[0] if made_by else each, True, calls[key])
        else:
            callee = Callee(each, is_method, calls[key])
        if _is_plain(callee.definition):
            yield callee


def _is_spread(call: ast.Call) -> bool:
    return any(isinstance(each, ast.Starred) for each in call.args) or any(not each.arg for each in call.keywords)


def _is_plain(definition: ast.FunctionDef | ast.ClassDef) -> bool:
    if isinstance(definition, ast.ClassDef):
        return True
    given = definition.args
    decorators = {last_name(each) for each in definition.decorator_list}
    has_simple_decorators = decorators <= {"no_grad", "inference_mode", "jit", "function", "contextmanager"}
    has_options = any(isinstance(each, ast.Call) and (each.args or each.keywords) for each in definition.decorator_list)
    return has_simple_decorators and not (has_options or given.posonlyargs or given.vararg or given.kwarg)


def arguments_of(callee: Callee, call: ast.Call) -> dict[str, ast.expr] | None:
    """By parameter, with the defaults. None if the call does not fit, as when it is another object's method."""
    assert isinstance(callee.definition, ast.FunctionDef)
    given, names = callee.definition.args, callee.positional
    values = dict(zip(reversed(names), reversed(given.defaults), strict=False))
    values |= {each.arg: value for each, value in zip(given.kwonlyargs, given.kw_defaults, strict=True) if value}
    values |= dict(zip(names, call.args, strict=False)) | {each.arg or "": each.value for each in call.keywords}
    wanted = [*names, *(each.arg for each in given.kwonlyargs)]
    fits = len(call.args) <= len(names) and set(values) == set(wanted)
    return {name: values[name] for name in wanted} if fits else None


def without_unused_parameters(tree: ast.Module) -> ast.Module:
    """The same tree if there are none. A field that is given a value stays: a leak is often of what nothing reads."""
    edit: dict[int, Change] = {}
    for callee in callees(tree):
        definition, names = callee.definition, callee.positional
        if isinstance(definition, ast.ClassDef):
            given = {name for call in callee.calls for name in (*names[: len(call.args)], *_keywords(call))}
            edit |= _without_fields(callee, _unread_fields(tree, callee) - given)
        elif all(arguments_of(callee, call) is not None for call in callee.calls):
            read = {node.id for each in definition.body for node in ast.walk(each) if isinstance(node, ast.Name)}
            unused = {*names, *(each.arg for each in definition.args.kwonlyargs)} - read
            # An argument that a compiled function ignores can still be why it is compiled again.
            if unused and not _is_compiled(definition):
                edit[id_of(definition.args)] = partial(_without_parameters, unused)
                edit |= {id_of(call): partial(_without_arguments, names, unused) for call in callee.calls}
    return edited(tree, edit) if edit else tree


def field_edits(tree: ast.Module, is_data: Callable[[ast.AST], bool]) -> Iterator[tuple[str, int, Edit]]:
    """Drop the fields that nothing reads, all at once or one by one. Each with its kind and its class's id.

    A class that holds no data may be settings, which a library reads.
    """
    for callee in callees(tree):
        given = [value for call in callee.calls for value in (*call.args, *(each.value for each in call.keywords))]
        holds_data = isinstance(callee.definition, ast.ClassDef) and any(map(is_data, given))
        unread = sorted(_unread_fields(tree, callee)) if holds_data else []
        for names in [unread] * (len(unread) > 1) + [[name] for name in unread]:
            yield f"fields {names}", id_of(callee.definition), _without_fields(callee, set(names))


def _keywords(call: ast.Call) -> list[str]:
    return [each.arg for each in call.keywords if each.arg]


def _unread_fields(tree: ast.Module, callee: Callee) -> set[str]:
    return set(callee.positional) - {node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute)}


def _without_fields(callee: Callee, names: set[str]) -> dict[int, Change]:
    fields = (each for each in callee.definition.body if isinstance(each, ast.AnnAssign))
    edit: dict[int, Change] = {id_of(each): remove for each in fields if last_name(each.target) in names}
    return edit | {id_of(call): partial(_without_arguments, callee.positional, names) for call in callee.calls if names}


def _is_compiled(function: ast.FunctionDef) -> bool:
    return any(last_name(each) in ("jit", "function") for each in function.decorator_list)


def _without_parameters(unused: set[str], given: ast.arguments) -> ast.arguments:
    defaults = [None] * (len(given.args) - len(given.defaults)) + given.defaults
    positional = [pair for pair in zip(given.args, defaults, strict=True) if pair[0].arg not in unused]
    by_name = [pair for pair in zip(given.kwonlyargs, given.kw_defaults, strict=True) if pair[0].arg not in unused]
    return changed(
        given,
        args=[each for each, _ in positional],
        defaults=[default for _, default in positional if default],
        kwonlyargs=[each for each, _ in by_name],
        kw_defaults=[default for _, default in by_name],
    )


def _without_arguments(names: list[str], unused: set[str], call: ast.Call) -> ast.Call:
    places = {index for index, name in enumerate(names) if name in unused}
    return changed(
        call,
        args=[each for index, each in enumerate(call.args) if index not in places],
        keywords=[each for each in call.keywords if each.arg not in unused],
    )
