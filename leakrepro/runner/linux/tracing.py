"""Whether a debugger can attach to a process. These checks raise OSError if the process has ended."""

import os
import re
from pathlib import Path

from leakrepro.runner.linux.pseudo_files import read_text

_YAMA_REASONS = {
    "1": "Linux's Yama module lets a user attach only to a debugger's own children (ptrace_scope is 1). Run leakrepro "
    "with sudo, or allow it with `sudo sysctl kernel.yama.ptrace_scope=0`.",
    "2": "Linux's Yama module lets only root attach (ptrace_scope is 2). Run leakrepro with sudo.",
    "3": "Linux's Yama module forbids all attaching until the next boot (ptrace_scope is 3).",
}
_NEEDS_CAPABILITY = (
    "the system does not let this process trace it. That needs the capability CAP_SYS_PTRACE: run leakrepro with "
    "sudo, or start the container with --cap-add SYS_PTRACE."
)


def may_trace(pid: int) -> bool:
    """Find out without touching the process. The kernel checks an open of its memory as it checks ptrace."""
    try:
        os.close(os.open(f"/proc/{pid}/mem", os.O_RDONLY))
    except PermissionError:
        return False
    return True


def why_tracing_is_forbidden(scope_file: Path = Path("/proc/sys/kernel/yama/ptrace_scope")) -> str:
    """Return the likely reason for a refusal, and what to do about it. Tests give a made-up `scope_file`."""
    scope = read_text(scope_file).strip()
    is_exempt = os.geteuid() == 0 and scope != "3"  # Only the strictest setting binds root.
    if scope in _YAMA_REASONS and not is_exempt:
        return _YAMA_REASONS[scope]
    return _NEEDS_CAPABILITY


def tracer_of(pid: int) -> int | None:
    """Return the id of the debugger that is attached to the process, if there is one."""
    tracer = re.search(rb"TracerPid:\s*([1-9]\d*)", Path(f"/proc/{pid}/status").read_bytes())
    return int(tracer[1]) if tracer else None


def is_in_same_container(pid: int) -> bool:
    """Whether the process sees the same files and the same loopback network as this one."""
    return all(os.readlink(f"/proc/{pid}/ns/{kind}") == os.readlink(f"/proc/self/ns/{kind}") for kind in ("mnt", "net"))
