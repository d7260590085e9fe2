"""Find what repeats a line, also through the user's function calls, and add code where one pass of it ends."""

import functools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import libcst as cst

from leakrepro.experiments.fix.case import Case
from leakrepro.experiments.fix.editing import Source
from leakrepro.experiments.fix.sites.draft import Draft
from leakrepro.experiments.fix.sites.spelling import binds, dotted, last_name, reads, receiver

Scope = cst.For | cst.While | cst.FunctionDef
SCOPES = (cst.For, cst.While, cst.FunctionDef)
# Code inside these runs later, or many times, within one statement.
INLINE = (cst.Lambda, cst.ListComp, cst.SetComp, cst.DictComp, cst.GeneratorExp)
# Something that is done now and then must be done this often in a run, for its memory to be seen as level.
_TIMES_IN_A_RUN = 25


class Spot(NamedTuple):
    source: Source
    node: cst.CSTNode

    @property
    def statement(self) -> cst.CSTNode:
        """The statement that has the node, as a line of a block."""
        outwards = (self.node, *self.source.around(self.node, cst.CSTNode))
        return next(node for node in outwards if isinstance(self.source.parent(node), cst.IndentedBlock | cst.Module))

    @property
    def function(self) -> cst.FunctionDef | None:
        return next(self.source.around(self.node, cst.FunctionDef), None)


class Pass(NamedTuple):
    """One pass of a loop, or one call of a function that is called again and again."""

    source: Source
    scope: Scope
    statement: cst.CSTNode  # the statement of its body that has the line, or that leads to it

    @property
    def body(self) -> list[cst.CSTNode]:
        return siblings(self.source, self.statement)

    @property
    def is_loop(self) -> bool:
        return not isinstance(self.scope, cst.FunctionDef)

    @property
    def label(self) -> str:
        if isinstance(self.scope, cst.FunctionDef):
            return f"{self.scope.name.value}()"
        return f"the loop at {self.source.place(self.scope)}"


def suspects(case: Case) -> list[Spot]:
    """The statements that the diagnosis blames, the likeliest first."""
    found = case.diagnosis
    sites = [(found.file, found.line), (found.allocated_file, found.allocated_line)]
    return list(dict.fromkeys(Spot(*at) for site in sites if (at := case.statement_at(*site))))


def suspect_calls(case: Case) -> list[tuple[Source, cst.Call]]:
    return [(spot.source, call) for spot in suspects(case) for call in own_calls(spot)]


def own_calls(spot: Spot) -> list[cst.Call]:
    """The calls that a statement makes itself, without those of the statements in its body."""
    return [call for call in spot.source.find(cst.Call, spot.node) if Spot(spot.source, call).statement is spot.node]


def all_calls(case: Case) -> Iterator[tuple[Source, cst.Call]]:
    return ((source, call) for source in case.sources.values() for call in _calls_in(source))


@functools.lru_cache(maxsize=256)
def _calls_in(source: Source) -> list[cst.Call]:
    return list(source.find(cst.Call))


def siblings(source: Source, statement: cst.CSTNode) -> list[cst.CSTNode]:
    block = source.parent(statement)
    return list(block.body) if isinstance(block, cst.IndentedBlock | cst.Module) else []


def is_inside(source: Source, node: cst.CSTNode, outer: cst.CSTNode) -> bool:
    return node is outer or outer in source.around(node, cst.CSTNode)


def class_of(source: Source, function: cst.FunctionDef) -> cst.ClassDef | None:
    outer = next(source.around(function, (cst.ClassDef, cst.FunctionDef)), None)
    return outer if isinstance(outer, cst.ClassDef) else None


def callers(case: Case, source: Source, function: cst.FunctionDef) -> list[tuple[Source, cst.Call]]:
    """The calls of a function, which are matched by name."""
    name, owner = function.name.value, class_of(source, function)
    if owner and name == "__init__":
        name, owner = owner.name.value, None
    if owner and name in ("__call__", "forward", "call"):
        instances = {last_name(line.targets[0].target) for line in _constructions(case, owner)} - {""}
        return [(other, call) for other, call in all_calls(case) if last_name(call.func) in instances]
    found = []
    for other, call in all_calls(case):
        if last_name(call.func) != name or is_inside(other, call, function):
            continue
        if owner:
            is_same = isinstance(call.func, cst.Attribute)
        else:
            is_same = dotted(call.func) == name or last_name(getattr(call.func, "value", None)) == source.path.stem
        if is_same:
            found.append((other, call))
    return found


def _constructions(case: Case, made: cst.ClassDef) -> Iterator[cst.Assign]:
    for source in case.sources.values():
        for line in source.find(cst.Assign):
            first = line.value
            while isinstance(first, cst.Call) and last_name(first.func) != made.name.value:
                first = receiver(first) or first.func
            if isinstance(first, cst.Call):
                yield line


def passes(case: Case, spot: Spot, entered: Sequence[cst.CSTNode] = ()) -> list[Pass]:
    """What repeats the spot, the innermost first."""
    source, found = spot.source, []
    inner = [spot.node, *source.around(spot.node, cst.CSTNode)]
    for statement, block, scope in zip(inner, inner[1:], inner[2:], strict=False):
        if not isinstance(scope, SCOPES) or block is not scope.body or not isinstance(block, cst.IndentedBlock):
            continue
        if not isinstance(scope, cst.FunctionDef):
            found.append(Pass(source, scope, statement))
            continue
        if scope in entered:
            break
        calls = callers(case, source, scope)
        outer = [one for call in calls for one in passes(case, Spot(*call), (*entered, scope))]
        is_inline = any(next(other.around(call, INLINE), None) for other, call in calls)
        if outer or is_inline or (not calls and _is_callback(case, source, scope)):
            found += [Pass(source, scope, statement), *outer]
        break
    return list(dict.fromkeys(found))


