"""A comparison in words."""

from collections.abc import Sequence

from leakrepro.analysis import comparison
from leakrepro.analysis.peak.breakdown import changed_parts
from leakrepro.record.comparison import Contrast, Direction, Entry, Quantity
from leakrepro.record.model import Record
from leakrepro.units import format_size

MOST_CLAUSES = 4  # more make the conclusion too long to read, and are listed above it
UNSET = "none"
OBSTACLES: dict[comparison.Obstacle, str] = {
    "device": "These cannot be compared: they ran on different kinds of device.",
    "workload": "These cannot be compared: they are different workloads.",
    "attached": "These cannot be compared: some were watched from outside, which reads other layers of memory.",
}
_FAILURES = {"crashed": "crashed", "interrupted": "was interrupted"}
_PEAKS: dict[Quantity, str] = {
    "gpu_peak_bytes": "the GPU peak",
    "gpu_driver_peak_bytes": "the GPU driver's peak",
    "peak_bytes": "the resident peak",
}

Changes = dict[Quantity, Direction]


def measure_against(before: Entry, after: Entry) -> Contrast:
    found = comparison.changes(before, after)
    phrase = ", ".join(filter(None, [_on_memory(before, after, found), _on_time(before, after, found)]))
    return Contrast(
        against=before.name,
        effect=comparison.effect(before, after, found),
        changes=found,
        phrase=phrase,
        peak_parts=changed_parts(before.record.peak_breakdown, after.record.peak_breakdown),
    )


def conclude(entries: Sequence[Entry], repeatable: bool = False) -> str:
    """The conclusion about the declared fixes and today's versions if there are any, or else about every entry."""
    contrasted = [entry for entry in entries if entry.contrast]
    chosen = [entry for entry in contrasted if entry.role in ("fix", "today")] or contrasted
    if not chosen or len(chosen) > MOST_CLAUSES:
        return roll_call(entries)
    sentences = []
    for baseline in entries:
        contrasts = [(entry, entry.contrast) for entry in chosen if entry.contrast]
        against = [(entry, found) for entry, found in contrasts if found.against == baseline.name]
        if against:
            clauses = "; ".join(f"{entry.name} {found.phrase}" for entry, found in against)
            sentences.append(f"Against {baseline.name}, which {state(baseline)}, {clauses}.")
    if any(
        len(entry.labels) == 1 and entry.contrast and "seconds_per_step" in entry.contrast.changes for entry in chosen
    ):
        sentences.append("Each ran once, so the times are rough" + (": add --repeat 3." if repeatable else "."))
    return " ".join(sentences)


def roll_call(entries: Sequence[Entry]) -> str:
    """Describe each entry on its own. If many are stable, those are only counted."""
    stable = [entry for entry in entries if entry.label == "stable" and not entry.failed]
    counted = stable if len(stable) > 2 else []
    named = "; ".join(f"{entry.name} {state(entry)}" for entry in entries if entry not in counted)
    if not named:
        return f"All {len(entries)} are stable."
    if len(entries) == 1:
        return f"There is nothing to compare with: {named}."
    return f"Of the {len(entries)}, {named}" + (f"; the other {len(counted)} are stable." if counted else ".")


def state(entry: Entry) -> str:
    if entry.record.outcome == "timeout":
        verdict = entry.record.verdict
        return f"timed out (so far: {verdict.label}{f', {verdict.pace}' if verdict.label == 'leak' else ''})"
    if entry.failed:
        return _FAILURES[entry.record.outcome]
    if entry.label == "leak":
        return f"leaks{_rate(entry)}" + (" and runs out of memory" if entry.ran_out else "")
    if entry.ran_out:
        return "runs out of memory" + (" in some runs" if len(set(entry.labels)) > 1 else "")
    if len(set(entry.labels)) > 1:
        return "gets different verdicts from run to run"
    return {"stable": "is stable", "plateau": "grows and then levels off"}.get(entry.label, "is inconclusive")


