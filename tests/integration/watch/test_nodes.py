"""Several nodes that save their records in one folder."""

import json
import sys

import pytest

from leakrepro.units import KIB
from tests.support import unwrapped, wait_until
from tests.support.distributed import leaking_on, torchrun


@pytest.mark.framework
def test_two_torchrun_nodes_give_one_answer_with_the_rank_that_leaks(cli):
    cli.write("train.py", leaking_on(rank=2, bytes_per_step=128 * KIB))
    watch = ["watch", "--memory-limit", "2GiB", "--out", "shared/", "--", *torchrun(), "--nnodes=2"]
    nodes = [
        cli.start(
            *watch, f"--node-rank={node}", f"--nproc-per-node={node + 1}", "train.py", env={"GLOO_SOCKET_IFNAME": "lo"}
        )
        for node in range(2)
    ]
    for node in nodes:
        errors = node.communicate(timeout=600)[1]
        assert node.returncode == 0, errors
    answer = json.loads(cli.in_process("show", "shared", "--json").stdout)
    assert [(rank["rank"], rank["node"]) for rank in answer["ranks"]] == [(0, 0), (1, 1), (2, 1)]
    assert (answer["difference"], answer["differs"], answer["other_jobs"]) == ("leaks", [2], [])
    said = unwrapped(cli.in_process("show", "shared").stdout)
    assert "Rank 2, on node 1, differs: it leaks" in said
    assert "train.py:11" in said


def test_tasks_that_are_given_one_file_lose_no_record(cli):
    cli.write("task.py", "import os, time\nwhile not os.path.exists('go'): time.sleep(0.02)")
    step = {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "3", "SLURM_NODEID": "0"}
    watch = ("watch", "--out", "shared/run.json", "--", sys.executable, "task.py")
    tasks = [cli.start(*watch, env=step | {"SLURM_PROCID": str(rank)}) for rank in range(3)]
    try:
        wait_until(lambda: sum(path.stat().st_size > 0 for path in (cli.folder / "shared").glob("*.json")) == 3)
    finally:
        cli.write("go", "")
        for task in tasks:
            task.communicate()
    answer = json.loads(cli.in_process("show", "shared", "--json").stdout)
    assert (answer["job"], [rank["rank"] for rank in answer["ranks"]]) == ("Slurm job 7.0", [0, 1, 2])
    assert {rank["outcome"] for rank in answer["ranks"]} == {"completed"}
