"""Tell a program's readings of the clock and of its own memory from its results. A fix rightly changes those."""

import ast
import re
import time
from collections.abc import Iterable, Sequence

from leakrepro.source.syntax import last_name

_READS_CLOCK = re.compile(r"time(_ns)?|perf_counter.*|monotonic.*|process_time.*|now|utcnow|default_timer|timeit")
_READS_MEMORY = re.compile(
    r"memory_(full_)?info|getrusage|get_traced_memory|virtual_memory|(max_)?memory_(allocated|reserved|stats)|num_fds"
    r"|total_allocated_bytes|get_memory_info|get_objects|live_arrays|getsizeof|active_count|get_fignums|/proc/self/.*"
)
_TIME = re.compile(
    r"(?i)(?<![a-z])(time[sd]?|runtime|elapsed|took|duration|latency|latencies|sec(ond)?s?|ms|speed|throughput|wall"
    r"|eta|fps|qps|timestamp|dt|t0|start(ed)?|began)(?![a-z])|per_s|_s\b|/s\b"
)
_TIME_UNIT = re.compile(r"(?i)\s*([mµun]?s|secs?|seconds?|min|minutes?|[a-z]* ?(/|per )s(ec(ond)?)?)\b")
_MEMORY = re.compile(r"(?i)(?<![a-z])(rss|maxrss|mem|memory|ram|peak|resident|[kmg]i?b|fds|threads|objects)(?![a-z])")
_MEMORY_UNIT = re.compile(r"(?i)\s*([kmg]i?b|bytes)\b")
_PROCESS = re.compile(r"(?i)\b(pid|process|port|thread)\W*$")
_COARSE_DIGITS = 3  # Two runs can give a time with this few digits alike, by chance.
_DAY = 24 * 3600


class Meters:
    """What the user's code reads that is not its data."""

    def __init__(self, nodes: Iterable[ast.AST]) -> None:
        names = {str(node.value) if isinstance(node, ast.Constant) else last_name(node) for node in nodes}
        self._has_clock = any(map(_READS_CLOCK.fullmatch, names))
        self._has_memory = any(map(_READS_MEMORY.fullmatch, names))
        self.is_any = self._has_clock or self._has_memory

    def reads(self, label: str, before: str, after: str, column: Sequence[str], varies: bool) -> bool:
        """Whether a column of numbers is such a reading. `label` is the nearest words before it."""
        name = " ".join(re.findall(r"[\w/]+", label)[-2:])
        if re.match(r"\s*\w+\s*[=:]", after):  # The next word names the next number, and is no unit.
            after = ""
        is_time = bool(_TIME.search(name) or _TIME_UNIT.match(after))
        is_memory = bool(_MEMORY.search(name) or _MEMORY_UNIT.match(after))
        if varies:
            is_now = any(abs(float(column[0]) / scale - time.time()) < 365 * _DAY for scale in (1, 1e3, 1e6, 1e9))
            return is_time or is_memory or is_now or bool(_PROCESS.search(before))
        is_coarse = all(len(re.sub(r"\D", "", number).lstrip("0")) <= _COARSE_DIGITS for number in column)
        return (is_time and is_coarse and self._has_clock) or (is_memory and self._has_memory)
