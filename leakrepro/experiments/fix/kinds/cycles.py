"""Break a cycle of references, or have it collected."""

from collections.abc import Iterator

import libcst as cst

from leakrepro.experiments.fix.case import Case
from leakrepro.experiments.fix.change import Change, Likelihood
from leakrepro.experiments.fix.draft import Draft
from leakrepro.experiments.fix.passes import (
    Pass,
    Spot,
    all_calls,
    finish,
    now_and_then,
    passes,
    period,
    repeating,
    suspects,
)
from leakrepro.experiments.fix.spelling import argument, dotted, last_name, parameters, qualified, receiver


def changes(case: Case) -> Iterator[Change]:
    if case.diagnosis.cause in ("native-cycle", "retained-graph", "native-memory"):
        yield from _without_gradients(case)
    if case.diagnosis.cause == "garbage-cycles":
        yield from _weak_reference(case)
        yield from _collected(case)


def _weak_reference(case: Case) -> Iterator[Change]:
    """Let an object refer weakly to its owner."""
    for spot in suspects(case)[:1]:
        source, function = spot.source, spot.function
        for line in source.find(cst.Assign, spot.node) if function else []:
            target, name = line.targets[0].target, dotted(line.value)
            is_owner = (
                function and name in parameters(function) and (name == "self" or function.name.value == "__init__")
            )
            if not isinstance(target, cst.Attribute) or not is_owner or _is_compared(case, target.attr.value):
                continue
            draft = Draft()
            draft.replace(source, line.value, f"{draft.spell(source, 'weakref', 'proxy')}({name})")
            yield draft.change(
                f"Make `{source.code(target)}` a weak reference at {source.place(line)}", Likelihood.LIKELY
            )


def _is_compared(case: Case, attribute: str) -> bool:
    """Whether the attribute may be None or is compared with something, which a proxy would not allow."""
    for source in case.sources.values():
        tests = [*source.find(cst.Comparison), *(node.test for node in source.find(cst.While))]
        if any(last_name(part) == attribute for test in tests for part in source.find(cst.Attribute, test)):
            return True
        defaults = (one for one in source.find(cst.Param) if one.name.value == attribute)
        if any(dotted(one.default) == "None" for one in defaults):
            return True
    return False


def _collected(case: Case) -> Iterator[Change]:
    at = repeating(case) or _main_loop(case)
    if at is None:
        return
    # A full collection takes a tenth of a second once a framework is loaded, which is too long for a short pass.
    for every, likelihood in {1: Likelihood.LAST_RESORT, period(case): Likelihood.POSSIBLE}.items():
        draft = Draft()
        line = f"{draft.spell(at.source, 'gc', 'collect')}()"
        yield draft.change(f"Call {line} {now_and_then(draft, at, [line], every)}", likelihood, True)


def _main_loop(case: Case) -> Pass | None:
    """The first loop of the script with a call in it, for garbage that no line was blamed for."""
    source = case.sources.get(case.script)
    calls = (call for call in source.find(cst.Call)) if source else ()
    loops = (one for call in calls for one in reversed(passes(case, Spot(case.sources[case.script], call))))
    return next((one for one in loops if one.is_loop), None)


def _without_gradients(case: Case) -> Iterator[Change]:
    """With create_graph, a gradient's graph refers to the tensor that has the gradient."""
    for source, call in all_calls(case):
        around = passes(case, Spot(source, call))
        if last_name(call.func) != "backward" or not argument(call, "create_graph") or not around:
            continue
        for at in around[:2]:
            if at.source is not source:
                break
            lines = [f"{name}.grad = None" for name in _made_in(at, "requires_grad")]
            lines += [f"{name}.zero_grad(set_to_none=True)" for name in _models(at)]
            if lines:
                draft = Draft()
                finish(draft, source, at.body[at.body.index(at.statement) :], lines)
                # Nothing can read the gradient of a tensor that the next pass replaces.
                keeps = at.is_loop and not _models(at)
                yield draft.change(f"Drop the gradients at the end of {at.label}", Likelihood.LIKELY, keeps)
                break


def _made_in(at: Pass, sign: str) -> list[str]:
    lines = at.source.find(cst.Assign, at.scope)
    made = [line for line in lines if any(name.value.startswith(sign) for name in at.source.find(cst.Name, line.value))]
    return [name for line in made if (name := dotted(line.targets[0].target))]


def _models(at: Pass) -> list[str]:
    source = at.source
    calls = (call for call in source.find(cst.Call, at.scope) if last_name(call.func).endswith("parameters"))
    names = [dotted(receiver(call)) for call in calls if not qualified(source, call.func)]
    return list(dict.fromkeys(filter(None, names)))
