"""The supervisor's one interface to the operating system. Every use of /proc, /sys and cgroups is in this folder.

Code outside writes `from leakrepro.runner import linux`, and uses only the names in `__all__`. To support another
system, write a folder that provides the same names. What psutil reads portably does not have to be here.

The functions hold no state, and do not decide when to read. A process can end at any moment, so a reading of one that
has gone is None, False or empty. Only the checks in `tracing.py` raise OSError.

`leakrepro watch` imports this package before it starts the job, so import nothing slow here. `guardian.py`,
`overlay.py` and `landlock.py` are also run by path with `python -I -S`, so they import only the standard library.
"""

from leakrepro.runner.linux.cgroups import Cgroups, GroupUse, find_cgroups
from leakrepro.runner.linux.gpus import has_gpu_open, has_other_gpu
from leakrepro.runner.linux.guardian import PASSED_SIGNALS, Order, guardian_command
from leakrepro.runner.linux.isolation import (
    can_restrict_writes,
    is_in_memory,
    overlay_changes_folder,
    overlay_command,
    overlay_errors,
    restricted_command,
)
from leakrepro.runner.linux.machine import (
    cpu_model,
    enlarge_pipe,
    free_memory,
    kernel_oom_kills,
    newest_pid,
    usable_cores,
    writable_memory_mounts,
)
from leakrepro.runner.linux.memory import (
    Footprint,
    Mappings,
    ProcessMemory,
    read_mappings,
    read_memory,
    read_proportional_footprint,
)
from leakrepro.runner.linux.process import (
    Activity,
    command_line,
    files_being_written,
    has_standard_input,
    is_dying,
    mapped_files,
    open_memory_file,
    process_exists,
    read_activity,
    read_shm,
)
from leakrepro.runner.linux.tracing import is_in_same_container, may_trace, tracer_of, why_tracing_is_forbidden

__all__ = [  # noqa: RUF022 (grouped by subject)
    # The machine
    "cpu_model", "usable_cores", "free_memory", "kernel_oom_kills", "newest_pid", "writable_memory_mounts",
    "enlarge_pipe",
    # A process
    "process_exists", "command_line", "mapped_files", "has_standard_input", "files_being_written", "open_memory_file",
    "Activity", "read_activity", "read_shm", "is_dying",
    # Its cgroups
    "find_cgroups", "Cgroups", "GroupUse",
    # A process's memory
    "ProcessMemory", "read_memory", "Footprint", "read_proportional_footprint", "Mappings", "read_mappings",
    # GPUs
    "has_gpu_open", "has_other_gpu",
    # Attaching a debugger
    "may_trace", "why_tracing_is_forbidden", "tracer_of", "is_in_same_container",
    # Starting a workload
    "guardian_command", "Order", "PASSED_SIGNALS",
    # The sandbox
    "overlay_command", "overlay_errors", "overlay_changes_folder", "is_in_memory", "restricted_command",
    "can_restrict_writes",
]  # fmt: skip
