"""The recorder's curves are estimates. Their error must neither make a leak nor hide one."""

import ast

import numpy as np
import pytest

from leakrepro.analysis.accounts.ledger import entries_of
from leakrepro.record.allocations import AllocationStack, Frame, Recording
from leakrepro.record.survey import ProcessView
from leakrepro.source.program import Program
from leakrepro.units import KIB, MIB
from tests.support import measurement_of

SOURCE = "kept = {}\nfor index in steps:\n    kept[index] = make()\n"
STEPS, READINGS, SAMPLE = 300, 25, 16 * KIB


def leaks_found(window, filled_at, leak, as_counted=lambda levels: levels):
    """How many of 100 runs get a leak. One line fills a window of recent entries, and keeps `leak` bytes besides."""
    rng, entries, found = np.random.default_rng(0), int(filled_at * STEPS), 0
    program, steps = Program({"job.py": ast.parse(SOURCE)}), np.arange(1, STEPS + 1)

    def read(levels):
        return [0, *levels.reshape(READINGS, -1).min(axis=1).astype(int).tolist()]

    for _ in range(100):
        made, lost = (
            np.cumsum(rng.poisson(size / SAMPLE, STEPS)) * SAMPLE for size in (window / entries, leak / STEPS)
        )
        estimate = made - np.pad(made, (entries, 0))[:STEPS] + lost
        stack = AllocationStack(
            frames=[Frame(file="job.py", line=3, function="<module>", owner="user")],
            peak_bytes=int(estimate.max()),
            curve=read(estimate),
            final_bytes=int(estimate[-1]),
            dispersion=SAMPLE,
        )
        exact = read(as_counted(window * np.minimum(steps / entries, 1) + leak * steps / STEPS))
        measurement = measurement_of(live=exact, allocations=[stack], step_source="time")
        seconds = measurement.samples.seconds
        measurement.recording = Recording(seconds=seconds, peak_seconds=seconds[-1])
        view = ProcessView(measurement, last_seen={("job.py", 3): seconds[-1]})
        found += any(entry.why.kind == "leak" for entry in entries_of(view, [], program))
    return found


@pytest.mark.parametrize("filled_at", [0.12, 0.25, 0.4, 0.6])
@pytest.mark.parametrize("window", [MIB, 1.5 * MIB, 3 * MIB, 30 * MIB])
def test_a_full_window_whose_estimate_wanders_up_is_no_leak(window, filled_at):
    assert leaks_found(window, filled_at, leak=0) == 0


@pytest.mark.parametrize("window", [0, MIB / 2, MIB])
def test_a_small_leak_on_the_same_line_is_still_found(window):
    assert leaks_found(window, 0.25, leak=2 * MIB) >= 90


@pytest.mark.parametrize(
    "as_counted",
    [np.zeros_like, lambda levels: levels + 9 * MIB * (np.arange(STEPS) < 0.9 * STEPS)],
    ids=["in mapped memory", "as something else is freed"],
)
def test_a_leak_that_the_counts_do_not_show_is_still_found(as_counted):
    assert leaks_found(0, 1, leak=2 * MIB, as_counted=as_counted) == 100
