"""Where the program's threads were made. A line is noted as each is created, so nothing has to be traced."""

from __future__ import annotations

import collections
import sys
from typing import Any

from ..interpreter.failure_hooks import notes_on_threads
from ..interpreter.stacks import own_stack
from . import files

FEWEST_THREADS = 8  # A place is reported once it has made this many threads.


def note_origin() -> files.Origin | None:
    try:
        return files.origin_of(own_stack())
    except RecursionError:
        return None


def commonest_origin() -> dict[str, Any] | None:
    """Return the place that made most of the running threads, if it made enough to be worth reporting."""
    counts = collections.Counter(notes_on_threads(sys.modules.get("threading")))
    for (origin, kind), count in counts.most_common()[:1]:
        if origin and count >= FEWEST_THREADS:
            return {**origin.as_fields(), "count": count, "name": kind}
    return None
