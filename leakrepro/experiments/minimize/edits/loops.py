"""Edits to the loops that run the leak: fewer steps, one loop in place of two, and a pace that can be measured."""

import ast
import math
import re
from collections.abc import Iterator
from functools import partial
from itertools import pairwise

from leakrepro.experiments.minimize.edits.stand_ins import StandIns
from leakrepro.experiments.minimize.trees.dependencies import local_names
from leakrepro.experiments.minimize.trees.editing import (
    Change,
    Edit,
    assignment,
    becomes,
    changed,
    edited,
    expression,
    id_of,
    last_name,
    mark_of,
    marked,
    names_in,
    remove,
    statement,
    statements,
)
from leakrepro.experiments.minimize.trials.survey import Survey

Loop = ast.For | ast.AsyncFor | ast.While
MEASURABLE_SECONDS = 1.2  # --explain needs about half of this to name a holder
PLENTY_OF_PASSES = 40
MOST_STEPS = 2000
_STEP_COUNT = re.compile(r"epochs|steps|iter|episodes|trials", re.IGNORECASE)


def _counter(tree: ast.Module) -> ast.Name:
    taken = names_in(tree)
    return ast.Name(next(name for name in ("step", "i", "n", "count", "pass_number") if name not in taken), ast.Store())


def _is_range(loop: Loop) -> bool:
    return isinstance(loop, ast.For) and isinstance(loop.iter, ast.Call) and last_name(loop.iter) == "range"


def _known_length(loop: Loop, survey: Survey) -> int | None:
    samples = survey.samples.get(id_of(loop.iter), []) if isinstance(loop, ast.For) else []
    return samples[0].length or len(samples[0].items) or None if samples else None


def _length(loop: Loop, survey: Survey) -> int:
    """The passes of one run of the loop. At least that many, if the survey was cut short."""
    return _known_length(loop, survey) or math.ceil(survey.passes(loop) / max(1, survey.runs(loop)))


def planned_passes(running: list[Loop], survey: Survey) -> int:
    """Of the innermost loop that could be the steps."""
    total = 1
    for loop in running:
        total *= _length(loop, survey) if total < PLENTY_OF_PASSES else 1
    return total


def _limited(counter: ast.Name, passes: int, loop: Loop) -> ast.stmt:
    if isinstance(loop, ast.While):
        counted = ast.For(counter, expression(f"range({passes})"), loop.body, loop.orelse, lineno=0)
        return changed(counted, node_id=id_of(loop), mark=mark_of(loop))
    if not (_is_range(loop) and isinstance(loop.iter, ast.Call)):
        return changed(loop, iter=_first(passes, loop.iter))
    match loop.iter.args:
        case [_]:
            return changed(loop, iter=expression(f"range({passes})"))
        case [ast.Constant(value=int(start)), _]:
            return changed(loop, iter=expression(f"range({start}, {start + passes})"))
    return changed(loop, iter=ast.Subscript(loop.iter, ast.Slice(None, ast.Constant(passes)), ast.Load()))


def _first(count: int, items: ast.expr) -> ast.expr:
    """enumerate() stays outermost, where the probe looks for a loop's counter."""
    if isinstance(items, ast.Call) and items.args and last_name(items) == "enumerate":
        return changed(items, args=[_first(count, items.args[0]), *items.args[1:]])
    if isinstance(items, ast.Call) and len(items.args) == 2 and last_name(items) == "islice":
        items = items.args[0]
    return ast.Call(expression("islice"), [items, ast.Constant(count)], [])


