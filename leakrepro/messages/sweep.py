"""A sweep in words."""

from collections.abc import Iterator, Sequence

from leakrepro.analysis import allocator
from leakrepro.analysis.refusal import Refusal
from leakrepro.messages.refusal import word_refusal
from leakrepro.record.sweep import Budget, Law, Point, Prediction, Sweep, Term, Trial, Verification, spell
from leakrepro.units import format_size, plural

MOST_PREDICTIONS = 3  # more make the conclusion too long to read
_EXPLAIN = "To see what fills it and get a plan, run that size under `leakrepro watch --explain`."
_STEADY_HEAP = f"add --env {allocator.AS_TYPED}, and train with that variable too"
_REFUSALS = {
    "interrupted": "The sweep was interrupted. The same command resumes it.",
    "no-peak": "The {memory} peak could not be read. `leakrepro doctor` says what this machine offers.",
    "no-tensors": "The live tensors were not found at every point. Leave out --tensors to fit the whole peak.",
    "few-values": "A prediction needs {needed} values of {knob} that complete, and there are {count}. Add more.",
    "few-fit-in-memory": "A prediction needs {needed} values of {knob} that complete, and there are {count}. "
    "Add smaller values, or raise --memory-limit.",
    "gaps": "Too few points completed to have {needed} in a row along each knob. Add smaller values.",
    "poor-fit": "No constant, linear, product or quadratic law fits: the best misses a point that is left out by "
    "{miss_bytes}, and the limit is {allowed_bytes}. Add more values, nearer the size in question.",
    "contradicted": "{point} reached {peak_bytes}, well above what the smaller points predict. Sweep sizes nearer to "
    "it, with more --steps or a higher --memory-limit.",
    "unknown-bend": "The peak bends upward, and these points do not show how. Add more values, larger if you can.",
    "too-far": "It is over {reach} times the largest {knob} that was measured. Sweep larger values.",
    "below-zero": "The law falls below zero there. Sweep values nearer to it.",
    "no-effect": "No effect of {knob} was seen, so something else may hide it. Sweep larger values, and check that "
    "the program uses it.",
    "wide-range": "The points allow anything from {low_bytes} to {high_bytes}. Sweep values nearer to it.",
    "hidden": "The parts of this step cannot be seen, and one that is under the peak could grow to {high_bytes}. "
    "Sweep values nearer to it.",
    "fragmentation": "Free space in malloc's heap follows no law, and allows anything from {low_bytes} to "
    f"{{high_bytes}}. For a steady peak, {_STEADY_HEAP}.",
    "none-predicted": f"Even {{point}} is predicted to need {{peak_bytes}}. {_EXPLAIN}",
    "nothing-fits": f"Even {{point}} needs {{need}}. {_EXPLAIN}",
    "no-room": f"Even {{point}} needs {{need}}, which leaves no room for runs to differ. {_EXPLAIN}",
    "trials-failed": "{point} failed for another reason than the budget. {ending}",
    "unsteady": f"No size stayed under it in every run. For a steadier peak, {_STEADY_HEAP}.",
}


def why_refused(refusal: Refusal) -> str:
    return word_refusal(refusal, _REFUSALS)


def need(point: Point) -> str:
    size = format_size(point.needed_bytes)
    return size if point.measured else f"over {size}" if point.needed_bytes else "more"


def steps_note(steps: int, rising: bool) -> str:
    why = "and memory may still be rising" if rising else "because memory had stopped rising"
    return f"Points were stopped after {steps:,} steps, {why}. To include later work, such as evaluation, give --steps."


def conclude(sweep: Sweep) -> str:
    """The answer to a budget comes first, if real runs gave it."""
    budget, predictions = sweep.budget, sweep.predictions
    is_tested = budget is not None and (budget.status in ("fits", "grows") or budget.too_large is not None)
    has_answer = any(found.peak_bytes for found in predictions) or (budget and budget.largest) or sweep.verifications
    if sweep.law is None and not (is_tested or has_answer):
        refusals = [*(found.refusal for found in predictions), budget and budget.refusal, sweep.refusal]
        return f"Nothing is predicted. {next(filter(None, refusals), '')}"
    sentences = [_budget(sweep, budget)] if budget and is_tested else []
    if sweep.law:
        sentences += filter(None, [_law(sweep, sweep.law), _hidden_part(sweep)])
    if len(predictions) <= MOST_PREDICTIONS:
        sentences += map(_prediction, predictions)
    if budget and not is_tested:
        sentences.append(_budget(sweep, budget))
    for verification in [] if budget else sweep.verifications:
        sentences += filter(None, [_verification(verification), _retest(verification)])
    if sweep.tensors_only and any(point.measured for point in sweep.points):
        sentences.append(_rest(sweep))
    return " ".join(sentences)


