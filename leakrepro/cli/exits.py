"""Exit codes, and the one place that maps errors and outcomes to them."""

from leakrepro.errors import BadInputError, LeakreproError
from leakrepro.record.model import Record

MEASURED = 0
CHECK_FAILED = 1
BAD_INPUT = 2
CANNOT_MEASURE = 3
INTERRUPTED = 130

_BY_OUTCOME = {"completed": MEASURED, "out-of-memory": MEASURED, "interrupted": INTERRUPTED}


def for_error(error: LeakreproError) -> int:
    return BAD_INPUT if isinstance(error, BadInputError) else CANNOT_MEASURE


def for_outcome(outcome: str) -> int:
    return _BY_OUTCOME.get(outcome, CANNOT_MEASURE)


def for_command(record: Record) -> int:
    """Return the command's own exit status.

    A command that leakrepro ended for --steps or --timeout has no status of its own, so its outcome decides.
    """
    if record.outcome in ("completed", "timeout") or record.exit_code is None:
        return for_outcome(record.outcome)
    return as_a_shell_gives(record.exit_code)


def as_a_shell_gives(exit_code: int) -> int:
    return exit_code if exit_code >= 0 else 128 - exit_code
