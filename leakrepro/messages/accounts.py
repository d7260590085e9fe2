"""A run's accounts in words, and the verdicts that they decide."""

from collections.abc import Mapping, Sequence

from leakrepro.analysis.accounts.kinds import Why
from leakrepro.analysis.accounts.ledger import Entry
from leakrepro.record.accounts import Account
from leakrepro.record.model import Verdict
from leakrepro.record.notebook import Cell
from leakrepro.source.program import Line
from leakrepro.units import MIB, format_size

REASONS = {
    Why.IMPORTS: "Imports take it once.",
    Why.ONCE: "It was allocated once.",
    Why.WARM_UP: "It stopped growing after the first steps.",
    Why.READ_BY_WORK: "Later work reads all of it.",
    Why.READ_LATER: "Later code uses all of it.",
    Why.COMES_AND_GOES: "It comes and goes.",
    Why.LEVELLED_OFF: "It stopped growing while its code went on.",
    Why.HAS_LIMIT: "It has a limit.",
    Why.REPLACES: "It takes the place of memory that was freed.",
    Why.GIVEN_BACK: "It is given back when its work ends.",
    Why.ALLOCATOR: "An allocator keeps some memory in hand.",
    Why.LATE_ONCE: "It was allocated once, after the work had begun.",
    Why.FILLS_A_BLOCK: "It fills an array that was allocated earlier.",
    Why.ONE_PIECE: "One piece of work allocated it.",
    Why.TOO_SLOW: "It grows too slowly to count as a leak.",
    Why.STILL_GROWING: "It was still growing at the last step.",
    Why.NEVER_USED: "It grew for as long as its code ran, and no later code uses all of it.",
    Why.MOSTLY_UNUSED: "Later code reads it, but uses only a small part of what it keeps.",
    Why.NOT_MEASURED: "Later code reads it, but it was not measured to be what keeps these bytes.",
    Why.READ_BY_A_METHOD: "Later code only calls a method of each entry, which may use little of what that keeps.",
    Why.TO_THE_END: "It grew for as long as its code ran.",
    Why.FEW_JUMPS: "It came in a few jumps, and its loop may add more at each pass.",
    Why.MAY_GO_ON: "It was not seen to stop growing.",
    Why.MAY_KEEP_MORE: "Later code reads it, but a library's results can keep far more than is used of them.",
    Why.MAY_BE_ONE_PASS: "It may be the activations of one forward pass, since too few passes were counted.",
    Why.MAY_BE_ONE_PIECE: "No loop was seen to go round as it grew, so it may be what one piece of work needs.",
    Why.LEFT_BY_A_TEST: "A test allocated it, and it was still there when the tests had ended.",
}
WHICH_TESTS = "To see which tests keep memory, run pytest with --leakrepro."
PYTESTS_RECORDS = f"Memory grows with each test, but mostly in pytest's own records. {WHICH_TESTS}"
_ORIGINS = {
    "imports": "imports",
    "small": "small allocations",
    "free": "free space in malloc's heap",
    "unseen": "Python itself, and memory that has no recorded stack",
    "stack": "code of libraries",
    "pool": "the pool of a library's allocator",
    "shared": "shared memory",
    "tmpfs": "files in a tmpfs, such as /dev/shm",
}
_LEAST_LISTED = MIB // 4  # Smaller accounts that are explained are added up.


def describe_accounts(entries: Sequence[Entry], cells: Mapping[str, Cell], main_pid: int | None) -> list[Account]:
    accounts: dict[tuple[object, ...], Account] = {}
    for entry in sorted(entries, key=lambda entry: -entry.bytes):
        if entry.why.kind in ("start-up", "bounded") and entry.bytes < _LEAST_LISTED:
            entry = Entry(Why.ONCE, entry.bytes, "small", main_pid)
        account = _account(entry, cells, main_pid)
        known = accounts.setdefault((account.kind, account.where, account.allocated_line), account)
        if known is not account:
            known.bytes += account.bytes
    return sorted(accounts.values(), key=lambda account: -account.bytes)


def _account(entry: Entry, cells: Mapping[str, Cell], main_pid: int | None) -> Account:
    line = entry.stored_at or entry.allocated_at
    account = Account(kind=entry.why.kind, bytes=round(entry.bytes), where=where(entry, cells), pid=entry.pid)
    if entry.pid not in (main_pid, None) and entry.origin != "process":
        account.where += f", in process {entry.pid}"
    account.reason = REASONS[entry.why]
    account.holder = entry.name if entry.name and entry.origin not in ("process", "stage") else None
    account.file, account.line = _site(line, cells)
    account.allocated_file, account.allocated_line = _site(entry.allocated_at, cells)
    return account


def where(entry: Entry, cells: Mapping[str, Cell]) -> str:
    if entry.origin == "process":
        return f"the process {entry.name} (pid {entry.pid})"
    if entry.origin == "stage":
        return "growth that no one line allocates"
    if entry.name:
        return f"`{entry.name}`" + (f" at {_label(entry.stored_at, cells)}" if entry.stored_at else "")
    return f"allocated at {_label(entry.allocated_at, cells)}" if entry.allocated_at else _ORIGINS[entry.origin]


def _site(line: Line | None, cells: Mapping[str, Cell]) -> tuple[str | None, int | None]:
    if line and (cell := cells.get(line[0])):
        return f"cell {cell.number}", line[1] + cell.skipped
    return line or (None, None)


def _label(line: Line, cells: Mapping[str, Cell]) -> str:
    file, number = _site(line, cells)
    return f"{file}, line {number}" if line[0] in cells else f"{line[0].rpartition('/')[2]}:{number}"


def _subject(entry: Entry, cells: Mapping[str, Cell]) -> str:
    place = where(entry, cells)
    return f"Memory {place}" if place.startswith("allocated") else f"The memory in {place}"


def excused(entry: Entry, verdict: Verdict, cells: Mapping[str, Cell]) -> str:
    verb = "is loaded into" if entry.why.kind == "loaded" else "is collected in"
    size = format_size(verdict.growth_bytes or 0)
    return f"Memory grew by {size}, which {verb} {where(entry, cells)}. {REASONS[entry.why]}"


def leaking(entry: Entry, verdict: Verdict, cells: Mapping[str, Cell]) -> str:
    start, end = verdict.growth_seconds or (0, 0)
    growth = f"grew by {format_size(verdict.growth_bytes or 0)} from second {start:,.1f} to second {end:,.1f}"
    return f"{_subject(entry, cells)} {growth}. {REASONS[entry.why]}"


def unexplained(entry: Entry, cells: Mapping[str, Cell], command: str, has_snapshots: bool) -> str:
    if entry.why is Why.LEFT_BY_A_TEST:
        advice = WHICH_TESTS
    elif entry.why is Why.FEW_JUMPS:
        advice = f"Run that loop for longer, with at least 5 passes, such as 5 epochs: leakrepro check -- {command}"
    elif has_snapshots:
        advice = f"Make that code run for longer, with leakrepro.step() at each pass: leakrepro check -- {command}"
    else:
        advice = f"To see what keeps it, run: leakrepro watch --explain -- {command}"
    return f"{_subject(entry, cells)} grew by {format_size(entry.bytes)}, unexplained. {REASONS[entry.why]} {advice}"
