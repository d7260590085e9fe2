"""Jit a function that has JAX compile a new loop or branch each time that it is called."""

import re
from collections.abc import Iterator

import libcst as cst

from leakrepro.experiments.fix.case import Case
from leakrepro.experiments.fix.change import Change, Likelihood
from leakrepro.experiments.fix.editing import Source
from leakrepro.experiments.fix.sites.compiling import COMPILED_AGAIN, compiled_functions, definition_of
from leakrepro.experiments.fix.sites.draft import Draft
from leakrepro.experiments.fix.sites.moving import ways_out
from leakrepro.experiments.fix.sites.passes import Spot, callers, class_of, passes, suspect_calls
from leakrepro.experiments.fix.sites.spelling import argument, dotted, last_name, parameters, qualified, reads, receiver

_CONTROL_FLOW = re.compile(r"jax\.(lax\.(scan|fori_loop|while_loop|cond|switch|map|associative_scan)|.*\.odeint)")


def changes(case: Case) -> Iterator[Change]:
    is_likely = case.diagnosis.cause in COMPILED_AGAIN
    compiled = {definition_of(case, one) for one in compiled_functions(case)}
    functions: dict[cst.FunctionDef, Source] = {}
    for source in case.sources.values():
        for call in source.find(cst.Call):
            outer = list(source.around(call, cst.FunctionDef))
            if _CONTROL_FLOW.fullmatch(qualified(source, call.func)) and outer and not compiled & set(outer):
                functions |= dict.fromkeys(reversed(outer), source)
    # The blamed line may call a step that leaves its control flow to a library, as Flax's recurrent layers do.
    for source, call in suspect_calls(case) if is_likely and "jax" in _imported(case) else []:
        for function in (Spot(source, call).function, *source.find(cst.FunctionDef)):
            is_related = function and (
                function is Spot(source, call).function or function.name.value == dotted(call.func)
            )
            if function and is_related and function not in compiled and not _calls_compiled(case, source, function):
                functions.setdefault(function, source)
    for function, source in functions.items():
        yield from _jitted(case, source, function, Likelihood.LIKELY if is_likely else Likelihood.POSSIBLE)


def _imported(case: Case) -> set[str]:
    names = (qualified(source, node) for source in case.sources.values() for node in source.find(cst.Name))
    return {name.partition(".")[0] for name in names}


def _calls_compiled(case: Case, source: Source, function: cst.FunctionDef) -> bool:
    names = {one.name for one in compiled_functions(case)}
    return bool(names & reads(source, function)) or any(
        Spot(one.source, one.wrapper).function is function for one in compiled_functions(case)
    )


def _jitted(case: Case, source: Source, function: cst.FunctionDef, likelihood: Likelihood) -> Iterator[Change]:
    calls = callers(case, source, function)
    is_repeated = any(passes(case, Spot(*call)) for call in calls)
    if not is_repeated or class_of(source, function) or passes(case, Spot(source, function)):
        return
    # A jitted function sees a global variable's first value only, and has its side effects only once.
    way = ways_out(case, Spot(source, function.body.body[0]))
    if not way or reads(source, function) & way[0].changing or _has_effects(source, function):
        return
    draft = Draft()
    returns = [line for line in source.find(cst.Return, function) if Spot(source, line).function is function]
    for value in (line.value for line in returns if line.value):
        inner = _converted(source, value)
        if inner and (len(returns) > 1 or any(other is not source for other, _ in calls)):
            return
        if inner:
            # A traced array cannot become a number or a NumPy array, so the callers convert it.
            draft.update(source, value, lambda _, inner=inner: inner)  # type: ignore[misc]
            for _, call in calls:
                draft.update(source, call, lambda new, value=value, inner=inner: value.deep_replace(inner, new))  # type: ignore[misc]
    decorator = draft.spell(source, "jax", "jit")
    if static := [f'"{name}"' for name in parameters(function) if _is_static(source, function, name)]:
        names = static[0] if len(static) == 1 else f"({', '.join(static)})"
        decorator = f"{draft.spell(source, 'functools', 'partial')}({decorator}, static_argnames={names})"
    added = cst.Decorator(cst.parse_expression(decorator))
    draft.update(source, function, lambda old: old.with_changes(decorators=[added, *old.decorators]))
    yield draft.change(f"Jit {function.name.value}() at {source.place(function)}", likelihood)


def _has_effects(source: Source, function: cst.FunctionDef) -> bool:
    calls = [qualified(source, call.func) or dotted(call.func) for call in source.find(cst.Call, function)]
    if any(re.match(r"print$|open$|(numpy\.)?random\.|time\.", name) for name in calls):
        return True
    outer = reads(source, function) | set(parameters(function))
    unused = [line.value for line in source.find(cst.Expr, function) if isinstance(line.value, cst.Call)]
    changes_outer = any(dotted(receiver(call)).partition(".")[0] in outer for call in unused)
    return changes_outer or any(source.find((cst.Global, cst.Nonlocal, cst.Yield), function))


def _converted(source: Source, value: cst.BaseExpression) -> cst.BaseExpression | None:
    """The array, if the expression only converts one."""
    if not isinstance(value, cst.Call):
        return None
    if last_name(value.func) in ("item", "tolist") and not value.args:
        return receiver(value)
    name = qualified(source, value.func) or dotted(value.func)
    return value.args[0].value if name in ("float", "int", "numpy.asarray", "numpy.array") and value.args else None


def _is_static(source: Source, function: cst.FunctionDef, name: str) -> bool:
    """Whether the parameter is called, is a model, or gives a size."""
    for call in source.find(cst.Call, function):
        called = last_name(call.func)
        sizes = [argument(call, "length"), argument(call, "shape")]
        if called in ("range", "arange", "zeros", "ones", "eye"):
            sizes += call.args[:1]
        if called == "split":
            sizes += call.args[1:]
        values = [one.value for one in sizes if one]
        values += [part.value for value in values if isinstance(value, cst.Tuple) for part in value.elements]
        if name in map(dotted, values) or dotted(call.func) in (name, f"{name}.apply", f"{name}.update"):
            return True
    return any(dotted(branch.test) == name for branch in source.find(cst.If, function))
