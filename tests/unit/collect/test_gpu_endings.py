"""What an error on a GPU run says about memory."""

import pytest

from leakrepro.collect.endings import ending_of_exception, ending_of_exit
from leakrepro.collect.events import Failed
from leakrepro.units import MIB
from tests.support import record_of


@pytest.mark.parametrize(
    ("types", "message", "memory"),
    [
        (["RuntimeError"], "CUDA driver error: out of memory", "gpu"),
        (["InternalError"], "Failed copying input tensor from CPU:0 to GPU:0: Dst tensor is not initialized.", "gpu"),
        (["OutOfMemoryError", "MemoryError"], "Out of memory allocating 512 bytes (allocated so far: 0 bytes).", "gpu"),
        (["MemoryError"], "Unable to allocate 7.45 GiB for an array", "cpu"),
        (["RuntimeError"], "DefaultCPUAllocator: can't allocate memory: you tried to allocate 80 bytes", "cpu"),
        (["RuntimeError"], "CUDA error: an illegal memory access was encountered", None),
    ],
)
def test_an_error_tells_which_memory_ran_out(types, message, memory):
    failure = Failed(pid=1, time=0, types=types, message=message, traceback="", missing_module=None, loading=False)
    assert ending_of_exception(failure, "gpu").exhausted == memory


def test_a_kill_by_the_kernel_is_seen_behind_a_shell():
    assert ending_of_exit(137, "", "gpu", kernel_killed=True).exhausted == "cpu"
    assert ending_of_exit(137, "", "gpu", kernel_killed=False).outcome == "crashed"


@pytest.mark.parametrize(("unused", "is_fragmented"), [("5.20 GiB", True), ("90.00 MiB", False)])
def test_much_reserved_memory_at_the_error_is_fragmentation(unused, is_fragmented):
    error = (
        "CUDA out of memory. Tried to allocate 512.00 MiB. Of the allocated memory 9.10 GiB is allocated by PyTorch, "
        f"and {unused} is reserved by PyTorch but unallocated."
    )
    record = record_of(live=[50 * MIB] * 40, outcome="out-of-memory", traceback=error)
    assert ("expandable_segments" in record.diagnosis.fix) == is_fragmented
