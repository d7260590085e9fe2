"""Count the passes of the script's loops, or else of a library's, by reading their counters now and then.

Tracing would count exactly, but slows every Python call, and rewriting the script would change it.
"""

from __future__ import annotations

import ast
import itertools
import re
import sys
import unicodedata  # noqa: F401  # The parser would import it for a non-ASCII name, in the probe's thread.
from types import FrameType
from typing import Iterator, NamedTuple, Sequence

from .. import linux
from ..interpreter.frames import is_function, variable_of
from ..interpreter.objects import attributes_of, follow
from ..interpreter.unpatched import time
from ..interpreter.warning_filters import quiet_compiler
from ..program.files import cells, is_framework_file, is_library_file, is_user_file

MAX_DEPTH = 3
FEWEST_PASSES = 4  # A loop that restarts needs this many passes each time to be counted.
LASTING_SECONDS = 0.5  # A library's function has to run for this long before its source is searched for loops.
_RANGES = ("range", "trange", "arange")
_PROGRESS_BARS = ("tqdm", "track")
_LOOPS = (ast.For, ast.AsyncFor, ast.While)
_STEP_WORDS = re.compile(r"step|batch|loader|iteration|^(n_|num_|max_)?iters?$", re.IGNORECASE)
_MOST_PARSED = 256
_parsed: dict[str, list[LoopSite]] = {}  # by file


class LoopSite(NamedTuple):
    """What the source says about one loop."""

    scope: str
    first_line: int
    last_line: int
    variable: str | None
    start: int | None  # the variable's first value, if the source says
    stride: int | str  # a number, or the variable that holds it
    end: int | None = None  # the value at which it stops, if the source says
    target: str | None = None  # the first name that a `for` gives each item
    is_last: bool = False  # no loop follows it in its scope
    body_line: int = 0  # the first line after its header, or the same line if the body is there too
    is_for: bool = False
    has_header_line: bool = False  # Each pass starts on a line that the body has no part in.
    names_steps: bool = False  # Its header speaks of steps or batches, or it is the first loop of an epoch.
    end_names: tuple[str, ...] = ()  # the variable and attributes that have `end` instead, as in args.steps

    def is_in_header(self, line: int) -> bool:
        return self.first_line <= line < self.body_line


