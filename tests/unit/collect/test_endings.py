"""Which errors and exits mean that memory ran out."""

import pytest

from leakrepro.collect.endings import ending_of_exception, ending_of_exit
from leakrepro.collect.events import Failed


@pytest.mark.parametrize(
    ("kind", "message", "exhausted"),
    [
        ("OutOfMemoryError", "CUDA out of memory. Tried to allocate 2.00 GiB", "gpu"),
        ("RuntimeError", "CUDA error: out of memory", "gpu"),
        ("XlaRuntimeError", "RESOURCE_EXHAUSTED: Out of memory while trying to allocate 8 bytes.", "gpu"),
        ("ResourceExhaustedError", "OOM when allocating tensor with shape[9] on /device:GPU:0", "gpu"),
        ("ResourceExhaustedError", "OOM when allocating tensor with shape[9] on /device:CPU:0", "cpu"),
        ("RuntimeError", "DefaultCPUAllocator: can't allocate memory: you tried to allocate 8 bytes", "cpu"),
        ("ImportError", "libgomp.so: cannot allocate memory in static TLS block", None),
        ("ValueError", "shapes do not match", None),
    ],
)
def test_each_frameworks_out_of_memory_error_is_recognised(kind, message, exhausted):
    failure = Failed(pid=1, time=0, types=[kind], message=message, traceback="", missing_module=None, loading=False)
    ending = ending_of_exception(failure, "gpu")
    assert (ending.exhausted, ending.outcome) == (exhausted, "out-of-memory" if exhausted else "crashed")


def test_silent_deaths_are_out_of_memory_only_with_evidence():
    panic = "PANIC: unprotected error in call to Lua API (not enough memory)\n"
    assert ending_of_exit(1, panic, "cpu", kernel_killed=False).outcome == "out-of-memory"
    assert ending_of_exit(1, panic + "went on\n" * 5, "cpu", kernel_killed=False).outcome == "crashed"
    assert ending_of_exit(-9, "", "cpu", kernel_killed=True).outcome == "out-of-memory"
    assert ending_of_exit(-9, panic, "cpu", kernel_killed=False).outcome == "crashed"
