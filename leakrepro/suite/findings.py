"""What each test keeps, and the ranking of a whole suite."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, Literal, NamedTuple

from leakrepro import __version__
from leakrepro.units import KIB

SMALLEST = 256 * KIB  # Less than this is not reported, unless the limit is lower.
FEWEST_SHARING = 3  # A line is reported by itself if this many tests keep memory there.

Excuse = Literal["import", "cache", "replaced", "pool", "pytest", "failure"]


class Finding(NamedTuple):
    """The memory that one test keeps in one holder, from one line. It is made of plain values, which xdist can send."""

    test: str
    size: int
    variance: float = 0.0  # of `size`, which is estimated from samples if the blocks are small
    holder: str | None = None
    file: str | None = None
    line: int | None = None
    code: str = ""
    note: str = ""  # what else is known of the holder
    excuse: Excuse | None = None  # why it is not the test's leak
    unsure: int = 0  # This much of `size` may not be the test's, for all that the search could tell.


class Total(NamedTuple):
    """Findings that belong together, the largest first."""

    findings: list[Finding]

    @property
    def main(self) -> Finding:
        return self.findings[0]

    @property
    def size(self) -> int:
        return sum(finding.size for finding in self.findings)

    @property
    def error(self) -> int:
        """Two standard deviations of the size."""
        return round(2 * math.sqrt(sum(finding.variance for finding in self.findings)))

    def is_over(self, size: int) -> bool:
        """Whether it is more than that, even if the samples have overstated it."""
        return self.size - self.error > size

    def is_surely_over(self, size: int) -> bool:
        return self.is_over(size + sum(finding.unsure for finding in self.findings))


class Ranking(NamedTuple):
    tests: list[Total]
    lines: list[Total]  # those at which several tests keep memory
    excused: list[Total]
    measured: int
    unmeasured: list[str]
    problems: list[str]
    smallest: int

    def as_json(self) -> dict[str, Any]:
        unknown = dict.fromkeys(("kept_bytes", "error_bytes", "holder", "file", "line", "note"))
        return {
            "leakrepro": __version__,
            "tests": [
                *({"id": test.main.test, **_fields_of(test), "also": _others_in(test)} for test in self.tests),
                *({"id": name, **unknown, "also": []} for name in self.unmeasured),
            ],
            "lines": [{**_fields_of(line), "test_count": len(line.findings)} for line in self.lines],
            "not_counted": [_fields_of_excused(total) for total in self.excused],
            "measured_count": self.measured,
            "problems": self.problems,
        }


def smallest_for(limit: int | None) -> int:
    return SMALLEST if limit is None else min(SMALLEST, limit)


def rank(
    findings: Sequence[Finding], ran: Iterable[str], measured: set[str], problems: Iterable[str], smallest: int
) -> Ranking:
    # A worker that ran only one of a holder's tests has not seen that each replaces what the last one left.
    bounded = {finding.holder for finding in findings if finding.excuse == "replaced"}
    findings = [finding._replace(excuse="replaced") if finding.holder in bounded else finding for finding in findings]
    kept = [finding for finding in findings if finding.excuse is None]
    excused = [finding for finding in findings if finding.excuse is not None]

    def totals(chosen: list[Finding], key: Callable[[Finding], Hashable]) -> list[Total]:
        return [total for total in _grouped(chosen, key) if total.is_over(smallest - 1)]

    lines = totals([finding for finding in kept if finding.holder or finding.file], place_of)
    return Ranking(
        totals(kept, lambda finding: finding.test),
        [line for line in lines if len(line.findings) >= FEWEST_SHARING],
        totals(excused, lambda finding: (finding.excuse, subject_of(finding))),
        len(measured),
        [name for name in ran if name not in measured],
        list(dict.fromkeys(problems)),
        smallest,
    )


def place_of(finding: Finding) -> Hashable:
    return finding.holder, finding.file, finding.line


def subject_of(excused: Finding) -> str | None:
    """What to call memory that is not counted."""
    return excused.test if excused.excuse == "failure" else excused.holder


def others_in(test: Total) -> list[Finding]:
    """The findings besides the largest that are worth naming."""
    return [finding for finding in test.findings[1:] if finding.size >= max(SMALLEST, test.size / 10)]


def _grouped(findings: Iterable[Finding], key: Callable[[Finding], Hashable]) -> list[Total]:
    groups = defaultdict(list)
    for finding in sorted(findings, key=lambda finding: (-finding.size, finding.test)):
        groups[key(finding)].append(finding)
    return sorted(map(Total, groups.values()), key=lambda total: -total.size)


def _fields_of(total: Total) -> dict[str, Any]:
    main = total.main
    place = {"holder": main.holder, "file": main.file, "line": main.line, "note": main.note or None}
    return {"kept_bytes": total.size, "error_bytes": total.error, **place}


def _fields_of_excused(total: Total) -> dict[str, Any]:
    main = total.main
    return {"reason": main.excuse, "id": main.test if main.excuse == "failure" else None, **_fields_of(total)}


def _others_in(test: Total) -> list[dict[str, Any]]:
    return [_fields_of(Total([finding])) for finding in others_in(test)]
