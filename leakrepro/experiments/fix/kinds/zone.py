"""Do each pass's work inside a context manager that frees what the library gathers meanwhile."""

import builtins
from collections.abc import Iterator

import libcst as cst

from leakrepro.experiments.fix.case import Case
from leakrepro.experiments.fix.change import Change, Likelihood
from leakrepro.experiments.fix.editing import Source
from leakrepro.experiments.fix.libraries.knowledge import known_keepers
from leakrepro.experiments.fix.sites.draft import Draft
from leakrepro.experiments.fix.sites.passes import Spot, all_calls, passes, siblings, suspect_calls
from leakrepro.experiments.fix.sites.spelling import binds, dotted, last_name, reads, receiver


def changes(case: Case) -> Iterator[Change]:
    zone = next((keeper.zone for keeper in known_keepers(case) if keeper.zone), None)
    if zone is None or case.holder is None:
        return
    name = case.holder.names[-1]
    named = [(source, call) for source, call in all_calls(case) if name in _subject(call).split(".")]
    for source, call in dict.fromkeys([*(one for one in suspect_calls(case) if one in named), *named]):
        spot, subject = Spot(source, call), _subject(call).partition(f"{name}.")[0].rstrip(".")
        subject = subject if subject.endswith(name) else ".".join(filter(None, [subject, name]))
        statements = _while_in_use(source, spot.statement)
        if passes(case, spot) and statements and last_name(call.func) != zone:
            draft = Draft()
            draft.wrap(source, statements, f"with {subject}.{zone}():\n    pass")
            keeps = all(_stores_nothing(source, statement) for statement in statements)
            yield draft.change(f"Run {source.place(call)} inside {subject}.{zone}()", Likelihood.LIKELY, keeps)
            return


def _subject(call: cst.Call) -> str:
    return dotted(call.func) or dotted(receiver(call))


def _while_in_use(source: Source, first: cst.CSTNode) -> list[cst.CSTNode]:
    """The statements up to the last that reads what the first made. None if that itself leaves the function."""
    block = siblings(source, first)
    made, last = binds(source, first), first
    for statement in block[block.index(first) + 1 :]:
        if made & reads(source, statement):
            made, last = made | binds(source, statement), statement
    statements = block[block.index(first) : block.index(last) + 1]
    leaving = [line.value for statement in statements for line in source.find((cst.Return, cst.Yield), statement)]  # type: ignore[attr-defined]
    return [] if any(dotted(value) in binds(source, first) for value in leaving) else statements


def _stores_nothing(source: Source, statement: cst.CSTNode) -> bool:
    """Whether it is one expression that calls only built-in functions and the library, so nothing outlives it."""
    is_expression = isinstance(statement, cst.SimpleStatementLine) and isinstance(statement.body[0], cst.Expr)
    methods = [call for call in source.find(cst.Call, statement) if dotted(call.func) not in dir(builtins)]
    return is_expression and len(methods) == 1
