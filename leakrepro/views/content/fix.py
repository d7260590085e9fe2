"""The result of `fix`, as any format can draw it."""

import os
import shlex

from leakrepro.record.fix import Fix, Proof, Tried
from leakrepro.record.model import Record
from leakrepro.units import format_size, plural
from leakrepro.views.content import summary
from leakrepro.views.content.comparison import figures_together
from leakrepro.views.content.curves import panels
from leakrepro.views.content.result import Result

_SOLVED = {"leak": "The leak is gone", "oversized": "The job now fits"}
ALTERS_RESULTS = (
    "This change is meant to alter what the program computes, so its results were not compared. "
    "Check that they still suit you."
)


def fix_result(fix: Fix) -> Result:
    proof = proof_of(fix)
    runs = {"before": fix.before, "after": proof.after} if proof else {"before": fix.before}
    on_gpu = any(record.gpu_peak_bytes for record in runs.values())
    return Result(
        document=fix,
        title=f"Fix for {fix.before.workload.label}",
        conclusion=" ".join(conclusion_of(fix)),
        figures=figures_together(runs) if proof else [panel.figure for panel in panels(fix.before)[:1]],
        records=list(runs.values()),
        command=fix.command,
        headings=["", "Verdict", "Steps", "Growth", "Peak", *["GPU peak"] * on_gpu],
        rows=[_row(name, record, on_gpu) for name, record in runs.items()],
        facts=_facts(proof) if proof else [],
    )


def proof_of(fix: Fix) -> Proof | None:
    return fix.proof if fix.proven else None


def conclusion_of(fix: Fix) -> tuple[str, str]:
    """Return the conclusion: a few words that lead it, and the rest."""
    if (proof := proof_of(fix)) is None:
        return "Nothing is proven:", fix.reason or f"{plural(len(fix.tried), 'change')} did not pass the proof."
    solved = _SOLVED.get(fix.before.verdict.label, "The growth is gone")
    change = proof.change.removesuffix(".")
    if proof.alters_results:
        return "Fits, with other results:", f"{change}. {solved}."
    return "Proven:", f"{change}. {solved}, and the results that were compared are the same."


def _row(name: str, record: Record, on_gpu: bool) -> list[str]:
    verdict, growth = record.verdict, "-"
    if verdict.label == "leak":
        growth = summary.pace(record, verdict) or growth
    elif verdict.label == "stable":
        growth = "none"
    elif verdict.label == "plateau" and verdict.growth_bytes:
        growth = f"{format_size(verdict.growth_bytes)} in all"
    peaks = [record.peak_bytes, *[record.gpu_peak_bytes] * on_gpu]
    sizes = [("at least " if record.exhausted else "") + format_size(peak) if peak else "-" for peak in peaks]
    return [name, verdict.label, f"{record.steps:,}", growth, *sizes]


def _facts(proof: Proof) -> list[tuple[str, str]]:
    rows = [
        ("Time", _time(proof)),
        ("The same", "\n".join(proof.compared)),
        ("Not compared", "\n".join(proof.not_compared)),
        ("Note", "\n".join(proof.notes)),
    ]
    return [(label, text) for label, text in rows if text]


def _time(proof: Proof) -> str:
    ratio, noise = proof.time_ratio, proof.time_noise or 0
    if ratio is None:
        return "Not measured."
    if abs(ratio - 1) <= max(noise, 0.005):
        return "No clear change" + (f", within the {noise:.0%} by which runs vary." if noise >= 0.01 else ".")
    if ratio >= 2:
        return f"It takes {ratio:.1f} times as long."
    return f"It takes {abs(ratio - 1):.0%} {'more' if ratio > 1 else 'less'} time."


def outcome_of(tried: Tried) -> str:
    return tried.result.replace("-", " ")


def applying_commands(fix: Fix) -> list[str]:
    """The shell commands that make the proven change, from the current folder."""
    proof = proof_of(fix)
    if proof is None:
        return []
    if not (proof.diff and fix.patch):
        return proof.then
    here, command = os.getcwd(), fix.before.command
    patch = os.path.normpath(os.path.join(command.cwd if command else here, proof.tidied or fix.patch))
    words = ["apply", patch.removeprefix(f"{here}/")] if proof.folder == here else ["-C", proof.folder, "apply", patch]
    return [shlex.join(["git", *words]), *proof.then]
