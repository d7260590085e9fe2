"""Tell a program's readings of the clock and of its own memory from its results. A fix rightly changes those."""

import ast
import re
import time
from collections.abc import Iterator, Sequence

from leakrepro.source.syntax import FUNCTIONS, all_statements, called_name, last_name, own_nodes, strings_in

_READS_CLOCK = re.compile(r"time(_ns)?|perf_counter.*|monotonic.*|process_time.*|now|utcnow|default_timer|timeit")
_READS_MEMORY = re.compile(
    r"memory_(full_)?info|getrusage|get_traced_memory|virtual_memory|(max_)?memory_(allocated|reserved|stats)|num_fds"
    r"|total_allocated_bytes|get_memory_info|get_objects|live_arrays|getsizeof|active_count|get_fignums"
)
_MEMORY_FILES = re.compile(r"self/(statm|status|smaps|fd)|VmRSS")
_TIME = re.compile(
    r"(?i)(?<![a-z])(time[sd]?|runtime|elapsed|took|duration|latency|latencies|sec(ond)?s?|ms|speed|throughput|wall"
    r"|eta|fps|qps|timestamp|dt|t0|start(ed)?|began)(?![a-z])|per_s|_s\b|/s\b"
)
_MEMORY = re.compile(r"(?i)(?<![a-z])(rss|maxrss|mem|memory|ram|peak|resident|[kmg]i?b|fds|threads|objects)(?![a-z])")
_UNIT = re.compile(r"(?i)\s*([mµun]?s|secs?|seconds?|min|minutes?|[a-z]* ?(/|per )s(ec(ond)?)?|[kmg]i?b|bytes)\b")
_PROCESS = re.compile(r"(?i)\b(pid|process|port|thread)\W*$")
_WORD = re.compile(r"[^\W\d]\w*")
_YEAR = 365 * 24 * 3600


class Meters:
    """The readings in the user's code, followed from name to name, and the words that it prints beside them."""

    def __init__(self, trees: Sequence[ast.Module]) -> None:
        statements = [statement for tree in trees for statement in all_statements(tree)]
        self._names: set[str] = set()
        while found := {name for statement in statements for name in self._given_a_reading(statement)} - self._names:
            self._names |= found
        texts = [text for statement in statements for text in self._texts_beside_readings(statement)]
        self._words = {word for text in texts for word in _WORD.findall(text)}
        self.is_any = any(map(self._has_reading, trees))

    def _has_reading(self, expression: ast.AST) -> bool:
        return any(
            (isinstance(node, ast.Call) and (_READS_CLOCK.fullmatch(name) or _READS_MEMORY.fullmatch(name)))
            or (isinstance(node, ast.Constant) and _MEMORY_FILES.search(str(node.value)))
            or last_name(node) in self._names
            for node in ast.walk(expression)
            for name in [called_name(node)]
        )

    def _given_a_reading(self, statement: ast.stmt) -> Iterator[str]:
        if isinstance(statement, ast.Assign | ast.AugAssign) and self._has_reading(statement.value):
            for target in statement.targets if isinstance(statement, ast.Assign) else [statement.target]:
                is_paired = isinstance(target, ast.Tuple) and isinstance(statement.value, ast.Tuple)
                parts = getattr(target, "elts", [target])
                values = getattr(statement.value, "elts", []) if is_paired else [statement.value] * len(parts)
                pairs = zip(parts, values, strict=False)
                yield from (last_name(part) for part, value in pairs if last_name(part) and self._has_reading(value))
        elif isinstance(statement, FUNCTIONS) and not any(isinstance(node, ast.For) for node in statement.body):
            # A short function such as rss_mb() is a meter. One that does the work and also times it is not.
            returned = [node.value for node in ast.walk(statement) if isinstance(node, ast.Return) and node.value]
            is_plain = returned and not any(isinstance(value, ast.Tuple | ast.Dict) for value in returned)
            reads_a_file = any(map(_MEMORY_FILES.search, strings_in(statement)))
            if is_plain and (reads_a_file or all(map(self._has_reading, returned))):
                yield statement.name

    def _texts_beside_readings(self, statement: ast.stmt) -> Iterator[str]:
        for node in own_nodes(statement):
            if isinstance(node, ast.JoinedStr | ast.Call):
                parts = node.values if isinstance(node, ast.JoinedStr) else node.args
                for place, part in enumerate(parts):
                    if not isinstance(part, ast.JoinedStr) and self._has_reading(part):
                        yield from _around(parts, place, isinstance(node, ast.Call))
                        if called_name(node) == "format" and isinstance(node, ast.Call):
                            yield from strings_in(node.func)
            elif isinstance(node, ast.Dict):
                pairs = zip(node.keys, node.values, strict=True)
                yield from (text for key, value in pairs if self._has_reading(value) for text in strings_in(key))
            elif isinstance(node, ast.keyword) and self._has_reading(node.value):
                yield node.arg or ""
            elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mod) and self._has_reading(node.right):
                yield from strings_in(node.left)

    def reads(self, label: str, before: str, after: str, column: Sequence[str], varies: bool) -> bool:
        """Whether a column of numbers is a reading. `label` is the nearest words before it.

        One that varies is known by its name. One that two runs agree on must also come from a meter in the code.
        """
        names = re.findall(r"[\w/]+", label)[-2:]
        named = [name for name in names if _TIME.search(name) or _MEMORY.search(name)]
        # A word that is followed by = or : names the next number, and is no unit.
        unit = None if re.match(r"\s*\w+\s*[=:]", after) else _UNIT.match(after)
        if varies:
            is_now = any(abs(float(column[0]) / scale - time.time()) < _YEAR for scale in (1, 1e3, 1e6, 1e9))
            is_printed_reading = bool(names) and names[-1] in self._words
            return bool(named or unit or is_now or is_printed_reading or _PROCESS.search(before))
        words = [*names[-1:], *(_WORD.findall(unit[0]) if unit else [])]
        return bool(named or unit) and bool(words) and all(word in self._words for word in words if _WORD.match(word))


def _around(parts: Sequence[ast.expr], place: int, is_call: bool) -> Iterator[str]:
    """The word before a value and the word after it, in an f-string or among a call's arguments."""

    def words(index: int) -> list[str]:
        part = parts[index] if 0 <= index < len(parts) else None
        return _WORD.findall(part.value) if isinstance(part, ast.Constant) and isinstance(part.value, str) else []

    yield from words(place - 1)[-1:]
    yield from words(place + 1)[:2]
    if is_call and place and any("%" in text for text in strings_in(parts[0])):  # It is a format, as logging takes.
        yield from (re.sub(r"%[\d.]*[a-z]", " ", text) for text in strings_in(parts[0]))
