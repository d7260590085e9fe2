"""A sweep in words."""

from leakrepro.analysis import allocator
from leakrepro.analysis.refusal import Refusal
from leakrepro.messages.refusal import word_refusal
from leakrepro.record.sweep import Budget, Law, Prediction, Sweep, Term, Verification, spell
from leakrepro.units import MIB, format_size

MOST_PREDICTIONS = 3  # more make the conclusion too long to read
# Free space in malloc's heap is worth a warning if it rises by both of these: a share of the peak's rise, and a size.
HEAP_SHARE = 0.2
HEAP_RISE = 8 * MIB
_REFUSALS = {
    "interrupted": "The sweep was interrupted. The same command resumes it.",
    "no-peak": "The {memory} peak could not be read. `leakrepro doctor` says what this machine offers.",
    "no-tensors": "The live tensors were not found at every point. Leave out --tensors to fit the whole peak.",
    "few-values": "A law needs {needed} values of {knob} that complete, and there are {count}. Add more.",
    "few-fit-in-memory": "A law needs {needed} values of {knob} that complete, and there are {count}. "
    "Add smaller values, or raise --memory-limit.",
    "poor-fit": "No constant, linear, product or quadratic law fits: the best misses a point that is left out by "
    "{miss_bytes}, and the limit is {allowed_bytes}. Add more values, nearer the size in question.",
    "contradicted": "{point} ran out of memory at {peak_bytes}, well above the law of the points that completed. "
    "Raise --memory-limit to measure it.",
    "unknown-bend": "The peak bends upward, and these points do not show how. Add more values, larger if you can.",
    "too-far": "It is over {reach} times the largest {knob} that was measured. Sweep larger values.",
    "below-zero": "The law falls below zero there. Sweep values nearer to it.",
    "wide-range": "The points allow anything from {low_bytes} to {high_bytes}. Sweep values nearer to it.",
    "nothing-fits": "Even {point} needs about {peak_bytes}.",
}


def why_refused(refusal: Refusal) -> str:
    return word_refusal(refusal, _REFUSALS)


def steps_note(steps: int, rising: bool) -> str:
    why = "and memory may still be rising" if rising else "because memory had stopped rising"
    return f"Runs were stopped after {steps:,} steps, {why}. To include later work, such as evaluation, give --steps."


def conclude(sweep: Sweep) -> str:
    if sweep.law is None:
        return f"Nothing is predicted. {sweep.refusal}"
    sentences = [_law(sweep, sweep.law)]
    if len(sweep.predictions) <= MOST_PREDICTIONS:
        sentences += map(_prediction, sweep.predictions)
    if sweep.budget:
        sentences.append(_budget(sweep.budget))
    for verification in sweep.verifications:
        sentences += filter(None, [_verification(verification), _retest(verification)])
    if sweep.tensors_only:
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


def _prediction(prediction: Prediction) -> str:
    if prediction.peak_bytes is None:
        return f"There is no prediction for {spell(prediction.knobs)}. {prediction.refusal}"
    span = f"{format_size(prediction.low_bytes or 0)} to {format_size(prediction.high_bytes or 0)}"
    return f"{spell(prediction.knobs)} should peak at {format_size(prediction.peak_bytes)} ({span})."


def _budget(budget: Budget) -> str:
    size = format_size(budget.bytes)
    if budget.largest is None:
        return f"No size can be said to fit in {size}. {budget.refusal}"
    largest = spell(budget.largest)
    sentence = {
        "knob": f"{largest}, the most that the knob allows, should fit in {size}",
        "evidence": f"{largest} should fit in {size}, and the points do not say how much more would",
    }.get(budget.limited_by or "", f"The largest that should fit in {size} is {largest}")
    if budget.cautious and budget.cautious != budget.largest:
        sentence += f"; {spell(budget.cautious)} fits even at the top of the range"
    return sentence + "."


def _verification(verification: Verification) -> str:
    point, prediction = verification.point, verification.prediction
    run, peak = f"A real run of {spell(point.knobs)}", point.peak_bytes or 0
    if verification.error is None:
        if point.bounded and peak > (prediction.high_bytes or 0):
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


def _heap_caution(sweep: Sweep) -> str | None:
    points = sorted((point for point in sweep.points if point.measured), key=lambda point: point.peak_bytes or 0)
    if sweep.law is None or sweep.memory == "gpu" or sweep.tensors_only or not allocator.can_be_tried(sweep.record):
        return None
    least, most = points[0], points[-1]
    predictions = [*sweep.predictions, sweep.budget and sweep.budget.prediction]
    if not any(prediction and (prediction.peak_bytes or 0) > (most.peak_bytes or 0) for prediction in predictions):
        return None
    rise = (most.peak_bytes or 0) - (least.peak_bytes or 0)
    free = (most.heap_free_bytes or 0) - (least.heap_free_bytes or 0)
    if free < max(HEAP_RISE, HEAP_SHARE * rise) or not sweep.law.terms:
        return None
    return (
        f"Unused space in malloc's heap rises by {format_size(free)} across the points, and the peak by "
        f"{format_size(rise)}. A heap that fragments follows no law, so the real peak may be far above or below the "
        f"prediction. To get one that holds, add --env {allocator.AS_TYPED}, and train with that variable too. "
        "Or add --tensors, to predict the live tensors alone."
    )


def cautions(sweep: Sweep) -> list[str]:
    found = [caution] if (caution := _heap_caution(sweep)) else []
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
    for point in (verification.point for verification in sweep.verifications):
        if sweep.budget and (point.peak_bytes or 0) > sweep.budget.bytes:
            found.append(f"{spell(point.knobs)} went over the budget. Add it to the sweep's values, and run it again.")
    return found
