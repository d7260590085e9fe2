"""Close what each pass makes and leaves open: a figure, a writer, a pool, a file, a task or a parsed element."""

import re
from collections.abc import Iterator, Sequence

import libcst as cst

from leakrepro.experiments.fix.case import Case
from leakrepro.experiments.fix.change import Change, Likelihood
from leakrepro.experiments.fix.editing import Source
from leakrepro.experiments.fix.libraries.knowledge import assignments, described, known_keepers, related_calls
from leakrepro.experiments.fix.sites.draft import Draft
from leakrepro.experiments.fix.sites.lifetime import name_result, release
from leakrepro.experiments.fix.sites.passes import Spot, all_calls, finish, now_and_then, passes, repeating, suspects
from leakrepro.experiments.fix.sites.spelling import (
    argument,
    dotted,
    imported_as,
    last_name,
    qualified,
    reads,
    receiver,
    snake_case,
)

# These causes are the very thing that was left open.
_LEFT_OPEN = ("threads", "open-descriptors", "shared-mappings", "tmpfs-files")
_KEPT = ("retained-arrays", "python-objects", "native-memory", "outside-malloc")
_CLOSING = ("close", "shutdown", "stop", "dispose", "release", "destroy", "free", "cleanup", "terminate", "finish")
# What ends the standard library's objects, where reading their class would not tell.
_STANDARD = {
    "open": ["{0}.close()"],
    "Pool": ["{0}.close()", "{0}.join()"],
    "ThreadPool": ["{0}.close()", "{0}.join()"],
    "Timer": ["{0}.cancel()"],
    "create_task": ["{0}.cancel()"],
    "ensure_future": ["{0}.cancel()"],
    "call_later": ["{0}.cancel()"],
}
_FIGURES = re.compile(r"matplotlib\.(pyplot|pylab)\.(figure|subplots|subplot_mosaic)")


def changes(case: Case) -> Iterator[Change]:
    cause = case.diagnosis.cause
    if cause not in (*_LEFT_OPEN, *_KEPT):
        return
    holder = case.holder
    if "Gcf.figs" in (case.diagnosis.holder or "") or (holder and holder.owner.startswith("matplotlib.")):
        yield from _figures(case)
        return
    yield from _parsed_elements(case)
    yield from _waiting_tasks(case)
    # What is in one of the user's own containers is no library's doing.
    if cause in _LEFT_OPEN or ((holder is None or holder.is_foreign) and not known_keepers(case)):
        for source, call in related_calls(case):
            if passes(case, Spot(source, call)) and not isinstance(source.parent(call), cst.WithItem):
                yield from _closed(case, source, call)


def _figures(case: Case) -> Iterator[Change]:
    made = [Spot(source, call) for source, call in all_calls(case) if _FIGURES.fullmatch(qualified(source, call.func))]
    draft, closed = Draft(), []
    for spot in made:
        if passes(case, spot) and not _is_closed(spot) and _close_figure(case, draft, spot):
            closed.append(spot.source.place(spot.node))
    if closed:
        yield draft.change(f"Close each figure that is made at {', '.join(closed)}", Likelihood.LIKELY, True)
    # A library such as pandas or seaborn may make the figure.
    if at := repeating(case):
        draft = Draft()
        line = f'{draft.spell(at.source, "matplotlib.pyplot", "close")}("all")'
        when = now_and_then(draft, at, [line], 1)
        is_only = all(passes(case, spot) for spot in made) and not _shows_later(case)
        if is_only:
            yield draft.change(f"Call {line} {when}", Likelihood.POSSIBLE if closed else Likelihood.LIKELY, True)


def _shows_later(case: Case) -> bool:
    """Whether pyplot's open figures are shown or listed once the loop is over."""
    late = ("matplotlib.pyplot.show", "matplotlib.pyplot.get_fignums")
    return any(
        qualified(source, call.func) in late and not passes(case, Spot(source, call))
        for source, call in all_calls(case)
    )


def _figure_name(spot: Spot) -> str:
    parent = spot.source.parent(spot.node)
    target = parent.targets[0].target if isinstance(parent, cst.Assign) else None
    return dotted(target.elements[0].value if isinstance(target, cst.Tuple) else target)


def _is_closed(spot: Spot) -> bool:
    name = _figure_name(spot)
    calls = spot.source.find(cst.Call, spot.function)
    closing = [call for call in calls if last_name(call.func) == "close" and call.args]
    return any(dotted(call.args[0].value) == name for call in closing) if name else False


def _close_figure(case: Case, draft: Draft, spot: Spot) -> bool:
    source = spot.source
    if _shows_later(case):
        return False
    name, parent = _figure_name(spot), source.parent(spot.node)
    if name == "_" and isinstance(parent, cst.Assign) and isinstance(target := parent.targets[0].target, cst.Tuple):
        name = draft.new_name(source, "figure")
        draft.replace(source, target.elements[0].value, name)
    elif isinstance(spot.node, cst.Call) and last_name(spot.node.func) == "figure":
        name = name_result(draft, spot, "fig") or ""
    elif name and isinstance(parent, cst.Assign) and not isinstance(parent.targets[0].target, cst.Tuple):
        name += "[0]"
    return bool(name) and release(case, draft, spot, [name], ["<matplotlib.pyplot:close>({0})"])