def _rate(entry: Entry) -> str:
    if entry.record.verdict.only_other_leak:
        return f" {entry.record.verdict.pace}"
    rate = entry.spreads.get(entry.rate)
    return f" {format_size(rate.median)} a {entry.rate_unit}" if rate else ""


def _on_memory(before: Entry, after: Entry, found: Changes) -> str:
    if before.failed or after.failed:
        return state(after)
    if after.ran_out:
        return "still runs out of memory" if before.ran_out else state(after)
    if before.label == after.label == "leak":
        pace = {"lower": ", but more slowly", "higher": ", and faster", "same": " at much the same rate"}
        leaks = "still leaks" if after.role in ("fix", "today") else "also leaks"
        if after.rate not in found:
            return leaks + _rate(after)
        return f"{leaks}{pace[found[after.rate]]} ({_rate(after).strip()})"
    if comparison.nearly_stopped(before, after):
        return f"cuts the growth to{_rate(after)} (too little to call)"
    if after.label == "leak" or (before.label == "leak" and after.label == "inconclusive"):
        return state(after)
    if before.label == "leak":
        stops = "stops the leak" if after.role == "fix" else "does not leak"
        raised = [_peak_change(before, after, key, "higher") for key in _PEAKS if found.get(key) == "higher"]
        return " but ".join([stops + (" (it grows, then levels off)" if after.label == "plateau" else ""), *raised])
    if before.ran_out:
        peak = after.spreads.get("gpu_peak_bytes" if before.record.exhausted == "gpu" else "peak_bytes")
        limit = "finishes only under its higher limit" if comparison.needs_more_room(before, after) else "fits"
        return limit + (f", with a peak of {format_size(peak.median)}" if peak else "")
    levels = _on_levels(before, after, found)
    return levels if after.label == before.label else f"{state(after)} and {levels}"


def _on_levels(before: Entry, after: Entry, found: Changes) -> str:
    lowered, raised = (
        [_peak_change(before, after, key, way) for key in _PEAKS if found.get(key) == way]
        for way in ("lower", "higher")
    )
    no = "no" if comparison.repeated(before, after) else "no clear"
    in_use = found.get("in_use_bytes", "same")
    name = "GPU memory in use" if after.record.settings.device == "gpu" else "live memory"
    if in_use != "same" and not (lowered if in_use == "lower" else raised):
        gap = abs(after.spreads["in_use_bytes"].median - before.spreads["in_use_bytes"].median)
        change = f"{'lowers' if in_use == 'lower' else 'raises'} {name} by {format_size(gap)}"
        return f"{change} but {' and '.join(lowered + raised) or f'makes {no} difference to the peak'}"
    if lowered or raised:
        return " but ".join(" and ".join(group) for group in (lowered, raised) if group)
    return f"makes {no} difference to memory" if "peak_bytes" in found else "has no peak to compare"


def _peak_change(before: Entry, after: Entry, quantity: Quantity, way: str) -> str:
    old, new = before.spreads[quantity].median, after.spreads[quantity].median
    share = f" ({abs(new - old) / old:.0%})" if old else ""
    return f"{'lowers' if way == 'lower' else 'raises'} {_PEAKS[quantity]} by {format_size(abs(new - old))}{share}"


def _on_time(before: Entry, after: Entry, found: Changes) -> str:
    way = found.get("seconds_per_step")
    if way is None:
        return ""
    if way == "same":
        return "with no difference in time" if comparison.repeated(before, after) else "with no clear change in time"
    ratio = after.spreads["seconds_per_step"].median / before.spreads["seconds_per_step"].median
    times = f"{float(f'{max(ratio, 1 / ratio):.2g}'):,.9g}"
    if way == "lower":
        return f"with steps {times} times as fast" if ratio < 0.5 else f"in {1 - ratio:.0%} less time a step"
    return f"at {times} times the time a step" if ratio > 2 else f"at {ratio - 1:.0%} more time a step"


