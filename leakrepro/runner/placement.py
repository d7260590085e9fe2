"""Read a process's place in a job of several ranks, from the variables that torchrun and srun set."""

import platform
from collections.abc import Mapping
from typing import NamedTuple

from leakrepro.files import printable
from leakrepro.record.node import MOST_RANKS


class Placement(NamedTuple):
    rank: int
    world_size: int | None
    node: int | None
    nodes: int | None
    host: str
    job: str
    master: str = ""

    def is_same_rank(self, other: "Placement | None") -> bool:
        return other is not None and (self.rank, self.world_size) == (other.rank, other.world_size)


def placement_of(variables: Mapping[str, str]) -> Placement | None:
    """torchrun's numbers come first, since it is often itself one of srun's tasks."""

    def number(*names: str) -> int | None:
        texts = (variables.get(name, "") for name in names)
        return next(
            (int(text) for text in texts if text.isdecimal() and len(text) < 9 and int(text) <= MOST_RANKS), None
        )

    def text(name: str) -> str:
        return printable(variables.get(name, ""))[:200]

    host = text("SLURMD_NODENAME") or printable(platform.node())
    slurm_job = text("SLURM_JOB_ID") and f"Slurm job {text('SLURM_JOB_ID')}"
    if (rank := number("RANK")) is not None:
        # One torchrun job may be started by a Slurm step for each node, so the step is no part of its name.
        run_id, port, master = text("TORCHELASTIC_RUN_ID"), text("MASTER_PORT"), text("MASTER_ADDR")
        names = [slurm_job, f"run {run_id}" if run_id not in ("", "none") else "", port and f"port {port}"]
        is_loopback = master in ("localhost", "::1") or master.startswith("127.")
        node, nodes = number("GROUP_RANK", "NODE_RANK"), number("GROUP_WORLD_SIZE")
        if node is None:
            node, nodes = number("SLURM_NODEID"), number("SLURM_STEP_NUM_NODES")
        job = ", ".join(filter(None, names))
        return Placement(rank, number("WORLD_SIZE"), node, nodes, host, job, "" if is_loopback else master)
    # A batch script has SLURM_PROCID too, but only a step's tasks have their number.
    rank, tasks = number("SLURM_PROCID"), number("SLURM_STEP_NUM_TASKS")
    if rank is None or tasks is None:
        return None
    job = f"{slurm_job}.{text('SLURM_STEP_ID')}"
    return Placement(rank, tasks, number("SLURM_NODEID"), number("SLURM_STEP_NUM_NODES"), host, job)
