"""Have Transformers' Trainer take the argmax of each batch's logits, where the metrics would take it at the end."""

from collections.abc import Iterator

import libcst as cst

from leakrepro.experiments.fix.case import Case
from leakrepro.experiments.fix.change import Change, Likelihood
from leakrepro.experiments.fix.editing import Source
from leakrepro.experiments.fix.libraries.knowledge import uses
from leakrepro.experiments.fix.sites.draft import Draft
from leakrepro.experiments.fix.sites.moving import assigned_name
from leakrepro.experiments.fix.sites.passes import Spot, all_calls
from leakrepro.experiments.fix.sites.spelling import argument, dotted, last_name, qualified, reads, receiver

_OPTION = "preprocess_logits_for_metrics"
_REDUCERS = {
    Likelihood.LIKELY: "lambda logits, labels: logits.argmax(-1)",
    # Some models return their cache beside the logits.
    Likelihood.POSSIBLE: "lambda outputs, labels: outputs[0].argmax(-1)",
}


def changes(case: Case) -> Iterator[Change]:
    is_own = case.holder and not case.holder.is_foreign and "all_preds" not in case.holder.path
    if not uses(case, "transformers") or is_own:
        return
    for source, call in all_calls(case):
        metrics = argument(call, "compute_metrics")
        trainer = assigned_name(source, call)
        # predict() would return the reduced logits too.
        is_predicted = any(dotted(other.func) == f"{trainer}.predict" for _, other in all_calls(case))
        if metrics is None or argument(call, _OPTION) or is_predicted:
            continue
        names = reads(source, metrics.value)
        functions = [one for one in source.find(cst.FunctionDef) if one.name.value in names]
        taken = [
            one for part in (metrics.value, *functions) for one in source.find(cst.Call, part) if _logits(source, one)
        ]
        has_options = any(given.star for given in call.args)
        if not taken or (has_options and not trainer):
            continue
        for likelihood, reducer in _REDUCERS.items():
            draft = Draft()
            for one in taken:
                draft.replace(source, one, _logits(source, one))
            if has_options:
                # The options may have that argument too.
                draft.after(source, Spot(source, call).statement, f"{trainer}.{_OPTION} = {reducer}")
            else:
                draft.set_argument(source, call, _OPTION, reducer)
            yield draft.change(f"Give the Trainer at {source.place(call)} {_OPTION}={reducer}", likelihood)


def _logits(source: Source, call: cst.Call) -> str:
    """The array, if the call takes its argmax along the last axis."""
    is_function = bool(qualified(source, call.func))
    array = call.args[0].value if is_function and call.args else receiver(call)
    axis = argument(call, "axis", int(is_function))
    is_last = axis is not None and source.code(axis.value) in ("-1", "1", "2")
    return source.code(array) if array and is_last and last_name(call.func) == "argmax" else ""