def _is_callback(case: Case, source: Source, function: cst.FunctionDef) -> bool:
    if function.decorators or class_of(source, function):
        return True
    given = (one.value for _, call in all_calls(case) for one in call.args)
    return any(last_name(value) == function.name.value for value in given)


def repeating(case: Case) -> Pass | None:
    """The loop that repeats the blamed line: the one whose passes were counted as steps, or else the innermost.

    Where a library runs the loop, it is the function that the library calls.
    """
    for spot in suspects(case):
        found = passes(case, spot)
        if isinstance(spot.node, cst.For | cst.While) and isinstance(spot.node.body, cst.IndentedBlock):
            found.append(Pass(spot.source, spot.node, spot.node.body.body[0]))
        loops = [one for one in found if one.is_loop]
        counted = [one for one in loops if (case.record.step_site or "").endswith(one.source.place(one.scope))]
        if found:
            return next(iter(counted or loops), found[-1])
    return None


def finish(draft: Draft, source: Source, statements: Sequence[cst.CSTNode], lines: Sequence[str]) -> None:
    """Run the lines after those neighbouring statements. The first has begun what the lines end."""
    rest = list(statements[1:])
    last = statements[-1]
    if _only_leaves(source, last, lines) and not any(_may_leave(source, statement) for statement in rest[:-1]):
        draft.before(source, last, *lines)
    elif leaving := [statement for statement in rest or statements if _may_leave(source, statement)]:
        indented = "".join(f"    {part}\n" for line in lines for part in line.splitlines())
        draft.wrap(source, [leaving[0], last], f"try:\n    pass\nfinally:\n{indented}")
    else:
        draft.after(source, last, *lines)


def _only_leaves(source: Source, statement: cst.CSTNode, lines: Sequence[str]) -> bool:
    """Whether the statement leaves its block, and computes nothing that the lines could affect."""
    small = statement.body[0] if isinstance(statement, cst.SimpleStatementLine) else None
    if not isinstance(small, cst.Return | cst.Continue | cst.Break):
        return False
    named = set(re.findall(r"\w+", " ".join(lines)))
    parts = source.find((cst.Attribute, cst.Subscript), small)
    return not any(source.find((cst.Call, cst.Await), small)) and not any(named & reads(source, part) for part in parts)


def _may_leave(source: Source, statement: cst.CSTNode) -> bool:
    """Whether the statement may end the pass early. A `break` or `raise` does so only once, and leaks nothing."""
    for jump in source.find((cst.Return, cst.Continue), statement):
        ended = next(source.around(jump, cst.FunctionDef if isinstance(jump, cst.Return) else SCOPES), None)
        if ended and not is_inside(source, ended, statement):
            return True
    return False


def period(case: Case) -> int:
    """A round number of passes, after which to repeat something that is too slow for every pass."""
    most = max(case.record.samples.step, default=0) // _TIMES_IN_A_RUN
    return max(size for size in (1, 2, 5, 10, 20, 50, 100, 200, 500, 1000) if size <= max(most, 1))


def now_and_then(draft: Draft, at: Pass, lines: Sequence[str], every: int) -> str:
    """Run the lines at the end of every so many passes. Returns how often that is, in words."""
    counter = _counter(draft, at) if every > 1 else None
    if counter:
        lines = [f"if {counter} % {every} == 0:\n" + "".join(f"    {line}\n" for line in lines)]
    finish(draft, at.source, at.body[at.body.index(at.statement) :], lines)
    return f"once in {every} passes of {at.label}" if counter else f"at the end of {at.label}"


def _counter(draft: Draft, at: Pass) -> str | None:
    """The variable that counts the passes. A `for` loop is given one if it has none."""
    source, loop = at.source, at.scope
    if not isinstance(loop, cst.For) or loop.asynchronous:
        sums = (line for line in source.find(cst.AugAssign, loop) if Spot(source, line).statement in at.body)
        counts = (line for line in sums if isinstance(line.operator, cst.AddAssign) and source.code(line.value) == "1")
        return next((dotted(line.target) for line in counts), None)
    counted, name = loop.iter, ""
    if isinstance(counted, cst.Call) and dotted(counted.func) == "range" and len(counted.args) < 3:
        name = dotted(loop.target)
    elif isinstance(counted, cst.Call) and dotted(counted.func) == "enumerate" and isinstance(loop.target, cst.Tuple):
        name = dotted(loop.target.elements[0].value)
    if name and not any(name in binds(source, line) for line in loop.body.body) and name != "_":
        return name
    counter = draft.new_name(source, "count")
    target = source.code(loop.target)
    if name == target == "_" and "_" not in reads(source, loop):
        draft.replace(source, loop.target, counter)
    else:
        is_bare = isinstance(loop.target, cst.Tuple) and not loop.target.lpar
        draft.replace(source, loop.target, f"{counter}, ({target})" if is_bare else f"{counter}, {target}")
        items = cst.Arg(counted.with_changes(lpar=[cst.LeftParen()], rpar=[cst.RightParen()]))
        argument = items if isinstance(counted, cst.Tuple) else cst.Arg(counted)
        draft.update(source, counted, lambda _: cst.Call(cst.Name("enumerate"), [argument]))
    return counter
