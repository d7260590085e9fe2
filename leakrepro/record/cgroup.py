"""What a record holds of the job's control group (cgroup), through which containers and schedulers limit memory."""

from typing import Literal

from msgspec import Struct


class Cgroup(Struct, kw_only=True):
    """Its sizes leave out cache that the kernel can drop. They include any other process that shares the group."""

    version: Literal[1, 2]
    limit_bytes: int | None = None  # The kernel kills at this one. It is the tightest of the groups around the job.
    high_bytes: int | None = None  # It throttles at this one, which is memory.high.
    peak_bytes: int
    kills: int | None = None  # processes of the group that were killed for lack of memory during the run
    killed_job: bool = False  # The run ended by such a kill.
    throttled_seconds: float = 0.0  # how long it was held at `high_bytes`
