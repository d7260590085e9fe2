"""Cgroups of both versions, read from folders in the kernel's format."""

import os

import pytest

from leakrepro.runner import linux
from leakrepro.runner.readings.cgroup import CgroupReader
from leakrepro.units import GIB, MIB
from tests.support.cgroups import version_2_files, write_files

UNLIMITED = 9223372036854771712
IN_A_TASK = {"proc/self/cgroup": "0::/job/step/task"}
SWAP = {"proc/meminfo": "SwapTotal:       1048576 kB\nSwapFree:         524288 kB"}


def uses_in(root, files):
    write_files(root, files)
    return linux.find_cgroups(root=root).read()


def version_1_files(path, usage, limit=UNLIMITED, inherited=UNLIMITED, cache=0):
    folder = f"sys/fs/cgroup/memory/{path}"
    return {
        f"{folder}/memory.limit_in_bytes": limit,
        f"{folder}/memory.usage_in_bytes": usage,
        f"{folder}/memory.stat": f"inactive_file 1\nhierarchical_memory_limit {inherited}\ntotal_inactive_file {cache}",
        f"{folder}/memory.oom_control": "oom_kill_disable 0\nunder_oom 0\noom_kill 2",
    }


def test_every_limited_group_is_read_and_the_tightest_limits_are_recorded(tmp_path):
    files = IN_A_TASK | version_2_files("job/step/task", 10)
    files |= version_2_files("job/step", 250, cache=50, limit=2000, high=700) | version_2_files("job", 900, limit=1000)
    assert [(use.room, use.free) for use in uses_in(tmp_path, files)] == [(1750, 450), (100, 100)]
    found = CgroupReader(None, tmp_path).summary(0, False)
    assert (found.version, found.limit_bytes, found.high_bytes) == (2, 1000, 700)


def test_a_group_with_no_limit_is_still_a_layer(tmp_path):
    write_files(tmp_path, IN_A_TASK | version_2_files("job/step/task", 10, cache=30) | version_2_files("job", 900))
    assert CgroupReader(None, tmp_path).sample(1) == {"cgroup": 10, "cgroup_cache": 30}


def test_a_tmpfs_is_held_and_the_cache_of_file_names_is_not(tmp_path):
    statistics = "anon 100\nfile 500\nshmem 400\ninactive_file 60\nactive_file 40\nslab_reclaimable 300"
    files = IN_A_TASK | version_2_files("job", 900, limit=1000) | {"sys/fs/cgroup/job/memory.stat": statistics}
    assert [(use.held, use.cache) for use in uses_in(tmp_path, files)] == [(500, 400)]


def test_version_1_takes_much_memory_of_the_kernel_for_cache(tmp_path):
    files = {"proc/self/cgroup": "4:memory:/job", "sys/fs/cgroup/memory/job/memory.kmem.usage_in_bytes": 900 * MIB}
    (use,) = uses_in(tmp_path, files | version_1_files("job", GIB, limit=GIB))
    assert use.room == pytest.approx(900 * MIB, rel=0.02)


@pytest.mark.parametrize("limits", [{"limit": 500}, {"inherited": 500}, {"limit": 800, "inherited": 500}])
def test_a_container_on_version_1_finds_its_group_at_the_top_and_a_hidden_limit(tmp_path, limits):
    files = {"proc/self/cgroup": "9:cpu,cpuacct:/docker/1\n4:memory:/docker/1\n0::/"}
    (use,) = uses_in(tmp_path, files | version_1_files("", 300, cache=40, **limits))
    assert (use.limit, use.held, linux.find_cgroups(root=tmp_path).count_kills()) == (500, 260, 2)


def test_a_group_is_found_below_a_mount_of_part_of_the_tree(tmp_path):
    files = {
        "proc/self/cgroup": "0::/docker/1/task",
        "proc/self/mountinfo": "40 36 0:36 /docker/1 /sys/fs/cgroup ro,nosuid shared:4 - cgroup2 cgroup2 rw",
    }
    assert [use.limit for use in uses_in(tmp_path, files | version_2_files("task", 1, limit=70))] == [70]


@pytest.mark.parametrize("membership", ["", "nonsense", "0::/../other", "3:cpu:/job"])
def test_a_process_with_no_group_that_can_be_seen_has_none(tmp_path, membership):
    write_files(tmp_path, {"proc/self/cgroup": membership} | version_2_files("", 1, limit=5))
    assert linux.find_cgroups(root=tmp_path) is None
    assert CgroupReader(None, tmp_path).summary(None, False) is None


def test_a_group_over_its_limit_has_no_room(tmp_path):
    assert uses_in(tmp_path, IN_A_TASK | version_2_files("job", 150, limit=100))[0].room == 0


@pytest.mark.parametrize(("most", "room"), [("max", 512 * MIB), (0, 0), (100 * MIB, 100 * MIB)])
def test_a_group_that_may_swap_is_not_killed_at_its_limit(tmp_path, most, room):
    files = IN_A_TASK | SWAP | version_2_files("job", GIB, limit=GIB) | {"sys/fs/cgroup/job/memory.swap.max": most}
    assert [(use.room, use.free) for use in uses_in(tmp_path, files)] == [(room, 0)]


@pytest.mark.parametrize(("both", "room"), [(GIB, 0), (GIB + 100 * MIB, 100 * MIB), (UNLIMITED, 512 * MIB)])
def test_version_1_limits_memory_and_swap_together(tmp_path, both, room):
    files = SWAP | {"proc/self/cgroup": "4:memory:/job", "sys/fs/cgroup/memory/job/memory.memsw.limit_in_bytes": both}
    assert uses_in(tmp_path, files | version_1_files("job", GIB, limit=GIB))[0].room == room


@pytest.mark.parametrize(("held", "cache", "seconds"), [(1010, 0, 3), (995, 5, 3), (400, 600, 0)])
def test_only_a_job_that_has_no_cache_left_to_drop_is_throttled(tmp_path, caplog, held, cache, seconds):
    write_files(tmp_path, IN_A_TASK | version_2_files("job", 100, high=1000))
    reader = CgroupReader(None, tmp_path)
    for second in (1, 2, 3):
        write_files(tmp_path, version_2_files("job", held, cache=cache, high=1000, throttlings=50 * second))
        reader.sample(second)
    assert reader.summary(0, False).throttled_seconds == seconds
    assert caplog.text.count("memory.high") == bool(seconds)


def test_a_job_that_moves_to_another_group_is_followed(tmp_path):
    files = IN_A_TASK | version_2_files("job", 900) | version_2_files("scope", 30, limit=50)
    write_files(tmp_path, files | {f"proc/{os.getpid()}/cgroup": "0::/scope"})
    reader = CgroupReader(None, tmp_path)
    reader.sample(0.1)
    reader.follow(0.2, os.getpid())
    reader.sample(0.2)
    found = reader.summary(0, False)
    assert (found.limit_bytes, found.peak_bytes) == (50, 30)
