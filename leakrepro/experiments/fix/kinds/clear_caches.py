"""Clear a framework's caches now and then. That costs time, and changes no result."""

import re
from collections.abc import Iterator

import libcst as cst

from leakrepro.experiments.fix.case import Case
from leakrepro.experiments.fix.change import Change, Likelihood
from leakrepro.experiments.fix.libraries.knowledge import has_imported, uses
from leakrepro.experiments.fix.sites.compiling import COMPILED_AGAIN, compiled_functions, is_blamed
from leakrepro.experiments.fix.sites.draft import Draft
from leakrepro.experiments.fix.sites.passes import Pass, Spot, all_calls, now_and_then, passes, period, repeating
from leakrepro.experiments.fix.sites.spelling import imported_as, last_name, qualified
from leakrepro.record.inspection import CACHE

_UNEXPLAINED = (None, "native-memory", "python-objects", "retained-arrays", "garbage-cycles")


def changes(case: Case) -> Iterator[Change]:
    at, cause = repeating(case), case.diagnosis.cause
    if at and case.holder and case.holder.is_foreign and case.holder.maker == CACHE:
        yield from _function_cache(case, at, case.holder.path)
    is_compiling = cause in COMPILED_AGAIN
    if not is_compiling and (cause not in _UNEXPLAINED or (case.holder and not case.holder.is_foreign)):
        return
    yield from _keras_session(case)
    if at is None:
        return
    likelihood = Likelihood.POSSIBLE if is_compiling else Likelihood.LAST_RESORT
    compiled = list(compiled_functions(case))
    if uses(case, "jax") or uses(case, "flax") or (is_compiling and has_imported(case, "jax") and not compiled):
        for every, chance in {1: Likelihood.LAST_RESORT, period(case): likelihood}.items():
            yield _called(at, "jax", "clear_caches", every, chance)
    if any(one.framework == "torch" and (is_compiling or is_blamed(case, one)) for one in compiled):
        yield _called(at, "torch", "_dynamo.reset", 1, likelihood)


def _called(at: Pass, module: str, function: str, every: int, likelihood: Likelihood) -> Change:
    draft = Draft()
    line = f"{draft.spell(at.source, module, function)}()"
    return draft.change(f"Call {line} {now_and_then(draft, at, [line], every)}", likelihood, True)


def _function_cache(case: Case, at: Pass, path: str) -> Iterator[Change]:
    """Clear a library's functools cache, which the holder's path names."""
    found = re.fullmatch(r"((?:[a-z_]\w*\.)+)([\w.]+)\.<cache>", path)
    if found and has_imported(case, path.partition(".")[0]):
        yield _called(at, found[1].rstrip("."), f"{found[2]}.cache_clear", period(case), Likelihood.POSSIBLE)


def _keras_session(case: Case) -> Iterator[Change]:
    """Clear the session in the loop that builds a model in each pass."""
    built = [Spot(source, call) for source, call in all_calls(case) if _builds_model(Spot(source, call))]
    loops = [one for spot in built for one in passes(case, spot)]
    at = next((one for one in loops if one.is_loop), loops[-1] if loops else None)
    if at is None or any(last_name(call.func) == "clear_session" for call in _unconditional_calls(at)):
        return
    source = at.source
    is_separate = imported_as(source, "keras") and not imported_as(source, "tensorflow.keras")
    module, function = (
        ("keras", "backend.clear_session") if is_separate else ("tensorflow", "keras.backend.clear_session")
    )
    draft = Draft()
    line = f"{draft.spell(source, module, function)}()"
    # At the start of a pass, so that the last model is whole after the loop. A function keeps its docstring first.
    has_docstring = isinstance(at.scope, cst.FunctionDef) and at.scope.get_docstring() is not None
    draft.before(source, at.body[has_docstring], line)
    likelihood = Likelihood.POSSIBLE if case.diagnosis.cause in COMPILED_AGAIN else Likelihood.LAST_RESORT
    # In graph mode, a model that is older than the pass stops working.
    keeps_values = all(passes(case, spot) for spot in built)
    yield draft.change(f"Call {line} at the start of {at.label}", likelihood, keeps_values)


def _builds_model(spot: Spot) -> bool:
    assert isinstance(spot.node, cst.Call)
    name = qualified(spot.source, spot.node.func)
    return "keras" in name.split(".") and name.rpartition(".")[2] in (
        "Model",
        "Sequential",
        "load_model",
        "clone_model",
    )


def _unconditional_calls(at: Pass) -> Iterator[cst.Call]:
    return (call for line in at.body if not isinstance(line, cst.If) for call in at.source.find(cst.Call, line))
