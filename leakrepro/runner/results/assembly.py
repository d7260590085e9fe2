"""Put together the measurement of a run that has ended."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec

from leakrepro.collect.curves import interpolate
from leakrepro.collect.endings import Ending
from leakrepro.collect.inspector import keeper_sites
from leakrepro.collect.libraries import describe_lines
from leakrepro.collect.streams import Reporter, Stream
from leakrepro.record import layers
from leakrepro.record.inspection import Origin, Site
from leakrepro.record.model import Curve, Measurement, Settings, StepSource
from leakrepro.record.server import Server
from leakrepro.runner import environment
from leakrepro.runner.linux import machine
from leakrepro.runner.processes.process import Exit
from leakrepro.runner.processes.supervisor import Supervisor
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
        """As one stream saw the run. With none, only what was seen from outside.

        A `worker` is another process's id and readings, which take the place of the stream's own.
        """
        supervisor, collector = self.supervisor, self.supervisor.collector
        first = next(iter(collector.reporters.values()), Reporter())
        reporter = collector.reporters[stream.pid] if stream else first
        source = reporter.source_of(stream) if stream else "time"
        steps = stream.steps if stream and source != "time" else 0
        samples = stream.curve.build() if stream else Curve()
        timeline = _stamped(supervisor.timeline.build(), samples, steps)
        # An allocator with a limit of its own may take all of it at the start, so the device shows nothing of the peak.
        outside = [] if layers.GPU_LIMIT in samples.layers else timeline.readings(layers.GPU_PROCESS, highs=True)[1]
        gpu_peaks = [reporter.gpu_peak, *outside]
        gpus = supervisor.gpu.gpus if supervisor.gpu else []
        variables = self.controlled.copy()
        if "GPU-" in variables.get("CUDA_VISIBLE_DEVICES", ""):  # a UUID identifies the machine
            variables["CUDA_VISIBLE_DEVICES"] = ",".join(map(str, range(len(gpus))))
        processes = supervisor.processes.build()
        for process in processes:
            _stamped(process.timeline, samples, steps)
        pid, samples = worker or (stream.pid if stream else None, samples)
        if source == "time":
            samples.step = [0] * len(samples.step)
        recorded = pid or next(iter(collector.reporters), 0)
        recording, allocations = collector.recordings.stacks_of(recorded, collector.reporters, with_workers=not worker)
        has_survived = self.ending.outcome == "completed"
        measurement = Measurement(
            outcome=self.ending.outcome,
            ending=self.ending.sentence,
            exhausted=self.ending.exhausted,
            exit_code=self.exit.exit_code,
            steps=steps,
            step_source=source,
            step_site=reporter.loop(stream).where or None if stream else None,
            step_call=self._step_call(stream) if stream else None,
            loop_has_returned=bool(stream and stream.is_in_library) and collector.stopping_since is None,
            first_step=reporter.first_step if source == "time" else None,
            planned_steps=stream.planned_steps if stream and steps else None,
            ends_in_loop=source == "probe" or collector.stopping_since is not None,
            seconds=round(supervisor.seconds, 3),
            probe_seconds=reporter.probe_seconds,
            peak_bytes=max(filter(None, [supervisor.tree.peak, self.exit.peak]), default=None),
            available_bytes=supervisor.available,
            gpu_peak_bytes=max(map(int, filter(None, gpu_peaks)), default=None),
            settings=msgspec.structs.replace(self.settings, env=environment.redact(self.settings.env)),
            machine=machine.describe_machine(gpus),
            environment=environment.recorded_variables(variables),
            versions=reporter.versions,
            packages=reporter.packages,
            imported=collector.imported(reporter),
            pid=pid,
            is_worker=worker is not None,
            samples=samples,
            timeline=timeline,
            processes=processes if len(processes) > 1 else [],
            counter_subjects=collector.counter_subjects(),
            counter_limits=collector.counter_limits,
            origins={
                counter: list(origins) for counter, origins in collector.reporters.get(pid or 0, first).origins.items()
            },
            mappings=[each for each in supervisor.mappings.growth if pid in (None, each.pid)],
            recording=recording,
            recorder_problem=reporter.recorder_problem,
            allocations=allocations,
            phases=list(collector.phases),
            releases=[] if worker else reporter.releases,
            reference=collector.reference,
            server=None if worker else self._server(reporter, source),
            cells=dict(reporter.cells),
            traps=reporter.traps,
            warnings=[*collector.warnings, *filter(None, [supervisor.tree.files.doubt])],
            uncaught=collector.uncaught if has_survived else [],
            traceback=collector.failure.traceback if collector.failure else collector.first_traceback * has_survived,
            log_tail=self.log_tail,
        )
        hide = functools.partial(environment.without_secret_values, values=environment.secret_values(self.settings.env))
        measurement.log_tail, measurement.traceback = hide(measurement.log_tail), hide(measurement.traceback)
        measurement.ending, measurement.uncaught = hide(measurement.ending), list(map(hide, measurement.uncaught))
        if self.settings.explain:
            measurement = collector.inspector.added_to(measurement)
        measurement.library_lines = describe_lines(_library_sites(measurement), collector.sources)
        return measurement

    def _server(self, reporter: Reporter, source: StepSource) -> Server | None:
        """Also for the process that only starts the workers, if there is nothing else to judge."""
        servers = {pid: each for pid, each in self.supervisor.collector.reporters.items() if each.routes is not None}
        if reporter.routes is None and not (servers and source == "time"):
            return None
        streams = [stream for each in servers.values() if (stream := each.streams.get("requests"))]
        together = (sum(a.first_second <= b.first_second <= a.last_second for a in streams) for b in streams)
        return Server(routes=reporter.routes or [], workers=max(together, default=1))

    def _step_call(self, stream: Stream) -> Origin | None:
        collector = self.supervisor.collector
        in_library = stream.is_in_library or collector.reporters[stream.pid].loop(stream).in_library
        # A step that the user's own function marks is not a library's, even if no loop is around it.
        if (
            not (in_library and stream.lines)
            or stream.name in ("marked", "probe", "requests")
            or len(stream.phases) > 1
        ):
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


def _library_sites(measurement: Measurement) -> Iterator[Site]:
    yield from (origin.library for origins in measurement.origins.values() for origin in origins if origin.library)
    for trace in measurement.inspection.traces if measurement.inspection else []:
        yield from (gain.library for gain in trace.library_lines)
    for stack in measurement.allocations if measurement.inspection else []:
        yield from [stack.library_frame.site] if stack.library_frame else []
    yield from keeper_sites(measurement)


def _stamped(timeline: Curve, samples: Curve, steps: int) -> Curve:
    """Give each of the timer's rows the number of steps done by then."""
    if steps and timeline.step:
        done = interpolate(timeline.seconds, samples.seconds, samples.step, left=0, right=steps)
        timeline.step = list(map(int, done))
    return timeline


def read_log_tail(path: Path) -> str:
    try:
        with path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - LOG_TAIL_BYTES))
            return file.read().decode(errors="replace")
    except OSError:
        return ""
