"""Empty a library's object that outlives the passes, with a method that it really has."""

import re
import sys
from collections.abc import Iterator

import libcst as cst

from leakrepro.experiments.fix.case import Case
from leakrepro.experiments.fix.change import Change, Likelihood
from leakrepro.experiments.fix.editing import Source
from leakrepro.experiments.fix.libraries.knowledge import classes_behind, classes_on_path, described, known_keepers
from leakrepro.experiments.fix.sites.draft import Draft
from leakrepro.experiments.fix.sites.lifetime import name_result, release
from leakrepro.experiments.fix.sites.passes import (
    Pass,
    Spot,
    all_calls,
    finish,
    is_inside,
    now_and_then,
    passes,
    repeating,
    siblings,
    suspect_calls,
)
from leakrepro.experiments.fix.sites.spelling import binds, dotted, last_name, qualified, reads, receiver, root

_CAUSES = ("retained-arrays", "python-objects", "retained-graph", "native-memory", "outside-malloc")
# In the order in which they are preferred.
_VERBS = ("reset", "clear", "flush", "free", "release", "purge", "empty", "close", "expunge", "commit")
_MOST_METHODS = 2
# These neither add to an object nor read what it has gathered.
_NEUTRAL = re.compile(r"to|cpu|cuda|train|eval|set_\w+|" + "|".join(rf"{verb}\w*" for verb in _VERBS))


def changes(case: Case) -> Iterator[Change]:
    holder = case.holder
    yield from _emptied_by_its_owner(case)
    if case.diagnosis.cause not in _CAUSES or (holder and not holder.is_foreign and not known_keepers(case)):
        return
    found: list[Change] = []
    subjects = _subjects(case)
    for source, call, subject in subjects:
        methods = [keeper.release for keeper in known_keepers(case) if keeper.release]
        if methods:
            found += _emptied(case, Spot(source, call), subject, methods[0], Likelihood.LIKELY)
            continue
        # Asking takes seconds, and the table knows of no such method.
        if known_keepers(case) and not _is_drawing(case):
            continue
        found += _removed_result(case, source, call)
        for method, likelihood in _discovered(case, source, call)[:_MOST_METHODS]:
            found += _emptied(case, Spot(source, call), subject, method, likelihood)
    yield from found
    is_read = any(_readers(case, Spot(source, call), subject) for source, call, subject in subjects)
    if not is_read and not known_keepers(case) and all(change.likelihood is not Likelihood.LIKELY for change in found):
        yield from _emptied_directly(case)


def _subjects(case: Case) -> list[tuple[Source, cst.Call, str]]:
    """The objects that the blamed lines call, or whose methods they call. One on the holder's path is preferred."""
    found = {}
    on_path = re.findall(r"\w+", case.diagnosis.holder or "")
    for source, call in suspect_calls(case):
        is_called = last_name(call.func) in on_path or receiver(call) is None
        subject = call.func if is_called else receiver(call)
        if subject and not qualified(source, subject) and not any(source.find(cst.Call, subject)):
            found[source.code(subject)] = (source, call, source.code(subject))
    named = [one for code, one in found.items() if code.partition("[")[0].rpartition(".")[2] in on_path]
    return named or _fed_elsewhere(case) or [one for one in found.values() if receiver(one[1])]


def _fed_elsewhere(case: Case) -> list[tuple[Source, cst.Call, str]]:
    """The blamed line may only fill what the holder was given earlier, so find the call that gives it something."""
    name = case.holder.names[-1] if case.holder and case.holder.names else None
    for source, call in all_calls(case):
        owner = receiver(call)
        if owner and last_name(owner) == name and call.args and passes(case, Spot(source, call)):
            return [(source, call, source.code(owner))]
    return []


def _attributes(case: Case) -> set[str]:
    """The libraries' attributes on the holder's path."""
    holder = case.holder
    return {name.rpartition(".")[2] for name in holder.keepers} | set(holder.names[:1]) if holder else set()


