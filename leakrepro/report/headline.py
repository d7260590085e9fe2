"""A title for the issue."""

from leakrepro.record.model import Record

LONGEST_HOLDER = 100  # characters, as GitHub takes 256 in all


def headline(record: Record) -> str:
    """It names the library that was running, and does not say that the fault is that library's."""
    verdict, diagnosis = record.verdict, record.diagnosis
    if verdict.label != "leak":
        return f"{record.workload.label}: {verdict.label}"
    kind = "Memory leak" if verdict.leaks_memory else "Thread leak" if verdict.threads else "Descriptor leak"
    release = " ".join(filter(None, [diagnosis.library, diagnosis.library_version]))
    holder = diagnosis.holder or ""
    holder = holder if len(holder) <= LONGEST_HOLDER else f"...{holder[-LONGEST_HOLDER:]}"
    cause = (diagnosis.cause or "").replace("-", " ") if verdict.leaks_memory else ""
    found = " in ".join(filter(None, [f"suspected {cause}" if cause and not diagnosis.confirmed else cause, holder]))
    place = f"with {release}" if release else f"in {_workload(record)}"
    return f"{kind} of {verdict.pace} {place}" + (f": {found}" if found else "")


def _workload(record: Record) -> str:
    script = record.workload.script
    return script.rpartition("/")[2] if script else record.workload.label
