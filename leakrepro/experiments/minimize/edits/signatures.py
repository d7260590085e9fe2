"""Match calls to the script's own functions, and drop the parameters that nothing reads."""

import ast
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from leakrepro.experiments.minimize.trees.editing import Change, Edit, changed, edited, id_of, remove
from leakrepro.source.syntax import all_statements, arguments_in, called_name, field_names

_SIMPLE_DECORATORS = {"no_grad", "inference_mode", "jit", "function", "contextmanager"}


class Callee(NamedTuple):
    """A function, a method or a constructor, which is only ever called by its name."""

    definition: ast.FunctionDef | ast.ClassDef  # a class, if its fields are its parameters
    is_method: bool  # Its first parameter is then not among the arguments.
    calls: list[ast.Call]

    @property
    def positional(self) -> list[str]:
        if isinstance(self.definition, ast.ClassDef):
            return field_names(self.definition)
        names = [parameter.arg for parameter in self.definition.args.args]
        return names[1:] if self.is_method else names


def callees(tree: ast.Module) -> Iterator[Callee]:
    """The definitions whose calls are all known: the name is unique, and is never used except to call it."""
    # Each key is whether the name is an attribute's, and the name.
    calls: dict[tuple[bool, str], list[ast.Call]] = defaultdict(list)
    mentions: Counter[tuple[bool, str]] = Counter()
    for node in ast.walk(tree):
        if isinstance(node, ast.Name | ast.Attribute):
            mentions[isinstance(node, ast.Attribute), called_name(node)] += 1
        elif isinstance(node, ast.Call) and not _is_spread(node):
            calls[isinstance(node.func, ast.Attribute), called_name(node)].append(node)
    definitions = [node for node in all_statements(tree) if isinstance(node, ast.FunctionDef | ast.ClassDef)]
    members = {id_of(member) for owner in definitions if isinstance(owner, ast.ClassDef) for member in owner.body}
    namesakes = Counter((id_of(definition) in members, definition.name) for definition in definitions)
    for definition in definitions:
        is_method = id_of(definition) in members
        key = is_method, definition.name
        if namesakes[key] > 1 or not calls[key] or len(calls[key]) != mentions[key]:
            continue
        if isinstance(definition, ast.ClassDef):
            methods = (member for member in definition.body if isinstance(member, ast.FunctionDef))
            constructor = next((method for method in methods if method.name == "__init__"), None)
            callee = Callee(constructor or definition, True, calls[key])
        else:
            callee = Callee(definition, is_method, calls[key])
        if _is_plain(callee.definition):
            yield callee


def _is_spread(call: ast.Call) -> bool:
    """Whether the call has `*args` or `**kwargs`."""
    has_star = any(isinstance(argument, ast.Starred) for argument in call.args)
    return has_star or any(keyword.arg is None for keyword in call.keywords)


def _is_plain(definition: ast.FunctionDef | ast.ClassDef) -> bool:
    """Whether its parameters can be matched to arguments, and no decorator can depend on them."""
    if isinstance(definition, ast.ClassDef):
        return True
    for decorator in definition.decorator_list:
        has_options = isinstance(decorator, ast.Call) and bool(arguments_in(decorator))
        if has_options or called_name(decorator) not in _SIMPLE_DECORATORS:
            return False
    signature = definition.args
    return not (signature.posonlyargs or signature.vararg or signature.kwarg)


def arguments_of(callee: Callee, call: ast.Call) -> dict[str, ast.expr] | None:
    """The value of each parameter, defaults included. None if the call does not fit, as when it is another class's."""
    assert isinstance(callee.definition, ast.FunctionDef)
    signature, names = callee.definition.args, callee.positional
    keyword_only = [parameter.arg for parameter in signature.kwonlyargs]
    values = dict(zip(reversed(names), reversed(signature.defaults), strict=False))
    values |= {name: default for name, default in zip(keyword_only, signature.kw_defaults, strict=True) if default}
    values |= dict(zip(names, call.args, strict=False))
    values |= {keyword.arg or "": keyword.value for keyword in call.keywords}
    wanted = names + keyword_only
    fits = len(call.args) <= len(names) and set(values) == set(wanted)
    return {name: values[name] for name in wanted} if fits else None


