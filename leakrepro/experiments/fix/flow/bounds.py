"""Choose a limit for a cache or a queue."""

from leakrepro.experiments.fix.case import Case

# A trial must see the container full for most of its steps, or the growth cannot be seen to stop.
_TIMES_FILLED = 16
_SMALLEST = 2


def bound_for(case: Case, usual: int) -> int:
    """The usual limit, which is a power of two, or a smaller one if the run made too few entries to test that."""
    entries = (case.holder.after.length if case.holder else 0) or case.record.steps or 0
    bound = usual
    while bound > _SMALLEST and bound * _TIMES_FILLED > entries:
        bound //= 2
    return bound
