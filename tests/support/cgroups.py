"""A real cgroup below the test's own, and made-up folders of cgroup files."""

import contextlib
import os
import select
import signal
from pathlib import Path

import pytest

from leakrepro.runner import linux
from tests.support.waiting import wait_until


class ChildCgroup:
    def __init__(self, folder, version):
        self.folder, self.version = folder, version
        self.launcher = ["sh", "-c", 'echo $$ > "$0/cgroup.procs" && exec "$@"', str(folder)]

    def write(self, name, value):
        (self.folder / name).write_text(str(value))

    def pids(self):
        return [int(pid) for pid in (self.folder / "cgroup.procs").read_text().split()]

    def kill_all(self):
        """Each is stopped first, so that none can see another die."""
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for pid in self.pids():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, number)

    @contextlib.contextmanager
    def killed_whole(self):
        """As in Kubernetes, end every process when memory runs out. Leaving the context waits for that.

        Version 1 has no memory.oom.group. There the kernel only reports that memory ran out, and this does the killing.
        """
        if self.version == 2:
            self.write("memory.oom.group", 1)
            yield
            wait_until(lambda: "oom_kill 0" not in (self.folder / "memory.events").read_text())
        else:
            self.write("memory.oom_control", 1)
            with open(os.eventfd(0), "rb") as event, (self.folder / "memory.oom_control").open() as control:
                self.write("cgroup.event_control", f"{event.fileno()} {control.fileno()}")
                yield
                assert select.select([event], [], [], 300)[0], "memory did not run out"
                self.kill_all()
        wait_until(lambda: not self.pids())


@contextlib.contextmanager
def child_cgroup(limit):
    """It stays within every limit that the test itself is under, and has no swap."""
    own = linux.find_cgroups()
    is_at_top = Path("/proc/self/cgroup").read_text() == "0::/\n"  # The top of version 2 has no memory files.
    if own is None and not is_at_top:
        pytest.skip("this machine has no memory cgroup")
    parent, version = (own.folder, own.version) if own else (Path("/sys/fs/cgroup"), 2)
    limit_file = "memory.limit_in_bytes" if version == 1 else "memory.max"
    group = ChildCgroup(parent / f"leakrepro-test-{os.urandom(4).hex()}", version)
    try:
        group.folder.mkdir()
    except OSError as error:
        pytest.skip(f"this user may not make a cgroup: {error.strerror}")
    try:
        if not (group.folder / limit_file).exists():
            pytest.skip("the test's cgroup does not hand the memory controller down")
        group.write(limit_file, limit)
        with contextlib.suppress(OSError):
            group.write("memory.swappiness" if version == 1 else "memory.swap.max", 0)
        yield group
    finally:
        wait_until(lambda: group.kill_all() or _removed(group.folder))


def _removed(folder):
    with contextlib.suppress(OSError):
        folder.rmdir()
    return not folder.exists()


def write_files(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")


def version_2_files(path, held, cache=0, limit="max", high="max", throttlings=0, kills=0):
    """One group's files, in the format of the kernel's guide to version 2."""
    folder = f"sys/fs/cgroup/{path}"
    statistics = {"anon": held, "file": cache, "inactive_file": cache // 2, "active_file": cache - cache // 2}
    events = {"low": 0, "high": throttlings, "max": 0, "oom": kills, "oom_kill": kills, "oom_group_kill": 0}
    return {
        f"{folder}/memory.max": limit,
        f"{folder}/memory.high": high,
        f"{folder}/memory.current": held + cache,
        f"{folder}/memory.stat": "\n".join(f"{key} {value}" for key, value in statistics.items()),
        f"{folder}/memory.events": "\n".join(f"{key} {value}" for key, value in events.items()),
    }
