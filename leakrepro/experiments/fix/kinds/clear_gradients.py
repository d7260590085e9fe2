"""Clear the gradients after backward(create_graph=True), which ties each leaf to its gradient's graph in a cycle."""

import ast
from collections.abc import Iterator

from leakrepro.analysis.diagnosis import causes
from leakrepro.experiments.fix.case import Case
from leakrepro.experiments.fix.change import Change, Likelihood
from leakrepro.experiments.fix.flow.code import Code, code_of
from leakrepro.experiments.fix.flow.rewrite import Rewrite
from leakrepro.source.syntax import COMPREHENSIONS, called_name, last_name

_CAUSES = (causes.NATIVE_CYCLE, causes.RETAINED_GRAPH, causes.NATIVE_MEMORY, causes.RETAINED_ARRAYS)


def changes(case: Case) -> Iterator[Change]:
    if case.diagnosis.cause not in [cause.name for cause in _CAUSES]:
        return
    code = code_of(case)
    likelihood = Likelihood.POSSIBLE if case.diagnosis.cause == causes.RETAINED_ARRAYS.name else Likelihood.LIKELY
    for call in code.calls:
        creates = (word for word in call.keywords if word.arg == "create_graph" and ast.unparse(word.value) != "False")
        if called_name(call) != "backward" or not any(creates):
            continue
        step = code.loop_of(call) or code.scope_of(call)
        body: list[ast.stmt] = getattr(step, "body", [])
        rest = body[next(number for number, one in enumerate(body) if code.is_inside(call, one)) :]
        lines = list(dict.fromkeys(_clearing(code, call, rest)))
        reading = [one for one in rest if {"grad", "step", "backward"} & set(map(last_name, ast.walk(one)))]
        rewrite = Rewrite(code)
        if lines and not isinstance(reading[-1], ast.Return):
            rewrite.insert_after(reading[-1], *lines)
        # A gradient that is read elsewhere may be this one, and one that outlasts a step is added to in the next.
        reads = (node for node in code.nodes if last_name(node) == "grad" and not code.dotted(node))
        keeps_values = all(code.is_inside(node, step) for node in reads)
        description = f"Set the gradients to None once those from {code.place(call)} have been used"
        yield from rewrite.changes(description, likelihood, keeps_values)


def _clearing(code: Code, call: ast.Call, rest: list[ast.stmt]) -> Iterator[str]:
    """Yield the statements that clear each leaf's gradient."""
    for node in (node for statement in rest for node in ast.walk(statement)):
        if isinstance(node, ast.Attribute) and node.attr == "grad" and not code.dotted(node):
            line = f"{ast.unparse(node)} = None"
            loops = (code.parents[binding] for binding in code.reaching(node.value))
            loop = next((one for one in loops if isinstance(one, ast.For | ast.comprehension)), None)
            if loop and (isinstance(loop, ast.comprehension) or not code.is_inside(call, loop)):
                yield f"for {ast.unparse(loop.target)} in {ast.unparse(loop.iter)}:\n    {line}"
            elif not any(isinstance(outer, COMPREHENSIONS) for outer in code.ancestors(node)):
                yield line
        elif isinstance(node, ast.Attribute) and node.attr == "step" and _is_optimizer(code, node.value):
            yield f"{ast.unparse(node.value)}.zero_grad(set_to_none=True)"
    # A model that is dropped with its gradients stays too, even if nothing reads them.
    scope = code.scope_of(call)
    for node in code.inputs(call.func):
        is_model = isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and code.scope_of(node) is scope
        if isinstance(node, ast.Call) and is_model and _is_made_anew(code, node.func, call):
            yield f"{ast.unparse(node.func)}.zero_grad(set_to_none=True)"


def _is_optimizer(code: Code, node: ast.expr) -> bool:
    return any(".optim" in code.dotted(getattr(made, "func", made)) for made in code.origins(node))


def _is_made_anew(code: Code, model: ast.expr, call: ast.Call) -> bool:
    """Whether the step makes the model, and its own lines do not go through the parameters."""
    step = code.loop_of(call) or code.scope_of(call)
    if {"parameters", "named_parameters"} & set(map(last_name, ast.walk(step))):
        return False
    made = (origin for origin in code.origins(model) if isinstance(origin, ast.Call))
    return any(code.is_inside(origin, step) and "loss" not in called_name(origin).lower() for origin in made)
