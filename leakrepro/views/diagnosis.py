"""A record's diagnosis as labelled rows, for any format."""

from leakrepro.record.diagnosis import Diagnosis
from leakrepro.record.model import Record


def facts(record: Record) -> list[tuple[str, str]]:
    return [
        ("Cause", cause(record)),
        ("Route", ". ".join(filter(None, [record.diagnosis.route, record.diagnosis.route_evidence]))),
        ("Holder", _holder(record.diagnosis)),
        ("Line", line(record)),
        ("Allocated at", _allocated(record)),
        ("Library", _library(record.diagnosis)),
        ("Created at", _created(record)),
        ("Usual fix", record.diagnosis.fix or ""),
        *(("Second cause", _other_cause(record, other)) for other in record.diagnosis.also),
        *(("Notebook", trap) for trap in record.diagnosis.traps),
        ("Ruled out", " ".join(record.diagnosis.ruled_out)),
    ]


def cause(record: Record) -> str:
    diagnosis = record.diagnosis
    if diagnosis.cause is None:
        unknown = " ".join(["Not known from these measurements.", *diagnosis.evidence])
        return unknown if record.verdict.label == "leak" or diagnosis.ruled_out else ""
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
    """Empty if the line is not known. A cell in a live session has no file."""
    if line is None:
        return ""
    name = (file or "").removeprefix(f"{record.command.cwd}/") if record.command else file
    return ", ".join(filter(None, [name, f"cell {cell}", f"line {line}"])) if cell else f"{name}:{line}"


def line(record: Record) -> str:
    diagnosis = record.diagnosis
    where = place(record, diagnosis.file, diagnosis.cell, diagnosis.line)
    return where + (f": {diagnosis.code}" if where and diagnosis.code else "")


def _allocated(record: Record) -> str:
    diagnosis = record.diagnosis
    allocated = diagnosis.allocated_file, diagnosis.allocated_cell, diagnosis.allocated_line
    return "" if allocated == (diagnosis.file, diagnosis.cell, diagnosis.line) else place(record, *allocated)


def _library(diagnosis: Diagnosis) -> str:
    if diagnosis.library_file is None:
        return ""
    release = " ".join(filter(None, [diagnosis.library, diagnosis.library_version]))
    place = f"{diagnosis.library_file.rpartition('-packages/')[2]}:{diagnosis.library_line}"
    return f"{release}, {place}" + (f": {diagnosis.library_code}" if diagnosis.library_code else "")


def _created(record: Record) -> str:
    diagnosis = record.diagnosis
    created = diagnosis.created_file, diagnosis.created_cell, diagnosis.created_line
    return "" if created == (diagnosis.file, diagnosis.cell, diagnosis.line) else place(record, *created)


def example(record: Record) -> str:
    example = record.diagnosis.example
    return f"{example.title}. To see that similar case and its fix, run `{example.command}`." if example else ""
