"""Gather what the accounts need: each process from its start to its end, and the source that it ran."""

from leakrepro.collect.streams import Line, Reporter, Stream
from leakrepro.record.survey import Place, ProcessView, Survey
from leakrepro.runner.results.assembly import EndedRun
from leakrepro.units import MIB

MOST_VIEWS = 24
MOST_FILES = 200
FEWEST_READINGS = 3
LEAST_IN_A_WORKER = MIB  # A worker that allocates less is accounted for from outside, which is far cheaper.


def survey_of(run: EndedRun) -> Survey:
    collector = run.supervisor.collector
    reporters = collector.reporters
    sizes = {pid: collector.recordings.highest_bytes(pid, reporters) for pid in reporters}
    wanted = [
        pid
        for pid, reporter in reporters.items()
        if len(reporter.readings) >= FEWEST_READINGS and (not reporter.is_worker or sizes[pid] >= LEAST_IN_A_WORKER)
    ]
    views = [_view(run, pid, reporters[pid]) for pid in sorted(wanted, key=lambda pid: -sizes[pid])[:MOST_VIEWS]]
    cells = [path for reporter in reporters.values() for path in reporter.cells]
    files = dict.fromkeys([*cells, *(path for view in views for path, _ in view.last_seen)])
    trees = {path: collector.sources(path).tree for path in list(files)[:MOST_FILES]}
    processes = run.supervisor.processes.build()
    return Survey(views, processes, frozenset(reporters), trees, [path for path in cells if path in trees])


def _view(run: EndedRun, pid: int, reporter: Reporter) -> ProcessView:
    collector = run.supervisor.collector
    measurement = run.measurement(Stream(pid, "time", 0.0), worker=(pid, reporter.readings.build()))
    measurement.is_worker = reporter.is_worker
    clock = collector.inspector.clock_of(pid)
    places = [Place(lines, clock(first), clock(last)) for lines, (first, last) in reporter.places.items()]
    spans = [(line, span) for lines, span in reporter.places.items() for line in lines]
    spans += reporter.in_threads.items()
    first_seen: dict[Line, float] = {}
    last_seen = collector.recordings.last_sampled(pid, collector.reporters)
    for line, (first, last) in spans:
        first_seen[line] = min(first, first_seen.get(line, first))
        last_seen[line] = max(last, last_seen.get(line, last))
    return ProcessView(
        measurement,
        places,
        last_seen={line: clock(seconds) for line, seconds in last_seen.items()},
        first_seen={line: clock(seconds) for line, seconds in first_seen.items()},
    )
