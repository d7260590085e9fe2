"""What this machine is, and how much memory a run may take on it."""

import platform
import sys

import psutil

from leakrepro.errors import CannotMeasureError
from leakrepro.record.model import Gpu, Machine
from leakrepro.runner import linux
from leakrepro.units import MIB

SAFE_SHARE = 0.95  # The rest of the free memory is for leakrepro itself, and for a leak's growth between two readings.


def require_linux() -> None:
    if sys.platform != "linux":
        raise CannotMeasureError("leakrepro measures on Linux only. Run it in a Linux container, or in WSL 2.")


def describe_machine(gpus: list[Gpu]) -> Machine:
    """Leave out whatever identifies the host, because records get published."""
    return Machine(
        system=f"{platform.system()} {platform.release()}",
        architecture=platform.machine(),
        libc=" ".join(platform.libc_ver()).strip(),
        cpu=linux.cpu_model() or platform.machine(),
        cores=linux.usable_cores(),
        memory_bytes=psutil.virtual_memory().total,
        gpus=gpus,
    )


def default_memory_limit() -> int:
    return int(linux.free_memory() * SAFE_SHARE) // MIB * MIB
