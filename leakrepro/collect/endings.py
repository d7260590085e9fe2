"""Tell how a run ended, and whether it was for lack of memory."""

import re
import signal
from typing import NamedTuple

from leakrepro.collect.events import Failed
from leakrepro.record.model import Device, Outcome

_OUT_OF_MEMORY_TYPES = {"MemoryError", "OutOfMemoryError", "ResourceExhaustedError", "LuaMemoryError"}
_OUT_OF_MEMORY = re.compile(
    r"RESOURCE_EXHAUSTED|OOM when allocating|(CUDA|HIP|LLVM)( driver)?( error| ERROR)?:? out of memory"
    r"|CUDA_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation|Dst tensor is not initialized"
    r"|Out of memory (allocating|while trying)|CU(BLAS|DNN)_STATUS_ALLOC_FAILED"
    r"|can't allocate memory|Cannot allocate memory(?! in static TLS)|std::bad_alloc|not enough memory"
)
_HOST_ALLOCATOR = re.compile(r"CPUAllocator|device:CPU|allocator cpu|bad_alloc|Cannot allocate memory|LLVM|Lua")
_CUPY = re.compile(r"Out of memory allocating [\d,]+ bytes \(allocated so far")  # CuPy's MemoryError is the GPU's.
# How torchrun, mp.spawn and a DataLoader say that a child was killed.
_CHILD_KILLED = re.compile(r"SIGKILL|killed by signal: Killed")
_BY_THE_KERNEL = "The kernel killed it: the machine or its cgroup ran out of memory."
_LAST_LINES = 3  # Only these lines of the log are searched, since the program survived any earlier error.


class Ending(NamedTuple):
    outcome: Outcome
    sentence: str = ""
    exhausted: Device | None = None  # whose memory ran out


def describe_exception(failure: Failed) -> str:
    """Return the exception's type, and the most useful line of its message."""
    lines = failure.message.strip().splitlines()
    # Take the last line about memory, since a worker's traceback quotes source lines before its error.
    about_memory = [line for line in lines if _OUT_OF_MEMORY.search(line)]
    first_line = lines[0] if lines else ""
    line = about_memory[-1] if about_memory else first_line
    return ": ".join(filter(None, [failure.types[0], line.strip()[:300]]))


def _exhausted_device(failure: Failed, device: Device) -> Device:
    if _CUPY.search(failure.message):
        return "gpu"
    if "MemoryError" in failure.types or _HOST_ALLOCATOR.search(failure.message):
        return "cpu"
    return device


def ending_of_exception(failure: Failed, device: Device, kernel_killed: bool = False) -> Ending:
    summary = describe_exception(failure)
    if _OUT_OF_MEMORY.search(failure.message) or _OUT_OF_MEMORY_TYPES.intersection(failure.types):
        return Ending("out-of-memory", f"An allocation failed: {summary}", _exhausted_device(failure, device))
    if kernel_killed and _CHILD_KILLED.search(failure.message):
        return Ending("out-of-memory", _BY_THE_KERNEL, "cpu")
    return Ending("crashed", f"The workload raised {summary}")


def ending_of_exit(exit_code: int | None, log_tail: str, device: Device, kernel_killed: bool) -> Ending:
    """Explain the end of a process whose probe reported no exception."""
    if kernel_killed and exit_code in (-signal.SIGKILL, 128 + signal.SIGKILL):  # A shell reports the second.
        return Ending("out-of-memory", _BY_THE_KERNEL, "cpu")
    if exit_code != -signal.SIGKILL:
        own_output = log_tail.rpartition("Fatal Python error")[0] or log_tail  # Drop faulthandler's stack dump.
        for line in own_output.strip().splitlines()[-_LAST_LINES:]:
            if _OUT_OF_MEMORY.search(line):
                where: Device = "cpu" if _HOST_ALLOCATOR.search(line) else device
                return Ending("out-of-memory", f"It died of a failed allocation: {line.strip()[:300]}", where)
    if exit_code is None:
        return Ending("crashed", "The process that guards the workload was killed.")
    if exit_code < 0:
        return Ending("crashed", f"The workload died of signal {-exit_code} ({signal.strsignal(-exit_code)}).")
    return Ending("crashed", f"The workload exited with status {exit_code}.")
