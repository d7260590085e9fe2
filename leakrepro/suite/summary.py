"""The ranking as text, for pytest's summary and for a test that is over the limit."""

import textwrap
from collections import Counter
from collections.abc import Hashable, Iterator
from pathlib import Path

from leakrepro.suite.findings import Excuse, Finding, Ranking, Total, others_in, place_of, subject_of
from leakrepro.units import format_size, plural

MOST_SHOWN = 10
MOST_ALIKE = 3  # So many tests are shown for one line, which would otherwise push out all the others.
_INDENT = " " * 12
_EXCUSES: dict[Excuse | None, str] = {
    "import": "of imports",
    "cache": "in caches that filled once",
    "replaced": "that only replaced older data",
    "pool": "in native libraries' pools",
    "pytest": "of pytest's own records",
    "failure": "that is either leaked or held by the traceback of a failure",
}


def summary(ranking: Ranking, folder: Path, width: int, shows_all: bool) -> Iterator[str]:
    def wrap(text: str) -> list[str]:
        return textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False)

    if ranking.measured:
        yield from wrap(_headline(ranking))
    shown = ranking.tests if shows_all else _varied(ranking.tests)
    for test in shown:
        yield from ("", _heading(test, test.main.test), *(_INDENT + line for line in _details(test, folder, width)))
    if hidden := len(ranking.tests) - len(shown):
        yield from ("", f"And {plural(hidden, 'more test')}. -v or --leakrepro-json FILE lists them all.")
    if ranking.lines:
        yield from ("", "Lines where many tests keep memory:")
    for line in ranking.lines[: None if shows_all else MOST_SHOWN]:
        count = f"{'at least ' if line.error else ''}{plural(len(line.findings), 'test')}"
        yield from ("", _heading(line, f"in all, from {count}, such as"), _INDENT + line.main.test)
        yield from (_INDENT + text for text in _place(line.main, folder, width))
    notes = [*_not_counted(ranking), *_not_measured(ranking), *ranking.problems]
    if notes and ranking.measured:
        yield ""
    for note in notes:
        yield from wrap(note)


def failure(test: Total, limit: str, folder: Path, width: int) -> str:
    return "\n".join([f"It keeps {_size(test)}, over --leakrepro-limit {limit}.", *_details(test, folder, width)])


def _headline(ranking: Ranking) -> str:
    count, measured = len(ranking.tests), plural(ranking.measured, "test")
    if not count:
        return f"No test keeps {format_size(ranking.smallest)} or more, of {measured}."
    total = format_size(sum(test.size for test in ranking.tests))
    return f"{count:,} of {measured} {'keeps' if count == 1 else 'keep'} memory: {total} in all."


def _varied(tests: list[Total]) -> list[Total]:
    seen: Counter[Hashable] = Counter()
    varied = []
    for test in tests:
        seen[place_of(test.main)] += 1
        if seen[place_of(test.main)] <= MOST_ALIKE:
            varied.append(test)
    return varied[:MOST_SHOWN]


def _size(total: Total) -> str:
    return ("~" if total.error > total.size / 20 else "") + format_size(total.size)


def _heading(total: Total, text: str) -> str:
    return f"{_size(total):>{len(_INDENT) - 2}}  {text}"


def _details(test: Total, folder: Path, width: int) -> Iterator[str]:
    others = others_in(test)
    for finding in (test.main, *others):
        yield from _place(finding, folder, width, f"{_size(Total([finding]))} " if others else "")


def _place(finding: Finding, folder: Path, width: int, prefix: str = "") -> Iterator[str]:
    holder = f"held by {finding.holder}" if finding.holder else "no Python object was found to hold it"
    text = prefix + holder + (f" ({finding.note})" if finding.note else "")
    room = width - len(_INDENT)
    yield from textwrap.wrap(text, room, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False)
    if finding.file:
        path = Path(finding.file)
        where = path.relative_to(folder) if path.is_relative_to(folder) else path
        place = f"{str(where).rpartition('-packages/')[2]}:{finding.line}"
        if len(place) + len(finding.code) + 2 <= room:
            yield f"{place}: {finding.code}".removesuffix(": ")
        else:
            yield from (
                place,
                "  " + (finding.code if len(finding.code) < room - 1 else finding.code[: room - 5] + "..."),
            )


def _not_counted(ranking: Ranking) -> Iterator[str]:
    parts = []
    for excuse in dict.fromkeys(total.main.excuse for total in ranking.excused):
        totals = [total for total in ranking.excused if total.main.excuse == excuse]
        holders = [name for total in totals if (name := subject_of(total.main))]
        named = f" ({', '.join(holders[:MOST_ALIKE])}{', ...' if holders[MOST_ALIKE:] else ''})" if holders else ""
        parts.append(f"{format_size(sum(total.size for total in totals))} {_EXCUSES[excuse]}{named}")
    if parts:
        yield f"Not counted: {'; '.join(parts)}."


def _not_measured(ranking: Ranking) -> Iterator[str]:
    if ranking.unmeasured and (ranking.measured or not ranking.problems):
        cause = "" if ranking.problems else " (interrupted, or in a process that crashed or forked)"
        yield f"Not measured: {plural(len(ranking.unmeasured), 'test')}{cause}."
