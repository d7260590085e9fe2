"""A little growth in a loop that prepares the data is let pass only if a library allocated it."""

import numpy as np
import pytest

from leakrepro.analysis.accounts.ledger import entries_of, is_a_small_cache, with_every_leak
from leakrepro.analysis.accounts.stages import Stage
from leakrepro.experiments.judging import judge
from leakrepro.record.allocations import AllocationStack, Frame, Recording
from leakrepro.record.survey import ProcessView
from leakrepro.source.program import Program
from leakrepro.units import KIB, MIB
from tests.support import measurement_of

STEPS, GROWTH = 150, 3 * MIB
OWN = Frame(file="job.py", line=3, function="<module>", owner="user")
LIBRARY = Frame(file="/site-packages/store/file.py", line=9, function="write", owner="library")


def earlier_loop(frames, sample, seed=0, beside=0):
    """The loop's stage and entries. `beside` is how much more the resident memory grows, with no stack."""
    steps = np.arange(1, STEPS + 1) / STEPS
    estimate = np.cumsum(np.random.default_rng(seed).poisson(GROWTH / STEPS / sample, STEPS)) * sample
    size = int(estimate[-1])
    stack = AllocationStack(
        frames=frames, peak_bytes=size, curve=estimate.tolist(), final_bytes=size, dispersion=sample
    )
    live = 20 * MIB + GROWTH * steps
    measurement = measurement_of(live=live, allocations=[stack])
    stage = Stage(measurement, judge(measurement), role="earlier")
    assert stage.verdict.label == "leak"
    measurement.samples.layers["anon"] = (live + beside * steps).astype(int).tolist()
    seconds = measurement.samples.seconds
    measurement.recording = Recording(seconds=seconds, peak_seconds=seconds[-1])
    return stage, with_every_leak(entries_of(ProcessView(measurement), [stage], Program({})), [stage])


@pytest.mark.parametrize("sample", [16 * KIB, 128 * KIB, 256 * KIB, 400 * KIB])
@pytest.mark.parametrize(("frames", "least", "most"), [([LIBRARY, OWN], 97, 100), ([OWN], 0, 0)])
def test_the_answer_does_not_depend_on_how_few_samples_there_are(frames, least, most, sample):
    assert least <= sum(is_a_small_cache(*earlier_loop(frames, sample, seed)) for seed in range(100)) <= most


def test_much_growth_beside_a_small_cache_is_unexplained():
    _, entries = earlier_loop([LIBRARY, OWN], 16 * KIB, beside=28 * MIB)
    assert "leak" not in [entry.why.kind for entry in entries]
    assert any(entry.is_much_unexplained for entry in entries)
