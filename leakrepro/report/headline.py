"""A title for the issue."""

from leakrepro.record.model import Record

LONGEST_HOLDER = 100  # characters, as GitHub takes 256 in all


def headline(record: Record) -> str:
    """Return the issue's title. It names the library that was running, but does not blame that library."""
    verdict, diagnosis = record.verdict, record.diagnosis
    if verdict.label != "leak":
        return f"{record.workload.label}: {verdict.label}"
    if verdict.leaks_memory:
        kind = "Memory leak"
    elif verdict.threads:
        kind = "Thread leak"
    else:
        kind = "Descriptor leak"
    release = " ".join(filter(None, [diagnosis.library, diagnosis.library_version]))
    holder = diagnosis.holder or ""
    holder = holder if len(holder) <= LONGEST_HOLDER else f"...{holder[-LONGEST_HOLDER:]}"
    cause = (diagnosis.cause or "").replace("-", " ") if verdict.leaks_memory else ""
    if cause and not diagnosis.confirmed:
        cause = f"suspected {cause}"
    found = " in ".join(filter(None, [cause, holder]))
    place = f"with {release}" if release else f"in {_workload(record)}"
    return f"{kind} of {verdict.pace} {place}" + (f": {found}" if found else "")


def _workload(record: Record) -> str:
    script = record.workload.script
    return script.rpartition("/")[2] if script else record.workload.label
