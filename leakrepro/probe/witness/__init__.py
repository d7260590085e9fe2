"""Only in a trial of `fix`: make the program repeatable, and note what it computes.

The trial's copy of the user's code calls into this, through a built-in name. See experiments/fix/trials/marks.py.
"""

from __future__ import annotations

import builtins
import json
import os
import types
from typing import Callable

VARIABLE = "LEAKREPRO_WITNESS"  # the path of a JSON file that says what to do
NAME = "_leakrepro"
_HAS_STARTED = "LEAKREPRO_WITNESS_STARTED"


def start_if_asked(hook_steps: Callable[[str], int] = lambda source: 0) -> None:
    """`hook_steps` gives the number of steps that one of the framework's hooks has counted."""
    if VARIABLE not in os.environ:
        return
    from .notes import Notes
    from .seeds import seed_everything
    from .shortening import Shortening

    with open(os.environ[VARIABLE], encoding="utf-8") as file:
        job = json.load(file)
    is_first = _HAS_STARTED not in os.environ
    os.environ[_HAS_STARTED] = "1"
    if is_first:  # Otherwise the program's output is mixed with its libraries' warnings, in one log.
        with open(job["output"], "ab") as output:
            os.dup2(output.fileno(), 1)
    seed_everything()
    # Workers would take their notes in no fixed order.
    notes = Notes(job["notes"] if is_first else os.devnull)
    loops = Shortening(job["steps"], job["step_source"], hook_steps, notes)
    witness = types.SimpleNamespace(value=notes.value, ran=notes.ran, items=loops.items, holds=loops.holds)
    setattr(builtins, NAME, witness)
