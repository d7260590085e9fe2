"""Take back what each pass registers: a hook, a log handler, a listener, an adapter or an exit function."""

import re
from collections.abc import Iterator, Mapping, Sequence

import libcst as cst

from leakrepro.experiments.fix.case import Case
from leakrepro.experiments.fix.change import Change, Likelihood
from leakrepro.experiments.fix.editing import Source
from leakrepro.experiments.fix.libraries.knowledge import Method, classes_behind
from leakrepro.experiments.fix.sites.draft import Draft
from leakrepro.experiments.fix.sites.lifetime import name_result, release
from leakrepro.experiments.fix.sites.passes import INLINE, Spot, all_calls, is_inside, passes, suspect_calls, suspects
from leakrepro.experiments.fix.sites.spelling import argument, binds, dotted, last_name, qualified, reads, receiver

HOOK = re.compile(r"register_(\w+_)?hook")
_OPPOSITES = {
    "add": ("remove", "delete", "del"),
    "register": ("unregister", "deregister", "remove"),
    "subscribe": ("unsubscribe",),
    "connect": ("disconnect",),
    "attach": ("detach", "remove"),
    "bind": ("unbind",),
    "load": ("delete", "unload", "remove"),
    "observe": ("unobserve",),
    "listen": ("remove", "unlisten"),
    "on": ("off", "remove_listener"),
}


def changes(case: Case) -> Iterator[Change]:
    if case.diagnosis.cause in ("recompilation", "retracing", "fragmentation", "too-large", "pinned-views"):
        return
    yield from _hooks(case)
    for source, call in _registering_calls(case):
        if not passes(case, Spot(source, call)):
            continue
        name = qualified(source, call.func)
        if last_name(call.func) == "addHandler" and call.args:
            yield from _log_handler(case, source, call)
        elif name == "atexit.register" and call.args:
            yield from _exit_function(case, source, call)
        elif name == "weakref.finalize":
            yield from _undone(case, source, call, "finalizer", [], ["{0}()"])
        elif not HOOK.fullmatch(last_name(call.func)):
            yield from _by_opposite(case, source, call)


def _registering_calls(case: Case) -> list[tuple[Source, cst.Call]]:
    """The blamed line may only make a handler, or be inside a callback. The call that registers it is then sought."""
    blamed = suspect_calls(case)
    names = {name for spot in suspects(case) for name in binds(*spot)}
    names |= {spot.function.name.value for spot in suspects(case) if spot.function}
    holder = case.diagnosis.holder or ""
    found = list(blamed)
    for source, call in all_calls(case):
        is_given = any(last_name(given.value) in names for given in call.args) and _opposites(last_name(call.func))
        is_named = last_name(call.func) == "addHandler" and ".handlers" in holder
        # The blamed line may be inside the user's own method that registers.
        is_named |= last_name(call.func) in names and bool(_opposites(last_name(call.func)))
        is_exit = qualified(source, call.func) == "atexit.register" and not holder
        if is_given or is_named or is_exit:
            found.append((source, call))
    return list(dict.fromkeys(found))


def _hooks(case: Case) -> Iterator[Change]:
    """Remove every hook that a pass adds. Old hooks may fill a holder that is not the module's."""
    spots = [Spot(source, call) for source, call in all_calls(case) if HOOK.fullmatch(last_name(call.func))]
    groups: dict[cst.CSTNode, list[Spot]] = {}
    for spot in spots:
        if passes(case, _whole(case, spot)):
            groups.setdefault(passes(case, _whole(case, spot))[0].scope, []).append(spot)
    blamed = {call for _, call in suspect_calls(case)}
    for group in groups.values():
        draft, needs, lines = Draft(), list[str](), []
        for spot in group:
            name, is_many = _handles(case, draft, spot)
            if name and name not in needs:
                handle = f"{{{len(needs)}}}"
                each = draft.new_name(spot.source, "handle") if is_many else ""
                lines.append(f"for {each} in {handle}:\n    {each}.remove()" if is_many else f"{handle}.remove()")
                # A list that the program already has may outlive the pass.
                if isinstance(spot.source.parent(spot.node), cst.Arg):
                    lines.append(f"{handle}.clear()")
                needs.append(name)
        if needs and release(case, draft, _whole(case, group[-1]), needs, lines):
            is_blamed = "_hooks" in (case.diagnosis.holder or "") or any(spot.node in blamed for spot in group)
            place = group[0].source.place(group[0].node)
            likelihood = Likelihood.LIKELY if is_blamed else Likelihood.POSSIBLE
            yield draft.change(f"Remove the hook that {place} adds, once it has been used", likelihood)


def _whole(case: Case, spot: Spot) -> Spot:
    """The loop over layers that registers a hook on each, or else the call itself."""
    source, call = spot
    around = passes(case, spot)
    loop = around[0].scope if around else None
    layer = receiver(call) if isinstance(call, cst.Call) else None
    if isinstance(loop, cst.For) and layer:
        counted = {name.value for name in source.find(cst.Name, loop.target)}
        others = [one for one in source.find(cst.Call, loop.body) if source.lines(one).start > source.lines(call)[-1]]
        if counted & reads(source, layer) and all(HOOK.fullmatch(last_name(one.func)) for one in others):
            return Spot(source, loop)
    return spot