def without_unused_parameters(tree: ast.Module) -> ast.Module:
    """Drop the parameters and fields that nothing reads. If there are none, the result is the same object.

    A field that is given a value stays, because what leaks is often something that nothing reads.
    """
    edit: dict[int, Change] = {}
    for callee in callees(tree):
        definition, names = callee.definition, callee.positional
        if isinstance(definition, ast.ClassDef):
            given = {name for call in callee.calls for name in (*names[: len(call.args)], *_keywords(call))}
            edit |= _without_fields(callee, _unread_fields(tree, callee) - given)
        elif all(arguments_of(callee, call) is not None for call in callee.calls):
            read = {node.id for part in definition.body for node in ast.walk(part) if isinstance(node, ast.Name)}
            unused = {*names, *(parameter.arg for parameter in definition.args.kwonlyargs)} - read
            # An argument that a compiled function ignores can still be why it is compiled again.
            if unused and not _is_compiled(definition):
                edit[id_of(definition.args)] = partial(_without_parameters, unused)
                edit |= {id_of(call): partial(_without_arguments, names, unused) for call in callee.calls}
    return edited(tree, edit) if edit else tree


def field_edits(tree: ast.Module, is_data: Callable[[ast.AST], bool]) -> Iterator[tuple[str, int, Edit]]:
    """Drop the fields that nothing reads, all at once or one by one. Each edit comes with its kind and its class's id.

    A class that holds no data may be settings, which a library reads.
    """
    for callee in callees(tree):
        values = (value for call in callee.calls for value in arguments_in(call))
        if not isinstance(callee.definition, ast.ClassDef) or not any(map(is_data, values)):
            continue
        unread = sorted(_unread_fields(tree, callee))
        groups = [[name] for name in unread]
        if len(unread) > 1:
            groups.insert(0, unread)
        for names in groups:
            yield f"fields {names}", id_of(callee.definition), _without_fields(callee, set(names))


def _keywords(call: ast.Call) -> list[str]:
    return [keyword.arg for keyword in call.keywords if keyword.arg]


def _unread_fields(tree: ast.Module, callee: Callee) -> set[str]:
    return set(callee.positional) - {node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute)}


def _without_fields(callee: Callee, names: set[str]) -> dict[int, Change]:
    fields = (member for member in callee.definition.body if isinstance(member, ast.AnnAssign))
    edit: dict[int, Change] = {id_of(field): remove for field in fields if called_name(field.target) in names}
    return edit | {id_of(call): partial(_without_arguments, callee.positional, names) for call in callee.calls if names}


def _is_compiled(function: ast.FunctionDef) -> bool:
    return any(called_name(decorator) in ("jit", "function") for decorator in function.decorator_list)


def _without_parameters(unused: set[str], signature: ast.arguments) -> ast.arguments:
    defaults = [None] * (len(signature.args) - len(signature.defaults)) + signature.defaults
    positional = [pair for pair in zip(signature.args, defaults, strict=True) if pair[0].arg not in unused]
    by_name = [
        pair for pair in zip(signature.kwonlyargs, signature.kw_defaults, strict=True) if pair[0].arg not in unused
    ]
    return changed(
        signature,
        args=[parameter for parameter, _ in positional],
        defaults=[default for _, default in positional if default],
        kwonlyargs=[parameter for parameter, _ in by_name],
        kw_defaults=[default for _, default in by_name],
    )


def _without_arguments(names: list[str], unused: set[str], call: ast.Call) -> ast.Call:
    places = {index for index, name in enumerate(names) if name in unused}
    return changed(
        call,
        args=[argument for index, argument in enumerate(call.args) if index not in places],
        keywords=[keyword for keyword in call.keywords if keyword.arg not in unused],
    )
