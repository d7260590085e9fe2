"""Tell how a run ended, and whether it was for want of memory."""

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
_CUPY = re.compile(r"Out of memory allocating [\d,]+ bytes \(allocated so far")  # a MemoryError, but of the GPU
_CHILD_KILLED = re.compile(r"SIGKILL|killed by signal: Killed")  # as torchrun, mp.spawn and a DataLoader say it
_BY_THE_KERNEL = "The kernel killed it: the machine or its cgroup ran out of memory."
_LAST_WORDS = 3  # lines; earlier complaints were survived


class Ending(NamedTuple):
    outcome: Outcome
    sentence: str = ""
    exhausted: Device | None = None


def describe_exception(failure: Failed) -> str:
    """Its type, and the line of its message that says most."""
    lines = failure.message.strip().splitlines()
    # From the end, since a worker's traceback quotes source lines before its error.
    telling = next((line for line in reversed(lines) if _OUT_OF_MEMORY.search(line)), next(iter(lines), ""))
    return ": ".join(filter(None, [failure.types[0], telling.strip()[:300]]))


def ending_of_exception(failure: Failed, device: Device, kernel_killed: bool = False) -> Ending:
    summary = describe_exception(failure)
    if _OUT_OF_MEMORY.search(failure.message) or _OUT_OF_MEMORY_TYPES.intersection(failure.types):
        on_host = "MemoryError" in failure.types or _HOST_ALLOCATOR.search(failure.message)
        where: Device = "gpu" if _CUPY.search(failure.message) else "cpu" if on_host else device
        return Ending("out-of-memory", f"An allocation failed: {summary}", where)
    if kernel_killed and _CHILD_KILLED.search(failure.message):
        return Ending("out-of-memory", _BY_THE_KERNEL, "cpu")
    return Ending("crashed", f"The workload raised {summary}")


def ending_of_exit(exit_code: int | None, log_tail: str, device: Device, kernel_killed: bool) -> Ending:
    """For a process that died without a word to the probe."""
    if kernel_killed and exit_code in (-signal.SIGKILL, 128 + signal.SIGKILL):  # the second is a shell's
        return Ending("out-of-memory", _BY_THE_KERNEL, "cpu")
    if exit_code != -signal.SIGKILL:
        own_output = log_tail.rpartition("Fatal Python error")[0] or log_tail  # less faulthandler's stack dump
        for line in own_output.strip().splitlines()[-_LAST_WORDS:]:
            if _OUT_OF_MEMORY.search(line):
                where: Device = "cpu" if _HOST_ALLOCATOR.search(line) else device
                return Ending("out-of-memory", f"It died of a failed allocation: {line.strip()[:300]}", where)
    if exit_code is None:
        return Ending("crashed", "The process that guards the workload was killed.")
    if exit_code < 0:
        return Ending("crashed", f"The workload died of signal {-exit_code} ({signal.strsignal(-exit_code)}).")
    return Ending("crashed", f"The workload exited with status {exit_code}.")
