"""Run the user's program as it is, until its leak shows."""

import logging

from leakrepro.errors import BadInputError, CannotMeasureError
from leakrepro.experiments.altered.original import LeakShown, failure_of
from leakrepro.experiments.altered.target import Target
from leakrepro.experiments.altered.until import Until
from leakrepro.experiments.minimize.trials.runner import Trials
from leakrepro.record.model import Record
from leakrepro.record.start import start_of
from leakrepro.units import format_duration

log = logging.getLogger(__name__)

SHORTEST_SECONDS = 60  # Loading and warming up can look like a leak, so a run is not stopped before this.


def find_leak(target: Target, trials: Trials, seconds: float, network: bool) -> Record:
    log.info("Running %s once, to find its leak.", target.name)
    record = trials.run_original(seconds, Until(LeakShown(), SHORTEST_SECONDS))
    _require_a_known_leak(record, network)
    if target.module and not (start_of(record.workload) and record.workload.source):
        raise BadInputError(
            f"The leak is in another program that {target.name} starts. Give minimize that program's own command."
        )
    return record


def _require_a_known_leak(record: Record, network: bool) -> None:
    verdict = record.verdict
    if record.outcome == "crashed":
        raise failure_of(record, network)
    if verdict.label != "leak":
        seen = f" in its first {format_duration(record.seconds)}" if record.outcome == "timeout" else ""
        advice = " If the leak starts later, raise --timeout." if seen else ""
        raise CannotMeasureError(
            f"There is nothing to minimize: the verdict{seen} is {verdict.label}, not leak. {verdict.reason}{advice}"
        )
    if record.diagnosis.cause is None:
        raise CannotMeasureError(
            "It leaks, but the cause was not found, so a smaller script could not be told from one with another leak. "
            "See what `leakrepro watch --explain` says. More steps usually help."
        )
