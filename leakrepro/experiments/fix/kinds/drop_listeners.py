"""Take out the callback that each pass leaves in a list of the user's own, whose class has no method for that."""

import re
from collections.abc import Iterator

import libcst as cst

from leakrepro.experiments.fix.case import Case
from leakrepro.experiments.fix.change import Change, Likelihood
from leakrepro.experiments.fix.sites.draft import Draft
from leakrepro.experiments.fix.sites.passes import now_and_then, repeating
from leakrepro.experiments.fix.sites.spelling import root

_CALLBACKS = ("method", "function", "partial")
_PLAIN_PATH = re.compile(r"\w+(\.\w+|\['\w+'\])*")


def changes(case: Case) -> Iterator[Change]:
    holder, at = case.holder, repeating(case)
    if holder is None or at is None or holder.is_foreign or not at.is_loop:
        return
    is_named = any(name.value == root(holder.path) for name in at.source.find(cst.Name, at.scope))
    if holder.kind == "list" and holder.entry_kind in _CALLBACKS and is_named and _PLAIN_PATH.fullmatch(holder.path):
        # The newest goes, so that those which were added before the loop stay.
        draft, line = Draft(), f"{holder.path}.pop()".replace("'", '"')
        yield draft.change(f"Call {line} {now_and_then(draft, at, [line], 1)}", Likelihood.POSSIBLE)