def peak_name(sweep: Sweep) -> str:
    peak = "GPU peak" if sweep.memory == "gpu" else "peak"
    return f"{peak} of live tensors" if sweep.tensors_only else peak


def _rest(sweep: Sweep) -> str:
    points = [*sweep.points, *(verification.point for verification in sweep.verifications)]
    sizes = sorted(point.rest_bytes or 0 for point in points if point.measured)
    span = " to ".join(dict.fromkeys(map(format_size, (sizes[0], sizes[-1]))))
    what = "scratch space" if sweep.memory == "gpu" else "Python, libraries and free space in the heap"
    return f"These figures are for tensors alone. Leave room for the rest ({what}), which took {span} in these runs."


def _term(term: Term) -> str:
    size = format_size(term.bytes) if term.bytes >= 100 else f"{term.bytes:.3g} B"
    return " x ".join([size, *(name if power == 1 else f"{name}^{power}" for name, power in term.powers.items())])


def _law(sweep: Sweep, law: Law) -> str:
    peak = f"The {peak_name(sweep)}"
    used = [name for name in sweep.grid if any(name in term.powers for term in law.terms)]
    unused = " or ".join(name for name in sweep.grid if name not in used)
    if not used:
        return f"{peak} stays near {format_size(law.base_bytes)}, with no effect of {unused} at these sizes."
    shape = "follows the product of" if law.name == "product" else f"is {law.name} in"
    if law.name == "quadratic":
        used = [name for name in used if any(term.powers.get(name) == 2 for term in law.terms)]
    formula = " + ".join([format_size(law.base_bytes), *map(_term, law.terms)])
    sentence = f"{peak} {shape} {' and '.join(used)}: {formula}"
    if law.times_reference and sweep.record.reference:
        sentence += f", so it rises by about {law.times_reference:.1f} times the {sweep.record.reference.name}"
    return sentence + (f", with no effect of {unused} at these sizes." if unused else ".")


def _hidden_part(sweep: Sweep) -> str | None:
    part = sweep.hidden_part
    if part is None:
        return None
    where = f", around {part.line}" if part.line else ""
    return f"That is one part of the step{where}. Up to {spell(part.up_to)}, another part is higher and hides it."


def _prediction(prediction: Prediction) -> str:
    if prediction.peak_bytes is None:
        return f"There is no prediction for {spell(prediction.knobs)}. {prediction.refusal}"
    span = f"{format_size(prediction.low_bytes or 0)} to {format_size(prediction.high_bytes or 0)}"
    return f"{spell(prediction.knobs)} is predicted to peak at {format_size(prediction.peak_bytes)} ({span})."


def _budget(sweep: Sweep, budget: Budget) -> str:
    size = format_size(budget.bytes)
    if budget.largest is None:
        return f"No size can be said to fit in {size}. {budget.refusal}"
    if budget.status != "predicted":
        trials = [trial for trial in budget.trials if trial.point.knobs == budget.largest]
        return " ".join([_tested(sweep, budget, trials), _why_no_larger(budget), *_untested(sweep, budget, trials)])
    largest = spell(budget.largest)
    sentence = {
        "knob": f"{largest}, the most that the knob allows, is predicted to need under {size}",
        "evidence": f"{largest} is predicted to need under {size}, and the points do not say how much more would",
    }.get(budget.limited_by or "", f"The largest size that is predicted to need under {size} is {largest}")
    if budget.cautious and budget.cautious != budget.largest:
        sentence += f"; at the top of the range it is {spell(budget.cautious)}"
    return f"{sentence}. That is not verified."


def _tested(sweep: Sweep, budget: Budget, trials: Sequence[Trial]) -> str:
    name, size = spell(trials[0].point.knobs), format_size(budget.bytes)
    steps = plural(min(trial.point.steps or 0 for trial in trials), "step")
    most = format_size(max(trial.point.needed_bytes for trial in trials))
    if budget.status == "grows":
        return (
            f"{name} ran {steps} in {size}, but its memory was still growing, so a longer run needs more. "
            "Find out why with `leakrepro watch --explain`."
        )
    length = "to its end" if all(trial.is_whole for trial in trials) else f"of {steps}"
    evidence = f"in {len(trials)} runs {length}, it took at most {most}"
    if sweep.tensors_only:
        return f"The live tensors of {name} stay under {size}: {evidence} for them."
    return f"{name} fits in {size}{' of GPU memory' if sweep.memory == 'gpu' else ''}: {evidence}."