def _closed(case: Case, source: Source, call: cst.Call) -> Iterator[Change]:
    lines = _closing_lines(case, source, call)
    draft, spot, made = Draft(), Spot(source, call), last_name(call.func)
    wanted = snake_case(made).rpartition("_")[2] if made[:1].isupper() else "handle"
    name = name_result(draft, spot, wanted) if lines else None
    if name and last_name(call.func) == "mkstemp":
        name = name.strip("()").partition(",")[0] if "," in name else f"{name}[0]"
    if name and name != "_" and "," not in name and release(case, draft, spot, [name], lines):
        likelihood = Likelihood.LIKELY if case.diagnosis.cause in _LEFT_OPEN else Likelihood.POSSIBLE
        yield draft.change(f"Close what {made}() makes at {source.place(call)}, once it has been used", likelihood)


def _closing_lines(case: Case, source: Source, call: cst.Call) -> Sequence[str]:
    name, made = qualified(source, call.func), last_name(call.func)
    if made == "SharedMemory":
        return ["{0}.close()", "{0}.unlink()"] if argument(call, "create", 1) else ["{0}.close()"]
    if made in ("malloc", "calloc", "aligned_alloc") and (library := dotted(receiver(call))):
        pointer = imported_as(source, "ctypes.c_void_p")
        return [f"{library}.free({pointer}({{0}}))"] if pointer else []
    if name in ("os.open", "tempfile.mkstemp"):
        return ["<os:close>({0})"]
    if known := next((keeper.release for keeper in known_keepers(case) if keeper.threads), None):
        return [f"{{0}}.{known}()"] if made[:1].isupper() else []
    if made in _STANDARD and (made != "open" or not name):
        return _STANDARD[made]
    found = described(case).get(name) if name else None
    methods = found.methods if found else {}
    closing = next((one for one in _CLOSING if one in methods and not methods[one].required), None)
    # A function called `open` or `connect` seldom says what it returns.
    is_opening = made in ("open", "connect") or (name and case.diagnosis.cause == "open-descriptors")
    if closing is None and not methods and is_opening:
        closing = "close"
    return [f"{{0}}.{closing}()"] if closing else []


def _waiting_tasks(case: Case) -> Iterator[Change]:
    """Cancel the tasks that lose a race. The blamed line is where they wait, which may be far from it."""
    if case.holder is None or not (case.holder.entry_kind in ("Future", "Task") or "asyncio" in case.holder.owner):
        return
    for source, call in all_calls(case):
        spot = Spot(source, call)
        if qualified(source, call.func) != "asyncio.wait" or not call.args or not passes(case, spot):
            continue
        given = call.args[0].value
        listed = [dotted(one.value) for one in given.elements] if isinstance(given, cst.Set | cst.List) else []
        # A task that was made before the loop is meant to go on.
        is_new = [all(passes(case, Spot(*value)) for value in assignments(case, name)) for name in listed if name]
        assigned = source.parent(source.parent(call) or call)
        target = assigned.targets[0].target if isinstance(assigned, cst.Assign) else None
        draft = Draft()
        if listed and all(listed):
            lines = [f"{name}.cancel()" for name, new in zip(listed, is_new, strict=True) if new]
        elif isinstance(target, cst.Tuple) and listed and all(is_new):
            pending = dotted(target.elements[-1].value)
            if pending == "_":
                pending = draft.new_name(source, "pending")
                draft.replace(source, target.elements[-1].value, pending)
            task = draft.new_name(source, "task")
            lines = [f"for {task} in {pending}:\n    {task}.cancel()"]
        else:
            continue
        body = passes(case, spot)[0].body
        awaited = source.find(cst.Await, spot.function)
        is_awaited = any(dotted(node.expression) in filter(None, listed) for node in awaited)
        if lines and spot.statement in body:
            finish(draft, source, body[body.index(spot.statement) :] if is_awaited else [spot.statement], lines)
            yield draft.change(f"Cancel the tasks that {source.place(call)} leaves waiting", Likelihood.LIKELY)


def _parsed_elements(case: Case) -> Iterator[Change]:
    """Empty each element that iterparse yields, where the loop has finished with it."""
    for spot in suspects(case):
        source = spot.source
        for loop in (spot.node, *source.around(spot.node, cst.For)):
            if not isinstance(loop, cst.For) or not isinstance(loop.target, cst.Tuple):
                continue
            values = [(source, loop.iter), *assignments(case, last_name(loop.iter) or "?")]
            calls = [(other, call) for other, value in values for call in other.find(cst.Call, value)]
            parsing = next((one for one in calls if last_name(one[1].func) == "iterparse"), None)
            if parsing and isinstance(loop.body, cst.IndentedBlock):
                yield from _cleared_element(source, loop, is_lxml="lxml" in qualified(parsing[0], parsing[1].func))


def _cleared_element(source: Source, loop: cst.For, is_lxml: bool) -> Iterator[Change]:
    assert isinstance(loop.target, cst.Tuple)
    element = dotted(loop.target.elements[-1].value)
    body: Sequence[cst.CSTNode] = loop.body.body
    # An element must stay whole until the record that it is a part of has ended, which the loop's `if` picks.
    first = body[0]
    if isinstance(first, cst.If) and element in reads(source, first.test) and not first.orelse:
        body = body[1:] if any(source.find(cst.Continue, first)) else first.body.body
    if not body or not isinstance(source.parent(body[0]), cst.IndentedBlock):
        return
    is_cleared = any(
        last_name(call.func) == "clear" and dotted(receiver(call)) == element for call in source.find(cst.Call, loop)
    )
    lines = [] if is_cleared else [f"{element}.clear()"]
    if is_lxml:
        lines.append(f"while {element}.getprevious() is not None:\n    del {element}.getparent()[0]")
    if lines:
        draft = Draft()
        finish(draft, source, body, lines)
        yield draft.change(f"Drop each `{element}` that the loop at {source.place(loop)} has read", Likelihood.LIKELY)
