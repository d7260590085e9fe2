"""Whose process the kernel killed, and whether a job was at its limit when it was last read."""

import pytest

from leakrepro.runner import linux
from leakrepro.runner.readings.kills import KillCounter
from leakrepro.runner.readings.vitals import Approach, Moment, Vitals
from leakrepro.units import GIB, MIB
from tests.support.cgroups import version_2_files, write_files

MAIN, WORKER = 10, 11


class Kernel:
    def __init__(self, root, monkeypatch):
        self.root, self.alive, self.on_machine, self.in_group = root, {MAIN, WORKER}, 40, 5
        monkeypatch.setattr(linux, "is_dying", lambda pid: pid not in self.alive)
        monkeypatch.setattr(linux, "process_exists", lambda pid: pid in self.alive)
        monkeypatch.setattr(linux, "kernel_oom_kills", lambda: self.on_machine)
        write_files(root, {"proc/self/cgroup": "0::/job"} | version_2_files("job", 1, kills=self.in_group))
        self.groups = linux.find_cgroups(root=root)
        self.counter = KillCounter(self.groups)
        self.poll(0)

    def kill(self, pid, is_in_group=True):
        self.alive.discard(pid)
        self.on_machine, self.in_group = self.on_machine + 1, self.in_group + is_in_group
        write_files(self.root, version_2_files("job", 1, kills=self.in_group))

    def poll(self, seconds):
        self.counter.sample(seconds, self.groups, self.alive)

    def end(self, seconds, exit_code):
        self.alive.clear()
        self.poll(seconds)
        return self.counter.explains(seconds, exit_code)


@pytest.fixture
def kernel(tmp_path, monkeypatch):
    return Kernel(tmp_path, monkeypatch)


def test_a_kill_of_the_job_explains_its_end(kernel):
    kernel.kill(MAIN)
    assert (kernel.end(1, -9), kernel.counter.in_cgroup) == (True, 1)


@pytest.mark.parametrize("exit_code", [-9, 137])
def test_a_neighbour_in_the_same_group_does_not(kernel, exit_code):
    kernel.kill(99)
    kernel.poll(1)
    assert (kernel.end(1.1, exit_code), kernel.counter.in_cgroup) == (False, 1)


def test_nor_does_a_kill_in_another_group_at_the_same_moment(kernel):
    kernel.kill(99, is_in_group=False)
    assert not kernel.end(1, -9)


@pytest.mark.parametrize(("exit_code", "explains"), [(1, True), (137, True), (-9, False)])
def test_a_lost_worker_explains_a_later_failure_but_not_a_later_kill(kernel, exit_code, explains):
    kernel.kill(WORKER)
    kernel.poll(1)
    assert kernel.end(40, exit_code) == explains


def test_the_count_of_the_machine_stands_in_for_a_group_that_was_removed(kernel):
    kernel.kill(MAIN)
    (kernel.groups.folder / "memory.events").unlink()
    assert kernel.end(1, -9)


def at_limit(rooms, gap=0.02):
    approach = Approach()
    return [approach.is_at_limit(index * gap, room * MIB, 4 * GIB, gap * 0.9) for index, room in enumerate(rooms)]


@pytest.mark.parametrize(
    "rooms",
    [
        [20 - step / 10 for step in range(180)],  # a slow leak
        [900] * 50 + list(range(900, 100, -40)),  # a spike whose end was not seen
        [*range(900, 300, -40), *range(900, 100, -40)],  # a step that climbs higher than the last one did
    ],
)
def test_a_job_is_at_its_limit_with_no_room_or_none_by_the_next_reading(rooms):
    assert at_limit(rooms)[-1]


@pytest.mark.parametrize(
    "rooms",
    [
        [40] * 50,  # 99% full, and level
        list(range(900, 600, -4)),  # a leak with seconds to go
        [*range(900, 20, -40), *range(900, 100, -40)],  # a step that climbs to where the last one did
        [*range(900, 20, -40), *range(900, 20, -40)],  # and has got there
        [*range(900, 60, -40), 60, 60],  # a model that has been loaded
        [*range(400, 0, -40), 2, 900],  # a peak that it survived
    ],
)
def test_a_job_that_is_only_full_or_growing_is_not(rooms):
    assert not at_limit(rooms)[-1]


@pytest.mark.parametrize("name", ["memory.current", "memory.stat", "memory.max"])
def test_a_reading_that_fails_for_lack_of_memory_leaves_the_last_one(tmp_path, name):
    write_files(tmp_path, {"proc/self/cgroup": "0::/job"} | version_2_files("job", GIB - MIB, limit=GIB))
    groups = linux.find_cgroups(root=tmp_path)
    vitals = Vitals(lambda: Moment(1, linux.find_cgroups(root=tmp_path) or groups, None, False))
    assert vitals.read().shows_no_memory
    (groups.folder / name).write_text("")
    assert vitals.read().shows_no_memory


@pytest.mark.parametrize(("seconds", "kills", "is_out"), [(1.1, 1, True), (1.1, 0, False), (9, 1, False)])
def test_memory_that_a_kill_has_just_freed_does_not_hide_that_it_ran_out(tmp_path, seconds, kills, is_out):
    write_files(tmp_path, {"proc/self/cgroup": "0::/job"} | version_2_files("job", GIB - MIB, limit=GIB))
    times = iter([1, seconds])
    vitals = Vitals(lambda: Moment(next(times), linux.find_cgroups(root=tmp_path), None, False))
    vitals.read()
    write_files(tmp_path, version_2_files("job", 50 * MIB, limit=GIB, kills=kills))
    assert vitals.read().shows_no_memory == is_out
