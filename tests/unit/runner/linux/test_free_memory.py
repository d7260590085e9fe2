"""Free memory, read from made-up cgroup files."""

import os

import pytest

from leakrepro.runner.linux import machine
from leakrepro.units import MIB


@pytest.mark.parametrize(
    ("membership", "folder", "files", "cache"),
    [
        ("0::/job/task", "job", ("memory.max", "memory.current"), "inactive_file"),
        ("4:memory:/docker/1", "memory", ("memory.limit_in_bytes", "memory.usage_in_bytes"), "total_inactive_file"),
    ],
)
def test_free_memory_honours_any_enclosing_cgroup(cli, membership, folder, files, cache):
    cli.write("proc/self/cgroup", f"9:cpu:/\n{membership}\n")
    cli.write("sys/fs/cgroup/job/task/memory.max", "max\n")
    for name, size in zip(files, (100 * MIB, 70 * MIB), strict=True):
        cli.write(os.path.join("sys/fs/cgroup", folder, name), f"{size}\n")
    cli.write(f"sys/fs/cgroup/{folder}/memory.stat", f"anon 5\n{cache} {20 * MIB}\n")
    assert machine.free_memory(cli.folder) == 50 * MIB
