"""Tell how much of each stack's memory one piece of work allocated, and how much a loop kept from pass to pass.

The source says which loops are around a stack's lines. The probe says since when those have been in their last pass.
"""

import ast
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from leakrepro.collect.recorder.stacks import Key, Sum, Sums
from leakrepro.collect.streams import Passes
from leakrepro.probe.frameworks import begins_one_piece
from leakrepro.record.allocations import Frame
from leakrepro.source.files import Sources
from leakrepro.source.syntax import own_expressions
from leakrepro.units import MIB

LEAST_BYTES = MIB  # A smaller stack is not worth parsing its libraries' files.
# The probe reads the stack at least four times a second. If it was silent for this long, one call kept the GIL.
SILENT_SECONDS = 1.0
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_MAIN_THREAD = ("<module>", "_run_module_as_main")


class End(NamedTuple):
    """How the process's last moments were seen."""

    passes: Passes
    silent_seconds: float  # from the probe's last look at the stack to the end


def with_pieces(sums: Sums, times: Any, end: End, sources: Sources) -> Sums:
    """Return the stacks with `piece` filled in. `times` are those of their curves."""

    def gain_after(amount: Sum, since: float, until: float) -> float:
        """What the peak has over the most that was held between two times. A failed call frees its memory."""
        first, last = times.searchsorted([since, until], side="right")  # A cell has its fewest bytes, so take the next.
        return max(0.0, amount.peak - float(amount.curves[0][first : last + 1].max())) if last < len(times) else 0.0

    pieces: dict[Key, float] = {}
    unconfirmed: dict[Key, float] = {}
    in_one_block: dict[Key, float] = {}
    for key, amount in sums.items():
        if key.kind == "import" or amount.peak < LEAST_BYTES:
            continue
        frames = key.frames[::-1]
        outer, repeating = _outside_one_piece(frames), _repeating(frames, sources)
        is_buffer = amount.curves[1][-1] >= LEAST_BYTES and not repeating and _has_returned(outer, end.passes)
        if _helps_running_call(frames, end.passes):
            frames = tuple(call.frame for call in end.passes.calls)
            if _pass_began(frames, _repeating(frames, sources), end.passes, sources):
                pieces[key] = gain_after(amount, end.passes.calls[-1].since, end.passes.calls[-1].since)
            continue
        if key.kind == "pool" or is_buffer:  # Its frames show who reserved it. What fills it is whatever is running.
            frames = tuple(call.frame for call in end.passes.calls)
            repeating = _repeating(frames, sources)
        elif frames and not repeating:
            pieces[key] = amount.peak
            continue
        else:
            in_one_block[key] = _written_to_last_block(amount)
        if since := _pass_began(frames, repeating, end.passes, sources):
            unconfirmed[key] = gain_after(amount, since, max(since, end.passes.confirmed))
            pieces[key] = max(0.0, gain_after(amount, since, since) - unconfirmed[key])
    # A pass that took most of its memory while it was watched did not turn into many passes at the last moment.
    is_one_pass = sum(pieces[key] for key in unconfirmed) >= sum(unconfirmed.values())
    if is_one_pass or end.silent_seconds >= SILENT_SECONDS:
        for key, size in unconfirmed.items():
            pieces[key] += size
    return {
        key: replace(amount, piece=max(pieces.get(key, 0.0), in_one_block.get(key, 0.0)))
        for key, amount in sums.items()
    }


def with_freed_pieces(sums: Sums, times: Any, at_peak: Passes, sources: Sources) -> Sums:
    """The same for a run that came to its end. What is still allocated then may have leaked in a native loop."""
    freed = {key: amount for key, amount in sums.items() if amount.peak - amount.latest > amount.latest}
    return {**sums, **with_pieces(freed, times, End(at_peak, 0.0), sources)}


def _written_to_last_block(amount: Sum) -> float:
    """The bytes written so far to a block that was still being filled at the end."""
    most = 0.0
    for untouched in amount.curves[1][::-1]:
        if untouched <= 0:
            break
        most = max(most, float(untouched))
    return max(0.0, most - float(amount.curves[1][-1]))


def _helps_running_call(frames: Sequence[Frame], passes: Passes) -> bool:
    """Whether it is a library's own thread, which runs the same file as the one piece of work that was going on."""
    if not passes.calls or any(frame.owner == "user" for frame in frames):
        return False
    running = passes.calls[-1].frame
    return begins_one_piece(running.file, running.function) and any(frame.file == running.file for frame in frames)


