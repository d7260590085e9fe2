"""Show the reporter what redaction did."""

from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from leakrepro.redaction.review import Kept, Replaced
from leakrepro.views.terminal.console import columns, emit, literal

MAX_PLACES = 3
MAX_CHARACTERS = 60


def show_review(console: Console, replaced: Sequence[Replaced], kept: Sequence[Kept]) -> None:
    """Print what was replaced, and then what was kept.

    The latter is nearest to the prompt, since that is where a secret could remain.
    """
    if replaced:
        table = columns("Replaced", "With", "Why", "Where")
        for entry in replaced:
            table.add_row(_short(entry.text), literal(entry.replacement), literal(entry.reason), _places(entry.places))
        emit(console, "", table)
    if kept:
        table = columns("Kept, but may be private", "Why", "Where")
        for kept_entry in kept:
            table.add_row(_short(kept_entry.text), literal(kept_entry.reason), _places(kept_entry.places))
        emit(console, "", table)


def _short(text: str) -> Text:
    line = " ".join(text.split())
    return literal(line if len(line) <= MAX_CHARACTERS else f"{line[:MAX_CHARACTERS]}...")


def _places(places: list[str]) -> Text:
    more = [f"{len(places) - MAX_PLACES} more"] if places[MAX_PLACES:] else []
    return literal(", ".join([*places[:MAX_PLACES], *more]))
