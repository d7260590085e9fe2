"""Put together the measurement of a run that has ended."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec

from leakrepro.collect.curves import interpolate
from leakrepro.collect.endings import KILLED_BY_KERNEL, Ending
from leakrepro.collect.gpu_stacks import GpuStacks
from leakrepro.collect.libraries import describe_lines, keeper_sites
from leakrepro.collect.ownership import local_packages, own_packages, unmatched_warnings, users_files_in
from leakrepro.collect.shm import find_shortage
from leakrepro.collect.streams import Reporter, Stream
from leakrepro.record.inspection import Origin, Site
from leakrepro.record.model import Curve, Measurement, Settings, StepSource
from leakrepro.record.packages import OwnModule
from leakrepro.record.server import Server
from leakrepro.runner import machine, variables
from leakrepro.runner.processes.process import Exit
from leakrepro.runner.processes.supervisor import Supervisor
from leakrepro.runner.results import gpus
from leakrepro.units import KIB

LOG_TAIL_BYTES = 8 * KIB


class EndedRun(NamedTuple):
    supervisor: Supervisor
    settings: Settings
    controlled: dict[str, str]  # the variables that leakrepro set
    ending: Ending
    exit: Exit
    log_tail: str = ""

    def measurement(self, stream: Stream | None, worker: tuple[int, Curve] | None = None) -> Measurement:
        """Return the run as one stream saw it. With no stream, return only what was seen from outside.

        `worker` is another process's id and readings, which take the place of the stream's own.
        """
        supervisor, collector = self.supervisor, self.supervisor.collector
        first = next(iter(collector.reporters.values()), Reporter())
        reporter = collector.reporters[stream.pid] if stream else first
        source = reporter.source_of(stream) if stream else "time"
        steps = stream.steps if stream and source != "time" else 0
        samples = stream.curve.build() if stream else Curve()
        timeline, processes = supervisor.timeline.build(), supervisor.processes.build()
        for curve in (timeline, *(process.timeline for process in processes)):
            _stamp_with_steps(curve, samples, steps)
        pid = stream.pid if stream else None
        if worker:
            pid, samples = worker
        if source == "time":
            samples.step = [0] * len(samples.step)
        recorded_pid = pid or next(iter(collector.reporters), 0)
        is_cut_short = self.ending.exhausted == "cpu" or self.ending.outcome in ("interrupted", "timeout")
        silent = collector.silent_seconds(recorded_pid, supervisor.seconds) if is_cut_short else None
        recording, allocations = collector.recordings.stacks_of(
            recorded_pid,
            collector.reporters,
            with_workers=not worker,
            silent_seconds=silent,
            has_steps=source != "time",
        )
        own = collector.reporters.get(pid or 0, first)
        gpu_recording, gpu_stacks = collector.gpu_stacks.get(recorded_pid, GpuStacks()).build(collector.sources)
        gpu_warnings = gpus.gpu_warnings(supervisor.gpu, reporter, timeline, self.ending.exhausted)
        # A job whose first allocation on the GPU failed was never seen to use one.
        device = "gpu" if self.ending.exhausted == "gpu" else self.settings.device
        has_survived = self.ending.outcome == "completed"
        measurement = Measurement(
            outcome=self.ending.outcome,
            ending=self.ending.sentence,
            exhausted=self.ending.exhausted,
            exit_code=self.exit.exit_code,
            steps=steps,
            step_source=source,
            step_site=(reporter.loop(stream).where or None) if stream else None,
            step_call=self._step_call(stream) if stream else None,
            loop_has_returned=bool(stream and stream.is_in_library) and collector.stopping_since is None,
            first_step=reporter.first_step if source == "time" else None,
            planned_steps=stream.planned_steps if stream and steps else None,
            ends_in_loop=source == "probe" or collector.stopping_since is not None,
            seconds=round(supervisor.seconds, 3),
            probe_seconds=reporter.probe_seconds,
            peak_bytes=max(filter(None, [supervisor.tree.peak, self.exit.peak]), default=None),
            available_bytes=supervisor.available,
            cgroup=supervisor.cgroup.summary(supervisor.kills.in_cgroup, self.ending == KILLED_BY_KERNEL),
            node=supervisor.processes.node(collector.failure.pid if collector.failure else None),
            gpu_peak_bytes=reporter.gpu_peak or None,
            gpu_driver_peak_bytes=gpus.driver_peak(timeline),
            gpu_allocator_settings=own.gpu_settings,
            gpu_problem=own.gpu_problem,
            settings=msgspec.structs.replace(self.settings, device=device, env=variables.redact(self.settings.env)),
            machine=machine.describe_machine(gpus.gpus_of(supervisor.gpu, reporter)),
            environment=variables.recorded_variables(gpus.without_gpu_ids(self.controlled)),
            versions=reporter.versions,
            packages=reporter.packages,
            imported=collector.imported(reporter),
            own_packages=own_packages(reporter.owners, reporter.folders, collector.own_modules.values()),
            own_modules=_still_there(collector.own_modules),
            local_packages=local_packages(collector.installed, reporter.folders),
            pid=pid,
            is_worker=worker is not None,
            samples=samples,
            timeline=timeline,
            processes=processes if len(processes) > 1 else [],
            counter_subjects=collector.counter_subjects(),
            counter_limits=collector.counter_limits,
            origins={counter: list(found) for counter, found in own.origins.items()},
            mappings=[growth for growth in supervisor.mappings.growth if pid in (None, growth.pid)],
            recording=recording,
            recorder_problem=reporter.recorder_problem,
            gpu_recording=gpu_recording,
            allocations=[*allocations, *gpu_stacks],
            phases=list(collector.phases),
            releases=[] if worker else reporter.releases,
            reference=collector.reference,
            server=None if worker else self._server(reporter, source),
            cells=dict(reporter.cells),
            traps=reporter.traps,
            warnings=[*collector.warnings, *filter(None, [supervisor.tree.files.doubt]), *gpu_warnings],
            uncaught=collector.uncaught if has_survived else [],
            traceback=self._traceback(),
            log_tail=self.log_tail,
        )
        measurement.users_files = users_files_in(measurement.traceback, reporter.owners)
        measurement.warnings += unmatched_warnings(self.settings.mine, reporter.owners, reporter.folders)
        running = Site(file=stream.lines[-1][0], line=stream.lines[-1][1]) if stream and stream.lines else None
        measurement.shm = find_shortage(measurement, supervisor.shm.use, collector.shm_request, running)
        _hide_secrets(measurement, variables.secret_values(self.settings.env))
        if self.settings.explain:
            measurement = collector.inspector.added_to(measurement)
        measurement.library_lines = describe_lines(_library_sites(measurement), collector.sources, collector.installed)
        return measurement

    def _traceback(self) -> str:
        """Return the traceback that ended the run, or else the first one that a completed run survived."""
        collector = self.supervisor.collector
        if collector.failure:
            return collector.failure.traceback
        return collector.first_traceback if self.ending.outcome == "completed" else ""

    def _server(self, reporter: Reporter, source: StepSource) -> Server | None:
        """A process that only starts a server's workers counts as a server too, if it has no steps of its own."""
        servers = [other for other in self.supervisor.collector.reporters.values() if other.routes is not None]
        if reporter.routes is None and not (servers and source == "time"):
            return None
        streams = [server.streams["requests"] for server in servers if "requests" in server.streams]
        # Workers get replaced, so count the most that served at the same time.
        workers = max((_count_running(streams, stream.first_second) for stream in streams), default=1)
        return Server(routes=reporter.routes or [], workers=workers)

    def _step_call(self, stream: Stream) -> Origin | None:
        """Return the user's call that takes all the steps, such as `model.fit`, if their loop is in a library."""
        collector = self.supervisor.collector
        in_library = stream.is_in_library or collector.reporters[stream.pid].loop(stream).in_library
        # A step that the user's own function marks is not a library's, even if no loop is around it.
        is_marked_by_user = stream.name in ("marked", "probe", "requests")
        if not in_library or not stream.lines or is_marked_by_user or len(stream.phases) > 1:
            return None
        path, line = stream.lines[-1]
        code = collector.sources(path).text(line)
        return Origin(
            at=Site(file=path, line=line),
            library=None,
            name=stream.name.partition(":")[0],
            count=stream.steps,
            code=code,
        )


