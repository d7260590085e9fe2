"""Learn from two runs of the original what a changed program must compute, and hold a run to that.

Lines with the same wording form a *series*, and the numbers at one place in them a *column*. A column that is the same
in both runs is steady, and must be the same again.
"""

import ast
import itertools
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from leakrepro.experiments.fix.results.lines import HOLE, settled, split
from leakrepro.experiments.fix.results.measures import Meters
from leakrepro.experiments.fix.results.names import parts_of_names, with_steady_names
from leakrepro.experiments.fix.results.texts import Kind, Results, is_hashed
from leakrepro.source.syntax import called_name
from leakrepro.units import plural

ROUNDING = 1e-5  # A sum of 32-bit floats and the same sum in 64 bits differ by less than this share.
JITTER = 1e-3  # A result that two runs give within this share differs only by the order in which threads added it up.
JITTER_ROOM = 10  # Two runs show only a part of such a spread.
_LOGGING = {"print", "write", "log", "debug", "info", "warning", "error", "critical", "exception", "success"}
_HASH = re.compile(r"\b(?=\w*\d)(?=\w*[a-f])[0-9a-f]{8,}\b")
_NOTED = ("loss", "value", "length")  # The witness wrote these, under the names of variables.
_LONGEST_QUOTE = 90


class Key(NamedTuple):
    kind: Kind
    name: str
    wording: str
    is_foreign: bool = False  # A library logged it, so it may come or go with the fix.

    @property
    def may_be_absent(self) -> bool:
        return self.is_foreign or self.kind in _NOTED

    @property
    def source(self) -> str:
        if self.kind in _NOTED:
            file, *_, name = self.name.split(":")
            if self.kind == "length":
                return f"the length of the loop over `{name}` in {file}"
            return f"{name if ' ' in name else f'`{name}`'} in {file}"
        return self.name or f"its {self.kind}"


class Row(NamedTuple):
    line: str
    numbers: list[str]


class Series(NamedTuple):
    rows: list[Row]
    tolerances: list[float | None]  # for each column; None if it is not compared
    results: int  # how many steady columns were computed, as opposed to counted or copied from the code
    unknown: int  # how many columns vary by themselves, without being a time or a reading of memory
    is_unordered: bool  # Workers deliver its lines in any order.


class Verdict(NamedTuple):
    difference: str = ""  # the first that was found
    shortfall: str = ""  # why too little could be compared
    compared: Sequence[str] = ()
    not_compared: Sequence[str] = ()
    is_exact: bool = True


