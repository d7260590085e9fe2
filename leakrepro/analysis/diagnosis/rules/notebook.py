"""Memory that stays because of how notebooks work."""

from collections.abc import Iterator

from leakrepro.analysis import thresholds as th
from leakrepro.analysis.diagnosis.causes import NOTEBOOK_STATE, Aside, Basis, Fact, Finding, Result
from leakrepro.analysis.diagnosis.evidence import Evidence
from leakrepro.analysis.diagnosis.rule_set import RuleSet

_HOLDERS = {"outputs": "Out", "traceback": "sys.last_traceback", "figures": "open figures"}


def traps(evidence: Evidence) -> Iterator[Result]:
    """Mention every trap. One that keeps most of the growth can be the cause, though it was not seen to grow."""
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


RULES = RuleSet(
    always=[traps, open_figures],
    sentences={
        "trap-outputs": "`Out` and `_` keep the results of {trap.count:cells}: {trap.bytes:size} that no variable "
        "reaches.",
        "trap-traceback": "The last traceback, of the {trap.name}{trap.cell:in-cell}, keeps its functions' "
        "variables: {trap.bytes:size} that nothing else reaches.",
        "trap-figures": "There are {trap.count:,} open figures, which pyplot keeps.",
        "trap-run-again": "Cell {trap.cell} was run again, {trap.count} times in all, and each run adds to "
        "`{trap.name}`: it has {trap.bytes:size}.",
        "are-figures": "Those are open figures.",
        "trap-outputs-fix": "End such a cell with `;`, or assign its result. `%xdel _5` frees the result of cell 5, "
        "and `%reset -f out` all but the last three.",
        "trap-traceback-fix": "Catch the error inside the cell, or free it with `import sys; "
        "sys.last_traceback.tb_next = None`, and then gc.collect().",
        "trap-figures-fix": "A notebook closes a figure only when its cell ends, if at all. Call plt.close(figure) "
        "once it is shown.",
        "trap-run-again-fix": "Create or empty `{trap.name}` in that same cell, so that each run starts afresh.",
    },
)
