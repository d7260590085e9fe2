"""Find the places in the user's code that a trial marks: the loops that take the steps, and the reads of a holder."""

import ast
import difflib
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from leakrepro.record.model import Record
from leakrepro.source.containers import ADDING, Effect, methods_that
from leakrepro.source.syntax import (
    DEFINITIONS,
    FUNCTIONS,
    all_statements,
    arguments_in,
    called_name,
    last_name,
    line_range,
    own_nodes,
    targets_of,
)

Place = tuple[Path, int]
Trees = Mapping[Path, ast.Module]

_STEP_CALLS = {"step", "fit", "train_on_batch"}
_NOT_READING = ADDING | methods_that(Effect.EMPTIES)
_READING_LITTLE = {"len", "bool", "type", "id", "getsizeof"}


def step_loop(record: Record, trees: Trees) -> Place | None:
    """The user's loop whose passes were counted as steps, if no hook counted those."""
    file, _, line = (record.step_site or "").rpartition(":")
    loops = (
        (path, loop.lineno)
        for path, tree in trees.items()
        if record.step_source == "loop" and (str(path) == file or str(path).endswith(f"/{file}"))
        for loop in ast.walk(tree)
        if isinstance(loop, ast.For | ast.While) and str(loop.lineno) == line
    )
    return next(loops, None)


def loops_around_steps(record: Record, trees: Trees) -> set[Place]:
    """The loops that lead to a step or to the leak, also through calls of the user's functions."""
    frames = [frame for stack in record.allocations[:3] for frame in stack.frames if frame.owner == "user"]
    found = {(Path(frame.file), frame.line) for frame in frames} | _calls_of(_STEP_CALLS, trees)
    found |= {(Path(record.diagnosis.file or ""), record.diagnosis.line or 0), step_loop(record, trees) or (Path(), 0)}
    while True:
        around = [
            (path, node)
            for path, tree in trees.items()
            for node in all_statements(tree)
            if any(file == path and line in line_range(node) for file, line in found)
        ]
        callers = _calls_of({node.name for _, node in around if isinstance(node, FUNCTIONS)}, trees)
        if callers <= found:
            return {(path, node.lineno) for path, node in around if isinstance(node, ast.For | ast.While)}
        found |= callers


def _calls_of(names: set[str], trees: Trees) -> set[Place]:
    nodes = ((path, node) for path, tree in trees.items() for node in ast.walk(tree))
    return {(path, node.lineno) for path, node in nodes if isinstance(node, ast.Call) and called_name(node) in names}


def holder_names(record: Record) -> set[str]:
    """The variables and attributes by which the user's code could reach what each leak keeps."""
    paths = {diagnosis.holder for diagnosis in (record.diagnosis, *record.diagnosis.also) if diagnosis.holder}
    paths |= {
        account.holder for account in record.accounts if account.holder and account.kind in ("loaded", "collected")
    }
    snapshots = record.inspection.snapshots if record.inspection else []
    known = {holder.path: holder.names for snapshot in snapshots for holder in snapshot.holders}
    return {name for path in paths for name in known.get(path) or re.findall(r"[^\W\d]\w*", path)[-1:]}


def reads_of(names: Iterable[str], trees: Trees, whole: bool = False) -> set[Place]:
    """The statements that use one of the names, other than to add to it. With `whole`, not just a size or an entry.

    Aliases are followed only without `whole`, so each answer errs on the side of proving less.
    """
    wanted = set(names)
    while not whole and (
        aliases := {name for tree in trees.values() for name in _aliases(wanted, tree, trees)} - wanted
    ):
        wanted |= aliases
    return {
        (path, statement.lineno)
        for path, tree in trees.items()
        for statement in all_statements(tree)
        if any(last_name(node) in wanted for node in _read_in(statement, whole))
    }


def _aliases(names: set[str], tree: ast.Module, trees: Trees) -> Iterator[str]:
    """Other names for the same objects, or for something that holds them. A function that returns one counts too."""

    def holds(node: ast.AST | None) -> bool:
        if isinstance(node, ast.Call):
            builds = called_name(node)[:1].isupper() or called_name(node) in ("dict", "partial")
            return called_name(node) in names or (builds and any(map(holds, arguments_in(node))))
        parts = node.values if isinstance(node, ast.Dict) else getattr(node, "elts", [])
        return node is not None and (last_name(node) in names or any(map(holds, parts)))

    for node in ast.walk(tree):
        if isinstance(node, ast.Assign | ast.AnnAssign) and holds(node.value):
            targets = (target.value if isinstance(target, ast.Subscript) else target for target in targets_of(node))
            yield from filter(None, map(last_name, targets))
        elif isinstance(node, FUNCTIONS):
            if any(isinstance(inner, ast.Return) and holds(inner.value) for inner in ast.walk(node)):
                yield node.name
        elif isinstance(node, ast.Call) and any(map(holds, arguments_in(node))):
            yield from (keyword.arg for keyword in node.keywords if keyword.arg and holds(keyword.value))
            for parameters in _parameters_of(called_name(node), trees):
                yield from (name for name, value in zip(parameters, node.args, strict=False) if holds(value))


def _parameters_of(name: str, trees: Trees) -> Iterator[list[str]]:
    for definition in (node for tree in trees.values() for node in all_statements(tree)):
        if isinstance(definition, DEFINITIONS) and definition.name == name:
            methods = (node for node in definition.body if getattr(node, "name", "") == "__init__")
            function = next(methods, definition)
            if isinstance(function, FUNCTIONS):
                yield [part.arg for part in function.args.args if part.arg not in ("self", "cls")]


def _read_in(statement: ast.stmt, whole: bool) -> Iterator[ast.AST]:
    passed_over: set[ast.AST] = set()
    for node in own_nodes(statement):  # A node comes before its parts.
        if (isinstance(node, ast.Attribute) and node.attr in _NOT_READING) or (
            isinstance(node, ast.Subscript) and (isinstance(node.ctx, ast.Store) or (whole and _is_fixed(node.slice)))
        ):
            passed_over.add(node.value)
        elif whole and isinstance(node, ast.Call) and called_name(node) in _READING_LITTLE:
            passed_over.update(node.args)
        if isinstance(getattr(node, "ctx", None), ast.Load) and node not in passed_over:
            yield node


def _is_fixed(index: ast.expr) -> bool:
    """Whether it picks a fixed number of entries, as [0], [-1] and [-10:] do."""
    if isinstance(index, ast.Slice):
        return isinstance(index.lower, ast.UnaryOp) or (index.lower is None and isinstance(index.upper, ast.Constant))
    return isinstance(index, ast.UnaryOp) or (isinstance(index, ast.Constant) and isinstance(index.value, int))


def moved_lines(before: bytes, after: bytes, lines: Iterable[int]) -> set[int]:
    """Where those lines are after a change. For one that was rewritten, it is every line that may be its new form."""
    old, new = ([line.strip() for line in content.splitlines()] for content in (before, after))
    blocks = difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
    found: set[int] = set()
    for line in lines:
        for kind, start, end, new_start, new_end in blocks:
            if start < line <= end:
                found |= {line - start + new_start} if kind == "equal" else set(range(new_start + 1, new_end + 1))
    return found