class Loop:
    """One loop of the script, over all the times that it runs."""

    def __init__(self, path: str, site: LoopSite, depth: int, in_library: bool) -> None:
        self.path, self.site, self.depth, self.in_library = path, site, depth, in_library
        self.name = f"loop:{path}:{site.first_line}"
        self.passes = 0
        self.runs_model = self.was_running = False
        self.module: str | None = None  # its name, if the loop is not in a function
        self._value: int | None = None
        self._highest = 0
        self._lowest = sys.maxsize
        self._readings = self.restarts = self._longest_leap = 0

    @property
    def counted(self) -> bool:
        """Whether `passes` can be trusted.

        A loop that restarts almost as often as it is read cannot be counted this way. Nor can a very short one, since a
        value that has come round again looks like one that has not moved.
        """
        is_short = self.restarts > 0 and self._highest - self._lowest < FEWEST_PASSES - 1
        return self._value is not None and not is_short and self.restarts <= 1 + self._readings // 5

    def observe(self, frame: FrameType) -> None:
        if not is_function(frame):
            self.module = str(dict.get(frame.f_globals, "__name__"))
        site = self.site
        value = variable_of(frame, site.variable) if site.variable else None
        stride = variable_of(frame, site.stride) if isinstance(site.stride, str) else site.stride
        if type(value) is int and type(stride) is int and stride > 0:
            self._advance(value // stride, None if site.start is None else site.start // stride)

    def _advance(self, value: int, start: int | None) -> None:
        self._readings += 1
        if self._value is None:
            self.passes = 0 if start is None or self.was_running else max(0, value - start)
        elif value >= self._value:
            self.passes += value - self._value
            self._longest_leap = max(self._longest_leap, value - self._value)
        else:
            self.restarts += 1
            self.passes += self._highest - self._value + 1 + max(0, value - (start or 0))
        self._value, self._highest, self._lowest = value, max(self._highest, value), min(self._lowest, value)

    def final_passes(self) -> int:
        """Return the passes once the program has ended.

        If the counter is gone, a loop that was last seen near its end is taken to have reached it.
        """
        site = self.site
        if self._value is None or site.stride != 1 or site.start is None:
            return self.passes
        value = attributes_of(sys.modules.get(self.module or "")).get(site.variable)
        if type(value) is int:
            return self.passes + max(0, value - self._value) + 1
        left = (site.end or 0) - self._value
        return self.passes + (left if 0 < left <= 2 * self._longest_leap + 2 else 0)


class LoopFinder:
    def __init__(self, inherited: Sequence[FrameType], joined: Sequence[FrameType] = ()) -> None:
        """Loops that the `inherited` frames are in are ignored. Those of `joined` count from where they are now."""
        self.loops: dict[tuple[str, int], Loop] = {}
        self._called_at: dict[tuple[int, int], float] = {}  # when each running call of a library's was first seen
        self._inherited, self._joined = _lines_of(inherited), _lines_of(joined)

    def running(self, frames: list[FrameType]) -> list[Loop]:
        """Update and return the user's loops that the stack is in, outermost first."""
        own = (frame for frame in frames if is_script(frame))
        return self._observe(((frame, site) for frame in own for site in sites_around(frame)), in_library=False)

    def running_in_libraries(self, frames: list[FrameType]) -> list[Loop]:
        """Do the same for loops with a counter in a library's long calls. A framework's own loops are not steps."""
        now, called = time.monotonic(), itertools.takewhile(lambda frame: not _is_framework(frame), frames)
        calls = {(id(frame), id(frame.f_code)): frame for frame in called if is_library_file(frame.f_code.co_filename)}
        self._called_at = {call: self._called_at.get(call, now) for call in calls}
        lasting = (frame for call, frame in calls.items() if now - self._called_at[call] >= LASTING_SECONDS)
        sites = ((frame, site) for frame in lasting for site in sites_around(frame) if site.variable)
        return self._observe(sites, in_library=True)

    def _observe(self, sites: Iterator[tuple[FrameType, LoopSite]], in_library: bool) -> list[Loop]:
        found: list[Loop] = []
        for frame, site in sites:
            key = path, _ = frame.f_code.co_filename, site.first_line
            if _is_around(path, site, self._inherited):
                continue
            if key not in self.loops:
                self.loops[key] = Loop(path, site, len(found), in_library)
                self.loops[key].was_running = _is_around(path, site, self._joined)
            if self.loops[key] not in found:  # A recursive function has the same loop on the stack again.
                self.loops[key].observe(frame)
                found.append(self.loops[key])
            if len(found) == MAX_DEPTH:
                break
        return found


def _lines_of(frames: Sequence[FrameType]) -> list[tuple[str, int]]:
    return [(frame.f_code.co_filename, frame.f_lineno or 0) for frame in frames]


def _is_around(path: str, site: LoopSite, lines: list[tuple[str, int]]) -> bool:
    return any(file == path and site.first_line <= line <= site.last_line for file, line in lines)


def is_script(frame: FrameType) -> bool:
    return is_user_file(frame.f_code.co_filename) or dict.get(frame.f_globals, "__name__") == "__main__"


def _is_framework(frame: FrameType) -> bool:
    return is_framework_file(frame.f_code.co_filename)


def sites_around(frame: FrameType) -> list[LoopSite]:
    code, line = frame.f_code, frame.f_lineno or 0
    sites = _sites(code.co_filename)
    return [site for site in sites if site.scope == code.co_name and site.first_line <= line <= site.last_line]


def outermost_progress(frames: list[FrameType]) -> tuple[str, int, float] | None:
    """Return the file and line of the user's outermost loop, and the share of its range that it has been through."""
    for frame in filter(is_script, frames):
        if frame.f_code.co_filename not in _parsed:
            return None
        for site in sites_around(frame)[:1]:
            end = variable_of(frame, site.end_names[0]) if site.end_names else site.end
            for name in site.end_names[1:]:
                end = follow(end, ("attr", name))
            value, start = variable_of(frame, site.variable) if site.variable else None, site.start
            if type(end) is int and type(value) is int and start is not None and start < value < end:
                return frame.f_code.co_filename, site.first_line, (value - start) / (end - start)
            return None
    return None


def unparsed_scripts(frames: list[FrameType]) -> set[str]:
    paths = {frame.f_code.co_filename for frame in frames if is_script(frame)}
    return paths.difference(_parsed) if len(paths) < _MOST_PARSED else set()


def parse_all(paths: set[str]) -> None:
    for path in paths:
        _sites(path)


def _sites(path: str) -> list[LoopSite]:
    sites = _parsed.get(path)
    if sites is None:
        if len(_parsed) >= _MOST_PARSED:
            _parsed.clear()
        sites = _parsed[path] = _parse(path)
    return sites


def _parse(path: str) -> list[LoopSite]:
    try:
        # It is decoded here because the parser would import the codec that the file names.
        source = cells.get(path) or linux.read_file(path).decode("utf-8", "replace").lstrip("\ufeff")
        with quiet_compiler() as name:
            tree = ast.parse(source, name)
        sites = list(_find_sites(tree, "<module>"))
    except (OSError, SyntaxError, ValueError, RecursionError):
        return []
    last_starts = {site.scope: site.first_line for site in sites}
    return [site._replace(is_last=site.last_line >= last_starts[site.scope]) for site in sites]


def _find_sites(node: ast.AST, scope: str) -> Iterator[LoopSite]:
    opens_epoch = isinstance(node, _LOOPS) and any("epoch" in name.lower() for name in _names_in_header(node))
    for child in ast.iter_child_nodes(node):
        if isinstance(child, _LOOPS):
            yield _site_of(child, scope, opens_epoch)
            opens_epoch = False
        if isinstance(child, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
            yield from _find_sites(child, child.name)
        elif not isinstance(child, ast.expr):
            yield from _find_sites(child, scope)


def _site_of(loop: ast.For | ast.AsyncFor | ast.While, scope: str, opens_epoch: bool) -> LoopSite:
    last_line = max(getattr(inner, "lineno", 0) for inner in _walk(loop))
    targets = [] if isinstance(loop, ast.While) else _walk(loop.target)
    target = next((node.id for node in targets if isinstance(node, ast.Name)), None)
    body_line = min(getattr(inner, "lineno", last_line) for inner in _walk(loop.body[0]))
    header_end = max(getattr(inner, "lineno", 0) for inner in _header_of(loop))
    # Python may compile `while True` to a plain jump.
    is_endless = isinstance(loop, ast.While) and type(loop.test).__name__ in ("Constant", "NameConstant", "Num")
    return LoopSite(
        scope,
        loop.lineno,
        last_line,
        *_counter_of(loop),
        _end_of(loop),
        target,
        body_line=body_line,
        is_for=not isinstance(loop, ast.While),
        has_header_line=body_line > header_end and not is_endless,
        names_steps=opens_epoch or any(map(_STEP_WORDS.search, _names_in_header(loop))),
        end_names=_dotted(_end_expression(loop)),
    )


def _header_of(loop: ast.For | ast.AsyncFor | ast.While) -> list[ast.AST]:
    return _walk(loop.test) if isinstance(loop, ast.While) else [*_walk(loop.target), *_walk(loop.iter)]


def _names_in_header(loop: ast.For | ast.AsyncFor | ast.While) -> list[str]:
    return [getattr(node, "id", None) or getattr(node, "attr", "") for node in _header_of(loop)]


def _walk(root: ast.AST) -> list[ast.AST]:
    """Like ast.walk, which has an import in it. The probe's thread must import nothing."""
    nodes = [root]
    for node in nodes:
        nodes.extend(ast.iter_child_nodes(node))
    return nodes


def _counter_of(loop: ast.For | ast.AsyncFor | ast.While) -> tuple[str | None, int | None, int | str]:
    """Return the loop's counter variable, its first value and its stride, as far as the source shows them."""
    if isinstance(loop, ast.For):
        call = loop.iter
        while isinstance(call, ast.Call) and _called(call) in _PROGRESS_BARS and call.args:
            call = call.args[0]
        if isinstance(call, ast.Call):
            counter = _counter_of_call(call, loop.target)
            if counter and counter[0] not in _inner_loop_variables(loop):
                return counter
    for statement in loop.body:
        if not (isinstance(statement, ast.AugAssign) and isinstance(statement.target, ast.Name)):
            continue
        if isinstance(statement.op, ast.Add) and _integer(statement.value) == 1:
            return statement.target.id, None, 1
    return None, None, 1


def _inner_loop_variables(loop: ast.For) -> set[str]:
    """An inner `for _` overwrites the counter of an outer one."""
    inner = [node for node in _walk(loop)[1:] if isinstance(node, (ast.For, ast.AsyncFor))]
    return {name.id for node in inner for name in _walk(node.target) if isinstance(name, ast.Name)}


def _counter_of_call(call: ast.Call, target: ast.expr) -> tuple[str, int | None, int | str] | None:
    name, arguments = _called(call), call.args
    if name == "enumerate" and isinstance(target, ast.Tuple) and isinstance(target.elts[0], ast.Name):
        starts = [*arguments[1:], *(keyword.value for keyword in call.keywords)]
        return target.elts[0].id, _integer(starts[0]) if starts else 0, 1
    if not isinstance(target, ast.Name):
        return None
    if name == "count" and len(arguments) <= 1:
        return target.id, _integer(arguments[0]) if arguments else 0, 1
    if name not in _RANGES:
        return None
    start = _integer(arguments[0]) if len(arguments) > 1 else 0
    if len(arguments) < 3:
        return target.id, start, 1
    stride = arguments[2].id if isinstance(arguments[2], ast.Name) else _integer(arguments[2])
    return None if stride is None else (target.id, start, stride)


def _end_expression(loop: ast.For | ast.AsyncFor | ast.While) -> ast.expr | None:
    call = getattr(loop, "iter", None)
    while isinstance(call, ast.Call) and _called(call) in _PROGRESS_BARS and call.args:
        call = call.args[0]
    if isinstance(call, ast.Call) and _called(call) in _RANGES and call.args:
        return call.args[:2][-1]  # This is the `stop` of range(stop) or range(start, stop).
    return None


def _end_of(loop: ast.For | ast.AsyncFor | ast.While) -> int | None:
    end = _end_expression(loop)
    return None if end is None else _integer(end)


def _dotted(node: ast.expr | None) -> tuple[str, ...]:
    if isinstance(node, ast.Attribute) and _dotted(node.value):
        return (*_dotted(node.value), node.attr)
    return (node.id,) if isinstance(node, ast.Name) else ()


def _called(call: ast.Call) -> str:
    return str(getattr(call.func, "id", None) or getattr(call.func, "attr", ""))


def _integer(node: ast.expr) -> int | None:
    try:
        value = ast.literal_eval(node)
    except (ValueError, TypeError):
        return None
    return value if type(value) is int else None
