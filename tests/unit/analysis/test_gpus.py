"""Verdicts, stacks and advice on a GPU, from made-up readings."""

import json
import random

import msgspec
import pytest

from leakrepro.analysis.comparison import changes, summarise
from leakrepro.experiments.selftest.cases import CASES
from leakrepro.record.allocations import AllocationStack, Frame, Recording
from leakrepro.record.migration import migrate
from leakrepro.record.model import Curve, Gpu, Machine, Settings
from leakrepro.units import GIB, MIB
from leakrepro.views.content import allocations, flames
from tests.support import record_of

STEPS = 100
LEVEL = [400 * MIB] * STEPS
RISING = [(400 + 20 * step) * MIB for step in range(STEPS)]
SECONDS = [step / 10 for step in range(1, STEPS + 1)]
RAN_OUT = {"outcome": "out-of-memory", "exhausted": "gpu"}
ON_TWO = {"gpu_allocated": LEVEL, "gpu_allocated:0": LEVEL}


def on_gpu(outside=None, gpus=1, **fields):
    """`outside` has the driver's columns."""
    card = Gpu(name="Fake", total_bytes=16 * GIB, driver="580")
    return record_of(
        live=[50 * MIB] * STEPS,
        settings=Settings(steps=STEPS, device="gpu", seed=0, threads=1, memory_limit_bytes=4 * GIB),
        machine=Machine(system="", architecture="", libc="", cpu="", cores=2, memory_bytes=GIB, gpus=[card] * gpus),
        timeline=Curve(step=list(range(STEPS)), seconds=SECONDS, step_seconds=[None] * STEPS, layers=outside or {}),
        **fields,
    )


def of_driver(sizes, number=1):
    return dict.fromkeys(["gpu_process", "gpu_device", f"gpu_process:{number}", f"gpu_device:{number}"], sizes)


@pytest.mark.parametrize("inside", [ON_TWO, {"gpu_allocated": LEVEL}, {}], ids=["two", "sees one", "no framework"])
@pytest.mark.parametrize("ending", [{}, RAN_OUT], ids=["completed", "ran out"])
def test_with_two_gpus_a_leak_outside_the_allocator_is_a_leak(inside, ending):
    verdict = on_gpu(of_driver(RISING), gpus=2, **inside, **ending).verdict
    assert (verdict.label, verdict.layer, verdict.gpu, verdict.bytes_per_step) == ("leak", "gpu_process", 1, 20 * MIB)
    if not ending:
        assert verdict.steps_to_limit == pytest.approx((16 * GIB - RISING[-1]) / (20 * MIB), abs=2)


def test_the_allocator_keeps_a_leak_that_the_driver_only_repeats():
    verdict = on_gpu(of_driver(RISING), gpus=2, **dict.fromkeys(ON_TWO, RISING)).verdict
    assert (verdict.label, verdict.layer, verdict.gpu) == ("leak", "gpu_allocated", 0)


def test_a_pool_that_was_taken_at_the_start_does_not_make_a_fatal_leak_oversized():
    assert on_gpu(of_driver([12 * GIB] * STEPS), 2, **dict.fromkeys(ON_TWO, RISING), **RAN_OUT).verdict.label == "leak"


def test_two_level_gpus_are_stable():
    assert on_gpu(of_driver(LEVEL), gpus=2, **ON_TWO).verdict.label == "stable"


@pytest.mark.parametrize("columns", [["gpu_device"], ["gpu_device", "gpu_device:1"]])
def test_in_a_container_the_whole_device_must_be_level_too(columns):
    def verdict(sizes, **ending):
        return on_gpu(dict.fromkeys(columns, sizes), len(columns), gpu_allocated=LEVEL, **ending).verdict

    assert verdict(LEVEL).label == "stable"
    assert verdict(LEVEL, **RAN_OUT).label == "oversized"
    assert verdict(RISING).label == verdict(RISING, **RAN_OUT).label == "inconclusive"
    assert "--pid=host" in verdict(RISING).reason


@pytest.mark.parametrize(
    "fields",
    [{}, RAN_OUT, {"gpu_allocated": [0] * STEPS}, {"gpu_allocated": LEVEL, "gpu_problem": "JAX's allocator failed"}],
)
def test_a_gpu_that_cannot_be_read_has_no_verdict(fields):
    verdict = on_gpu({"gpu_device": LEVEL}, **fields).verdict
    assert (verdict.label, verdict.suggested_steps) == ("inconclusive", None)
    assert "could not be read" in verdict.reason


@pytest.mark.parametrize(("whole", "label"), [(LEVEL, "oversized"), (RISING, "inconclusive")])
def test_an_unread_gpu_is_oversized_only_if_one_request_outweighs_all_that_it_can_have_held(whole, label):
    error = "CUDA out of memory. Tried to allocate 1.00 GiB"
    assert on_gpu({"gpu_device": whole}, steps=0, step_source="time", traceback=error, **RAN_OUT).verdict.label == label


def stack(line, curve, device="gpu"):
    frame = Frame(file="/job.py", line=line, function="f", owner="user")
    return AllocationStack(frames=[frame], device=device, peak_bytes=max(curve), curve=curve)


