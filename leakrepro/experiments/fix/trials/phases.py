"""A run can have several loops, and its record is of one. A trial's must be of the loop in which the original grew."""

from collections.abc import Collection, Sequence

from leakrepro.record.model import PartVerdict, Record


def most_collected(parts: Sequence[PartVerdict]) -> int | None:
    """The part that gathers most for later code to use. A verdict passes over such a part, but `fix` works on it."""
    gathering = [index for index, part in enumerate(parts) if part.loads and part.verdict.growth_bytes]
    return max(gathering, key=lambda index: parts[index].verdict.growth_bytes or 0, default=None)


def deciding_place(record: Record) -> str:
    """Where the record's loop is, as FILE:LINE. Empty if the run had no other."""
    return next((part.where for part in record.parts if part.decides), "")


def at_one_of(places: Collection[str], parts: Sequence[PartVerdict]) -> int | None:
    found = [index for index, part in enumerate(parts) if part.where in places]
    return max(found, key=lambda index: parts[index].verdict.growth_bytes or 0, default=None)
