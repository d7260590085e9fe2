"""Edits to the loops that run the leak: fewer steps, one loop in place of two, and a pace that can be measured."""

import ast
import math
import operator
import re
from collections.abc import Iterator
from functools import partial
from itertools import accumulate, pairwise

from leakrepro.experiments.minimize.edits.stand_ins import StandIns
from leakrepro.experiments.minimize.trees.editing import (
    Change,
    Edit,
    assignment,
    becomes,
    changed,
    edited,
    has_mark,
    id_of,
    mark_of,
    marked,
    parse_expression,
    parse_statement,
    remove,
)
from leakrepro.experiments.minimize.trees.tidy import NEW_NUMBER
from leakrepro.experiments.minimize.trials.survey import Survey
from leakrepro.source.scopes import local_names, names_in
from leakrepro.source.syntax import Loop, all_statements, called_name

MEASURABLE_SECONDS = 1.2  # --explain needs about half of this to name a holder.
PLENTY_OF_PASSES = 40  # A loop with this many passes can serve as the steps.
MOST_STEPS = 2000
_WORTH_CUTTING = 0.8  # A larger share of the steps saves too little time.
_STEP_COUNT = re.compile(r"epochs|steps|iter|episodes|trials", re.IGNORECASE)
_RUN_LENGTH = re.compile(f"{_STEP_COUNT.pattern}|total", re.IGNORECASE)
_VARIABLES = (ast.Name, ast.Attribute, ast.Subscript)


def _counter(tree: ast.Module) -> ast.Name:
    """A loop variable whose name the script does not use."""
    taken = names_in(tree)
    return ast.Name(next(name for name in ("step", "i", "n", "count", "pass_number") if name not in taken), ast.Store())


def _is_range(loop: Loop) -> bool:
    return isinstance(loop, ast.For) and isinstance(loop.iter, ast.Call) and called_name(loop.iter) == "range"


def _known_length(loop: Loop, survey: Survey) -> int | None:
    samples = survey.samples.get(id_of(loop.iter), []) if isinstance(loop, ast.For) else []
    if not samples:
        return None
    return samples[0].length or len(samples[0].items) or None


def _length(loop: Loop, survey: Survey) -> int:
    """The passes in one run of the loop. If the survey was cut short, there may be more."""
    return _known_length(loop, survey) or math.ceil(survey.passes(loop) / max(1, survey.runs(loop)))


def planned_passes(running: list[Loop], survey: Survey) -> int:
    """The total passes of the outermost loop that has plenty of them, or else of the innermost loop."""
    total = 1
    for loop in running:
        if total < PLENTY_OF_PASSES:
            total *= _length(loop, survey)
    return total


def _limited(counter: ast.Name, passes: int, loop: Loop) -> ast.stmt:
    """The loop, rewritten to make that many passes."""
    if isinstance(loop, ast.While):
        counted = ast.For(counter, parse_expression(f"range({passes})"), loop.body, loop.orelse, lineno=0)
        return changed(counted, node_id=id_of(loop), mark=mark_of(loop))
    if not (_is_range(loop) and isinstance(loop.iter, ast.Call)):
        return changed(loop, iter=_first(passes, loop.iter))
    match loop.iter.args:
        case [_]:
            return changed(loop, iter=parse_expression(f"range({passes})"))
        case [ast.Constant(value=int(start)), _]:
            return changed(loop, iter=parse_expression(f"range({start}, {start + passes})"))
    return changed(loop, iter=ast.Subscript(loop.iter, ast.Slice(None, ast.Constant(passes)), ast.Load()))


def _first(count: int, items: ast.expr) -> ast.expr:
    """Wrap the items in islice(). enumerate() stays outermost, where the probe looks for a loop's counter."""
    if isinstance(items, ast.Call) and items.args and called_name(items) == "enumerate":
        return changed(items, args=[_first(count, items.args[0]), *items.args[1:]])
    if isinstance(items, ast.Call) and len(items.args) == 2 and called_name(items) == "islice":
        items = items.args[0]
    return ast.Call(parse_expression("islice"), [items, ast.Constant(count)], [])


