"""What the supervisor concludes from its readings, on made-up ones."""

from unittest import mock

from leakrepro.runner import linux
from leakrepro.runner.linux.memory import Region
from leakrepro.runner.own_modules import is_module_command, module_command
from leakrepro.runner.readings.mappings import MappingReader
from leakrepro.runner.readings.tmpfs import TmpfsFiles, _FileGroup
from leakrepro.units import MIB

JOB, OTHER, THIRD = 1, 2, 3


def sizes(anonymous, address_space):
    return linux.ProcessMemory(
        resident=anonymous, anonymous=anonymous, shared=0, file_backed=0, swapped=0, peak=0, address_space=address_space
    )


def test_growth_inside_old_mappings_is_divided_between_pools_and_the_rest(monkeypatch):
    reader = MappingReader()
    for second in (1, 2, 3):
        block = Region(0, 100 * MIB, resident=2 * second * MIB, is_pool=False)
        pool = Region(200 * MIB, 300 * MIB, resident=second * MIB, is_pool=True)
        mappings = linux.Mappings([block, pool], shared_count=0)
        monkeypatch.setattr(linux, "read_mappings", lambda _, mappings=mappings: mappings)
        reader.sample(second, {JOB: sizes(3 * second * MIB, address_space=200 * MIB)})
    (growth,) = reader.growth
    assert (growth.filled, growth.unfilled, growth.pooled) == (2 * MIB, 94 * MIB, MIB)


def test_mappings_are_not_read_while_new_address_space_explains_the_growth(monkeypatch):
    read = []
    monkeypatch.setattr(linux, "read_mappings", read.append)
    reader = MappingReader()
    for second in (1, 2, 3):
        reader.sample(second, {JOB: sizes(second * MIB, address_space=second * MIB)})
    assert read == []


def group_after(*rises, open_in=None):
    """Each rise is of 20 MiB, and is given as the processes that wrote that much meanwhile."""
    with (
        mock.patch.object(linux, "writable_memory_mounts", return_value=["/made-up"]),
        mock.patch.object(linux, "files_being_written", lambda pid: ["/made-up/shard1"] if pid == open_in else []),
    ):
        files = TmpfsFiles()
        group = files._groups["/made-up/shard"] = _FileGroup(bytes=100 * MIB)
        for writers in rises:
            activity = {pid: linux.Activity(20 * MIB if pid in writers else 0, 0) for pid in (JOB, OTHER, THIRD)}
            files._judge_rise("/made-up/shard", 20 * MIB, activity, [JOB])
    return group


def test_files_are_the_jobs_once_only_it_can_have_made_two_rises_in_a_row():
    assert not group_after([JOB]).is_ours
    assert group_after([JOB], [JOB]).is_ours
    assert group_after([JOB, OTHER], [JOB], [JOB]).is_ours
    assert not group_after([JOB], [JOB, OTHER], [JOB]).is_ours


def test_files_are_not_the_jobs_because_their_maker_changes_or_ends():
    assert not group_after([JOB, OTHER], [JOB, THIRD]).is_ours
    assert not group_after([JOB, OTHER], [JOB, OTHER], [JOB]).is_ours


def test_a_file_that_another_process_is_still_writing_is_not_the_jobs():
    assert not group_after([JOB], [JOB], [JOB], open_in=OTHER).is_ours


def test_files_that_another_process_may_have_made_are_doubtful():
    group = group_after([JOB, OTHER], [JOB, OTHER])
    assert (group.is_ours, group.is_doubtful) == (False, True)


def test_files_that_grow_while_the_job_writes_nothing_are_not_its_own():
    group = group_after([JOB, OTHER], [OTHER])
    assert (group.is_ours, group.is_doubtful) == (False, False)


def counted_after(*readings, used_at_first):
    """Each reading is the MiB that the tmpfs holds, and the MiB in the job's changed files."""
    with mock.patch.object(TmpfsFiles, "_read_used", return_value=used_at_first * MIB):
        files = TmpfsFiles()
    for used, ours in readings:
        files._used, files._groups = used * MIB, {"shard": _FileGroup(ours * MIB, is_ours=True)}
        files._add_up()
    return files.bytes / MIB


def test_the_jobs_files_still_count_when_another_program_removes_its_own():
    assert counted_after((350, 50), (50, 50), (200, 200), used_at_first=300) == 200


def test_an_old_file_that_the_job_changes_does_not_count():
    assert counted_after((310, 310), (320, 320), used_at_first=300) == 20


def test_a_process_of_leakrepro_is_told_from_the_job_by_its_command():
    assert is_module_command(module_command("leakrepro.experiments.live"))
    assert not is_module_command(["python", "-m", "leakrepro", "watch"])
