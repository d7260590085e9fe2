"""How recorded stacks are condensed and named."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from leakrepro.collect.recorder.stacks import Key, Sum, condensed
from leakrepro.collect.recorder.symbols import _demangled, _shortened
from leakrepro.record.allocations import Frame
from leakrepro.units import KIB, MIB


@given(st.integers(0, 2**32))
def test_condensing_keeps_the_totals_and_a_small_late_leak(seed):
    rng = np.random.default_rng(seed)

    def key(number):
        inner = Frame(file="library.py", line=number, function="f", owner="library")
        return Key((inner, Frame(file="train.py", line=number % 70, function="g", owner="user")), "heap")

    sizes = rng.integers(1, 100 * MIB, 200)
    sums = {key(number): Sum(np.full((2, 8), float(size)), float(size)) for number, size in enumerate(sizes)}
    sums[key(999)] = Sum(np.stack([np.arange(8.0) * 50 * KIB, np.zeros(8)]))
    few = condensed(sums)
    assert (len(few) < 100, key(999) in few) == (True, True)
    assert sum(total.peak for total in few.values()) == sizes.sum()
    assert (sum(total.curves for total in few.values()) == sum(total.curves for total in sums.values())).all()


JUMPS = st.lists(st.sampled_from([MIB, 2 * MIB, 4 * MIB, 16 * MIB]), min_size=1, max_size=3)


def sampled_leak(seed, jumps, each_is_one_sample):
    """About 2 MiB in samples of 16 KiB, and jumps in early cells."""
    rng = np.random.default_rng(seed)
    leak = rng.poisson(2, 64).cumsum() * 16.0 * KIB
    curve, variance = leak.copy(), leak[-1] * 16 * KIB
    for jump, cell in zip(jumps, rng.permutation(8), strict=False):
        curve[cell:] += jump
        variance += jump * (jump if each_is_one_sample else 16 * KIB)
    return leak, Sum(np.stack([curve, 0 * curve]), curve[-1], dispersion=variance / curve[-1], latest=curve[-1])


@given(st.integers(0, 2**32), JUMPS)
def test_a_few_heavy_samples_do_not_turn_a_steady_leak_into_jumps(seed, jumps):
    leak, amount = sampled_leak(seed, jumps, each_is_one_sample=True)
    kept = amount.without_outliers()
    in_their_cells = 256 * KIB  # The light samples in the same cells are lost with them.
    assert kept.curves[0] == pytest.approx(leak, abs=in_their_cells)
    assert (kept.peak, kept.latest) == pytest.approx((leak[-1], leak[-1]), abs=in_their_cells)
    assert 16 * KIB <= kept.dispersion <= 64 * KIB


@given(st.integers(0, 2**32), JUMPS | st.just([]))
def test_jumps_that_many_samples_measured_are_kept(seed, jumps):
    _, amount = sampled_leak(seed, jumps, each_is_one_sample=False)
    assert amount.without_outliers() is amount


def test_four_heavy_samples_are_kept():
    _, amount = sampled_leak(0, [MIB] * 4, each_is_one_sample=True)
    assert amount.without_outliers() is amount


def test_a_stacks_only_sample_is_kept():
    curve = 2.0 * MIB * (np.arange(64) > 3)
    amount = Sum(np.stack([curve, 0 * curve]), dispersion=2 * MIB)
    assert amount.without_outliers() is amount


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        (b"_ZN3c109alloc_cpuEm", "c10::alloc_cpu"),
        (b"_Znam", "operator new"),
        (
            b"_ZNSt6vectorIiSaIiEE17_M_realloc_insertIJRKiEEEvN9__gnu_cxx17__normal_iteratorIPiS1_EEDpOT_",
            "std::vector::_M_realloc_insert",
        ),
        (b"_ZN5alloc7raw_vec11finish_grow17h0123456789abcdefE", "alloc::raw_vec::finish_grow"),
        (b"_Zbroken", "_Zbroken"),
    ],
)
def test_native_names_are_short(symbol, name):
    assert _shortened(_demangled(symbol)) == name
