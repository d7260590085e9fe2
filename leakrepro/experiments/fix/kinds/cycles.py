"""Break a cycle of references, or have it collected."""

from collections.abc import Iterator

import libcst as cst

from leakrepro.experiments.fix.case import Case
from leakrepro.experiments.fix.change import Change, Likelihood
from leakrepro.experiments.fix.sites.draft import Draft
from leakrepro.experiments.fix.sites.passes import (
    Pass,
    Spot,
    now_and_then,
    passes,
    period,
    repeating,
    suspects,
)
from leakrepro.experiments.fix.sites.spelling import dotted, last_name, parameters


def changes(case: Case) -> Iterator[Change]:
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
