"""Pass the documented argument that stops a library from keeping things."""

import re
from collections.abc import Iterator

import libcst as cst

from leakrepro.experiments.fix.case import Case
from leakrepro.experiments.fix.change import Change, Likelihood
from leakrepro.experiments.fix.editing import Source
from leakrepro.experiments.fix.libraries.knowledge import described, has_imported, known_keepers, related_calls
from leakrepro.experiments.fix.sites.draft import Draft
from leakrepro.experiments.fix.sites.passes import Spot, all_calls
from leakrepro.experiments.fix.sites.spelling import argument, binds, dotted, last_name, qualified, reads, receiver
from leakrepro.messages.advice import Keeper, keepers

_KEEPING = re.compile(r"(?!.*(dim|_dir|_path)).*(cach|history|keep|retain|store|persist|memoi[sz]e|buffer|record).*")
_NEGATED = re.compile(r"(skip|no|disable|without)_.*")
_NATIVE = ("native-memory", "outside-malloc", "framework-cache")
_MOST = 2


def changes(case: Case) -> Iterator[Change]:
    holder, cause = case.holder, case.diagnosis.cause
    known = known_keepers(case)
    found: list[Change] = []
    for keeper in keepers():
        is_possible = cause in _NATIVE and any(has_imported(case, package) for package in keeper.packages)
        if keeper in known or is_possible:
            found += _documented(case, keeper, Likelihood.LIKELY if keeper in known else Likelihood.POSSIBLE)
    is_inside_library = holder.is_foreign if holder else cause in (*_NATIVE, "retained-arrays", "python-objects")
    yield from found or (list(_discovered(case))[:_MOST] if is_inside_library and not known else [])


def _documented(case: Case, keeper: Keeper, likelihood: Likelihood) -> Iterator[Change]:
    for source, call in all_calls(case):
        for keyword, value in keeper.arguments.get(last_name(call.func), {}).items():
            # Such an argument takes the call's result away.
            is_about_result = keyword.startswith("return_")
            if is_about_result and not _is_result_unused(source, call):
                continue
            old = argument(call, keyword)
            keeps = keeper.keeps_values or is_about_result
            # A variable there is the user's own option, which may be overruled only if no result depends on it.
            if old is None or (source.code(old.value) != value and (keeps or not reads(source, old.value))):
                yield _passed(source, call, keyword, value, likelihood, keeps)


def _is_result_unused(source: Source, call: cst.Call) -> bool:
    spot = Spot(source, call)
    if isinstance(source.parent(call), cst.Assign) and (names := binds(source, spot.statement)):
        lines = spot.function.body.body if spot.function else source.module.body
        return not any(names & reads(source, line) for line in lines)
    return isinstance(source.parent(call), cst.Expr)


def _discovered(case: Case) -> Iterator[Change]:
    """Turn off a switch whose name says that it keeps things, in a call that has to do with the holder."""
    path = case.diagnosis.holder or ""
    for source, call in related_calls(case):
        name = qualified(source, call.func)
        switches = {dotted(given.keyword): source.code(given.value) for given in call.args if given.keyword}
        if name and (found := described(case).get(name)):
            switches = {keyword: default or "" for keyword, default in found.parameters.items()} | switches
        elif not name and receiver(call) is None:
            continue
        for keyword, value in switches.items():
            on, off = ("False", "True") if _NEGATED.fullmatch(keyword) else ("True", "False")
            kept = _KEEPING.fullmatch(keyword)
            if kept and value == on and not _is_read(case, kept[2]):
                likelihood = Likelihood.LIKELY if kept[2] in path else Likelihood.POSSIBLE
                yield _passed(source, call, keyword, off, likelihood, False)


def _is_read(case: Case, word: str) -> bool:
    """Whether the program reads what the switch keeps, as `result.history` does."""
    attributes = (node for source in case.sources.values() for node in source.find(cst.Attribute))
    return word == "history" and any(node.attr.value == word for node in attributes)


def _passed(source: Source, call: cst.Call, keyword: str, value: str, likelihood: Likelihood, keeps: bool) -> Change:
    draft = Draft()
    draft.set_argument(source, call, keyword, value)
    description = f"Pass {keyword}={value} to {last_name(call.func)}() at {source.place(call)}"
    return draft.change(description, likelihood, keeps)
