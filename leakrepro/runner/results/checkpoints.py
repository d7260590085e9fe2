"""Offer a run's results while it is still going, so that they can be saved in case leakrepro is killed."""

import signal
from collections.abc import Callable

from msgspec.structs import replace

from leakrepro.collect.endings import Ending
from leakrepro.record.model import Measurement
from leakrepro.runner.processes.supervisor import Supervisor
from leakrepro.runner.readings.vitals import Moment, Vitals
from leakrepro.runner.results.phases import Part
from leakrepro.units import format_duration

# This is called often during a run. Building the parts is slow, so it gets a function to call when it wants them.
OnCheckpoint = Callable[[Callable[[], list[Part]], Vitals], None]


def checkpoint_callback(
    on_checkpoint: OnCheckpoint | None,
    build_parts: Callable[[Ending], list[Part]],
    supervisor: Supervisor,
    signals: list[int],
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

    def now() -> Moment:
        # Schedulers send this one before SIGKILL. Programs often handle the others, and go on for days.
        asked = "SIGTERM" if signal.SIGTERM in signals else None
        seconds = supervisor.seconds
        return Moment(seconds, supervisor.cgroup.groups, asked, supervisor.kills.has_just_killed(seconds))

    vitals = Vitals(now)

    def on_poll() -> None:
        if supervisor.tree.peak is not None:  # A command that cannot start must not replace an earlier record.
            on_checkpoint(parts_so_far, vitals)

    return on_poll


def as_if_killed(parts: list[Part]) -> list[Part]:
    """Return the parts of an unfinished run as they would be if the kernel had killed it then."""

    def killed(measurement: Measurement) -> Measurement:
        cgroup = measurement.cgroup and replace(measurement.cgroup, killed_job=True)
        return replace(measurement, outcome="out-of-memory", exhausted="cpu", cgroup=cgroup)

    changed = [part._replace(measurement=killed(part.measurement)) for part in parts]
    if survey := parts[0].survey:
        views = [view._replace(measurement=killed(view.measurement)) for view in survey.views]
        changed[0] = changed[0]._replace(survey=survey._replace(views=views))
    return changed
