"""The kinds of fix. Each is one file, whose `changes` yields what might fix a case. A trial decides whether it does."""

from collections.abc import Callable, Iterable

from leakrepro.experiments.fix.case import Case
from leakrepro.experiments.fix.change import Change
from leakrepro.experiments.fix.kinds import (
    arguments,
    build_once,
    calls,
    clear_caches,
    close,
    closures,
    cycles,
    dynamic,
    jit,
    logits,
    recording,
    release,
    reload,
    reset,
    smaller_job,
    unregister,
    variables,
    zone,
)

Kind = Callable[[Case], Iterable[Change]]

# Among changes that are equally likely, those of an earlier kind are tried first.
KINDS: list[Kind] = [
    # What the user's own code keeps:
    #
    # What a library keeps for it:
    unregister.changes,
    close.changes,
    reset.changes,
    zone.changes,
    recording.changes,
    dynamic.changes,
    build_once.changes,
    closures.changes,
    jit.changes,
    arguments.changes,
    logits.changes,
    calls.changes,
    cycles.changes,
    variables.changes,
    clear_caches.changes,
    reload.changes,
    # Releases, and jobs that are too big:
    release.changes,
    smaller_job.changes,
]
