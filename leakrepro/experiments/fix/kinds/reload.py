"""Make a library's object again now and then, where nothing empties what it has cached."""

from collections.abc import Iterator

import libcst as cst

from leakrepro.experiments.fix.case import Case
from leakrepro.experiments.fix.change import Change, Likelihood
from leakrepro.experiments.fix.editing import Source
from leakrepro.experiments.fix.libraries.knowledge import assignments, known_keepers
from leakrepro.experiments.fix.sites.draft import Draft
from leakrepro.experiments.fix.sites.passes import Pass, Spot, is_inside, now_and_then, passes, period, suspect_calls
from leakrepro.experiments.fix.sites.spelling import binds, dotted, last_name, qualified, reads, receiver

# An object that is only asked these computes from its input alone, so a new one gives the same answers.
_STATELESS = ("encode", "encode_batch", "decode", "decode_batch", "tokenize", "pipe", "run", "predict", "transform")


def changes(case: Case) -> Iterator[Change]:
    holder = case.holder
    is_native = case.diagnosis.cause in ("native-memory", "outside-malloc", "framework-cache")
    if not (holder.is_foreign if holder else is_native):
        return
    seen, is_pipeline = set(), any(keeper.zone for keeper in known_keepers(case))
    for source, call in suspect_calls(case):
        name = dotted(receiver(call) or call.func)
        is_stateless = last_name(call.func) in _STATELESS or (receiver(call) is None and is_pipeline)
        if not name or name in seen or qualified(source, call.func) or not is_stateless:
            continue
        seen.add(name)
        for at in (one for one in passes(case, Spot(source, call)) if one.is_loop):
            if making := _making(case, at, name):
                draft = Draft()
                lines = [at.source.code(small) for line in making for small in line.body]
                if holder:
                    # An object of Python's is likely to be in a cycle.
                    lines.append(f"{draft.spell(at.source, 'gc', 'collect')}()")
                when = now_and_then(draft, at, lines, period(case))
                yield draft.change(f"Make `{name}` again {when}", Likelihood.LAST_RESORT, _is_only_asked(at, name))
                break


def _making(case: Case, at: Pass, name: str) -> list[cst.SimpleStatementLine]:
    """The statements before the loop that make the object and set it up. None if they cannot just be repeated."""
    source, function = at.source, Spot(at.source, at.scope).function
    made = [
        Spot(source, value).statement
        for other, value in assignments(case, name)
        if other is source and isinstance(value, cst.Call) and Spot(source, value).function is function
    ]
    made = [line for line in made if source.lines(line).stop <= source.lines(at.scope).start]
    if len(made) != 1:
        return []
    between = range(source.lines(made[0]).stop, source.lines(at.scope).start)
    lines = source.find(cst.SimpleStatementLine, function)
    setting = [line for line in lines if source.lines(line).start in between and name in reads(source, line)]
    # Whatever else was made from the object would go on with the old one.
    if any(binds(source, line) or source.parent(line) is not source.parent(made[0]) for line in setting):
        return []
    found = [made[0], *setting]
    is_iterated = isinstance(at.scope, cst.For) and name in reads(source, at.scope.iter)
    if is_iterated or any((reads(source, line) - {name}) & binds(source, at.scope) for line in found):
        return []
    return [line for line in found if isinstance(line, cst.SimpleStatementLine)]


def _is_only_asked(at: Pass, name: str) -> bool:
    source: Source = at.source
    for node in source.find(cst.Name, Spot(source, at.scope).function):
        is_later = is_inside(source, node, at.scope) or source.lines(node).start > source.lines(at.scope).start
        parent = source.parent(node)
        is_asked = isinstance(parent, cst.Attribute) and parent.attr.value in _STATELESS
        if node.value == name and is_later and not is_asked and not isinstance(parent, cst.AssignTarget):
            return False
    return True