def _verb(method: str) -> int:
    words = re.split(r"_|(?=[A-Z])|(?=cache)", method)
    return next((index for index, verb in enumerate(_VERBS) if verb in words), len(_VERBS))


def _discovered(case: Case, source: Source, call: cst.Call) -> list[tuple[str, Likelihood]]:
    """The methods that may empty the object, the likeliest first."""
    found = {}
    for description in classes_behind(case, source, call):
        for name, method in description.methods.items():
            if method.required or name.startswith("_") or name == last_name(call.func):
                continue
            is_named = _verb(name) < len(_VERBS)
            # A property may stand for an attribute with a longer name.
            if is_named and any(attribute.endswith(tuple(method.empties)) for attribute in _attributes(case)):
                found[name] = Likelihood.LIKELY
            elif is_named and "*" in method.empties:
                found[name] = Likelihood.POSSIBLE
            elif name in _VERBS[:2] or (is_named and "cache" in name.lower()):
                # An extension's methods have no source to read.
                found[name] = Likelihood.LAST_RESORT
    return sorted(found.items(), key=lambda item: (item[1], _verb(item[0]), len(item[0])))


def _readers(case: Case, adding: Spot, subject: str) -> list[Spot]:
    """The calls of the object's other methods, which may read what it has gathered."""
    name, method = subject.rpartition(".")[2], last_name(getattr(adding.node, "func", None))
    return [
        Spot(source, call)
        for source, call in all_calls(case)
        if (owner := receiver(call)) is not None
        and source.code(owner).rpartition(".")[2] == name
        and last_name(call.func) != method
        and not _NEUTRAL.fullmatch(last_name(call.func))
    ]


def _emptied(case: Case, spot: Spot, subject: str, method: str, likelihood: Likelihood) -> Iterator[Change]:
    line = f"{subject}.{method}()"
    around = passes(case, spot)
    if not around:
        return
    readers = _readers(case, spot, subject)
    # Emptying the object would take away what a line after the loop reads.
    if any(not passes(case, reader) for reader in readers):
        return
    if method == "clear" and _is_drawing(case):
        yield from _cleared_first(around[0], subject, likelihood)
        return
    draft = Draft()
    place = (
        _after_last_reader(case, draft, spot, readers, method) if readers else now_and_then(draft, around[0], [line], 1)
    )
    if place:
        keeps = any(keeper.release == method and keeper.keeps_values for keeper in known_keepers(case))
        yield draft.change(f"Call {line} {place}", likelihood, keeps)


def _cleared_first(at: Pass, subject: str, likelihood: Likelihood) -> Iterator[Change]:
    """What the last pass leaves is then still there after the loop, as a figure that is saved needs."""
    source, draft, line = at.source, Draft(), f"{subject}.clear()"
    first = next((one for one in at.body if subject in map(dotted, source.find((cst.Name, cst.Attribute), one))), None)
    if first and root(subject) not in binds(source, first):
        draft.before(source, first, line)
        yield draft.change(f"Call {line} before {source.place(first)}", likelihood)


def _after_last_reader(case: Case, draft: Draft, adding: Spot, readers: list[Spot], method: str) -> str | None:
    reader = readers[-1]
    source, call = reader
    assert isinstance(call, cst.Call)
    line = f"{source.code(receiver(call) or call)}.{method}()"
    own, filling = passes(case, reader), passes(case, adding)
    shared = next((one for one in own if any(one.scope is other.scope for other in filling)), None)
    if own[0].scope is filling[0].scope:
        # The line may run only now and then, and it reads what has been gathered since.
        first = last = reader.statement
        if source.lines(first).start < source.lines(adding.node).start and first in own[0].body:
            last = Spot(*adding).statement if adding.statement in own[0].body else first
    else:
        # An inner loop that reads the object, such as one over batches, has to end first.
        at = shared if shared and shared.source is source and is_inside(source, call, shared.scope) else own[0]
        at = next((one for one in own if not one.is_loop and is_inside(source, one.scope, at.scope)), at)
        first = last = at.statement
    block = siblings(source, first)
    if any(line in source.code(later) for later in block[block.index(last) :]):
        return None
    finish(draft, source, [last], [line])
    return f"after {source.place(last)}"


