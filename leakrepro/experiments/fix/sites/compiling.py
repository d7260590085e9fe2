"""Find where the user's code has a framework compile a function, and what it is called with."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import libcst as cst

from leakrepro.experiments.fix.case import Case
from leakrepro.experiments.fix.editing import Source
from leakrepro.experiments.fix.sites.passes import all_calls
from leakrepro.experiments.fix.sites.spelling import last_name, qualified

COMPILED_AGAIN = ("recompilation", "retracing", "framework-cache", "growing-graph")
_COMPILERS = {
    "jax": r"(jax|flax|equinox)\.(.*\.)?(jit|pjit|pmap|filter_jit)",
    "tensorflow": r"tensorflow\.(.*\.)?function",
    "torch": r"torch\.(compile|jit\.script|jit\.trace)",
    "numba": r"numba\.(n?jit|vectorize)",
}


class Compiled(NamedTuple):
    source: Source
    framework: str
    wrapper: cst.BaseExpression  # a decorator's expression, or a call such as `jax.jit(step)`
    decorated: cst.FunctionDef | None

    @property
    def wrapped(self) -> cst.BaseExpression | None:
        """What a call compiles."""
        is_call = self.decorated is None and isinstance(self.wrapper, cst.Call)
        return self.wrapper.args[0].value if is_call and isinstance(self.wrapper, cst.Call) else None

    @property
    def name(self) -> str:
        """The name by which the compiled function is called. Empty if it has none."""
        if self.decorated:
            return self.decorated.name.value
        outer = self.source.parent(self.wrapper)
        outer = self.source.parent(outer) if isinstance(outer, cst.IfExp) else outer
        return last_name(outer.targets[0].target) if isinstance(outer, cst.Assign) else ""


def framework_of(source: Source, node: cst.CSTNode) -> str | None:
    """Whose compiler the expression names or calls, if it does."""
    if isinstance(node, cst.Call):
        is_partial = qualified(source, node.func) == "functools.partial" and node.args
        node = node.args[0].value if is_partial else node.func
    return next((name for name, known in _COMPILERS.items() if re.fullmatch(known, qualified(source, node))), None)


def compiled_functions(case: Case) -> Iterator[Compiled]:
    for source in case.sources.values():
        for function in source.find(cst.FunctionDef):
            for line in function.decorators:
                if framework := framework_of(source, line.decorator):
                    yield Compiled(source, framework, line.decorator, function)
        for call in source.find(cst.Call):
            is_direct = call.args and not call.args[0].keyword and last_name(call.func) != "partial"
            if is_direct and (framework := framework_of(source, call)):
                yield Compiled(source, framework, call, None)


def definition_of(case: Case, compiled: Compiled) -> cst.FunctionDef | cst.Lambda | None:
    wrapped = compiled.wrapped
    if compiled.decorated or isinstance(wrapped, cst.Lambda):
        return compiled.decorated or (wrapped if isinstance(wrapped, cst.Lambda) else None)
    functions = (one for source in (compiled.source, *case.sources.values()) for one in source.find(cst.FunctionDef))
    return next((one for one in functions if one.name.value == last_name(wrapped)), None)


def calls_of(case: Case, compiled: Compiled) -> list[tuple[Source, cst.Call]]:
    name = compiled.name or "?"
    return [one for one in all_calls(case) if last_name(one[1].func) == name or one[1].func is compiled.wrapper]


def seen_arguments(case: Case, function: str) -> dict[str, list[str]]:
    """The different values, or types and shapes, with which each parameter was seen to be traced."""
    traces = case.record.inspection.traces if case.record.inspection else []
    found: dict[str, dict[str, None]] = {}
    for call in (call for trace in traces for call in trace.calls if call.function == function):
        for name, value in call.arguments.items():
            found.setdefault(name, {})[value] = None
    return {name: list(values) for name, values in found.items()}


def is_blamed(case: Case, compiled: Compiled) -> bool:
    """Whether the diagnosis names the function, or a line that calls it."""
    named = (case.diagnosis.holder or "").rpartition(" ")[2]
    if named and named in (compiled.name, last_name(compiled.wrapped)):
        return True
    blamed = (case.diagnosis.file, case.diagnosis.line)
    lines = ((str(source.path), line) for source, call in calls_of(case, compiled) for line in source.lines(call))
    return any(line == blamed for line in lines)
