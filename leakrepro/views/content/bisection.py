"""A bisection, as any format can draw it."""

from leakrepro.messages import bisection as words
from leakrepro.record import layers
from leakrepro.record.bisection import Bisection, Boundary, Trial
from leakrepro.units import format_size, plural
from leakrepro.views.content.curves import overlay
from leakrepro.views.content.result import Figure, Result


def bisection_result(bisection: Bisection) -> Result:
    return Result(
        document=bisection,
        title=f"Bisection of {bisection.package or 'commits'} with {bisection.title}",
        figures=_figures(bisection),
        headings=[bisection.over.capitalize(), "Date", "Verdict", "Growth", "Peak", "Affected"],
        rows=[_row(bisection, trial) for trial in bisection.trials],
        facts=_facts(bisection),
        conclusion=bisection.conclusion,
        command=bisection.command,
        records=list(bisection.records.values()),
    )


def _row(bisection: Bisection, trial: Trial) -> list[str]:
    return [
        bisection.short(trial.version) + (" (yanked)" if trial.yanked else ""),
        trial.released or "-",
        trial.label or trial.outcome or "-",
        words.growth(trial) or "-",
        words.peak(trial) or "-",
        "skipped" if trial.skipped else {True: "yes", False: "no", None: "-"}[trial.affected],
    ]


def _figures(bisection: Bisection) -> list[Figure]:
    """Return the curves of the two most telling runs, in the layer that grew."""
    if not bisection.records:
        return []
    grown = next(iter(bisection.records.values())).verdict.layer
    layer = grown if grown and bisection.max_peak_bytes is None else layers.TREE
    figure = overlay({bisection.name(version): run for version, run in bisection.records.items()}, layer)
    return [figure] if figure.series else []


def _facts(bisection: Bisection) -> list[tuple[str, str]]:
    line = ""
    if bisection.max_peak_bytes is not None:
        line = f"A resident peak above {format_size(bisection.max_peak_bytes)}."
    elif bisection.threshold_bytes is not None:
        line = f"Growth above {format_size(bisection.threshold_bytes)} a {bisection.threshold_per}."
    python, short = f", on Python {bisection.python}" if bisection.python else "", bisection.short
    tried = f"{len(bisection.trials)} of {plural(len(bisection.versions), bisection.over)}{python}."
    pairs = [f"{short(boundary.before)} and {short(boundary.after)}" for boundary in bisection.boundaries]
    with_packages = [boundary for boundary in bisection.boundaries if bisection.package or boundary.dependencies]
    rows = {
        "Tried": [tried],
        "Affected": [line],
        "Confirmed": [f"{pair} were run again, and differed again." for pair in pairs],
        "Also changed": [sentence for boundary in with_packages for sentence in _dependencies(bisection, boundary)],
        "Skipped": [f"{short(trial.version)}: {trial.skipped}" for trial in bisection.trials if trial.skipped],
        "Warning": bisection.warnings,
    }
    return [(label, "\n".join(lines)) for label, lines in rows.items() if any(lines)]


def _dependencies(bisection: Bisection, boundary: Boundary) -> list[str]:
    before, after = bisection.short(boundary.before), bisection.short(boundary.after)
    tried, untried = (
        ", ".join(words.change(dependency) for dependency in boundary.dependencies if dependency.tried is state)
        for state in (True, False)
    )
    if not boundary.dependencies:
        return [f"No other package, from {before} to {after}."]
    effect = "changes sides" if boundary.caused_by_dependency else "behaves the same"
    sentences = []
    if tried:
        sentences.append(f"{tried}. With these, {before} {effect}.")
    if untried:
        sentences.append(f"{untried}. These came with {after}, and were not tried apart from it.")
    return sentences