def with_device_used(settings: Settings, supervisor: Supervisor) -> Settings:
    """A command chooses its own device, so record the GPU as its device if it was seen to use one."""
    reporters = supervisor.collector.reporters.values()
    seen_inside = any(reporter.gpu_peak or reporter.gpu_problem for reporter in reporters)
    if seen_inside or (supervisor.gpu and supervisor.gpu.is_in_use):
        return msgspec.structs.replace(settings, device="gpu")
    return settings


def _hide_secrets(measurement: Measurement, secrets: set[str]) -> None:
    measurement.log_tail = variables.without_secret_values(measurement.log_tail, secrets)
    measurement.traceback = variables.without_secret_values(measurement.traceback, secrets)
    measurement.ending = variables.without_secret_values(measurement.ending, secrets)
    measurement.uncaught = [variables.without_secret_values(sentence, secrets) for sentence in measurement.uncaught]


def _still_there(files: dict[str, str]) -> list[OwnModule]:
    """A module whose file has gone was generated by a library."""
    return [OwnModule(name=name, file=file) for name, file in sorted(files.items()) if os.path.isfile(file)]


def _count_running(streams: list[Stream], second: float) -> int:
    return sum(stream.first_second <= second <= stream.last_second for stream in streams)


def _library_sites(measurement: Measurement) -> Iterator[Site]:
    """Yield the lines in libraries that a diagnosis may point to."""
    for origins in measurement.origins.values():
        yield from (origin.library for origin in origins if origin.library)
    if measurement.inspection:
        for trace in measurement.inspection.traces:
            yield from (gain.library for gain in trace.library_lines)
        for stack in measurement.allocations:
            if stack.library_frame:
                yield stack.library_frame.site
    yield from keeper_sites(measurement)


def _stamp_with_steps(timeline: Curve, samples: Curve, steps: int) -> None:
    """Give each row of a curve that was read from outside the number of steps that were done by then."""
    if steps and timeline.step:
        done = interpolate(timeline.seconds, samples.seconds, samples.step, left=0, right=steps)
        timeline.step = list(map(int, done))


def read_log_tail(path: Path) -> str:
    try:
        with path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - LOG_TAIL_BYTES))
            return file.read().decode(errors="replace")
    except OSError:
        return ""
