"""Offer a run's results while it is still going, so that they can be saved in case leakrepro is killed."""

from collections.abc import Callable

from leakrepro.collect.endings import Ending
from leakrepro.runner.processes.supervisor import Supervisor
from leakrepro.runner.results.phases import Part
from leakrepro.units import format_duration

# This is called often during a run. Building the parts is slow, so it gets a function to call when it wants them.
OnCheckpoint = Callable[[Callable[[], list[Part]]], None]


def checkpoint_callback(
    on_checkpoint: OnCheckpoint | None, build_parts: Callable[[Ending], list[Part]], supervisor: Supervisor
) -> Callable[[], None] | None:
    """Return the `on_poll` argument for `Supervisor.supervise`."""
    if on_checkpoint is None:
        return None

    def parts_so_far() -> list[Part]:
        age = format_duration(supervisor.seconds)
        parts = build_parts(Ending("interrupted", f"Saved after {age}, while the run was still going."))
        for part in parts:
            part.measurement.unfinished = True
        return parts

    return lambda: on_checkpoint(parts_so_far)
