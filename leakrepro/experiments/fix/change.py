"""A change that may fix the program."""

from collections.abc import Mapping, Sequence
from enum import IntEnum, auto
from pathlib import Path
from typing import NamedTuple


class Likelihood(IntEnum):
    """Changes are tried in this order, and then in the order of the registry."""

    LIKELY = auto()  # The diagnosis points at this very change.
    POSSIBLE = auto()
    LAST_RESORT = auto()  # It treats the symptom, or is a guess.


class Change(NamedTuple):
    description: str  # one line, such as "Call .detach() on `loss` at train.py:23"
    files: Mapping[Path, bytes]  # the whole new content of each, by the user's absolute path
    likelihood: Likelihood = Likelihood.POSSIBLE
    # It throws away no value that any line of the program could read, even a line that the trials never reach.
    keeps_values: bool = False
    alters_results: bool = False  # It is meant to, as a smaller batch is. Only for a job that is too big.
    requirements: Sequence[str] = ()  # releases to run with, such as numpy==2.4.1
    arguments: Sequence[str] | None = None  # the script's own arguments, in place of those that were given
    then: str = ""  # what the user must do besides applying the patch, as a command
    # Smaller steps of the same change, the smallest first. Once it is proven, the first of these that works is sought.
    smaller: Sequence["Change"] = ()
    alone: "Change | None" = None  # if it is on top of other changes, and could be made without them
