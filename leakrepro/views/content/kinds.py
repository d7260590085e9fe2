"""The kinds of saved result, and how each becomes a `Result`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from leakrepro.errors import BadInputError
from leakrepro.record.bisection import Bisection
from leakrepro.record.comparison import Comparison
from leakrepro.record.fix import Fix
from leakrepro.record.model import Record
from leakrepro.record.storage import convert_document, read_document
from leakrepro.record.sweep import Sweep
from leakrepro.views.content.bisection import bisection_result
from leakrepro.views.content.comparison import comparison_result
from leakrepro.views.content.fix import fix_result
from leakrepro.views.content.result import Result
from leakrepro.views.content.run import run_result
from leakrepro.views.content.sweep import sweep_result

# For each `kind` key, the saved type and the function that makes a `Result` of it.
_KINDS: dict[str, tuple[type[Any], Callable[[Any], Result]]] = {
    "run": (Record, run_result),
    "comparison": (Comparison, comparison_result),
    "sweep": (Sweep, sweep_result),
    "bisection": (Bisection, bisection_result),
    "fix": (Fix, fix_result),
}


def load_result(path: Path) -> Result:
    raw = read_document(path)
    kind = raw.get("kind", "run")
    if not isinstance(kind, str) or kind not in _KINDS:
        raise BadInputError(f"{path} holds a {kind!r}, which this leakrepro cannot draw. Check the path, or upgrade.")
    saved_type, to_result = _KINDS[kind]
    return to_result(convert_document(raw, saved_type, path))


def result_of(document: object) -> Result:
    """`document` is a record, a comparison, a sweep, a bisection or a fix."""
    return dict(_KINDS.values())[type(document)](document)