def _lengths(running: list[Loop], survey: Survey, steps: int) -> list[int]:
    """The length of each loop. A survey that was cut short has not seen one loop end, so `steps` gives its length."""
    lengths = [_length(loop, survey) for loop in running]
    unfinished = [index for index, loop in enumerate(running) if survey.runs(loop) == 1 and not survey.is_whole]
    if unfinished and _known_length(running[index := unfinished[-1]], survey) is None:
        others = math.prod(lengths[:index] + lengths[index + 1 :])
        lengths[index] = max(lengths[index], steps // max(1, others))
    return lengths


def fewer_steps(tree: ast.Module, survey: Survey, share: float, steps: int) -> Edit:
    """Keep about that share of the steps. Outer loops are cut first, and then a library's, such as fit(epochs=10)."""
    edit: dict[int, Change] = {}
    running = survey.loops(tree)
    for loop, length in zip(running, _lengths(running, survey, steps), strict=True):
        passes = _round_up(length * share)
        if share < _WORTH_CUTTING and (passes < length or isinstance(loop, ast.While)):
            edit[id_of(loop)] = partial(_limited, _counter(tree), passes)
            share *= length / passes
    for node in ast.walk(tree):
        if isinstance(node, ast.keyword) and _STEP_COUNT.search(node.arg or "") and share < _WORTH_CUTTING:
            values = [getattr(node.value, "value", None)]
            values += [sample.value for sample in survey.samples.get(id_of(node.value), [])]
            count = next((value for value in values if type(value) is int), 0)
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
    long_loops = [loop for loop in loops if survey.passes(loop) >= PLENTY_OF_PASSES]
    loop = long_loops[0] if long_loops else max(loops, key=survey.passes)
    pause = _pause(tree, steps or survey.passes(loop))
    edit: dict[int, Change] = {id_of(node): remove for node in all_statements(tree) if mark_of(node) == "pause"}
    return edit | {id_of(loop): partial(_with_pause, _counter(tree), steps or _length(loop, survey), pause)}


def _pause(tree: ast.Module, steps: int) -> ast.stmt:
    """A sleep that makes that many steps last long enough to be measured."""
    seconds = float(f"{MEASURABLE_SECONDS / max(PLENTY_OF_PASSES / 2, steps):.1g}")
    is_taken = "time" in local_names(tree) and "import time\n" not in ast.unparse(tree)
    return marked(parse_statement(f"{'sleep' if is_taken else 'time.sleep'}({seconds})"), "pause")


def repeated(tree: ast.Module, body: ast.stmt, passes: int = 2 * PLENTY_OF_PASSES) -> ast.stmt:
    """A plain loop, to take the place of a library's."""
    return ast.For(_counter(tree), parse_expression(f"range({passes})"), [body, _pause(tree, passes)], [], lineno=0)


def more_steps(tree: ast.Module, factor: float) -> Edit:
    """Lengthen the paced loop, for a leak that has become too small. The sleep shrinks, so the run takes no longer."""
    for loop in all_statements(tree):
        if not isinstance(loop, ast.For) or not _is_range(loop):
            continue
        pauses = [statement for statement in loop.body if mark_of(statement) == "pause"]
        match loop.iter, pauses:
            case ast.Call(args=[*_, ast.Constant(int(length))]), [ast.Expr(ast.Call(args=[seconds]))]:
                if (passes := 100 * math.ceil(length * factor / 100)) <= MOST_STEPS:
                    shorter = ast.Constant(float(f"{ast.literal_eval(seconds) * length / passes:.1g}"))
                    return {id_of(loop): partial(_limited, _counter(tree), passes), id_of(seconds): becomes(shorter)}
    return {}


def run_lengths(tree: ast.Module, survey: Survey) -> set[int]:
    """The ids of the variables that hold the number of steps. A cache's size may be equal, so the name counts too."""
    running = survey.loops(tree)
    lengths = [_length(loop, survey) for loop in running]
    planned = {*lengths, *accumulate(lengths, operator.mul)}
    counts = (count for loop in running if isinstance(loop, ast.For) for count in _counts_in(loop.iter))
    names = {ast.unparse(node) for count in counts for node in ast.walk(count) if isinstance(node, _VARIABLES)}
    found = set()
    for node in ast.walk(tree):
        if isinstance(node, _VARIABLES) and id_of(node) in survey.constants:
            name, samples = ast.unparse(node), survey.samples.get(id_of(node), [])
            is_equal = any(type(sample.value) is int and sample.value in planned for sample in samples[:1])
            if is_equal and (name in names or _RUN_LENGTH.search(name)):
                found.add(id_of(node))
    return found


def lengthened(tree: ast.Module, surveys: list[Survey], factor: int) -> Edit:
    """Make the outermost loop that has a count that many times as long, or else a library's. Empty if there is none.

    A schedule is stretched with it. Past its end it would repeat its values, and a leak that they feed would level off.
    """
    running = {id_of(loop) for survey in surveys for loop in survey.loops(tree)}
    loops = (node for node in all_statements(tree) if isinstance(node, ast.For))
    groups = [_counts_in(loop.iter) for loop in loops if id_of(loop) in running or has_mark(loop, "pause")]
    groups += [[node.value] for node in ast.walk(tree) if isinstance(node, ast.keyword) and _is_step_count(node)]
    # A loop of one pass comes last, since edits may have relied on that.
    counts = min(filter(None, groups), key=lambda group: ast.unparse(group[0]) == "1", default=[])
    if not counts:
        return {}
    in_counts = {id_of(node) for count in counts for node in ast.walk(count)}
    others = [node for node in ast.walk(tree) if mark_of(node) == "run-length" and id_of(node) not in in_counts]
    edit: dict[int, Change] = dict.fromkeys(
        map(id_of, [*counts, *others]), lambda n: ast.BinOp(n, ast.Mult(), ast.Constant(factor))
    )
    for pause in (statement for statement in all_statements(tree) if mark_of(statement) == "pause"):
        match pause:
            case ast.Expr(ast.Call(args=[ast.Constant(float(seconds)) as given])):
                edit[id_of(given)] = becomes(ast.Constant(2 * seconds / factor))
    return edit


def _counts_in(items: ast.expr) -> list[ast.expr]:
    """Every number that can end a loop over the items, such as both of those in `islice(range(100), 80)`."""
    calls = (node for node in ast.walk(items) if isinstance(node, ast.Call) and node.args)
    return [call.args[:2][-1] for call in calls if called_name(call) in ("range", "trange", "islice")]


def _is_step_count(keyword: ast.keyword) -> bool:
    return bool(_STEP_COUNT.search(keyword.arg or "")) and type(getattr(keyword.value, "value", None)) is int


def _has_counter(items: ast.expr) -> bool:
    if isinstance(items, ast.Call) and items.args and called_name(items) == "tqdm":
        return _has_counter(items.args[0])
    return isinstance(items, ast.Call) and called_name(items) in ("range", "trange", "enumerate", "count")


def _with_pause(counter: ast.Name, length: int, pause: ast.stmt, loop: Loop) -> ast.stmt:
    loop = changed(loop, body=[*loop.body, pause])
    if isinstance(loop, ast.While):
        return _limited(counter, length, loop)
    if isinstance(loop, ast.AsyncFor) or _has_counter(loop.iter):
        return loop
    target = ast.Tuple([counter, loop.target], ast.Store())
    return changed(loop, target=target, iter=ast.Call(parse_expression("enumerate"), [loop.iter], []))


def _over_range(counter: ast.Name, passes: int, item: ast.expr | None, loop: ast.For) -> ast.stmt:
    """Loop over a range, and assign `item` at the top of each pass. With no item, the loop's own variable counts."""
    target = loop.target
    first: list[ast.stmt] = []
    if item is not None:
        if called_name(loop.iter) == "enumerate" and isinstance(target, ast.Tuple) and isinstance(item, ast.Tuple):
            first = [assignment(target.elts[1], item.elts[1])]
            target = target.elts[0]
        else:
            target, first = counter, [assignment(target, item)]
    return changed(loop, target=target, iter=parse_expression(f"range({passes})"), body=[*first, *loop.body])


def _counting(tree: ast.Module, loop: ast.For, passes: int, stand_ins: StandIns) -> Iterator[Edit]:
    """The ways to make the loop go over a range."""
    if stand_ins.kind_of(loop.target) == ("plain", "int"):
        yield {id_of(loop): partial(_over_range, _counter(tree), passes, None)}
    if not _is_range(loop) and (item := stand_ins.like(loop.target) or _if_unused(tree, loop)):
        yield {id_of(loop): partial(_over_range, _counter(tree), passes, item)}


def _if_unused(tree: ast.Module, loop: ast.For) -> ast.expr | None:
    """A None for each of the loop's variables, if its body does not read them. They then need no stand-in."""
    target = loop.target
    unread = target.elts[1] if called_name(loop.iter) == "enumerate" and isinstance(target, ast.Tuple) else target
    if any(names_in(unread) & names_in(statement) for statement in loop.body):
        return None
    nothing = {id_of(node): becomes(ast.Constant(None)) for node in ast.walk(target) if isinstance(node, ast.Name)}
    return parse_expression(ast.unparse(edited(target, nothing)))


def _once(item: ast.expr, loop: Loop) -> list[ast.stmt]:
    return [assignment(loop.target, item), *loop.body] if isinstance(loop, ast.For) else loop.body


def _run_once(loop: Loop, stand_ins: StandIns) -> Edit:
    """Put the body in place of the loop."""
    if not isinstance(loop, ast.For):
        return {id_of(loop): partial(_once, ast.Constant(None))}
    is_number = stand_ins.kind_of(loop.target) == ("plain", "int")
    item = ast.Constant(0) if is_number else stand_ins.like(loop.target)
    first = ast.Call(parse_expression("next"), [ast.Call(parse_expression("iter"), [loop.iter], [])], [])
    return {id_of(loop): partial(_once, item or first)}


def loop_edits(tree: ast.Module, survey: Survey, stand_ins: StandIns) -> Iterator[tuple[str, int, Edit]]:
    """Join nested loops, run a loop once, or make it count. Each edit comes with its kind and its loop's id."""
    running = survey.loops(tree)
    for outer, inner in pairwise(running):
        if isinstance(inner, ast.For):
            for index, edit in enumerate(_counting(tree, inner, survey.passes(inner), stand_ins)):
                yield f"join {index}", id_of(outer), {**edit, **_run_once(outer, stand_ins)}
    for loop in all_statements(tree):
        if not isinstance(loop, ast.For | ast.While) or not survey.passes(loop):
            continue
        if len(running) > 1 or loop not in running:
            yield "once", id_of(loop), _run_once(loop, stand_ins)
        if isinstance(loop, ast.For):
            calls = (node for node in ast.walk(loop) if called_name(node) == "next" and ast.unparse(node) == NEW_NUMBER)
            counters = {id_of(call): name for call in calls if (name := stand_ins.counter_at(call)) != NEW_NUMBER}
            if counters:
                yield "counter", id_of(loop), {call: becomes(parse_expression(name)) for call, name in counters.items()}
            for index, edit in enumerate(_counting(tree, loop, _length(loop, survey), stand_ins)):
                yield f"count {index}", id_of(loop), edit