class Expectation:
    def __init__(self, first: Results, second: Results, trees: Sequence[ast.Module], arguments: Sequence[str]) -> None:
        nodes = [node for tree in trees for node in ast.walk(tree)]
        self._meters = Meters(trees)
        self._steady_names = parts_of_names(first) & parts_of_names(second)
        self._own_formats = [pattern for node in nodes if (pattern := _logged_by(node))]
        texts = [str(node.value) for node in nodes if isinstance(node, ast.Constant)] + list(arguments)
        self._given = {float(number) for text in texts for number in split(text)[1]} | {0.0, 1.0}
        one, other = self._table(first), self._table(second)
        same = [key for key in one if len(one[key]) == len(other.get(key, ()))]
        self._series = {key: self._learn(key, one[key], other[key]) for key in same}
        self._changing = (one.keys() | other.keys()) - self._series.keys()  # Their wording or number varies.

    def _table(self, results: Results) -> dict[Key, list[Row]]:
        table: dict[Key, list[Row]] = {}
        for text in with_steady_names(results, self._steady_names).texts:
            lines = text.lines if text.kind in _NOTED else list(settled(text.lines))
            if text.kind == "log":  # A handler that was added twice repeats each line.
                lines = [line for line, _ in itertools.groupby(lines)]
            if text.kind in ("file", "temporary"):
                table.setdefault(Key(text.kind, text.name, ""), []).append(Row("", []))  # It must exist.
            for line in lines:
                wording, numbers = (line, []) if is_hashed(line) else split(line)
                is_foreign = text.kind == "log" and not any(pattern.search(line) for pattern in self._own_formats)
                table.setdefault(Key(text.kind, text.name, wording, is_foreign), []).append(Row(line, numbers))
        return table

    def _learn(self, key: Key, rows: list[Row], others: list[Row]) -> Series:
        is_unordered = rows != others and sorted(rows) == sorted(others)
        rows, others = (sorted(rows), sorted(others)) if is_unordered else (rows, others)
        pieces = key.wording.split(HOLE)
        tolerances: list[float | None] = []
        results, unknown = {key.wording} if is_hashed(key.wording) or _HASH.search(key.wording) else set(), set()
        for place, (before, after) in enumerate(itertools.pairwise(pieces)):
            column, again = ([row.numbers[place] for row in run] for run in (rows, others))
            spread = max(map(_distance, column, again))
            label = next((piece for piece in pieces[place::-1] if re.search(r"[^\W\d]", piece)), str(place))
            if self._meters.reads(key.name if key.kind == "value" else label, before, after, column, spread > 0):
                tolerances.append(None)
            elif spread > JITTER:
                tolerances.append(None)
                unknown.add(label)
            else:
                tolerances.append(max(ROUNDING, JITTER_ROOM * spread))
                # Every value in a scenario's loop is noted, so together they are all that it computes.
                if key.kind == "value" or (key.kind != "length" and self._is_computed(column)):
                    results.add(label)
        return Series(rows, tolerances, len(results), len(unknown), is_unordered)

    def _is_computed(self, column: list[str]) -> bool:
        """Whether the numbers say more than how the program was set up, and how far it got."""
        values = [value for value in map(float, column) if math.isfinite(value)]
        gaps = {gap for gap in (later - value for value, later in itertools.pairwise(values)) if gap > 0}
        is_count = all(value.is_integer() for value in values) and len(values) > 1 and 0 < len(gaps) <= 2
        return not is_count and not self._given.issuperset(values)

    def judge(self, results: Results, keeps_values: bool) -> Verdict:
        """With `keeps_values` the change throws nothing away, so a file that cannot be compared is less of a risk."""
        table = self._table(results)
        for key in table.keys() & {key for key, series in self._series.items() if series.is_unordered}:
            table[key].sort()
        shared = {key: series for key, series in self._series.items() if len(table.get(key, ())) == len(series.rows)}
        if any(series.results for key, series in shared.items() if key.kind != "value" and not key.is_foreign):
            # Other values may change rightly, so those count only where nothing else can.
            shared = {key: series for key, series in shared.items() if key.kind != "value"}
        has_values = any(key.kind == "value" for key in shared)
        differences = itertools.chain(self._other_numbers(shared, table), self._other_lines(table, has_values))
        is_exact = all(
            tolerance is None or float(old) == float(new) or old == new
            for key, series in shared.items()
            for row, other in zip(series.rows, table[key], strict=True)
            for tolerance, old, new in zip(series.tolerances, row.numbers, other.numbers, strict=True)
        )
        compared = {key: series for key, series in shared.items() if not key.is_foreign}
        return Verdict(
            next(differences, ""),
            self._shortfall(compared, keeps_values),
            _described(compared, {source for _, source in self._unknown(compared)}),
            self._varying(compared),
            is_exact,
        )

    def _other_numbers(self, shared: dict[Key, Series], table: dict[Key, list[Row]]) -> Iterator[str]:
        for key, series in shared.items():
            for row, other in zip(series.rows, table[key], strict=True):
                if not all(map(_agree, series.tolerances, row.numbers, other.numbers)):
                    new, old = _quoted(other.line), _quoted(row.line)
                    is_noted = key.kind in _NOTED
                    yield f"{key.source} is {new}, and was {old}." if is_noted else f"{new} in {key.source} was {old}."

    def _other_lines(self, table: dict[Key, list[Row]], has_values: bool) -> Iterator[str]:
        sources = {key[:2] for key in table}
        for key, series in self._series.items():
            count, is_there = len(table.get(key, ())), key[:2] in sources
            if count == len(series.rows) or key.is_foreign or (key.may_be_absent and not is_there):
                continue
            if key.kind == "value" and not has_values:
                continue
            if not is_there and key.name:
                yield f"{key.name} is no longer written."
            elif is_hashed(key.wording):
                yield f"{key.name} has other contents."
            elif key.kind in _NOTED:
                yield f"{key.source} has {plural(count, 'value')}, and had {len(series.rows):,}."
            elif count:
                like = _quoted(series.rows[0].line)
                yield f"{key.source} has {plural(count, 'line')} like {like}, and had {len(series.rows):,}."
            else:
                yield f"{_quoted(series.rows[0].line)} is no longer in {key.source}."
        changing = {key[:2] for key in self._changing}
        for key, rows in table.items():
            if (
                key not in self._series
                and key[:2] not in changing
                and not (key.may_be_absent or key.kind == "temporary")
            ):
                is_text = key.wording and not is_hashed(key.wording)
                yield f"{_quoted(rows[0].line)} is new in {key.source}." if is_text else f"{key.name} has new contents."

    def _unknown(self, compared: dict[Key, Series]) -> Counter[tuple[Kind, str]]:
        """For each source, how much of it varies by itself and may be a result."""
        found: Counter[tuple[Kind, str]] = Counter()
        for key, series in compared.items():
            found[key.kind, key.source] += series.unknown
        found.update(self._reworded())
        return +found

    def _reworded(self) -> set[tuple[Kind, str]]:
        """The sources whose wording or binary data varies by itself. TensorBoard puts the time in each event."""
        changing = (key for key in self._changing if not key.is_foreign and key.kind not in ("value", "length"))
        return {(key.kind, key.source) for key in changing if "tfevents" not in key.name}

    def _shortfall(self, compared: dict[Key, Series], keeps_values: bool) -> str:
        unknown, results = self._unknown(compared), sum(series.results for series in compared.values())
        for kind, source in sorted(unknown):
            # Where the code reads a clock, a number that has no name may be a time.
            may_be_time = self._meters.is_any and kind != "loss" and (kind, source) not in self._reworded()
            is_excused = may_be_time or (keeps_values and kind in ("file", "temporary", "value"))
            if not is_excused or unknown.total() > results:
                return (
                    f"{source} differs between two runs of the original, so a change there could not be seen. Seed "
                    "its random numbers, or leave out what changes with each run."
                )
        if not results:
            return "it has no loss, and prints and writes no result that it computed. Have it print or save one."
        return ""

    def _varying(self, compared: dict[Key, Series]) -> list[str]:
        skipped = (key for key, series in compared.items() if None in series.tolerances and not series.unknown)
        readings = ["times and readings of memory"] if any(skipped) else []
        return readings + [f"what varies by itself in {source}" for _, source in sorted(self._unknown(compared))]


