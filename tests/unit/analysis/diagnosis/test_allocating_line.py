from leakrepro.record.allocations import AllocationStack, Frame, Recording
from leakrepro.units import MIB
from leakrepro.views.content import allocations
from tests.support import record_of


def test_a_workers_start_up_does_not_allocate_the_main_processs_leak():
    def stack(line, curve, **fields):
        frame = Frame(file="job.py", line=line, function="f", owner="user")
        return AllocationStack(frames=[frame], peak_bytes=max(curve), curve=curve, **fields)

    growing = [step * MIB for step in range(100)]
    stacks = [stack(3, [0] * 20 + [300 * MIB] * 80, in_workers=True), stack(8, growing)]
    recording = Recording(seconds=[step / 10 for step in range(1, 101)], peak_seconds=10)
    record = record_of(live=growing, allocations=stacks, recording=recording)
    assert record.allocations[0].in_workers
    assert record.diagnosis.allocated_line == 8
    assert [entry.place for entry in allocations.section(record).entries] == ["job.py:8", "job.py:3"]