def _why_no_larger(budget: Budget) -> str:
    name = next(iter(budget.largest or {}))
    larger = spell(budget.too_large or {})
    if budget.limited_by == "budget":
        is_over = any(trial.point.knobs == budget.too_large and trial.result == "ran" for trial in budget.trials)
        return f"{larger} leaves no room." if is_over else f"{larger} needs more."
    if budget.limited_by == "spread":
        return f"{larger} is not safe, since runs differ, and need {format_size(budget.room_bytes or 0)} of room."
    if budget.limited_by == "failure":
        return f"{larger} failed for another reason than the budget."
    if budget.limited_by == "program":
        most = max(trial.point.knobs[name] for trial in budget.trials if trial.result == "ran")
        return f"{spell({name: most})} took no more, so the program seems to cap or ignore {name} above this size."
    if budget.limited_by == "knob":
        return "That is the most that the knob allows."
    return f"The search ended early, at {larger}, which is too large." if larger else "Larger sizes were not tried."


def _untested(sweep: Sweep, budget: Budget, trials: Sequence[Trial]) -> Iterator[str]:
    if budget.status == "fits" and not all(trial.is_whole for trial in trials):
        yield "Later work, such as evaluation, was not reached: give more --steps to include it."
    if sweep.memory == "gpu" and not sweep.tensors_only:
        yield "A GPU of that size also needs room for its context and its allocator's cache."


def _verification(verification: Verification) -> str:
    point, prediction = verification.point, verification.prediction
    run, peak = f"A real run of {spell(point.knobs)}", point.peak_bytes or 0
    if point.measured and verification.error is None:
        return f"{run} peaked at {format_size(peak)}."
    if verification.error is None:
        if point.bounded and prediction.high_bytes and peak > prediction.high_bytes:
            return f"{run} ran out of memory at {format_size(peak)}, above the range, so the law does not hold there."
        return f"{run} did not finish, so the prediction is untested. {point.ending}".strip()
    inside = (prediction.low_bytes or 0) <= peak <= (prediction.high_bytes or 0)
    return (
        f"{run} peaked at {format_size(peak)}, {'inside' if inside else 'outside'} the range: the prediction was "
        f"{abs(verification.error):.1%} too {'high' if verification.error > 0 else 'low'}."
    )


def _retest(verification: Verification) -> str | None:
    again = verification.retest
    if again is None:
        return None
    if not again.measured:
        return f"With {allocator.AS_TYPED} it did not finish, so the cause of the miss is unknown."
    peak, predicted = again.peak_bytes or 0, verification.prediction.peak_bytes or 0
    if peak - predicted > ((verification.point.peak_bytes or 0) - predicted) / 2:
        return (
            f"With {allocator.AS_TYPED} it still peaked at {format_size(peak)}, so malloc's heap does not explain "
            "the miss. Add this size to the sweep's values."
        )
    return (
        f"With {allocator.AS_TYPED} it peaked at {format_size(peak)}, so the miss is mostly heap fragmentation, which "
        "can differ from run to run. Set that variable, which can cost time, or leave room."
    )


def counting_note(sweep: Sweep) -> str:
    """Say why a peak in the table can be above the budget."""
    files = max(point.file_bytes for point in sweep.points)
    if sweep.budget is None or not files:
        return ""
    return (
        f"Like --memory-limit, it leaves out mapped files such as libraries, which add {format_size(files)} to a peak."
    )


def _budget_cautions(sweep: Sweep, budget: Budget) -> list[str]:
    failed = {spell(trial.point.knobs): trial.point.ending for trial in budget.trials if trial.result == "failed"}
    found = [f"{name} did not run. {ending}" for name, ending in failed.items() if budget.largest]
    has_heap = sweep.memory == "host" and not sweep.tensors_only and allocator.can_be_tried(sweep.record)
    if budget.limited_by == "spread" and has_heap:
        found.append(f"The peak differs from run to run, as a heap that fragments does. To steady it, {_STEADY_HEAP}.")
    return found


def cautions(sweep: Sweep) -> list[str]:
    found = _budget_cautions(sweep, sweep.budget) if sweep.budget else []
    others = [point for point in sweep.points if point.only_descriptors or point.only_threads]
    if leaks := [point for point in sweep.points if point.label == "leak" and point not in others]:
        steps = sweep.record.steps
        found.append(f"It leaks at {spell(leaks[-1].knobs)}, so these peaks hold for {steps:,} steps and no longer.")
    if others:
        what = "threads" if others[-1].only_threads else "file descriptors"
        found.append(f"It leaks {what} at {spell(others[-1].knobs)}, so a long run will fail, whatever its peak.")
    # A law is about size, and knows nothing of a heap or device that is full.
    for point in sweep.points:
        if point.outcome != "completed" and not point.ending.startswith(("Stopped at the memory limit", "Interrupted")):
            found.append(f"{spell(point.knobs)} did not run here, whatever the law says. {point.ending}")
    return found
