"""Tell whether a job failed because /dev/shm was full."""

import re
import signal
from typing import NamedTuple

from leakrepro.record.inspection import Site
from leakrepro.record.model import Measurement
from leakrepro.record.shm import ShmRequest, ShmShortage

NEARLY_FULL = 0.8  # It is read on a timer, so the last of the filling is missed.
_LAST_LINES = 12  # The program survived any earlier error.
_NO_SPACE = re.compile(r"No space left on device(?!: ['\"](?!/dev/shm))")  # but not in a file elsewhere
_BUS_ERROR = re.compile(r"Bus error|SIGBUS")
_WORKERS_BUS_ERROR = re.compile(r"DataLoader worker .* killed by signal: Bus error")
# These errors name /dev/shm themselves: PyTorch's, NCCL's, and Python's for a file there.
_NAMED = re.compile(
    r"</torch_\w+>: No space left on device|No space left on device: ['\"]/dev/shm/"
    r"|(failed to extend|Error while creating shared memory segment) /dev/shm/nccl-(?!.*error: (?!No space))"
)
_NCCL_SIZE = re.compile(r"/dev/shm/nccl-\w+ (?:\(size|to) (\d+)")


class ShmUse(NamedTuple):
    size: int
    earlier: int  # the least that was in use, which is other programs'
    lately: int  # the most that was in use near the end


def find_shortage(
    measurement: Measurement, use: ShmUse | None, request: ShmRequest | None, at: Site | None
) -> ShmShortage | None:
    """`request` is the last that did not fit, and `at` the user's line that was last seen running."""
    if use is None or measurement.outcome in ("completed", "out-of-memory") or measurement.unfinished:
        return None
    error = measurement.traceback or "\n".join(measurement.log_tail.splitlines()[-_LAST_LINES:])
    had_bus_error = measurement.exit_code in (-signal.SIGBUS, 128 + signal.SIGBUS) or bool(_BUS_ERROR.search(error))
    is_named = bool(_NAMED.search(error))
    has_hung = measurement.outcome != "crashed" or not measurement.traceback or "DataLoader timed out" in error
    is_fatal = {"raised": is_named, "dropped": is_named or has_hung, "promised": had_bus_error}
    if request and not is_fatal[request.how]:
        request = None
    # Older releases of PyTorch fail as they write a batch, which can fill the last half between two readings.
    least = use.size / 2 if _WORKERS_BUS_ERROR.search(error) else NEARLY_FULL * use.size
    was_full = use.lately >= least and (had_bus_error or bool(_NO_SPACE.search(error)))
    if not (request or is_named or was_full):
        return None
    if request is None and (asked := _NCCL_SIZE.search(error)):
        request = ShmRequest(how="raised", size=int(asked[1]))
    return ShmShortage(size_bytes=use.size, earlier_bytes=use.earlier, most_bytes=use.lately, request=request, at=at)
