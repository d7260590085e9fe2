"""Give what each pass enters on a longer-lived ExitStack a `with` of its own."""

from collections.abc import Iterator

import libcst as cst

from leakrepro.experiments.fix.case import Case
from leakrepro.experiments.fix.change import Change, Likelihood
from leakrepro.experiments.fix.sites.draft import Draft
from leakrepro.experiments.fix.sites.passes import Spot, is_inside, passes, siblings, suspect_calls
from leakrepro.experiments.fix.sites.spelling import dotted, last_name, reads


def changes(case: Case) -> Iterator[Change]:
    for source, call in suspect_calls(case):
        spot, assignment = Spot(source, call), source.parent(call)
        around = passes(case, spot)
        if last_name(call.func) != "enter_context" or not (around and isinstance(assignment, cst.Assign)):
            continue
        name, block = dotted(assignment.targets[0].target), siblings(source, spot.statement)
        rest = block[block.index(spot.statement) + 1 :]
        using = [statement for statement in rest if name in reads(source, statement)]
        lines = source.find(cst.SimpleStatementLine, spot.function or source.module)
        readers = [line for line in lines if name in reads(source, line)]
        if using and call.args and all(any(is_inside(source, line, one) for one in using) for line in readers):
            # What is made from it, such as a dataset of a file, may need it open for the rest of the pass.
            draft = Draft()
            draft.remove(source, spot.statement)
            draft.wrap(source, rest, f"with {source.code(call.args[0].value)} as {name}:\n    pass")
            yield draft.change(f"Close `{name}` at {source.place(call)} when its pass ends", Likelihood.LIKELY)
