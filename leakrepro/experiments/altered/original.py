"""The first run, of the program as it is: when it has gone on for long enough, and why it failed."""

import logging
import re

from leakrepro.errors import CannotMeasureError
from leakrepro.record.model import Record
from leakrepro.units import format_duration

log = logging.getLogger(__name__)

LONGEST_FIRST_RUN = 600  # seconds, unless the time budget is longer or --timeout is given
_NEEDS_NETWORK = re.compile(r"(?i)connect|socket|unreachable|name resolution|offline")


class LeakShown:
    """Tells from the records of a run so far whether it has gone on for long enough."""

    def __init__(self) -> None:
        self._since: float | None = None  # the second from which it has been leaking

    def __call__(self, record: Record) -> bool:
        if record.verdict.label != "leak":
            self._since = None
            log.info("No leak after %s. The run goes on until one shows.", format_duration(record.seconds))
            return False
        self._since = self._since or record.seconds
        # The search for the holder follows the growth, but some leaks have no holder to find.
        return record.diagnosis.holder is not None or record.seconds >= 1.5 * self._since


def failure_of(record: Record, network: bool) -> CannotMeasureError:
    advice = "Check that the command runs by itself."
    if not network and _NEEDS_NETWORK.search(record.log_tail):
        advice = "Trials have no network, and cannot reach local sockets. If it needs either, add --network."
    return CannotMeasureError(
        f"The script failed before any change. {record.ending.rstrip('.')}. {advice}", record.last_log_lines
    )
