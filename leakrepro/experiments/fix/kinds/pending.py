"""Take an entry out of a dict of pending work on the paths that forget to."""

from collections.abc import Iterator

import libcst as cst

from leakrepro.experiments.fix.case import Case
from leakrepro.experiments.fix.change import Change, Likelihood
from leakrepro.experiments.fix.editing import Source
from leakrepro.experiments.fix.sites.draft import Draft
from leakrepro.experiments.fix.sites.passes import Spot, is_inside
from leakrepro.experiments.fix.sites.spelling import dotted, last_name, reads, receiver


def changes(case: Case) -> Iterator[Change]:
    holder = case.holder
    if holder and holder.kind == "dict" and holder.names and not holder.is_foreign:
        for source in case.sources.values():
            yield from _before_early_returns(source, holder.names[0])
            yield from _as_each_completes(source, holder.names[0])


def _before_early_returns(source: Source, name: str) -> Iterator[Change]:
    """A function takes the entry out near its end, but may return before that."""
    for call in source.find(cst.Call):
        owner, spot = receiver(call), Spot(source, call)
        if not (owner and last_name(owner) == name and last_name(call.func) == "pop" and call.args and spot.function):
            continue
        returns = (Spot(source, node) for node in source.find(cst.Return, spot.function))
        early = [
            one.statement
            for one in returns
            if one.function is spot.function and source.lines(one.node).start < source.lines(spot.statement).start
        ]
        is_plain = all(isinstance(line, cst.SimpleStatementLine) and name not in source.code(line) for line in early)
        if early and is_plain:
            draft = Draft()
            for statement in early:
                draft.before(source, statement, f"{source.code(owner)}.pop({source.code(call.args[0].value)}, None)")
            description = f"Take the entry out of `{name}` before the early return at {source.place(early[0])} too"
            yield draft.change(description, Likelihood.LIKELY)


def _as_each_completes(source: Source, name: str) -> Iterator[Change]:
    """The dict is by futures, and its only read looks up the one that has just finished."""
    found = [node for node in source.find(cst.Subscript) if last_name(node.value) == name]
    loads = [node for node in found if not isinstance(source.parent(node), cst.AssignTarget | cst.Del)]
    for loop in source.find(cst.For) if len(loads) == 1 else ():
        if not (isinstance(loop.iter, cst.Call) and last_name(loop.iter.func) == "as_completed"):
            continue
        future = dotted(loop.target)
        if is_inside(source, loads[0], loop.body) and future in reads(source, loads[0].slice[0]):
            draft = Draft()
            draft.replace(source, loads[0], f"{source.code(loads[0].value)}.pop({source.code(loads[0].slice[0])})")
            description = f"Take each future out of `{name}` as it is read at {source.place(loads[0])}"
            yield draft.change(description, Likelihood.POSSIBLE)
