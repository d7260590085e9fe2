"""Stop a framework from recording the whole run: in a profiler, on a gradient tape, or as a model's sown values."""

from collections.abc import Iterator

import libcst as cst

from leakrepro.experiments.fix.case import Case
from leakrepro.experiments.fix.change import Change, Likelihood
from leakrepro.experiments.fix.editing import Source
from leakrepro.experiments.fix.sites.draft import Draft
from leakrepro.experiments.fix.sites.lifetime import name_result
from leakrepro.experiments.fix.sites.passes import (
    Spot,
    all_calls,
    is_inside,
    now_and_then,
    passes,
    repeating,
    suspect_calls,
)
from leakrepro.experiments.fix.sites.spelling import argument, dotted, imported_as, last_name, qualified, receiver, root


def changes(case: Case) -> Iterator[Change]:
    is_unexplained = case.holder is None or case.holder.is_foreign
    for source, call in all_calls(case) if is_unexplained else []:
        name = qualified(source, call.func)
        if name == "torch.profiler.profile":
            yield from _scheduled(case, source, call)
        elif name == "tensorflow.GradientTape" and not passes(case, Spot(source, call)):
            yield from _new_tape(case, source, call)
    if any(last_name(call.func) == "sow" for _, call in suspect_calls(case)):
        yield from _popped(case)


def _scheduled(case: Case, source: Source, call: cst.Call) -> Iterator[Change]:
    """Profile a few steps, if nothing reads the events."""
    draft, at, item = Draft(), repeating(case), source.parent(call)
    is_unnamed = isinstance(item, cst.WithItem) and item.asname is None
    name = draft.new_name(source, "profiler") if is_unnamed else name_result(draft, Spot(source, call), "profiler")
    used = {node.attr.value for node in source.find(cst.Attribute) if dotted(node.value) == name}
    if argument(call, "schedule") or argument(call, "on_trace_ready") or used - {"step", "start", "stop"}:
        return
    if "step" not in used:
        if at is None or at.source is not source or Spot(source, at.scope).function is not Spot(source, call).function:
            return
        now_and_then(draft, at, [f"{name}.step()"], 1)
    if item and name and is_unnamed:
        draft.update(source, item, lambda old: old.with_changes(asname=cst.AsName(cst.Name(name))))
    schedule = draft.spell(source, "torch.profiler", "schedule")
    draft.set_argument(source, call, "schedule", f"{schedule}(wait=1, warmup=1, active=3, repeat=1)")
    yield draft.change(f"Profile only three steps at {source.place(call)}", Likelihood.LIKELY)


def _new_tape(case: Case, source: Source, call: cst.Call) -> Iterator[Change]:
    draft = Draft()
    name = name_result(draft, Spot(source, call), "tape")
    entered = [one for one in source.find(cst.WithItem) if dotted(one.item) == name and passes(case, Spot(source, one))]
    for item in entered:
        draft.before(source, Spot(source, item).statement, f"{name} = {source.code(call)}")
    if entered:
        yield draft.change(f"Make a new tape for each pass at {source.place(entered[0])}", Likelihood.LIKELY)
        return
    at = repeating(case)
    if at and at.source is source and is_inside(source, at.scope, Spot(source, call).statement):
        gradients = (one for one in source.find(cst.Call) if dotted(receiver(one)) == name)
        if all(is_inside(source, one, at.scope) for one in gradients):
            when = now_and_then(draft, at, [f"{name}.reset()"], 1)
            yield draft.change(f"Call {name}.reset() {when}", Likelihood.LIKELY)


def _popped(case: Case) -> Iterator[Change]:
    """Flax's sow() adds to a tuple on the model, until that is popped."""
    at, model = repeating(case), root(case.diagnosis.holder or "")
    kinds = [source.code(call.args[0].value) for source, call in suspect_calls(case) if last_name(call.func) == "sow"]
    pop = imported_as(at.source, "flax.nnx.pop") if at else None
    if at and pop and model in map(dotted, at.source.find(cst.Name, at.scope)):
        draft, line = Draft(), f"{pop}({model}, {kinds[0]})"
        yield draft.change(f"Call {line} {now_and_then(draft, at, [line], 1)}", Likelihood.LIKELY)
