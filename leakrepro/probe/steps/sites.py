"""What the source says about its loops: their lines, their counters and where they take their items from."""

from __future__ import annotations

import ast
import re
import sys
import unicodedata  # noqa: F401  # The parser would import it for a non-ASCII name, in the probe's thread.
from types import FrameType
from typing import Iterator, NamedTuple

from .. import linux
from ..interpreter.warning_filters import quiet_compiler
from ..program.files import cells, is_user_file

_RANGES = ("range", "trange")
_PROGRESS_BARS = ("tqdm", "track")
_LOOPS = (ast.For, ast.AsyncFor, ast.While)
_RUN_ANY_NUMBER_OF_TIMES = (
    *_LOOPS, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp,
    ast.Lambda, ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef,
)  # fmt: skip
_STEP_WORDS = re.compile(r"step|batch|loader|iteration|^(n_|num_|max_)?iters?$", re.IGNORECASE)
_ONE_STEP = re.compile(r"(step|batch)$", re.IGNORECASE)  # the name of a loop's item, if each pass is surely a step
_WITH_VALUES = 2 if sys.version_info >= (3, 14) else 1  # Each item of a `with` keeps this many on the frame's stack.
_MOST_PARSED = 256
_parsed: dict[str, list[LoopSite]] = {}  # by file


class ItemSource(NamedTuple):
    """Where a loop takes one item from an iterator in each pass."""

    kind: str  # "for", "async for", or "next" for a call in a `while`
    first_line: int
    last_line: int
    depth: int = 0  # A `for` keeps its iterator at this depth of the frame's stack of values.
    names: tuple[str, ...] = ()  # `next` is given the iterator by this variable and these attributes.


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
    names_epochs: bool = False
    names_one_step: bool = False  # Its items are called steps or batches, so the loops inside it are parts of one.
    source: ItemSource | None = None

    def is_in_header(self, line: int) -> bool:
        return self.first_line <= line < self.body_line

    def is_fetching(self, line: int) -> bool:
        """Whether a frame at that line is waiting for the loop's next item."""
        source = self.source
        return source is not None and source.first_line <= line <= source.last_line and line != self.last_line


def is_script(frame: FrameType) -> bool:
    return is_user_file(frame.f_code.co_filename) or dict.get(frame.f_globals, "__name__") == "__main__"


def sites_around(frame: FrameType) -> list[LoopSite]:
    code, line = frame.f_code, frame.f_lineno or 0
    sites = _sites(code.co_filename)
    return [site for site in sites if site.scope == code.co_name and site.first_line <= line <= site.last_line]


def is_parsed(path: str) -> bool:
    return path in _parsed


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


def _find_sites(node: ast.AST, scope: str, depth: int = 0) -> Iterator[LoopSite]:
    """`depth` is how many values the statements around the node keep on the frame's stack."""
    opens_epoch = isinstance(node, _LOOPS) and _names_epochs(node)
    for child in ast.iter_child_nodes(node):
        if isinstance(child, _LOOPS):
            yield _site_of(child, scope, opens_epoch, depth + _values_kept(node, child))
            opens_epoch = False
        if isinstance(child, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
            yield from _find_sites(child, child.name)
        elif not isinstance(child, ast.expr):
            yield from _find_sites(child, scope, depth + _values_kept(node, child))


def _values_kept(statement: ast.AST, child: ast.AST) -> int:
    """An exception handler keeps some too. A loop in there is not a program's steps, so its iterator may be missed."""
    if isinstance(statement, (ast.With, ast.AsyncWith)):
        return _WITH_VALUES * len(statement.items)
    return int(isinstance(statement, (ast.For, ast.AsyncFor)) and child not in statement.orelse)


def _names_epochs(loop: ast.For | ast.AsyncFor | ast.While) -> bool:
    return any("epoch" in name.lower() for name in _names_in_header(loop))


def _source_of(loop: ast.For | ast.AsyncFor | ast.While, header_end: int, depth: int) -> ItemSource | None:
    if not isinstance(loop, ast.While):
        return ItemSource("for" if isinstance(loop, ast.For) else "async for", loop.lineno, header_end, depth)
    calls = [node for part in (loop.test, *loop.body) for node in _always_run(part) if isinstance(node, ast.Call)]
    calls = [call for call in calls if _dotted(call.func) == ("next",) and call.args and _dotted(call.args[0])]
    if not calls:
        return None
    line = calls[0].lineno
    last_on_line = [call for call in calls if call.lineno == line][-1]
    return ItemSource("next", line, line, names=_dotted(last_on_line.args[0]))


def _always_run(node: ast.AST) -> Iterator[ast.AST]:
    """Yield the node, and those of its parts that run exactly once whenever it does."""
    yield node
    parts: list[ast.AST] = []
    if isinstance(node, ast.Try):
        parts += node.body
    elif isinstance(node, (ast.If, ast.IfExp)):
        parts += [node.test]
    elif isinstance(node, ast.BoolOp):
        parts += node.values[:1]
    elif not isinstance(node, _RUN_ANY_NUMBER_OF_TIMES) and type(node).__name__ not in ("Match", "TryStar"):
        parts += ast.iter_child_nodes(node)
    for part in parts:
        yield from _always_run(part)


def _site_of(loop: ast.For | ast.AsyncFor | ast.While, scope: str, opens_epoch: bool, depth: int) -> LoopSite:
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
        names_epochs=_names_epochs(loop),
        names_one_step=any(_ONE_STEP.search(getattr(node, "id", "")) for node in targets),
        source=_source_of(loop, max(header_end, loop.lineno), depth),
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
    is_backwards = isinstance(stride, int) and stride < 0
    return None if stride is None or is_backwards else (target.id, start, stride)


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