def _lengths(running: list[Loop], survey: Survey, steps: int) -> list[int]:
    """A survey that was cut short has not seen where a loop ends, but the whole run's `steps` tell."""
    lengths = [_length(loop, survey) for loop in running]
    unfinished = [index for index, loop in enumerate(running) if survey.runs(loop) == 1 and not survey.is_whole]
    if unfinished and _known_length(running[index := unfinished[-1]], survey) is None:
        lengths[index] = max(lengths[index], steps // max(1, math.prod(lengths[:index] + lengths[index + 1 :])))
    return lengths


def fewer_steps(tree: ast.Module, survey: Survey, share: float, steps: int) -> Edit:
    """About that share of the steps. Outer loops are cut first, and then a library's, such as fit(epochs=10)."""
    edit: dict[int, Change] = {}
    running = survey.loops(tree)
    for loop, length in zip(running, _lengths(running, survey, steps), strict=True):
        passes = _round_up(length * share)
        if share < 0.8 and (passes < length or isinstance(loop, ast.While)):
            edit[id_of(loop)] = partial(_limited, _counter(tree), passes)
            share *= length / passes
    for node in ast.walk(tree):
        if isinstance(node, ast.keyword) and _STEP_COUNT.search(node.arg or "") and share < 0.8:
            seen = [getattr(node.value, "value", None), *(s.value for s in survey.samples.get(id_of(node.value), []))]
            count = next((each for each in seen if type(each) is int), 0)
            if count > (fewer := _round_up(count * share)):
                edit[id_of(node.value)] = becomes(ast.Constant(fewer))
                share *= count / fewer
    return edit


def _round_up(count: float) -> int:
    unit = 10 if count > 30 else 1
    return max(1, math.ceil(count / unit) * unit)


def paced(tree: ast.Module, survey: Survey, steps: int = 0) -> Edit:
    """As work is taken out, the loop would end before it could be measured. So it gets a sleep, and a counter.

    `steps` stands for the loop's passes, if they have been cut since the survey.
    """
    loops = survey.loops(tree)
    if not loops:
        return {}
    loop = next((each for each in loops if survey.passes(each) >= PLENTY_OF_PASSES), max(loops, key=survey.passes))
    pause = _pause(tree, steps or survey.passes(loop))
    edit: dict[int, Change] = {id_of(each): remove for each in statements(tree) if mark_of(each) == "pause"}
    return edit | {id_of(loop): partial(_with_pause, _counter(tree), steps or _length(loop, survey), pause)}


def _pause(tree: ast.Module, steps: int) -> ast.stmt:
    seconds = float(f"{MEASURABLE_SECONDS / max(PLENTY_OF_PASSES / 2, steps):.1g}")
    is_taken = "time" in local_names(tree) and "import time\n" not in ast.unparse(tree)
    return marked(statement(f"{'sleep' if is_taken else 'time.sleep'}({seconds})"), "pause")


def repeated(tree: ast.Module, body: ast.stmt) -> ast.stmt:
    """A plain loop, to take the place of a library's."""
    passes = 2 * PLENTY_OF_PASSES
    return ast.For(_counter(tree), expression(f"range({passes})"), [body, _pause(tree, passes)], [], lineno=0)


def more_steps(tree: ast.Module, factor: float) -> Edit:
    """For a leak that has become too small. The sleep is shared among the steps, so they take no longer."""
    for loop in (each for each in statements(tree) if isinstance(each, ast.For) and _is_range(each)):
        pauses = [each for each in loop.body if mark_of(each) == "pause"]
        match loop.iter, pauses:
            case ast.Call(args=[*_, ast.Constant(int(length))]), [ast.Expr(ast.Call(args=[seconds]))]:
                if (passes := 100 * math.ceil(length * factor / 100)) <= MOST_STEPS:
                    shorter = ast.Constant(float(f"{ast.literal_eval(seconds) * length / passes:.1g}"))
                    return {id_of(loop): partial(_limited, _counter(tree), passes), id_of(seconds): becomes(shorter)}
    return {}


def _has_counter(items: ast.expr) -> bool:
    if isinstance(items, ast.Call) and items.args and last_name(items) == "tqdm":
        return _has_counter(items.args[0])
    return isinstance(items, ast.Call) and last_name(items) in ("range", "trange", "enumerate", "count")


def _with_pause(counter: ast.Name, length: int, pause: ast.stmt, loop: Loop) -> ast.stmt:
    loop = changed(loop, body=[*loop.body, pause])
    if isinstance(loop, ast.While):
        return _limited(counter, length, loop)
    if isinstance(loop, ast.AsyncFor) or _has_counter(loop.iter):
        return loop
    target = ast.Tuple([counter, loop.target], ast.Store())
    return changed(loop, target=target, iter=ast.Call(expression("enumerate"), [loop.iter], []))


def _over_range(counter: ast.Name, passes: int, item: ast.expr | None, loop: ast.For) -> ast.stmt:
    """The loop counts, and makes up its items. Without an `item`, its own variable is the counter."""
    target = loop.target
    first: list[ast.stmt] = []
    if item is not None:
        if last_name(loop.iter) == "enumerate" and isinstance(target, ast.Tuple) and isinstance(item, ast.Tuple):
            first = [assignment(target.elts[1], item.elts[1])]
            target = target.elts[0]
        else:
            target, first = counter, [assignment(target, item)]
    return changed(loop, target=target, iter=expression(f"range({passes})"), body=[*first, *loop.body])


def _counting(tree: ast.Module, loop: ast.For, passes: int, stand_ins: StandIns) -> Iterator[Edit]:
    if stand_ins.kind_of(loop.target) == ("plain", "int"):
        yield {id_of(loop): partial(_over_range, _counter(tree), passes, None)}
    if not _is_range(loop) and (item := stand_ins.like(loop.target) or _if_unused(tree, loop)):
        yield {id_of(loop): partial(_over_range, _counter(tree), passes, item)}


def _if_unused(tree: ast.Module, loop: ast.For) -> ast.expr | None:
    """Items that nothing reads need no stand-in."""
    target = loop.target
    unread = target.elts[1] if last_name(loop.iter) == "enumerate" and isinstance(target, ast.Tuple) else target
    if any(names_in(unread) & names_in(each) for each in loop.body):
        return None
    nothing = {id_of(each): becomes(ast.Constant(None)) for each in ast.walk(target) if isinstance(each, ast.Name)}
    return expression(ast.unparse(edited(target, nothing)))


def _once(item: ast.expr, loop: Loop) -> list[ast.stmt]:
    return [assignment(loop.target, item), *loop.body] if isinstance(loop, ast.For) else loop.body


def _run_once(loop: Loop, stand_ins: StandIns) -> Edit:
    """The body in place of the loop."""
    if not isinstance(loop, ast.For):
        return {id_of(loop): partial(_once, ast.Constant(None))}
    is_number = stand_ins.kind_of(loop.target) == ("plain", "int")
    item = ast.Constant(0) if is_number else stand_ins.like(loop.target)
    first = ast.Call(expression("next"), [ast.Call(expression("iter"), [loop.iter], [])], [])
    return {id_of(loop): partial(_once, item or first)}


def loop_edits(tree: ast.Module, survey: Survey, stand_ins: StandIns) -> Iterator[tuple[str, int, Edit]]:
    """Each with its kind and its loop's id."""
    running = survey.loops(tree)
    for outer, inner in pairwise(running):
        if isinstance(inner, ast.For):
            for index, edit in enumerate(_counting(tree, inner, survey.passes(inner), stand_ins)):
                yield f"join {index}", id_of(outer), {**edit, **_run_once(outer, stand_ins)}
    for loop in (each for each in statements(tree) if isinstance(each, ast.For | ast.While)):
        if survey.passes(loop) and (len(running) > 1 or loop not in running):
            yield "once", id_of(loop), _run_once(loop, stand_ins)
        if isinstance(loop, ast.For) and survey.passes(loop):
            for index, edit in enumerate(_counting(tree, loop, _length(loop, survey), stand_ins)):
                yield f"count {index}", id_of(loop), edit
