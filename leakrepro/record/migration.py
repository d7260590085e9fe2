"""Bring a result that an earlier release saved into today's shape, and lose nothing. This runs once, on loading.

No other module knows what earlier releases saved. A new field needs only a default. A field that is removed or
renamed needs a step here, and a saved file in tests/data that has it.
"""

import re
from typing import Any


def migrate(document: Any) -> None:
    """Change the parsed JSON in place. A comparison, a sweep and a bisection have records inside them."""
    if isinstance(document, dict) and document.get("kind") == "sweep":
        _mark_predicted(document)
    pending = [document]
    while pending:
        value = pending.pop()
        if isinstance(value, dict):
            _separate_gpu_peaks_of_entry(value)
            _separate_gpu_peaks(value)
        if isinstance(value, dict) and isinstance(value.get("inspection"), dict):
            _retire_measurements(value["inspection"])
        elif isinstance(value, dict):
            pending += value.values()
        elif isinstance(value, list):
            pending += (item for item in value if isinstance(item, dict | list))


def _separate_gpu_peaks(record: Any) -> bool:
    """Releases up to aece5b7 saved the higher of the allocator's and the driver's peak as `gpu_peak_bytes`.

    The timeline shows which it was. Return whether it was the driver's, which leaves the allocator's unknown.
    """
    if not isinstance(record, dict) or "gpu_driver_peak_bytes" in record:
        return False
    try:
        timeline = record["timeline"]
        sizes = timeline.get("highs", {}).get("gpu_process") or timeline["layers"]["gpu_process"]
        record["gpu_driver_peak_bytes"] = max(filter(None, sizes))
        # The driver's figure was not used beside an allocator that has a limit.
        if record["gpu_peak_bytes"] != record["gpu_driver_peak_bytes"] or "gpu_limit" in record["samples"]["layers"]:
            return False
    except (LookupError, TypeError, ValueError, AttributeError):  # It is no record, or has no figure of the driver's.
        return False
    record["gpu_peak_bytes"] = None
    return True


def _separate_gpu_peaks_of_entry(entry: dict[str, Any]) -> None:
    """A comparison's figures for an entry are of the same kind as those of its record."""
    if "spreads" not in entry or not _separate_gpu_peaks(entry.get("record")):
        return
    contrast = entry.get("contrast")
    for figures in (entry["spreads"], contrast.get("changes") if isinstance(contrast, dict) else None):
        if isinstance(figures, dict) and "gpu_peak_bytes" in figures:
            figures["gpu_driver_peak_bytes"] = figures.pop("gpu_peak_bytes")


def _retire_measurements(inspection: dict[str, Any]) -> None:
    """Releases up to aece5b7 emptied holders, ran memray and paired blocks by size. Those results are kept aside."""
    retired: dict[str, Any] = {key: inspection.pop(key) for key in ("emptyings", "stacks") if key in inspection}
    traces = inspection.get("traces")
    for index, trace in enumerate(traces if isinstance(traces, list) else []):
        if isinstance(trace, dict) and "lasting" in trace:
            retired[f"traces.{index}.lasting"] = trace.pop("lasting")
    if retired:
        inspection["retired"] = retired


def _mark_predicted(sweep: dict[str, Any]) -> None:
    """Sweeps without a budget's `status` said "fits" of sizes that they had only predicted."""
    budget, conclusion = sweep.get("budget"), sweep.get("conclusion")
    if isinstance(budget, dict) and budget.get("largest") and "status" not in budget:
        budget["status"] = "predicted"
        if isinstance(conclusion, str):
            sweep["retired"] = {"conclusion": conclusion}
            sweep["conclusion"] = re.sub(r" (should fit|fits)(?= in | even )", " is predicted to fit", conclusion)
