"""Build once, before the loop, what each pass builds alike: a compiled function, a model, a session or an array."""

import re
from collections.abc import Iterator

import libcst as cst

from leakrepro.experiments.fix.case import Case
from leakrepro.experiments.fix.change import Change, Likelihood
from leakrepro.experiments.fix.editing import Source
from leakrepro.experiments.fix.libraries.knowledge import related_calls
from leakrepro.experiments.fix.sites.compiling import (
    COMPILED_AGAIN,
    Compiled,
    compiled_functions,
    definition_of,
    framework_of,
)
from leakrepro.experiments.fix.sites.draft import Draft
from leakrepro.experiments.fix.sites.moving import (
    Way,
    altered_in_place,
    assigned_name,
    free_variables,
    move_out,
    only_definition,
    reads_what_is_reassigned,
    ways_out,
)
from leakrepro.experiments.fix.sites.passes import INLINE, Spot, callers, is_inside
from leakrepro.experiments.fix.sites.spelling import dotted, imports, last_name, qualified, reads, receiver, snake_case

_BUILDS = re.compile(r"[A-Z]\w*|(make|build|create|load|get|init|setup)(_\w+)?|from_pretrained|blank|pipeline|compile")
_LOADS = re.compile(r"load|from_pretrained")
_CONSTANT_ARRAY = re.compile(r"(numpy|jax\.numpy|torch)\.(eye|identity|arange|linspace|tri|hanning|hamming)")
# These change an object so that the next pass would not start afresh, or they end it.
_ALTERS = re.compile(
    r"(partial_)?fit\w*|train\w*|learn|parameters|step|update\w*|append|extend|add|put|write\w*|"
    r"close|shutdown|join|start|terminate|stop|seek|read\w*|getvalue|compute|integers|normal|random|choice"
)
_NO_BUILDING = ("fragmentation", "too-large", "pinned-views", "retained-graph", "filling-buffer", "copy-on-write")
_DRAWS = re.compile(r"rand|rng|time|now|uuid|next|input|read|sample|temp")
_MOST = 2


def changes(case: Case) -> Iterator[Change]:
    if case.diagnosis.cause in _NO_BUILDING:
        return
    likelihood = Likelihood.LIKELY if case.diagnosis.cause in COMPILED_AGAIN else Likelihood.POSSIBLE
    for compiled in compiled_functions(case):
        source, spot = compiled.source, Spot(compiled.source, compiled.decorated or compiled.wrapper)
        ways = ways_out(case, spot)
        if not ways or reads_what_is_reassigned(ways[0], definition_of(case, compiled) or spot.node):
            continue
        # A compiled model may be a new one, with new weights.
        is_function = compiled.wrapped is None or not any(source.find(cst.Call, compiled.wrapped))
        wanted = f"compiled_{last_name(compiled.wrapped) or 'function'}"
        found: list[Change] = []
        factory = spot.function
        if factory and compiled.framework != "torch" and _returns_it(compiled, factory):
            for call in callers(case, source, factory):
                found += _moved(case, Spot(*call), compiled.name or wanted, likelihood, False)
        yield from found or _moved(case, spot, wanted, likelihood, is_function)
    # What one of the user's own containers keeps would be kept all the same.
    if case.holder is None or case.holder.is_foreign or case.diagnosis.cause in COMPILED_AGAIN:
        found = [change for source, call in _builders(case) for change in _built_once(case, source, call)]
        yield from found[:_MOST]


def _returns_it(compiled: Compiled, function: cst.FunctionDef) -> bool:
    values = [line.value for line in compiled.source.find(cst.Return, function)]
    values += [part.value for value in values if isinstance(value, cst.Tuple) for part in value.elements]
    return any(value is compiled.wrapper or dotted(value) == (compiled.name or "?") for value in values)


def _builders(case: Case) -> list[tuple[Source, cst.Call]]:
    found = []
    for source, call in related_calls(case):
        name = qualified(source, call.func)
        is_operation = case.diagnosis.cause == "growing-graph" and not last_name(call.func).startswith("run")
        is_named = _BUILDS.fullmatch(last_name(call.func)) and (name or isinstance(call.func, cst.Name))
        # At a module's top level, each worker that is spawned would start workers again.
        if name.startswith("multiprocessing.") or name.endswith("ProcessPoolExecutor"):
            continue
        is_used = not isinstance(source.parent(call), cst.Expr | cst.WithItem | cst.Raise)
        if is_used and not framework_of(source, call) and (is_named or is_operation or _CONSTANT_ARRAY.fullmatch(name)):
            found.append((source, _with_chain(source, call)))
    # A part of a larger object is not worth building by itself.
    whole = [one for one in found if not any(other is not one[1] and is_inside(*one, other) for _, other in found)]
    return list(dict.fromkeys(one for one in whole if not _draws(*one)))


