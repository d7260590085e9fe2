"""A comparison, as any format can draw it."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence

from leakrepro.messages.peak import PART_NAMES
from leakrepro.record import layers
from leakrepro.record.comparison import Comparison, Entry, Quantity
from leakrepro.record.model import Record
from leakrepro.units import format_duration, format_size, plural
from leakrepro.views.content import summary
from leakrepro.views.content.curves import MIN_STEPS_TO_DRAW, growth_overlay, overlay
from leakrepro.views.content.result import Figure, Result

MOST_PACKAGES = 8
_NOT_MEASURED = "-"


def comparison_result(comparison: Comparison) -> Result:
    entries = comparison.entries
    repeats = max(len(entry.labels) for entry in entries)
    cells: dict[str, Callable[[Entry], str]] = {
        "": lambda entry: entry.name,
        "Verdict": _verdict,
        "Growth": _growth,
        "Peak": lambda entry: _peak(entry, "peak_bytes"),
        "GPU peak": lambda entry: _peak(entry, "gpu_peak_bytes"),
        "Driver's peak": lambda entry: _peak(entry, "gpu_driver_peak_bytes"),
        "Time a step": lambda entry: _spread(entry, "seconds_per_step", format_duration),
    }
    if not any("gpu_peak_bytes" in entry.spreads for entry in entries):
        del cells["GPU peak"]
    if not any("gpu_driver_peak_bytes" in entry.spreads for entry in entries):
        del cells["Driver's peak"]
    telling_first = sorted(entries, key=lambda entry: (entry.label != "leak", not entry.ran_out))
    trades_layers = any(entry.contrast and entry.contrast.effect == "mixed" for entry in entries)
    return Result(
        document=comparison,
        title=f"Comparison of {comparison.title}" + (f", median (range) of {repeats} runs" if repeats > 1 else ""),
        figures=figures_together({entry.name: entry.record for entry in entries}, trades_layers),
        headings=list(cells),
        rows=[[cell(entry) for cell in cells.values()] for entry in entries],
        facts=_facts(comparison),
        conclusion=comparison.conclusion,
        command=comparison.command,
        records=[entry.record for entry in telling_first],
    )


def _verdict(entry: Entry) -> str:
    if entry.record.outcome == "timeout":
        return f"{entry.record.verdict.label} so far (timeout)"
    if entry.failed:
        return entry.record.outcome
    counts = Counter(entry.labels)
    return entry.label if len(counts) <= 1 else ", ".join(f"{count} {label}" for label, count in counts.items())


def _spread(entry: Entry, quantity: Quantity, show: Callable[[float], str]) -> str:
    if quantity not in entry.spreads:
        return _NOT_MEASURED
    spread = entry.spreads[quantity]
    median, low, high = map(show, (spread.median, min(spread.values), max(spread.values)))
    if len(spread.values) == 1:
        return median
    unit = " " + median.split()[-1]
    if low.endswith(unit) and high.endswith(unit):
        low, high = low.removesuffix(unit), high.removesuffix(unit)
    return f"{median} ({low} to {high})"


def _growth(entry: Entry) -> str:
    verdict = entry.record.verdict
    if entry.label == "plateau" and verdict.growth_bytes:
        return f"{format_size(verdict.growth_bytes)} in all"
    if entry.label == "stable":
        return "none"
    if verdict.only_other_leak:
        return verdict.pace
    if entry.label == "oversized" or entry.rate not in entry.spreads:
        return _NOT_MEASURED
    return f"{_spread(entry, entry.rate, format_size)} a {entry.rate_unit}"


def _peak(entry: Entry, quantity: Quantity) -> str:
    cut_short = entry.record.outcome != "completed" and quantity in entry.spreads
    return ("at least " if cut_short else "") + _spread(entry, quantity, format_size)


def figures_together(records: Mapping[str, Record], trades_layers: bool = False) -> list[Figure]:
    """Draw several runs in the same charts, each under its name."""
    chosen = _layers_to_draw(list(records.values()), trades_layers)
    leaks = [record.verdict for record in records.values() if record.verdict.leaks_memory]
    if leaks and len(chosen) == 1:
        figures = [growth_overlay(records, chosen[0], leaks[0])]
    else:
        figures = [overlay(records, layer) for layer in chosen]
    return [figure for figure in figures if figure.series]


def _layers_to_draw(records: Sequence[Record], trades_layers: bool) -> list[str]:
    """Choose the layer that grew, or both live and resident memory if a variant trades one for the other."""
    leaks = [record.verdict for record in records if record.verdict.label == "leak"]
    if leaks and not any(verdict.leaks_memory for verdict in leaks):
        return [layers.THREADS if leaks[0].threads else layers.OPEN_DESCRIPTORS]
    on_gpu = all(record.settings.device == "gpu" for record in records)
    leaking = [verdict.layer for verdict in leaks]
    grown = [record.verdict.layer for record in records if record.verdict.label == "plateau"]
    outside = layers.GPU_PROCESS if on_gpu else layers.TREE
    stepped = all(len(record.samples.step) >= MIN_STEPS_TO_DRAW or record.outcome == "crashed" for record in records)
    if not leaking and (not stepped or any(record.exhausted for record in records)):
        wanted = [outside]  # only the timer sees the last climb
    elif not leaking and any(record.processes for record in records):
        wanted = [outside]  # the probe's layers are of one process among several
    elif trades_layers:
        wanted = [layers.GPU_ALLOCATED if on_gpu else layers.LIVE, layers.ANON]
    else:
        wanted = [next(filter(None, leaking + grown), layers.GPU_ALLOCATED if on_gpu else layers.ANON)]
    read = [{*record.samples.layers, *record.timeline.layers} for record in records if record.steps or not stepped]
    shared = [layer for layer in wanted if all(layer in available for available in read)]
    return shared or [layers.TREE if all(layers.TREE in available for available in read) else wanted[0]]


def _facts(comparison: Comparison) -> list[tuple[str, str]]:
    entries = comparison.entries
    rows = [
        ("Also", f"Against {entry.contrast.against}, {entry.name} {entry.contrast.phrase}.")
        for entry in entries
        if entry.contrast and f"{entry.name} {entry.contrast.phrase}" not in comparison.conclusion
    ]
    rows += [("Peak", parts) for entry in entries if (parts := _changed_parts(entry))]
    rows += [
        ("Unsure", f"{entry.name}: {entry.record.verdict.reason}")
        for entry in entries
        if set(entry.labels) == {"inconclusive"}
    ]
    rows += [
        ("Processes", f"{entry.name}: {text}")
        for entry in entries
        if (text := dict(summary.facts(entry.record)).get("Processes"))
    ]
    built = {
        entry.name: entry.record.built_environment.description for entry in entries if entry.record.built_environment
    }
    several = len(set(built.values())) > 1
    rows += dict.fromkeys(("Built", f"{name}: {text}" if several else text) for name, text in built.items())
    if any(_no_longer_reproduces(entry) for entry in entries if entry.role == "reported") and not built:
        rows.append(("Note", "The report does not reproduce on these versions. Add --as-reported to see it."))
    differences = comparison.differences
    knobs = [setting for setting in differences if setting.startswith("--")]
    if len(knobs) > 1 and len(entries) > 2:  # With this many, the knobs read better by entry than by knob.
        flags = {entry.name: shlex.join(entry.record.workload.arguments) for entry in entries}
        rows += [("Knobs", f"{name}: {words}") for name, words in flags.items() if words]
        differences = {setting: values for setting, values in differences.items() if setting not in knobs}
    rows += [("Differs", line) for line in _differences(differences)]
    rows += [("Skipped", f"{name}: {why}") for name, why in comparison.skipped.items()]
    rows += [("Warning", warning) for warning in comparison.warnings]
    by_label = defaultdict(list)
    for label, text in rows:
        by_label[label].append(text)
    return [(label, "\n".join(texts)) for label, texts in by_label.items()]


def _changed_parts(entry: Entry) -> str:
    found, changes = entry.record.peak_breakdown, entry.contrast.peak_parts if entry.contrast else {}
    if not (found and entry.contrast and changes):
        return ""
    parts = []
    for part, change in changes.items():
        now = found.parts.get(part, 0)
        parts.append(f"{PART_NAMES.get(part, part)} from {format_size(now - change)} to {format_size(now)}")
    return f"Against {entry.contrast.against}, {entry.name} takes {', '.join(parts)}."


def _no_longer_reproduces(entry: Entry) -> bool:
    scenario = entry.record.scenario
    return bool(scenario and entry.label == scenario.expect and scenario.expect_reported not in (None, entry.label))


def _differences(differences: dict[str, dict[str, str]]) -> list[str]:
    lines: list[str] = []
    packages: list[str] = []
    for setting, values in differences.items():
        name = setting.removeprefix("package ")
        if name == setting:
            lines.append(f"{setting.removeprefix('version of ')}: {_grouped(values)}")
        elif f"version of {name}" not in differences:
            packages.append(f"{name}: {_grouped(values)}")
    if len(packages) > MOST_PACKAGES:
        packages = [f"{plural(len(packages), 'other package')}, which --json lists"]
    return lines + packages


def _grouped(values: dict[str, str]) -> str:
    """List each value with the entries that have it.

    If many have the commonest value, it comes last and without their names.
    """
    names = defaultdict(list)
    for name, value in values.items():
        names[value].append(name)
    commonest = max(names, key=lambda value: len(names[value]))
    rest = []
    if len(names[commonest]) > 2:
        del names[commonest]
        rest = [f"otherwise {commonest}"]
    return "; ".join([*(f"{value} in {', '.join(group)}" for value, group in names.items()), *rest])