def _handles(case: Case, draft: Draft, spot: Spot) -> tuple[str | None, bool]:
    """The variable that has a hook's handle, and whether it is a list of them."""
    source, call = spot
    parent = source.parent(call)
    outer = source.parent(parent) if isinstance(parent, cst.Arg) else None
    if isinstance(outer, cst.Call) and last_name(outer.func) == "append":
        return dotted(receiver(outer)), True
    if isinstance(parent, cst.ListComp):
        return name_result(draft, Spot(source, parent), "handles"), True
    whole = _whole(case, spot)
    if whole is spot:
        return name_result(draft, spot, "handle"), False
    if not isinstance(parent, cst.Expr) or any(
        is_inside(source, one, whole.node) for one in source.around(call, INLINE)
    ):
        return None, True
    name = draft.new_name(source, "handles")
    if spot.function and spot.function.name.value == "__init__":
        name = f"self.{name}"
    draft.before(source, whole.node, f"{name} = []")
    draft.replace(source, call, f"{name}.append({source.code(call)})")
    return name, True


def _log_handler(case: Case, source: Source, call: cst.Call) -> Iterator[Change]:
    spot, logger = Spot(source, call), source.code(receiver(call) or call)
    draft = Draft()
    handler = (
        name_result(draft, Spot(source, call.args[0].value), "handler") if not dotted(call.args[0].value) else None
    )
    handler = handler or dotted(call.args[0].value)
    if handler and release(case, draft, spot, [logger, handler], ["{0}.removeHandler({1})", "{1}.close()"]):
        yield draft.change(f"Remove and close the handler that {source.place(call)} adds", Likelihood.LIKELY)
    draft = Draft()
    old = draft.new_name(source, "old")
    loop = f"for {old} in {logger}.handlers[:]:\n    {logger}.removeHandler({old})\n    {old}.close()"
    # With a second call, some of the logger's handlers are meant to stay.
    if sum(last_name(other.func) == "addHandler" for _, other in all_calls(case)) == 1:
        draft.before(source, spot.statement, loop)
        yield draft.change(f"Remove the earlier handlers before {source.place(call)} adds one", Likelihood.POSSIBLE)


def _exit_function(case: Case, source: Source, call: cst.Call) -> Iterator[Change]:
    function = call.args[0].value
    # atexit.unregister takes back every call of a function, so it has to be one object's method.
    if not isinstance(function, cst.Attribute) or qualified(source, function) or len(call.args) > 1:
        return
    draft, name = Draft(), source.code(function)
    is_called = any(last_name(other.func) == function.attr.value for _, other in all_calls(case))
    lines = ["<atexit:unregister>({0})"]
    # What was left for the exit is done as the object's use ends.
    if release(case, draft, Spot(source, call), [name], lines if is_called else ["{0}()", *lines]):
        yield draft.change(f"Unregister `{name}` from atexit once its object has been used", Likelihood.LIKELY)


def _opposites(name: str) -> list[str]:
    words = re.split(r"(_|(?=[A-Z]))", name)
    return [
        "".join([*words[:index], opposite, *words[index + 1 :]])
        for index, word in enumerate(words)
        for opposite in _OPPOSITES.get(word, ())
    ]


def _by_opposite(case: Case, source: Source, call: cst.Call) -> Iterator[Change]:
    """Call the method that undoes this one, if the object's class has it."""
    name, subject = last_name(call.func), receiver(call)
    if subject is None or not _opposites(name) or not dotted(subject):
        return
    own = _own_methods(case)
    choices = [own] if name in own else [found.methods for found in classes_behind(case, source, call)]
    for methods in choices:
        opposite = next((one for one in _opposites(name) if one in methods), None)
        if name in methods and opposite:
            given = _same_arguments(source, call, methods[name], methods[opposite])
            needs = [dotted(subject), *(given or [])]
            if given is None:
                yield from _undone(case, source, call, "handle", needs, [f"{{1}}.{opposite}({{0}})"])
            else:
                listed = ", ".join(f"{{{index}}}" for index in range(1, len(needs)))
                yield from _undone(case, source, call, None, needs, [f"{{0}}.{opposite}({listed})"])
            return


def _own_methods(case: Case) -> Mapping[str, Method]:
    """The methods of the user's own classes, such as an event bus."""
    found = {}
    for source in case.sources.values():
        for function in source.find(cst.FunctionDef):
            listed = function.params.params
            if listed and listed[0].name.value == "self":
                defaults = {one.name.value: source.code(one.default) if one.default else None for one in listed[1:]}
                returns = any(line.value for line in source.find(cst.Return, function))
                found[function.name.value] = Method(defaults, [], returns)
    return found


def _same_arguments(source: Source, call: cst.Call, adding: Method, removing: Method) -> list[str] | None:
    """The arguments to give again. None if the method that removes takes what the first one returned."""
    names, wanted = list(adding.parameters), removing.required or list(removing.parameters)[:1]
    if not all(name in names for name in wanted):
        if adding.returns:
            return None
        wanted = names[: len(wanted)]
    given = [argument(call, name, names.index(name)) for name in wanted]
    return [source.code(one.value) for one in given if one]


def _undone(
    case: Case, source: Source, call: cst.Call, result: str | None, needs: Sequence[str], lines: Sequence[str]
) -> Iterator[Change]:
    """If the lines need the call's result, `result` is a name for it, and it comes before the other needs."""
    draft, spot, needs = Draft(), Spot(source, call), list(needs)
    if result:
        needs.insert(0, name_result(draft, spot, result) or "")
    for given in call.args:
        # Writing a lambda or a call a second time would make another object.
        if source.code(given.value) in needs and isinstance(given.value, cst.Lambda | cst.Call):
            needs[needs.index(source.code(given.value))] = name_result(draft, Spot(source, given.value), "added") or ""
    if all(needs) and release(case, draft, spot, needs, lines):
        yield draft.change(f"Undo {source.place(call)} with {lines[0].format(*needs)}", Likelihood.LIKELY)
