"""Open any saved result in a form that the views can draw."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from leakrepro.errors import BadInputError
from leakrepro.record.bisection import Bisection
from leakrepro.record.comparison import Comparison
from leakrepro.record.model import Record
from leakrepro.record.storage import convert_document, read_document
from leakrepro.record.sweep import Sweep
from leakrepro.views.content.bisection import bisection_digest
from leakrepro.views.content.comparison import comparison_digest
from leakrepro.views.content.digest import Digest
from leakrepro.views.content.sweep import sweep_digest

# By the `kind` key: the saved type, and how to draw it.
_KINDS: dict[str, tuple[type[Any], Callable[[Any], Record | Digest]]] = {
    "run": (Record, lambda record: record),
    "comparison": (Comparison, comparison_digest),
    "sweep": (Sweep, sweep_digest),
    "bisection": (Bisection, bisection_digest),
}


def load_result(path: Path) -> tuple[object, Record | Digest]:
    """What was saved, and what to draw of it."""
    raw = read_document(path)
    kind = raw.get("kind", "run")
    if not isinstance(kind, str) or kind not in _KINDS:
        raise BadInputError(f"{path} holds a {kind!r}, which this leakrepro cannot draw. Check the path, or upgrade.")
    saved_type, drawable = _KINDS[kind]
    document = convert_document(raw, saved_type, path)
    return document, drawable(document)


def drawable_of(document: object) -> Record | Digest | None:
    """None if it is not a kind of saved result."""
    return next((draw(document) for saved_type, draw in _KINDS.values() if type(document) is saved_type), None)
