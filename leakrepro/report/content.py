"""What a report says, as plain text in named parts. report.md and report.html each draw it."""

import re
import shlex
from collections.abc import Sequence
from typing import NamedTuple

from leakrepro.record.model import Record
from leakrepro.report.fix import PATCH, ReportedFix
from leakrepro.report.headline import headline
from leakrepro.report.project.gather import FOLDER
from leakrepro.report.repro import Repro
from leakrepro.units import format_size, listed
from leakrepro.views.content import allocations, peak, summary
from leakrepro.views.content.fix import ALTERS_RESULTS, conclusion_of, fix_result, outcome_of, proof_of
from leakrepro.views.content.result import Result
from leakrepro.views.content.run import run_result

SHORT_SCRIPT = 50  # A script of fewer lines than this, such as one from `minimize`, is shown in full.
_IN_BACKTICKS = r"`[^`\s][^`\n]*`"
# What a maintainer needs first, in this order.
_FINDINGS = (
    "Cause",
    "Holder",
    "Contents",
    "Library",
    "Line",
    "Allocated at",
    "Created at",
    "Usual fix",
    "Second cause",
)


class Paragraph(NamedTuple):
    text: str
    lead: str = ""  # in bold


class Facts(NamedTuple):
    rows: Sequence[tuple[str, str]]
    code: Sequence[str] = ()  # texts that are shown as code wherever they stand, as are those in backticks

    def spans(self, text: str) -> list[tuple[str, bool]]:
        """Split the text into pieces, each with whether it is code."""
        known = [rf"(?:^|(?<=: )){re.escape(snippet)}(?=$|, in a )" for snippet in self.code]
        pieces = re.split(f"({'|'.join([*known, _IN_BACKTICKS])})", text)
        return [
            (piece[1:-1] if index % 2 and piece not in self.code else piece, index % 2 == 1)
            for index, piece in enumerate(pieces)
            if piece
        ]


class Table(NamedTuple):
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]


class Code(NamedTuple):
    text: str
    language: str = "text"
    folded: str = ""  # the caption, if it starts folded away


class Curves(NamedTuple):
    result: Result


class Shares(NamedTuple):
    """What a peak is made of: a table, with a stacked bar where one can be drawn."""

    segments: Sequence[peak.Segment]

    @property
    def table(self) -> Table:
        rows = [[segment.name, format_size(segment.bytes), f"{segment.share:.0%}"] for segment in self.segments]
        return Table(["Part", "Size", "Share"], rows)


class Flames(NamedTuple):
    """The flame graphs of a record. Only report.html can draw them."""

    record: Record


Block = Paragraph | Facts | Table | Code | Curves | Shares | Flames

TITLES = {
    "verdict": "Verdict",
    "fix": "Fix",
    "allocations": "Where it is allocated",
    "evidence": "Evidence",
    "ruled-out": "Ruled out",
    "expected": "Expected",
    "reproduce": "How to reproduce",
    "logs": "Logs",
    "environment": "Versions and hardware",
}


class Content(NamedTuple):
    title: str
    parts: dict[str, list[Block]]  # by the keys of TITLES; empty where there is nothing to say


def describe(result: Result, repro: Repro | None, fix: ReportedFix | None = None) -> Content:
    """Lay out the report.

    A result of several runs is followed by the details of the most telling one, which `repro` is for.
    """
    parts: dict[str, list[Block]] = {name: [] for name in TITLES}
    record = result.records[0] if result.records else None
    if result.only_run:
        title = headline(result.only_run)
        parts["verdict"] = _verdicts(result.only_run)
    else:
        title = result.title
        parts["verdict"] = [Paragraph(result.conclusion)]
        parts["evidence"] = [Curves(result), Table(result.headings, result.rows), Facts(result.facts)]
        if record:
            parts["evidence"] += [Paragraph(record.workload.label, "One run in detail:"), *_verdicts(record)]
            for name in ("ruled-out", "environment"):
                parts[name] = [Paragraph(f"For {record.workload.label}:")]
    if record and repro:
        _add_details(parts, record, repro)
    if fix:
        parts["fix"] = _fix(fix)
    if result.command:
        parts["reproduce"] += [Paragraph("With leakrepro:"), Code(shlex.join(["leakrepro", *result.command]), "sh")]
    return Content(title, {name: list(filter(_says_something, blocks)) for name, blocks in parts.items()})


def _add_details(parts: dict[str, list[Block]], record: Record, repro: Repro) -> None:
    facts = summary.facts(record)
    other_facts = [row for row in facts if row[0] not in (*_FINDINGS, "Ruled out")]
    parts["verdict"].append(_findings(record, facts))
    parts["evidence"] += [Curves(run_result(record)), Facts(other_facts)]
    parts["verdict" if record.verdict.label == "oversized" else "evidence"] += _peak(record)
    parts["allocations"] = _allocations(record)
    if record.diagnosis.ruled_out:
        parts["ruled-out"] += map(Paragraph, record.diagnosis.ruled_out)
    else:
        parts["ruled-out"] = []
    parts["expected"] = [Paragraph(_expected(record))]
    parts["reproduce"] = _reproduce(record, repro)
    parts["logs"] = _logs(record)
    parts["environment"] += _environment(record)