def _logged_by(node: ast.AST) -> re.Pattern[str] | None:
    """A pattern for what a call may write to standard error: all the words of its message, in their order."""
    if not (isinstance(node, ast.Call) and called_name(node) in _LOGGING and node.args):
        return None
    if called_name(node) == "print" and not any(keyword.arg == "file" for keyword in node.keywords):
        return None
    message: ast.AST = node.args[called_name(node) == "log" and len(node.args) > 1]  # logging.log takes a level first.
    while not isinstance(message, ast.JoinedStr) and (inner := next(ast.iter_child_nodes(message), None)):
        message = inner  # the string at the left of % or of .format()
    parts = message.values if isinstance(message, ast.JoinedStr) else [message]
    text = " ".join(str(part.value) for part in parts if isinstance(part, ast.Constant))
    words = re.findall(r"[^\W\d]{2,}", re.sub(r"%(\(\w+\))?[-+#\d.]*[a-z]|\{.*?\}", " ", text))
    return re.compile(".*".join(rf"(?<![^\W\d]){word}(?![^\W\d])" for word in words[:8])) if words else None


def _distance(one: str, other: str) -> float:
    """The difference as a share. Whole numbers are counts, so any difference between two of them is large."""
    first, second = float(one), float(other)
    if one == other or first == second:
        return 0
    if not math.isfinite(first - second) or (first.is_integer() and second.is_integer()):
        return math.inf
    return abs(first - second) / max(abs(first), abs(second))


def _agree(tolerance: float | None, old: str, new: str) -> bool:
    if tolerance is None:  # Even a time does not turn into nan, as the mean of an emptied list does.
        return math.isfinite(float(new)) or not math.isfinite(float(old))
    return _distance(old, new) <= tolerance


def _quoted(line: str) -> str:
    line = " ".join(line.split())
    return f'"{line[:_LONGEST_QUOTE]}..."' if len(line) > _LONGEST_QUOTE else f'"{line}"'


def _described(compared: dict[Key, Series], varying: set[str]) -> list[str]:
    rows: Counter[str] = Counter()
    for key, series in compared.items():
        rows[key.kind] += len(series.rows)
    files = sorted({key.name for key, series in compared.items() if key.kind in ("file", "temporary") and key.wording})
    files = [f"a part of {name}" if name in varying else name for name in files]
    named = ", ".join(files) if len(files) <= 3 else plural(len(files), "file")
    parts = [
        rows["output"] + rows["log"] and f"{plural(rows['output'] + rows['log'], 'line')} of output",
        rows["loss"] and f"{plural(rows['loss'], 'value')} of its losses",
        rows["value"] and f"{plural(rows['value'], 'value')} that its lines computed",
        named,
    ]
    return [part for part in parts if part]