def _draws(source: Source, call: cst.Call) -> bool:
    """Whether the call's arguments differ each time by themselves, as a random number or the time does."""
    inner = (one for given in call.args for one in source.find(cst.Call, given))
    return any(_DRAWS.search(qualified(source, one.func) or source.code(one.func)) for one in inner)


def _with_chain(source: Source, call: cst.Call) -> cst.Call:
    """`Model().to(device).eval()` for its first call."""
    method = source.parent(call)
    outer = source.parent(method) if isinstance(method, cst.Attribute) else None
    if isinstance(outer, cst.Call) and last_name(outer.func) in ("to", "eval", "cuda", "cpu", "half", "float"):
        return _with_chain(source, outer)
    return call


def _built_once(case: Case, source: Source, call: cst.Call) -> Iterator[Change]:
    is_array = _CONSTANT_ARRAY.fullmatch(qualified(source, call.func))
    is_operation = case.diagnosis.cause == "growing-graph"
    for way in ways_out(case, Spot(source, call)):
        altered = reads(source, call) & altered_in_place(way) - set(imports(source))
        if _is_altered(way, call) or (altered and not is_operation):
            return
    first = next(inner for inner in reversed(list(source.find(cst.Call, call))) if inner is call or _leads(call, inner))
    wanted = snake_case(re.sub(r"^(make|build|create|load|get)_", "", last_name(first.func)))
    is_only_read = isinstance(_outside_choice(source, call), cst.Subscript) and not assigned_name(source, call)
    is_likely = is_array or is_operation or case.diagnosis.cause in ("threads", "open-descriptors", "garbage-cycles")
    likelihood = Likelihood.LIKELY if is_likely else Likelihood.POSSIBLE
    ways = ways_out(case, Spot(source, call))
    if ways and ways[0].is_function and _LOADS.match(last_name(first.func)):
        yield from _on_first_use(ways[0], call, wanted)
    else:
        yield from _moved(case, Spot(source, call), wanted, likelihood, bool(is_array) and is_only_read)


def _on_first_use(way: Way, call: cst.Call, wanted: str) -> Iterator[Change]:
    """At the top of the module, a file would be loaded before the program had written it."""
    source, draft = way.source, Draft()
    if free_variables(source, call) & way.changing:
        return
    name = draft.new_name(source, f"load_{wanted}_once")
    cache = draft.spell(source, "functools", "lru_cache")
    top = next(statement for statement in source.module.body if is_inside(source, call, statement))
    draft.before(source, top, f"@{cache}(maxsize=1)\ndef {name}():\n    return {source.code(call)}\n")
    draft.replace(source, call, f"{name}()")
    what = source.code(call).partition("(")[0]
    yield draft.change(f"Call {what}() once, and not each time at {source.place(call)}", Likelihood.LIKELY)


def _leads(outer: cst.Call, inner: cst.Call) -> bool:
    owner = receiver(outer)
    return owner is inner or (isinstance(owner, cst.Call) and _leads(owner, inner))


def _outside_choice(source: Source, node: cst.CSTNode) -> cst.CSTNode | None:
    parent = source.parent(node)
    return _outside_choice(source, parent) if isinstance(parent, cst.IfExp) else parent


def _is_altered(way: Way, call: cst.Call) -> bool:
    source = way.source
    outer = _outside_choice(source, call)
    outer = source.parent(outer) if isinstance(outer, cst.BooleanOperation) else outer
    if isinstance(outer, cst.Attribute):
        return bool(_ALTERS.fullmatch(outer.attr.value))
    name = dotted(outer.targets[0].target) if isinstance(outer, cst.Assign) else ""
    methods = (last_name(one.func) for one in source.find(cst.Call, way.left) if dotted(receiver(one)) == name)
    targets = (target.target for target in source.find(cst.AssignTarget, way.left))
    is_written = any(isinstance(target, cst.Subscript) and dotted(target.value) == name for target in targets)
    return bool(name) and (is_written or any(map(_ALTERS.fullmatch, methods)))


def _moved(case: Case, spot: Spot, wanted: str, likelihood: Likelihood, keeps_values: bool) -> Iterator[Change]:
    source, node = spot
    for inline in source.around(node, INLINE):
        # A comprehension's or a lambda's own variables exist only inside it.
        if is_inside(source, inline, spot.statement) and reads(source, node) - reads(source, inline):
            return
    for way in ways_out(case, spot):
        # A variable that has another value in some passes is being renewed on purpose.
        if (name := assigned_name(source, node)) and only_definition(way, name) is None:
            continue
        draft = Draft()
        if move_out(case, draft, way, node, wanted):
            what = node.name.value if isinstance(node, cst.FunctionDef) else source.code(node).partition("(")[0] + "()"
            yield draft.change(
                f"Build {what} once, and not each time at {source.place(node)}", likelihood, keeps_values
            )
            return
