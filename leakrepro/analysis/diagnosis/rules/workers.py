"""Growth in other processes than the one that takes the steps."""

from collections.abc import Iterator

from leakrepro.analysis import thresholds as th
from leakrepro.analysis.diagnosis import causes, lines
from leakrepro.analysis.diagnosis.causes import Basis, Blame, Fact, Finding, Ground, Result
from leakrepro.analysis.diagnosis.evidence import Evidence
from leakrepro.analysis.diagnosis.holders import held_by
from leakrepro.analysis.diagnosis.rule_set import RuleSet
from leakrepro.analysis.diagnosis.suspects import find_suspects, rise_of
from leakrepro.record import layers
from leakrepro.record.model import ProcessCurve


def _workers(evidence: Evidence) -> list[ProcessCurve]:
    return [
        process for process in evidence.measurement.processes if process.pid != evidence.pid and evidence.is_in_workers
    ]


def kept_in_workers(evidence: Evidence) -> Iterator[Result]:
    """Workers run the same code, so the one that grew most and has a holder stands for them all."""
    workers = _workers(evidence)
    rises = {worker.pid: rise_of(worker.timeline, layers.TREE, evidence.span[1]) for worker in workers}
    for pid in sorted(rises, key=lambda pid: -rises[pid](*evidence.span)):
        found = list(held_by(evidence, find_suspects(evidence.snapshots(pid), evidence.span, rises[pid])))
        if found and rises[pid](*evidence.span) >= th.MOST * evidence.size / len(workers):
            yield from (finding._replace(facts=(Fact("in-workers", pid=pid), *finding.facts)) for finding in found)
            return


def copied_pages(evidence: Evidence) -> Iterator[Result]:
    """A copied page takes the place of a shared one, so each process's resident size stays as it was."""
    workers, end = _workers(evidence), evidence.span[1]
    rises = (worker.timeline.counter_rise(layers.RESIDENT, evidence.span, by_time=True) for worker in workers)
    gains = [max(0.0, rise) for rise in rises if rise is not None]
    snapshots = [snapshot for snapshot in evidence.snapshots() if snapshot.largest and snapshot.seconds <= end]
    largest = snapshots[-1].largest if snapshots else None
    if largest is None or not gains or sum(gains) >= th.SOME * evidence.size:
        return
    finding = Finding(causes.COPY_ON_WRITE, evidence.size - sum(gains), Basis.INFERENCE, (Fact("copied"),))
    if (largest.after.bytes - largest.after.buffers) * len(workers) >= th.MOST * evidence.size:
        facts = (
            *finding.facts,
            Fact("many-objects", holder=largest, count=largest.after.objects, size=largest.after.bytes),
        )
        sites = largest.changed_at or largest.assigned_at
        blame = Blame(sites[0], Ground.IN_SOURCE) if len(sites) == 1 else None
        finding = finding._replace(facts=facts, holder=largest.path, blame=blame)
    yield finding


def other_processes(evidence: Evidence) -> Iterator[Result]:
    if evidence.is_in_workers:
        size = evidence.size - evidence.rise(layers.ANON)
        is_theirs = evidence.allocating is not None and evidence.allocating.largest.in_workers
        blame = lines.allocating_line(evidence) if is_theirs else None
        yield Finding(causes.OTHER_PROCESSES, size, Basis.LAYER, (Fact("other-processes"),), blame=blame)


RULES = RuleSet(
    on_growth=[kept_in_workers, copied_pages, other_processes],
    sentences={
        "other-processes": "The main process's private memory accounts for under half of the growth.",
        "in-workers": "The growth is in worker processes, such as pid {pid}.",
        "copied": "The workers' own memory grows while their resident size does not: they copy pages that were shared.",
        "many-objects": "{holder} has about {count:rounded} Python objects in {size:size}. Reading one changes its "
        "reference count, which copies its page.",
    },
)
