"""A bisection in words."""

from leakrepro.analysis.refusal import Refusal
from leakrepro.messages.refusal import word_refusal
from leakrepro.record.bisection import Bisection, Boundary, DependencyChange, Trial
from leakrepro.units import format_size, plural

_REFUSALS = {
    "other-unit": "Its growth was measured a {per}, and the others' a {others}.",
    "either-side": "Its growth may be either side of {rate_bytes} a {per}. Run it longer.",
    "no-peak": "Its peak could not be read.",
    "ran-out-below": "It ran out of memory below --max-peak, at {peak_bytes}.",
    "oversized": "It ran out of memory without growing. Raise --memory-limit, or bisect on --max-peak.",
    "descriptors": "It leaks file descriptors or threads, and a bisection compares memory only.",
    "quoted": "{text}",
}


def why_skipped(refusal: Refusal) -> str:
    return word_refusal(refusal, _REFUSALS)


def conclude(bisection: Bisection, doubts: list[str]) -> str:
    """The bisection's conclusion. `doubts` are sentences on differences that a second run did not confirm."""
    if bisection.outcome == "interrupted":
        return f"Interrupted, so no {bisection.over} is named. The same command resumes it."
    sentences = [_on_boundary(bisection, boundary) for boundary in bisection.boundaries] + doubts
    return " ".join(sentences) or _on_no_difference(bisection)


def not_repeated(name: str, noun: str, problem: str | None) -> str:
    second = f"could not be judged a second time ({problem.rstrip('.')})" if problem else "changed sides when run again"
    return f"{name} {second}, so no {noun} is named there. Try more --steps or a quieter machine."


def growth(trial: Trial) -> str:
    if trial.label == "stable":
        return "none"
    if trial.label == "plateau":
        return "stops"
    if trial.bytes_per_step is not None:
        return f"{format_size(trial.bytes_per_step)} a step"
    return "" if trial.bytes_per_second is None else f"{format_size(trial.bytes_per_second)} a second"


def peak(trial: Trial) -> str:
    if trial.peak_bytes is None:
        return ""
    return ("" if trial.outcome == "completed" else "at least ") + format_size(trial.peak_bytes)


def change(dependency: DependencyChange) -> str:
    if dependency.before and dependency.after:
        return f"{dependency.name} {dependency.before} to {dependency.after}"
    return f"{dependency.name} {dependency.after} added" if dependency.after else f"{dependency.name} removed"


def _evidence(bisection: Bisection, trial: Trial) -> str:
    if bisection.max_peak_bytes is not None:
        return f"{bisection.short(trial.version)} peaks at {peak(trial)}"
    by_label = {"stable": "does not grow", "plateau": "stops growing"}
    return f"{bisection.short(trial.version)} {by_label.get(trial.label or '') or f'gains {growth(trial)}'}"


def _on_boundary(bisection: Bisection, boundary: Boundary) -> str:
    trials = {trial.version: trial for trial in bisection.trials}
    before, after = trials[boundary.before], trials[boundary.after]
    began = boundary.change == "began"
    if bisection.max_peak_bytes is not None:
        event = f"The peak went {'over' if began else 'under'} {format_size(bisection.max_peak_bytes)}"
    elif before.label == after.label:
        event = f"The growth became much {'faster' if began else 'slower'}"
    else:
        subject = "leak" if (after if began else before).label == "leak" else "growth"
        event = f"The {subject} {'began' if began else 'was fixed'}"
    evidence = f"{_evidence(bisection, before)}, and {_evidence(bisection, after)}"
    if boundary.caused_by_dependency:
        suspects = ", ".join(change(dependency) for dependency in boundary.dependencies if dependency.tried)
        return (
            f"{event} through a dependency, not {bisection.package} itself: {evidence}, but {before.version} behaves "
            f"like {after.version} when given its dependencies ({suspects}). Bisect those next."
        )
    if boundary.skipped:
        return (
            f"{event} after {bisection.name(before.version)} and no later than {bisection.short(after.version)}: "
            f"{evidence}. The {plural(len(boundary.skipped), bisection.over)} between them could not be judged."
        )
    subject = f' ("{after.subject}")' if after.subject else ""
    return f"{event} in {bisection.name(after.version)}{subject}: {evidence}."


def _on_no_difference(bisection: Bisection) -> str:
    measured, noun = [trial for trial in bisection.trials if not trial.skipped], bisection.over
    if len(measured) < 2:
        return f"Fewer than two {noun}s could be judged, so none is named."
    evidence = f"{_evidence(bisection, measured[0])}, and {_evidence(bisection, measured[-1])}"
    everything = len(bisection.trials) == len(bisection.versions)
    subject = f"The {noun}s that were measured" if len(bisection.trials) > 2 else "The two ends"
    if bisection.max_peak_bytes is not None:
        side = "over" if measured[0].affected else "within"
        finding = f"{subject} are {side} {format_size(bisection.max_peak_bytes)} alike"
    elif any(trial.label == "inconclusive" for trial in measured):
        return f"{subject} cannot be told apart, so no {noun} is named: {evidence}, inconclusively. Run them longer."
    else:
        finding = f"{subject} do not differ"
    advice = "Try a wider range." if everything else "Try a wider range, or --all for a change that was undone again."
    return f"{finding}, so no {noun} is named: {evidence}. {advice}"