def _has_returned(frames: Sequence[Frame], passes: Passes) -> bool:
    """Whether the program was seen to have left one of these lines of the user's."""
    running = {call.frame.site for call in passes.calls}
    return bool(running) and any(frame.owner == "user" and frame.site not in running for frame in frames)


def _repeating(frames: Sequence[Frame], sources: Sources) -> list[int]:
    """The indexes of the frames that may have been at their line in more than one piece of work."""
    outer = _outside_one_piece(frames)
    return [index for index in range(len(outer)) if _may_repeat(outer, index, sources)]


def _outside_one_piece(frames: Sequence[Frame]) -> Sequence[Frame]:
    """The frames, outermost first, without those whose loops all belong to one piece of work.

    Those are a pass through a model, an update, the reading of a file, and a constructor that constructs its parts.
    """
    constructors = [index for index, frame in enumerate(frames) if frame.function == "__init__"]
    for index, frame in enumerate(frames):
        builds_a_model = index in constructors[:-1] and frames[constructors[-1]].owner == "framework"
        if builds_a_model or begins_one_piece(frame.file, frame.function):
            return frames[:index]
    return frames


def _may_repeat(frames: Sequence[Frame], index: int, sources: Sources) -> bool:
    frame = frames[index]
    if index == 0 and frame.function not in _MAIN_THREAD:  # Any number of threads may have run this.
        return True
    if frame.function == "..." or frame.function.endswith(("comp>", "<genexpr>")):
        return True
    if frame.owner == "user" and index > 0:
        caller = frames[index - 1]
        if f"{frame.function}(" not in sources(caller.file).text(caller.line):  # Native code may call it back.
            return True
    source = sources(frame.file)
    if frame.owner == "user" and (not source.lines or _repeats_unseen(frames, index, sources)):
        return True
    nodes = (node for statement in source.index.statements_at(frame.line) for node in own_expressions(statement))
    around = (node for node in nodes if isinstance(node, _COMPREHENSIONS))
    is_in_comprehension = any(node.lineno <= frame.line <= (node.end_lineno or 0) for node in around)
    return is_in_comprehension or source.index.loop_at(frame.line) is not None


def _repeats_unseen(frames: Sequence[Frame], index: int, sources: Sources) -> bool:
    """Whether the frame repeats its work with no loop in Python: by recursion, or through `map`."""
    frame = frames[index]
    if any((other.file, other.function) == (frame.file, frame.function) for other in frames[:index]):
        return True
    statements = sources(frame.file).index.statements_at(frame.line)
    calls = (node for statement in statements for node in own_expressions(statement) if isinstance(node, ast.Call))
    return any(ast.unparse(call.func) in ("map", "starmap", "itertools.starmap") for call in calls)


def _pass_began(frames: Sequence[Frame], repeating: list[int], passes: Passes, sources: Sources) -> float | None:
    """The time since which none of the stack's loops has gone round. None if they were not seen to be running."""
    outer, running = _outside_one_piece(frames), []
    runs_model = len(outer) < len(frames)
    for frame, call in zip(outer, passes.calls, strict=False):
        if (frame.file, frame.function) != (call.frame.file, call.frame.function):
            break
        running.append(call)
        if frame.line != call.frame.line:
            break
    if not running or max(repeating, default=0) >= len(running):
        return None
    for index in repeating:
        frame, source = frames[index], sources(frames[index].file).index
        if frame.owner == "user" and _repeats_unseen(outer, index, sources):
            return None
        if source.loop_at(frame.line) is not source.loop_at(running[index].frame.line):
            return None
        statement = source.statement_at(frame.line)
        for loop in source.loops_around(statement) if statement else []:
            # A trainer's passes differ in the batch that they hand on, whatever its loops look like.
            if _passes_look_alike(loop, source.statements) and not (runs_model and frame.owner != "user"):
                return None
    return running[-1].since


def _passes_look_alike(loop: ast.stmt, statements: Sequence[ast.stmt]) -> bool:
    """Whether the loop can go round with no change to a variable, so that the probe would not notice."""
    if not isinstance(loop, ast.For):
        return True
    values = [loop.iter]
    if isinstance(loop.iter, ast.Name):
        assignments = (statement for statement in statements if isinstance(statement, ast.Assign))
        values = [found.value for found in assignments if ast.unparse(found.targets[0]) == loop.iter.id]
    return any(map(_repeats_an_item, values))


def _repeats_an_item(value: ast.expr) -> bool:
    if isinstance(value, ast.Call):
        return ast.unparse(value.func).endswith(("repeat", "cycle"))
    return isinstance(value, ast.BinOp) and isinstance(value.op, ast.Mult)
