"""A process's rank and node, from its launcher's variables."""

import pytest

from leakrepro.record.model import ProcessCurve
from leakrepro.runner import linux
from leakrepro.runner.placement import placement_of
from leakrepro.runner.readings import process_curves

BATCH = {"SLURM_JOB_ID": "7", "SLURM_PROCID": "0", "SLURM_NODEID": "0", "SLURM_NTASKS": "2"}
STEP = BATCH | {"SLURM_STEP_ID": "3", "SLURM_STEP_NUM_TASKS": "2", "SLURM_STEP_NUM_NODES": "2"}


def torchrun(rank, port="29500"):
    names = {"TORCHELASTIC_RUN_ID": "none", "MASTER_ADDR": "head", "MASTER_PORT": port}
    return names | {"RANK": str(rank), "WORLD_SIZE": "4", "GROUP_RANK": "0", "GROUP_WORLD_SIZE": "2"}


@pytest.mark.parametrize("variables", [{}, BATCH, {"RANK": "first"}, {"RANK": "-1"}, {"RANK": "9" * 5000}])
def test_a_process_that_no_launcher_numbered_has_no_place(variables):
    assert placement_of(variables) is None


def tree(monkeypatch, processes, failed=None):
    """`processes` has each one's parent and variables. Return each one's rank, and the node."""

    def identify(pid):
        return ProcessCurve(pid=pid, name="python", parent=processes[pid][0]), placement_of(processes[pid][1])

    monkeypatch.setattr(process_curves, "_identify", identify)
    curves, memory = process_curves.ProcessCurves(), linux.ProcessMemory(1, 1, 0, 0, 0, 1, 1)
    for second in range(3):
        curves.add(second, dict.fromkeys(processes, 1), dict.fromkeys(processes, memory))
    return [process.rank for process in curves.build()], curves.node(failed)


@pytest.mark.parametrize("outer", [{}, STEP, {"RANK": "0", "WORLD_SIZE": "2"}])
def test_the_ranks_are_what_torchrun_starts_whatever_started_torchrun(monkeypatch, outer):
    first, second = outer | torchrun(0), outer | torchrun(1)
    ranks, node = tree(monkeypatch, {1: (0, outer), 2: (1, first), 3: (1, second), 4: (3, second)}, failed=3)
    assert ranks == [None, 0, 1, None]
    assert (node.ranks, node.world_size, node.index, node.nodes, node.failed_rank) == ([0, 1], 4, 0, 2, 1)


def test_a_task_of_srun_is_one_rank_with_its_workers(monkeypatch):
    ranks, node = tree(monkeypatch, {1: (0, STEP), 2: (1, STEP)})
    assert (ranks, node.ranks, node.job) == ([0, None], [0], "Slurm job 7.3")


def test_ranks_that_are_started_again_keep_the_name_of_their_first_start(monkeypatch):
    _, node = tree(monkeypatch, {1: (0, {}), 2: (1, torchrun(0)), 3: (1, torchrun(2, port="1234"))})
    assert (node.ranks, node.job) == ([0], "port 29500")