def differences(entries: Sequence[Entry]) -> dict[str, dict[str, str]]:
    """The settings that differ between the entries, each with every entry's value."""
    setups = {entry.name: _setup(entry.record) for entry in entries}
    settings = dict.fromkeys(setting for setup in setups.values() for setting in setup)
    table = {setting: {name: setup.get(setting, UNSET) for name, setup in setups.items()} for setting in settings}
    ignored = []
    if not all(entry.record.packages for entry in entries):
        ignored.append("package ")
    if not any(comparison.met_limit(entry.record) for entry in entries):
        ignored.append("memory limit")  # by default it follows what was free, and it changed nothing
    if comparison.obstacle(entries):
        ignored.append("--")
    differing = {}
    for setting, row in table.items():
        # A package that one run did not import may still have been installed.
        is_not_imported = setting.startswith("version of ") and UNSET in row.values()
        if len(set(row.values())) > 1 and not setting.startswith(tuple(ignored)) and not is_not_imported:
            differing[setting] = row
    return differing


def _setup(record: Record) -> dict[str, str]:
    settings, machine, workload = record.settings, record.machine, record.workload
    limit, knobs = settings.memory_limit_bytes, workload.knobs.items()
    setup = {
        "workload": workload.name,
        "source": workload.source_sha256[:8],
        **{f"--{name}": ("on" if value else "off") if isinstance(value, bool) else value for name, value in knobs},
        "commit": record.commit and record.commit.short_hash,
        "steps": settings.steps or record.steps,
        "steps found by": record.step_source,
        "device": settings.device,
        "seed": settings.seed,
        "threads": settings.threads,
        "memory limit": limit and format_size(limit),
        **{f"version of {name}": version for name, version in record.versions.items()},
        **{f"${name}": value for name, value in _chosen_variables(record).items()},
        "processor": f"{machine.cpu} ({machine.cores} cores)",
        "GPU": ", ".join(gpu.name for gpu in machine.gpus),
        "system": f"{machine.system} {machine.architecture} {machine.libc}".strip(),
        "leakrepro": record.leakrepro,
        **{f"package {name}": version for name, version in record.packages.items()},
    }
    return {setting: str(value) for setting, value in setup.items() if value not in (None, "")}


def _chosen_variables(record: Record) -> dict[str, str]:
    """The run's environment variables, without those that only repeat --seed and --threads."""
    echoes = {"PYTHONHASHSEED": record.settings.seed, "THREADS": record.settings.threads}
    echoes["PJRT_NPROC"] = record.settings.threads
    return {
        name: value or "empty"
        for name, value in (record.environment | record.settings.env).items()
        if not any(name.endswith(ending) and value == str(echo) for ending, echo in echoes.items())
    }


def cautions(entries: Sequence[Entry]) -> list[str]:
    records = [entry.record for entry in entries]
    found = [f"{entry.name}: {entry.record.ending or entry.record.outcome}" for entry in entries if entry.failed]
    found += dict.fromkeys(warning for record in records if record.commit for warning in record.commit.warnings)
    if not all(comparison.same_hardware(records[0], record) for record in records):
        found.append("They ran on different hardware, so times are not compared across it.")
    scenarios = {record.workload.name for record in records if not record.workload.is_command}
    if len(scenarios) > 1 and not comparison.obstacle(entries):
        found.append("These are different scenario files, so a step may not be the same work in each.")
    if len({record.step_source for record in records}) > 1 and not comparison.obstacle(entries):
        found.append("Their steps were found in different ways, so rates and times are not compared across those.")
    by_name = {entry.name: entry for entry in entries}
    for entry in entries:
        baseline = by_name[entry.contrast.against] if entry.contrast else entry
        looks_fixed = baseline.label == "leak" and entry.label in ("stable", "plateau")
        if looks_fixed and comparison.shorter(entry.record, baseline.record):
            found.append(f"{entry.name} ran for less time than {baseline.name}, so it may have ended before its leak.")
    return found