def _is_drawing(case: Case) -> bool:
    return case.holder is not None and case.holder.owner.startswith("matplotlib.")


def _removed_result(case: Case, source: Source, call: cst.Call) -> Iterator[Change]:
    """Remove what a call of matplotlib's adds to its Axes."""
    later = siblings(source, Spot(source, call).statement)
    shown = (last_name(one.func) for line in later for one in source.find(cst.Call, line))
    if _is_drawing(case) and any(re.match("savefig|draw|pause|grab_frame|print_", name) for name in shown):
        draft, spot = Draft(), Spot(source, call)
        name = name_result(draft, spot, "artist") if receiver(call) else None
        is_list = last_name(call.func) == "plot" and name and "," not in name
        name = name and name.strip("(),[]")
        lines = ["for line in {0}:\n    line.remove()" if is_list else "{0}.remove()"]
        if name and "," not in name and release(case, draft, spot, [name], lines):
            yield draft.change(f"Remove what {source.place(call)} draws, once it has been used", Likelihood.LIKELY)


def _emptied_directly(case: Case) -> Iterator[Change]:
    """Empty a module's or a class's own collection, or a public one that no method empties."""
    holder, at = case.holder, repeating(case)
    if holder is None or at is None or not holder.is_foreign:
        return
    draft, first = Draft(), root(holder.path)
    is_variable = any(first == name.value for name in at.source.find(cst.Name, at.scope))
    for owner in classes_on_path(case)[:1] if not is_variable else []:
        methods = found.methods if (found := described(case).get(owner)) else {}
        for name, method in methods.items():
            is_module = not owner.rpartition(".")[2][:1].isupper()
            if is_module and not method.required and _verb(name) < len(_VERBS) and holder.names[0] in method.empties:
                line = f"{draft.spell(at.source, owner, name)}()"
                yield draft.change(f"Call {line} {now_and_then(draft, at, [line], 1)}", Likelihood.POSSIBLE)
                return
    is_read = any(
        last_name(node) == holder.names[0] for one in case.sources.values() for node in one.find(cst.Attribute)
    )
    is_plain = re.fullmatch(r"\w+(\.[A-Za-z]\w*|\[-?\d+\])+", holder.path)
    if is_variable and is_plain and not is_read and holder.kind in ("list", "dict", "deque", "set", "OrderedDict"):
        line = f"{holder.path}.clear()"
        yield draft.change(f"Call {line} {now_and_then(draft, at, [line], 1)}", Likelihood.LAST_RESORT)


def _emptied_by_its_owner(case: Case) -> Iterator[Change]:
    """The loop may feed an object of the standard library's without naming it, as logging feeds a handler."""
    at, module = repeating(case), (case.diagnosis.holder_class or "").partition(".")[0]
    owner, _, attribute = (case.diagnosis.holder or "").rpartition(".")
    if at is None or module not in sys.stdlib_module_names or owner in reads(at.source, at.scope):
        return
    is_global = any(owner in binds(at.source, line) for line in at.source.module.body)
    found = described(case).get(case.diagnosis.holder_class or "") if is_global else None
    methods = found.methods if found else {}
    emptying = [name for name, method in methods.items() if attribute in method.empties and not method.required]
    for name in sorted((name for name in emptying if _verb(name) < len(_VERBS)), key=_verb)[:1]:
        draft, line = Draft(), f"{owner}.{name}()"
        yield draft.change(f"Call {line} {now_and_then(draft, at, [line], 1)}", Likelihood.POSSIBLE)
