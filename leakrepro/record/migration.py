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
        if isinstance(value, dict) and isinstance(value.get("inspection"), dict):
            _retire_measurements(value["inspection"])
        elif isinstance(value, dict):
            pending += value.values()
        elif isinstance(value, list):
            pending += (item for item in value if isinstance(item, dict | list))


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