def _fix(reported: ReportedFix) -> list[Block]:
    fix, proof = reported.fix, proof_of(reported.fix)
    lead, sentence = conclusion_of(fix)
    blocks: list[Block] = [Paragraph(sentence, lead)]
    if proof:
        result = fix_result(fix)
        if proof.alters_results:
            blocks.append(Paragraph(ALTERS_RESULTS))
        if proof.diff:
            blocks += [Code(proof.diff, "diff"), Paragraph(f"This is {PATCH}, in report.zip.")]
        if reported.relative_left_out:
            blocks.append(Paragraph(f"The change to {listed(reported.relative_left_out)} is not attached."))
        if proof.then:
            blocks += [Paragraph("Then run:" if proof.diff else "Run:"), Code("\n".join(proof.then), "sh")]
        blocks += [Curves(result), Table(result.headings, result.rows), Facts(result.facts)]
    failed = [[each.change, outcome_of(each), each.reason] for each in fix.tried if each.result != "proven"]
    return [*blocks, Table(["Also tried" if proof else "Tried", "Result", "Why"], failed)]


def _findings(record: Record, facts: list[tuple[str, str]]) -> Facts:
    diagnosis = record.diagnosis
    # A holder that starts with "the " is a description, not a path.
    path = None if (diagnosis.holder or "").startswith("the ") else diagnosis.holder
    rows = [row for label in _FINDINGS for row in facts if row[0] == label]
    return Facts(rows, list(filter(None, [path, diagnosis.code, diagnosis.library_code])))


def _peak(record: Record) -> list[Block]:
    if (found := record.peak_breakdown) is None:
        return []
    rows: list[tuple[str, str]] = []
    for label, text in peak.facts(record):
        if label:
            rows.append((label, text))
        else:  # A row without a label continues the one before it.
            previous_label, previous_text = rows.pop()
            rows.append((previous_label, f"{previous_text}\n{text}"))
    return [Paragraph("", peak.heading(record, found)), Shares(peak.segments(found)), Facts(rows)]


def _allocations(record: Record) -> list[Block]:
    section = allocations.section(record)
    if section is None:
        return [Flames(record)] if record.allocations else []
    lines = []
    for entry in section.entries:
        lines.append(f"{entry.size}  {entry.place}")
        lines += [f"    {detail}" for detail in entry.details]
    return [Paragraph(f"{section.heading}:"), Code("\n".join(lines)), Flames(record)]


def _says_something(block: Block) -> bool:
    return bool(block.rows) if isinstance(block, Facts | Table) else True


def _verdicts(record: Record) -> list[Block]:
    return [
        Paragraph(verdict.reason, f"{memory} {verdict.label}:" if memory else f"{verdict.label.capitalize()}:")
        for memory, verdict in summary.verdicts(record)
    ]


def _expected(record: Record) -> str:
    if record.verdict.label == "oversized":
        return "The run fits in the memory that it has."
    if record.verdict.only_other_leak:
        return (
            f"The number of {'threads' if record.verdict.threads else 'open files'} levels off after the first steps."
        )
    return "Memory levels off after the first steps."


def _reproduce(record: Record, repro: Repro) -> list[Block]:
    blocks: list[Block] = []
    workload = record.workload
    install = "pip install -r requirements.txt -c constraints.txt"
    if repro.script:
        blocks += [
            Paragraph(f"repro.py runs {record.workload.label} and prints its own memory. It does not need leakrepro."),
            Code(f"uv run repro.py\n# or, with every indirect dependency as it was:\n{install}\npython repro.py", "sh"),
        ]
        if repro.project:
            blocks.insert(1, Paragraph(f"It needs the folder {FOLDER} beside it, so unpack report.zip first."))
        if repro.test:
            advice = "Its last line says whether it saw this leak. test_leak.py, in report.zip, is the same check as"
            blocks.append(Paragraph(f"{advice} a regression test, which fails until the leak is fixed."))
    elif workload.is_command:
        blocks += [Paragraph("In the project's folder:"), Code(f"{install}\n{workload.label}", "sh")]
    blocks += map(Paragraph, repro.caveats)
    is_installers = repro.project is not None and repro.project.relative_script.startswith("bin/")
    is_short = workload.source.strip().count("\n") < SHORT_SCRIPT
    if workload.is_command and repro.script and is_short and not is_installers:
        blocks = [Code(workload.source, "python"), *blocks]
    return [*blocks, Code(repro.script, "python", "repro.py")] if repro.script else blocks


def _logs(record: Record) -> list[Block]:
    blocks: list[Block] = [Code(record.traceback)] if record.traceback.strip() else []
    return [*blocks, Code(record.log_tail, folded="The end of the log")] if record.log_tail.strip() else blocks


def _environment(record: Record) -> list[Block]:
    machine, limit = record.machine, record.settings.memory_limit_bytes
    gpus = [("GPU", gpu.label) for gpu in machine.gpus]
    variables = record.environment | record.settings.env
    rows = [
        ("Run with", summary.setup(record)),
        ("System", ", ".join(filter(None, [machine.system, machine.architecture, machine.libc]))),
        ("CPU", f"{machine.cpu}, {machine.cores} cores"),
        ("Memory", format_size(machine.memory_bytes) + (f", limited to {format_size(limit)}" if limit else "")),
        *gpus,
        ("Measured", f"{record.created[:10]}, by leakrepro {record.leakrepro}"),
    ]
    lists = {
        "Environment variables": [f"{name}={value}" for name, value in variables.items()],
        "Installed packages": [f"{name} {version}" for name, version in record.packages.items()],
    }
    return [Facts(rows), *(Code("\n".join(lines), folded=caption) for caption, lines in lists.items() if lines)]
