"""A record's diagnosis as labelled rows, for any format."""

from leakrepro.record.diagnosis import Diagnosis
from leakrepro.record.model import Record
from leakrepro.units import format_size

_SHOWN_PART = 0.01  # Parts under this share of a holder's contents are not shown.
_FOR_OTHERS = ("Route", "Holder", "Contents", "Line", "Library", "Created at")


def facts(record: Record) -> list[tuple[str, str]]:
    rows = [("Cause", cause(record)), *_details(record, record.diagnosis)]
    for other in record.diagnosis.also:
        rows.append(("Second cause", _other_cause(record, other)))
        rows += [(f"  {label}", text) for label, text in _details(record, other) if label in _FOR_OTHERS]
    rows += [("Notebook", trap) for trap in record.diagnosis.traps]
    return [*rows, ("Ruled out", _ruled_out(record))]


def _ruled_out(record: Record) -> str:
    """Say what was ruled out. That helps the reader only if --explain looked for a holder and found none."""
    return " ".join(record.diagnosis.ruled_out) if record.inspection and not record.diagnosis.holder else ""


def _details(record: Record, diagnosis: Diagnosis) -> list[tuple[str, str]]:
    allocated_at = diagnosis.allocated_file, diagnosis.allocated_cell, diagnosis.allocated_line
    created_at = diagnosis.created_file, diagnosis.created_cell, diagnosis.created_line
    return [
        ("Route", ". ".join(filter(None, [diagnosis.route, diagnosis.route_evidence]))),
        ("Holder", _holder(diagnosis)),
        ("Contents", _contents(diagnosis)),
        ("Line", _line(record, diagnosis)),
        ("Allocated at", _other_place(record, diagnosis, *allocated_at)),
        ("Library", _library(diagnosis)),
        ("Created at", _other_place(record, diagnosis, *created_at)),
        ("Usual fix", diagnosis.fix or ""),
    ]


def cause(record: Record) -> str:
    diagnosis = record.diagnosis
    if diagnosis.cause is None:
        unknown = " ".join(["Not known from these measurements.", *diagnosis.evidence])
        return unknown if record.verdict.label == "leak" or _ruled_out(record) else ""
    return _found(diagnosis) if diagnosis.evidence else ""


def _found(diagnosis: Diagnosis) -> str:
    certainty = "confirmed" if diagnosis.confirmed else "suspected"
    return " ".join([f"{str(diagnosis.cause).replace('-', ' ').capitalize()} ({certainty}).", *diagnosis.evidence])


def _other_cause(record: Record, other: Diagnosis) -> str:
    share = (other.bytes or 0) / (record.verdict.growth_bytes or 1)
    return f"{_found(other)} That is about {share:.0%} of the growth. {other.fix}"


def _holder(diagnosis: Diagnosis) -> str:
    is_librarys = diagnosis.holder_class and not diagnosis.holder_class.startswith("__main__.")
    return (diagnosis.holder or "") + (f", in {diagnosis.holder_class}" if is_librarys else "")


def place(record: Record, file: str | None, cell: int | None, line: int | None) -> str:
    """Name a line of the user's code, or return "" if it is not known. A cell in a live session has no file."""
    if line is None:
        return ""
    name = record.workload.relative_path(file or "")
    return ", ".join(filter(None, [name, f"cell {cell}", f"line {line}"])) if cell else f"{name}:{line}"


def line(record: Record) -> str:
    return _line(record, record.diagnosis)


def _line(record: Record, diagnosis: Diagnosis) -> str:
    where = place(record, diagnosis.file, diagnosis.cell, diagnosis.line)
    return where + (f": {diagnosis.code}" if where and diagnosis.code else "")


def _other_place(record: Record, diagnosis: Diagnosis, file: str | None, cell: int | None, line: int | None) -> str:
    """Name a line, or return "" if it is the diagnosis's own line."""
    is_same = (file, cell, line) == (diagnosis.file, diagnosis.cell, diagnosis.line)
    return "" if is_same else place(record, file, cell, line)


def _contents(diagnosis: Diagnosis) -> str:
    least = _SHOWN_PART * sum(part.bytes for part in diagnosis.contents)
    shown = [part for part in diagnosis.contents[:3] if part.bytes >= least]
    return "; ".join(
        f"{part.path}: {format_size(part.bytes)}" + (f", {part.shape}" if part.shape else "") for part in shown
    )


def _library(diagnosis: Diagnosis) -> str:
    if diagnosis.library_file is None:
        return ""
    release = " ".join(filter(None, [diagnosis.library, diagnosis.library_version]))
    place = f"{diagnosis.library_file.rpartition('-packages/')[2]}:{diagnosis.library_line}"
    return f"{release}, {place}" + (f": {diagnosis.library_code}" if diagnosis.library_code else "")


def example(record: Record) -> str:
    example = record.diagnosis.example
    return f"{example.title}. To see that similar case and its fix, run `{example.command}`." if example else ""