def with_stacks(stacks, readings=STEPS, **fields):
    times = Recording(seconds=SECONDS, peak_seconds=SECONDS[-1])
    gpu_times = Recording(seconds=SECONDS[:readings], peak_seconds=SECONDS[-1])
    return on_gpu(allocations=stacks, recording=times, gpu_recording=gpu_times, **fields)


def test_each_memory_is_explained_by_its_own_stacks():
    stacks = [stack(3, RISING), stack(8, [size // 2 for size in RISING], "cpu")]
    record = with_stacks(stacks, gpu_allocated=RISING)
    assert record.diagnosis.allocated_line == 3
    assert [entry.place for entry in allocations.section(record).entries] == ["job.py:3"]
    grown, on_the_gpu, on_the_host = flames.flames_of(record)
    assert grown.title == "What grew on the GPU"
    assert (on_the_gpu.root.bytes, on_the_host.root.bytes) == (RISING[-1], RISING[-1] // 2)

    record = with_stacks(stacks, gpu_allocated=LEVEL, anon=RISING)
    assert record.diagnosis.allocated_line == 8
    assert [entry.place for entry in allocations.section(record).entries] == ["job.py:8"]
    assert {account.allocated_line for account in record.accounts} <= {8, None}


def test_stacks_that_were_read_only_early_on_still_give_the_line():
    assert with_stacks([stack(3, RISING[:8])], readings=8, gpu_allocated=RISING).diagnosis.allocated_line == 3


def test_temporaries_that_a_timer_catches_have_not_grown():
    temporaries = random.Random(0).choices([0, GIB, 8 * GIB], k=STEPS - 1)
    record = with_stacks(
        [stack(5, [*temporaries, 8 * GIB]), stack(3, RISING)], gpu_allocated=RISING, step_source="loop"
    )
    assert [(found.frames[0].line, found.growth_bytes > 0) for found in record.allocations] == [(3, True), (5, False)]


@pytest.mark.parametrize(
    ("unused", "fields", "advice"),
    [
        ("5.20 GiB", {}, "PYTORCH_CUDA_ALLOC_CONF=expandable_segments"),
        ("5.20 GiB. Try setting PYTORCH_HIP_ALLOC_CONF. 5.20 GiB", {}, "PYTORCH_HIP_ALLOC_CONF=expandable_segments"),
        ("5.20 GiB", {"gpu_allocator_settings": "expandable_segments:True,expandable_segments:False"}, "expandable"),
        ("90.00 MiB", {}, None),
        ("5.20 GiB", {"gpu_allocator_settings": "max_split_size_mb:64, expandable_segments: True"}, None),
        ("5.20 GiB", {"environment": {"PYTORCH_ALLOC_CONF": "expandable_segments:True"}}, None),
    ],
)
def test_expandable_segments_are_advised_for_fragmentation_unless_they_are_on(unused, fields, advice):
    error = (
        "CUDA out of memory. Tried to allocate 512.00 MiB. Of the allocated memory 9.10 GiB is allocated by PyTorch, "
        f"and {unused} is reserved by PyTorch but unallocated."
    )
    fix = on_gpu(gpu_allocated=LEVEL, traceback=error, **RAN_OUT, **fields).diagnosis.fix
    assert advice in fix if advice else "expandable" not in fix


def test_a_comparison_holds_each_peak_against_its_own_kind():
    def entry(**peaks):
        return summarise("", "other", [on_gpu(gpu_allocated=LEVEL, gpu_peak_bytes=388 * MIB, **peaks)])

    outside = entry(gpu_driver_peak_bytes=826 * MIB)
    assert set(changes(entry(), outside).values()) == {"same"}
    found = changes(outside, entry(gpu_driver_peak_bytes=2 * GIB))
    assert (found["gpu_peak_bytes"], found["gpu_driver_peak_bytes"]) == ("same", "higher")


@pytest.mark.parametrize(
    ("saved", "inside", "allocator"), [(400, {}, None), (900, {}, 900 * MIB), (400, {"gpu_limit": LEVEL}, 400 * MIB)]
)
def test_an_earlier_releases_peak_is_given_to_the_figure_that_it_was(saved, inside, allocator):
    record = on_gpu({"gpu_process": LEVEL}, gpu_allocated=LEVEL, gpu_peak_bytes=saved * MIB, **inside)
    entry = json.loads(msgspec.json.encode(summarise("", "other", [record])))
    del entry["record"]["gpu_driver_peak_bytes"]
    migrate({"entries": [entry]})
    assert (entry["record"]["gpu_peak_bytes"], entry["record"]["gpu_driver_peak_bytes"]) == (allocator, 400 * MIB)
    assert ("gpu_peak_bytes" in entry["spreads"]) == (allocator is not None)


def test_the_self_test_does_not_count_the_context_in_the_allocators_peak():
    kept = [4 * MIB * step for step in range(1, STEPS + 1)]
    record = with_stacks([stack(3, kept)], gpu_allocated=kept, gpu_peak_bytes=kept[-1], gpu_driver_peak_bytes=826 * MIB)
    readings = {reading.what: reading.is_right for reading in CASES[0].read(record, "gpu")}
    assert readings["the allocator's peak"]
    assert readings["growth with a stack"]
