"""Compile a closure once, and pass it the variables that change as arguments."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import libcst as cst

from leakrepro.experiments.fix.case import Case
from leakrepro.experiments.fix.change import Change, Likelihood
from leakrepro.experiments.fix.editing import Source
from leakrepro.experiments.fix.sites.compiling import COMPILED_AGAIN, Compiled, compiled_functions
from leakrepro.experiments.fix.sites.draft import Draft, with_argument
from leakrepro.experiments.fix.sites.moving import (
    Way,
    assigned_name,
    bare,
    can_move,
    needed_at_once,
    needed_statements,
    only_definition,
    place_before,
    reads_what_is_reassigned,
    ways_out,
    with_parameters,
)
from leakrepro.experiments.fix.sites.passes import Spot, is_inside
from leakrepro.experiments.fix.sites.spelling import binds, dotted, imported_as, last_name, qualified, reads, receiver

# These hand keyword arguments on to the function that they wrap.
_TRANSPARENT = re.compile(r"jax\.(grad|value_and_grad)")
_MAKES_FUNCTION = re.compile(r"jax\.(grad|value_and_grad|vmap)|functools\.partial|optax\.(sgd|adamw?|rmsprop|chain)")


def changes(case: Case) -> Iterator[Change]:
    likelihood = Likelihood.LIKELY if case.diagnosis.cause in COMPILED_AGAIN else Likelihood.POSSIBLE
    for compiled in compiled_functions(case):
        source, node = compiled.source, compiled.decorated or compiled.wrapper
        for way in ways_out(case, Spot(source, node))[:1]:
            draft = Draft()
            if passed := _without_partial(draft, way, compiled) or _without_closure(draft, way, compiled):
                description = f"Compile the function at {source.place(node)} once, and pass it {', '.join(passed)}"
                yield draft.change(description, likelihood)


def _innermost(compiled: Compiled) -> cst.CSTNode | None:
    node = compiled.decorated or compiled.wrapped
    while isinstance(node, cst.Call) and node.args and _TRANSPARENT.fullmatch(qualified(compiled.source, node.func)):
        node = node.args[0].value
    return node


def _without_partial(draft: Draft, way: Way, compiled: Compiled) -> list[str]:
    """`jit(partial(step, rate=rate))` becomes `partial(compiled_step, rate=rate)`."""
    source, bound = compiled.source, compiled.wrapped
    if not isinstance(bound, cst.Call) or qualified(source, bound.func) != "functools.partial" or len(bound.args) < 2:
        return []
    function = bound.args[0].value
    if needed_statements(way, function) != ([], set()) or not needed_statements(way, bound)[1]:
        return []
    name = draft.new_name(source, f"compiled_{last_name(function) or 'function'}")
    built = compiled.wrapper.deep_replace(bound, function)
    assert isinstance(built, cst.Call)
    if not place_before(draft, way, [f"{name} = {source.code(built)}"], reads(source, built)):
        return []
    given = [bound.args[0].with_changes(value=cst.Name(name)), *bound.args[1:]]
    draft.update(source, compiled.wrapper, lambda _: bound.with_changes(args=given))
    return [source.code(one.value) for one in bound.args[1:]]


def _without_closure(draft: Draft, way: Way, compiled: Compiled) -> list[str]:
    source, function = compiled.source, _innermost(compiled)
    if isinstance(function, cst.Name):
        function = only_definition(way, function.value)
    if function is None or any(source.find(cst.Nonlocal, function)) or reads_what_is_reassigned(way, function):
        return []
    moved, changing = needed_statements(way, function)
    helpers = _helpers(way, changing)
    for helper in helpers:
        more, needed = needed_statements(way, helper)
        moved, changing = [*moved, *(one for one in more if one not in moved)], changing | needed
    changing -= {name for helper in helpers for name in binds(source, helper)}
    # Only what these read themselves can become a parameter.
    own = {name for node in (function, *helpers) for name in reads(source, node)}
    if not changing or not changing <= own or not can_move(way, moved):
        return []
    passed = sorted(changing)
    objects = [name for name in passed if any(_is_object(source, node, name) for node in (function, *helpers))]
    values = {name: name if name in objects else _as_tensor(draft, compiled, name) for name in passed}
    wrapper = _with_static(draft, compiled, objects) if compiled.framework == "jax" else compiled.wrapper
    lines: list[Any] = [*map(bare, moved)]
    uses: list[cst.Name] = []
    if isinstance(function, cst.FunctionDef):
        uses = [name for name in _uses(way, function.name.value) if not is_inside(source, name, compiled.wrapper)]
        if not can_move(way, [function]) or (uses and not compiled.decorated):
            return []
        opened = _opened(source, function, helpers, passed)
        decorators = [
            new.with_changes(decorator=wrapper) if old.decorator is compiled.wrapper else new
            for old, new in zip(function.decorators, opened.decorators, strict=True)
        ]
        lines.append(bare(opened.with_changes(decorators=decorators)))
        moved = [*moved, function]
    elif isinstance(function, cst.Lambda) and not helpers:
        wrapper = _with_wrapped(wrapper, compiled, function, _opened(source, function, [], passed))
    elif isinstance(function, cst.Lambda | cst.Call) and compiled.wrapped:
        # What is compiled, such as vmap(...), gets a function around it that has the new parameters.
        name, code = draft.new_name(source, f"_{compiled.name or 'step'}"), source.code(compiled.wrapped)
        called = f"({code})" if isinstance(compiled.wrapped, cst.Lambda) else code
        lines.append(
            _opened(source, cst.parse_statement(f"def {name}(*args):\n    return {called}(*args)"), helpers, passed)
        )
        wrapper = _with_wrapped(wrapper, compiled, compiled.wrapped, cst.Name(name))
    else:
        return []
    if not compiled.decorated:
        name = assigned_name(source, compiled.wrapper)
        statement = Spot(source, compiled.wrapper).statement
        if name and only_definition(way, name) is statement and can_move(way, [statement]):
            uses, moved = _uses(way, name), [*moved, statement]
        else:
            name, uses = draft.new_name(source, f"compiled_{getattr(function, 'name', cst.Name('step')).value}"), []
            _pass_to(draft, source, compiled.wrapper, name, values)
        lines.append(f"{name} = {source.code(wrapper)}")
    for use in uses:
        _pass_to(draft, source, use, use.value, values)
    for statement in (*moved, *(one for one in helpers if _is_only_used_in(way, one, [function, *helpers]))):
        draft.remove(source, statement)
    needs = {name for one in moved for name in needed_at_once(source, one)} - way.changing
    return passed if place_before(draft, way, lines, needs) else []


def _helpers(way: Way, changing: set[str]) -> list[cst.CSTNode]:
    """The statements that make those variables which are functions or optimizers. They cannot be passed."""
    source, found = way.source, set[cst.CSTNode]()
    waiting = list(changing)
    while waiting:
        statement = only_definition(way, waiting.pop())
        if statement and statement not in found and _makes_function(source, statement):
            found.add(statement)
            waiting += needed_statements(way, statement)[1]
    return sorted(found, key=lambda statement: source.lines(statement).start)


def _makes_function(source: Source, statement: cst.CSTNode) -> bool:
    line = statement.body[0] if isinstance(statement, cst.SimpleStatementLine) else None
    value = line.value if isinstance(line, cst.Assign) else statement
    if isinstance(value, cst.Call):
        return bool(_MAKES_FUNCTION.fullmatch(qualified(source, value.func)))
    return isinstance(value, cst.FunctionDef | cst.Lambda)


def _is_only_used_in(way: Way, helper: cst.CSTNode, users: Sequence[cst.CSTNode]) -> bool:
    uses = (use for name in binds(way.source, helper) for use in _uses(way, name))
    return all(any(is_inside(way.source, use, user) for user in users) for use in uses)


def _opened(source: Source, function: Any, helpers: Sequence[cst.CSTNode], passed: Sequence[str]) -> Any:
    """The function with the new parameters, and with its helpers defined inside it."""
    opened = with_parameters(_without_constants(source, function, passed), passed)
    if not helpers:
        return opened
    body, start = opened.body.body, int(opened.get_docstring() is not None)
    return opened.with_changes(body=cst.IndentedBlock([*body[:start], *map(bare, helpers), *body[start:]]))


def _without_constants(source: Source, function: Any, passed: Sequence[str]) -> Any:
    """tf.constant() does not take the tensor that a parameter is."""
    for call in source.find(cst.Call, function):
        if qualified(source, call.func) == "tensorflow.constant" and call.args and dotted(call.args[0].value) in passed:
            name = cst.parse_expression(imported_as(source, "tensorflow.convert_to_tensor") or source.code(call.func))
            plain = call.args[0].value if len(call.args) == 1 else call.with_changes(func=name)
            return function.deep_replace(call, plain)
    return function


def _with_wrapped(wrapper: Any, compiled: Compiled, old: cst.CSTNode, new: cst.CSTNode) -> Any:
    assert compiled.wrapped
    first = wrapper.args[0].with_changes(value=compiled.wrapped.deep_replace(old, new))
    return wrapper.with_changes(args=[first, *wrapper.args[1:]])


def _uses(way: Way, name: str) -> list[cst.Name]:
    """Where a pass reads the variable."""
    source, found = way.source, []
    for node in source.find(cst.Name, way.left):
        parent = source.parent(node)
        labels = (getattr(parent, field, None) for field in ("attr", "keyword", "name", "target"))
        if node.value == name and not any(label is node for label in labels):
            found.append(node)
    return found


def _pass_to(draft: Draft, source: Source, use: cst.CSTNode, name: str, values: dict[str, str]) -> None:
    parent = source.parent(use)
    if isinstance(parent, cst.Call) and parent.func is use:
        draft.replace(source, use, name)
        for keyword, value in values.items():
            draft.set_argument(source, parent, keyword, value)
    else:
        given = ", ".join(f"{keyword}={value}" for keyword, value in values.items())
        draft.replace(source, use, f"{draft.spell(source, 'functools', 'partial')}({name}, {given})")


def _is_object(source: Source, function: cst.CSTNode, name: str) -> bool:
    """Whether the variable is used as a model, an optimizer or a count is, and not as an array or a number."""
    for call in source.find(cst.Call, function):
        is_model = dotted(receiver(call)) == name and last_name(call.func) in ("apply", "update", "apply_gradients")
        is_count = dotted(call.func) == "range" and name in reads(source, call)
        if dotted(call.func) == name or is_model or is_count:
            return True
    return name == "self"


def _as_tensor(draft: Draft, compiled: Compiled, name: str) -> str:
    # TensorFlow would trace the function again for each Python number.
    if compiled.framework != "tensorflow":
        return name
    return f"{draft.spell(compiled.source, 'tensorflow', 'convert_to_tensor')}({name})"


def _with_static(draft: Draft, compiled: Compiled, names: Sequence[str]) -> cst.BaseExpression:
    wrapper, listed = compiled.wrapper, ", ".join(f'"{name}"' for name in names)
    if not names:
        return wrapper
    if not isinstance(wrapper, cst.Call):
        partial = draft.spell(compiled.source, "functools", "partial")
        wrapper = cst.Call(cst.parse_expression(partial), [cst.Arg(wrapper)])
    return with_argument(wrapper, "static_argnames", listed if len(names) == 1 else f"({listed})")
