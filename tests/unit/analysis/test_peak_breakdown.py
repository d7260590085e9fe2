"""The breakdown of a peak, from made-up samples."""

import pytest

from leakrepro.record.peak import PeakSample
from leakrepro.units import MIB
from tests.support import record_of


def sample_of(in_use, parts, **fields):
    return PeakSample(device="cpu", method="polled", in_use=in_use, parts=parts, **fields)


@pytest.mark.parametrize("began", [5.91, 5.99, 6.01])
def test_a_step_is_unlike_the_others_even_if_the_timer_saw_it_begin_late(began):
    """The last reading, which is the first to count 60 steps, is at 6 s."""
    earlier = [(1.0, 16 * MIB, None), (began, 300 * MIB, None)]
    sample = sample_of(400 * MIB, {"activations": 384 * MIB}, seconds=6.5, earlier=earlier)
    record = record_of(live=[16 * MIB] * 60, outcome="out-of-memory", step_source="loop", peak_samples=[sample])
    assert (record.peak_breakdown.step, record.peak_breakdown.usual_bytes) == (61, 16 * MIB)


@pytest.mark.parametrize("seen_temporaries", [0, 108 * MIB])
@pytest.mark.parametrize("undonated", [0, 108 * MIB])
def test_donation_is_advised_by_what_the_step_copies_whenever_the_peak_was_seen(seen_temporaries, undonated):
    parts = {"parameters": 36 * MIB, "optimizer": 72 * MIB, "activations": seen_temporaries}
    sample = sample_of(300 * MIB, parts, seconds=1, traits={"undonated": undonated})
    record = record_of(live=[300 * MIB] * 60, peak_samples=[sample])
    savings = {remedy.name: remedy.bytes for remedy in record.peak_breakdown.remedies}
    assert savings.get("donate-arguments", 0) == undonated
