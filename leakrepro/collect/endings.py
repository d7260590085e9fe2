"""Tell how a run ended, and whether it was for lack of memory."""

import re
import signal
from typing import NamedTuple

from leakrepro.collect.events import Failed
from leakrepro.collect.exhaustion import Exhaustion, exhaustion_in_log, exhaustion_of
from leakrepro.record.model import Device, Outcome

# How torchrun, mp.spawn and a DataLoader say that a child was killed.
_CHILD_KILLED = re.compile(r"SIGKILL|killed by signal: Killed")
_LAST_LINES = 3  # Only these lines of the log are searched, since the program survived any earlier error.


class Ending(NamedTuple):
    outcome: Outcome
    sentence: str = ""
    exhausted: Device | None = None  # whose memory ran out


KILLED_BY_KERNEL = Ending("out-of-memory", "The kernel killed it: the machine or its cgroup ran out of memory.", "cpu")


def _exhaustion(failure: Failed, device: Device) -> Exhaustion | None:
    found = (exhaustion_of(error, device) for error in (failure.raised, *failure.causes))
    return next(filter(None, found), None)


def describe_exception(failure: Failed) -> str:
    """Return the exception's type, and the most useful line of its message."""
    kind, line = failure.types[0], next(iter(failure.message.strip().splitlines()), "")
    if found := _exhaustion(failure, "cpu"):
        kind, line = found.error, found.line
    return ": ".join(filter(None, [kind, line.strip()[:300]]))


def ending_of_exception(failure: Failed, device: Device, kernel_killed: bool = False) -> Ending:
    summary = describe_exception(failure)
    if found := _exhaustion(failure, device):
        return Ending("out-of-memory", f"An allocation failed: {summary}", found.device)
    if kernel_killed and _CHILD_KILLED.search(failure.message):
        return KILLED_BY_KERNEL
    return Ending("crashed", f"The workload raised {summary}")


def ending_of_exit(exit_code: int | None, log_tail: str, device: Device, kernel_killed: bool) -> Ending:
    """Explain the end of a process whose probe reported no exception."""
    if kernel_killed and exit_code in (-signal.SIGKILL, 128 + signal.SIGKILL):  # A shell reports the second.
        return KILLED_BY_KERNEL
    if exit_code != -signal.SIGKILL:
        own_output = log_tail.rpartition("Fatal Python error")[0] or log_tail  # Drop faulthandler's stack dump.
        for line in own_output.strip().splitlines()[-_LAST_LINES:]:
            if found := exhaustion_in_log(line, device):
                return Ending("out-of-memory", f"It died of a failed allocation: {line.strip()[:300]}", found.device)
    if exit_code is None:
        return Ending("crashed", "The process that guards the workload was killed.")
    if exit_code < 0:
        return Ending("crashed", f"The workload died of signal {-exit_code} ({signal.strsignal(-exit_code)}).")
    return Ending("crashed", f"The workload exited with status {exit_code}.")
