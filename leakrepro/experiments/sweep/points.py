"""Run a sweep's points, and single sizes beside them."""

import copy
import logging
from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from leakrepro.analysis.scaling.points import still_rising
from leakrepro.experiments.cache import RunCache
from leakrepro.record.model import Record
from leakrepro.record.sweep import Knobs, spell
from leakrepro.workload.base import Workload
from leakrepro.workload.options import Options

log = logging.getLogger(__name__)

# The steps to try, until memory stops rising. Training peaks once the optimizer has its state, in the first few steps,
# and 20 are enough for a verdict. The longer runs are for buffers and caches that fill slowly.
LENGTHS = (20, 80, 320)
LEAST_SAVING = 4  # a workload with its own number of steps is shortened only to a quarter or less


class Points:
    """Runs the workload at given sizes, always for the same number of steps."""

    def __init__(self, workload: Workload, options: Options, cache: RunCache) -> None:
        self.workload, self.options, self.cache = workload, options, cache
        self.given_steps = options.steps
        self.records: dict[str, Record] = {}

    def measure(self, wanted: Sequence[Knobs], is_enough: Callable[[Knobs, Record], bool]) -> None:
        """Run every point, or those up to the one that `is_enough`.

        Unless the options set the steps, all the points start again with more steps whenever one has not reached its
        peak.
        """
        own = self.workload.steps
        if self.options.steps:
            lengths = [self.options.steps]
        else:
            lengths = [steps for steps in LENGTHS if own is None or LEAST_SAVING * steps <= own]
            if own:
                lengths.append(own)
        for steps in lengths:
            self.options, self.records, self.cache.resumed = replace(self.options, steps=steps), {}, 0
            for place, record in self._run_all(wanted):
                self.records[spell(place)] = record
                if is_enough(place, record):
                    return
                if steps != lengths[-1] and still_rising(record):
                    log.info("Memory may still be rising after %s steps, so every point runs for longer.", steps)
                    break
            else:
                return

    def _run_all(self, wanted: Sequence[Knobs], purpose: str = "") -> Iterator[tuple[Knobs, Record]]:
        """Yield each point with its record, and a second time if its saved run proves stale.

        It raises KeyboardInterrupt if a run is interrupted.
        """
        found = (
            (place, self.cache.recall(self.workload.with_values(place), self.options, purpose)) for place in wanted
        )
        recalled = [(place, record) for place, record in found if record]
        yield from recalled
        waiting = [place for place in wanted if place not in (known for known, _ in recalled)]
        while waiting:
            place = waiting.pop(0)
            count = purpose or f"{len(wanted) - len(waiting)}/{len(wanted)}"
            record = self.cache.run(self.workload.with_values(place), self.options, spell(place), count, purpose)
            yield place, record
            if record.outcome == "interrupted":
                raise KeyboardInterrupt
            if record.packages and any(old.packages != record.packages for _, old in recalled):
                waiting += [known for known, _ in recalled]
                self.cache.resumed -= len(recalled)
                recalled = []

    def run_one(self, place: Knobs, purpose: str, **changes: object) -> Record:
        """Run one more size, with those changes to the options. It is measured no more closely than by `watch`."""
        options = replace(self.options, moments=False, **changes)
        workload = copy.copy(self.workload)
        workload.memory_limit = options.memory_limit or workload.memory_limit
        *_, (_, record) = Points(workload, options, self.cache)._run_all([place], purpose)
        return record
