"""Get the same result from a library by another of its documented ways, which keeps nothing."""

from collections.abc import Iterator

import libcst as cst

from leakrepro.experiments.fix.case import Case
from leakrepro.experiments.fix.change import Change, Likelihood
from leakrepro.experiments.fix.editing import Source
from leakrepro.experiments.fix.libraries.knowledge import assignments, uses
from leakrepro.experiments.fix.sites.compiling import COMPILED_AGAIN
from leakrepro.experiments.fix.sites.draft import Draft
from leakrepro.experiments.fix.sites.passes import Spot, all_calls, passes, suspect_calls
from leakrepro.experiments.fix.sites.spelling import argument, dotted, last_name, qualified, reads, receiver


def changes(case: Case) -> Iterator[Change]:
    # What one of the user's own containers keeps would be kept all the same.
    if case.holder and not case.holder.is_foreign and case.diagnosis.cause not in COMPILED_AGAIN:
        return
    # The blamed line is the one that makes the items which are lost.
    for source, call in all_calls(case) if uses(case, "onnxruntime") else []:
        if last_name(call.func) == "run" and passes(case, Spot(source, call)):
            yield from _given_arrays(case, source, call)
    for source, call in suspect_calls(case):
        if not passes(case, Spot(source, call)):
            continue
        method = last_name(call.func) if receiver(call) else ""
        if method == "predict" and (uses(case, "tensorflow") or uses(case, "keras")):
            yield from _called_directly(source, call)
        elif qualified(source, call.func) in ("tensorflow.py_function", "tensorflow.numpy_function"):
            yield from _called_eagerly(case, source, call)
        elif method == "run" and case.diagnosis.cause == "growing-graph":
            yield from _loaded(source, call)


def _called_directly(source: Source, call: cst.Call) -> Iterator[Change]:
    """Keras's predict() builds a dataset and an iterator in each call."""
    inputs = argument(call, "x", 0)
    if inputs and all(given is inputs or dotted(given.keyword) == "verbose" for given in call.args):
        draft, model = Draft(), source.code(receiver(call) or call)
        draft.replace(source, call, f"{model}({source.code(inputs.value)}, training=False).numpy()")
        yield draft.change(f"Call `{model}` in place of its predict() at {source.place(call)}", Likelihood.LIKELY, True)


def _called_eagerly(case: Case, source: Source, call: cst.Call) -> Iterator[Change]:
    """Outside a graph, py_function() only registers one more wrapper around the function."""
    function, inputs, dtype = (argument(call, name, index) for index, name in enumerate(("func", "inp", "Tout")))
    around = passes(case, Spot(source, call))
    is_eager = any(one.is_loop for one in around) and not any(getattr(one.scope, "decorators", ()) for one in around)
    if function and inputs and dtype and is_eager and dotted(function.value) and dotted(dtype.value):
        given = f"*{source.code(inputs.value)}"
        if isinstance(inputs.value, cst.List):
            given = ", ".join(source.code(element.value) for element in inputs.value.elements)
        draft, name = Draft(), dotted(function.value)
        convert = draft.spell(source, "tensorflow", "convert_to_tensor")
        draft.replace(source, call, f"{convert}({name}({given}), {dotted(dtype.value)})")
        yield draft.change(f"Call {name}() directly at {source.place(call)}", Likelihood.LIKELY)


def _given_arrays(case: Case, source: Source, call: cst.Call) -> Iterator[Change]:
    """ONNX Runtime's binding has lost references to the items of inputs that are given as lists."""
    feed = argument(call, "input_feed", 1)
    draft, is_changed = Draft(), False
    for element in feed.value.elements if feed and isinstance(feed.value, cst.Dict) else []:
        choices = [element.value]
        if isinstance(element.value, cst.IfExp):
            choices = [element.value.body, element.value.orelse]
        for value in choices:
            values = [value, *(given for _, given in assignments(case, dotted(value) or "?"))]
            if any(isinstance(one, cst.List | cst.ListComp) for one in values):
                draft.replace(source, value, f"{draft.spell(source, 'numpy', 'array')}({source.code(value)})")
                is_changed = True
    if is_changed:
        yield draft.change(f"Pass NumPy arrays in place of lists at {source.place(call)}", Likelihood.POSSIBLE, True)


def _loaded(source: Source, call: cst.Call) -> Iterator[Change]:
    """In a graph, assign() adds an operation and load() does not."""
    assigning = call.args[0].value if len(call.args) == 1 else None
    if not isinstance(assigning, cst.Call) or last_name(assigning.func) != "assign":
        return
    parts = [given.value for given in assigning.args]
    if not qualified(source, assigning.func):
        parts.insert(0, receiver(assigning) or assigning)
    if len(parts) != 2 or not isinstance(source.parent(call), cst.Expr):
        return
    draft, session, variable = Draft(), source.code(receiver(call) or call), source.code(parts[0])
    value = parts[1]
    if variable in reads(source, value):
        # The new value is computed from the old one, which is fetched for that.
        for name in [name for name in source.find(cst.Name, value) if name.value == variable]:
            draft.replace(source, name, f"{session}.run({variable})")
    method, given = cst.parse_expression(f"{variable}.load"), cst.Arg(cst.parse_expression(session))
    draft.update(source, call, lambda new: cst.Call(method, [cst.Arg(new.args[0].value.args[-1].value), given]))
    yield draft.change(f"Give `{variable}` its value with load() at {source.place(call)}", Likelihood.LIKELY, True)
