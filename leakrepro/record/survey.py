"""The whole of a run, process by process, as its accounts need it. It is not saved."""

import ast
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from leakrepro.record.model import Measurement, ProcessCurve

Line = tuple[str, int]


class Place(NamedTuple):
    """A stack that the working thread was seen in, with the first and last time, in seconds on its process's curves."""

    lines: Sequence[Line]  # the user's, outermost first
    first: float
    last: float


class ProcessView(NamedTuple):
    measurement: Measurement  # Its samples are all of the process's readings, and its allocations only its own.
    places: Sequence[Place] = ()
    last_seen: Mapping[Line, float] = {}  # when each line of the user's was last running, in any thread
    first_seen: Mapping[Line, float] = {}  # when each line was first running, by the probe's readings only


class Survey(NamedTuple):
    views: Sequence[ProcessView]  # of the processes that were read from inside
    processes: Sequence[ProcessCurve] = ()  # all of them, from outside
    python_pids: frozenset[int] = frozenset()
    trees: Mapping[str, ast.Module] = {}  # of the user's files that ran
    cells: Sequence[str] = ()  # those of the files that are a notebook's cells, in the order in which they ran
