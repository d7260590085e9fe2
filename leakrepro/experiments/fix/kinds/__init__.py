"""The kinds of fix. Each is one file, whose `changes` yields what might fix a case. A trial decides whether it does."""

from collections.abc import Callable, Iterable

from leakrepro.experiments.fix.case import Case
from leakrepro.experiments.fix.change import Change
from leakrepro.experiments.fix.kinds import release, smaller_job

Kind = Callable[[Case], Iterable[Change]]

# Among changes that are equally likely, those of an earlier kind are tried first.
KINDS: list[Kind] = [
    # What the user's own code keeps:
    #
    # What a library keeps for it:
    #
    # Releases, and jobs that are too big:
    release.changes,
    smaller_job.changes,
]
