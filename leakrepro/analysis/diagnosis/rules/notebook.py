"""Memory that stays because of how notebooks work."""

from collections.abc import Iterator

from leakrepro.analysis import thresholds as th
from leakrepro.analysis.diagnosis.causes import NOTEBOOK_STATE, Aside, Basis, Fact, Finding, Result
from leakrepro.analysis.diagnosis.evidence import Evidence

_HOLDERS = {"outputs": "Out", "traceback": "sys.last_traceback", "figures": "open figures"}


def traps(evidence: Evidence) -> Iterator[Result]:
    """Each is worth a word. One that keeps most of what grew can be the cause, though it was not seen to grow."""
    for trap in sorted(evidence.measurement.traps, key=lambda trap: -(trap.bytes or 0)):
        holder, size = _HOLDERS.get(trap.kind, trap.name), trap.bytes or 0
        yield Aside(holder, Fact(f"trap-{trap.kind}", trap=trap), Fact(f"trap-{trap.kind}-fix", trap=trap))
        if size >= max(1, th.MOST * (evidence.verdict.growth_bytes or 0)):
            is_tested = trap.kind != "run-again"
            yield Finding(NOTEBOOK_STATE, size, Basis.INFERENCE, holder=holder, confirmed=is_tested, cell=trap.cell)


def open_figures(evidence: Evidence) -> Iterator[Result]:
    if not evidence.measurement.cells or evidence.size <= 0:
        return
    for suspect in evidence.suspects:
        is_pyplots = any(keeper.endswith(".Gcf.figs") for keeper in suspect.holder.keepers)
        if is_pyplots and suspect.share(evidence.on_gpu) >= th.LEAK_SHARE:
            yield Aside(suspect.holder.path, Fact("are-figures"), Fact("trap-figures-fix"))
