"""List the edits that may make a script smaller: to its values, its statements and its expressions."""

import ast
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from leakrepro.experiments.minimize.edits.inlining import function_edits, variable_edits
from leakrepro.experiments.minimize.edits.loops import loop_edits
from leakrepro.experiments.minimize.edits.shortcuts import shortcuts
from leakrepro.experiments.minimize.edits.signatures import field_edits
from leakrepro.experiments.minimize.edits.slicing import discarding_result
from leakrepro.experiments.minimize.edits.stand_ins import StandIns
from leakrepro.experiments.minimize.trees.editing import (
    Edit,
    becomes,
    changed,
    has_mark,
    id_of,
    mark_of,
    parse_expression,
    remove,
)
from leakrepro.experiments.minimize.trials.survey import Survey
from leakrepro.source.containers import STORING_DATA
from leakrepro.source.syntax import DEFINITIONS, IMPORTS, all_statements, called_name, child_statements

LARGE_SIZE = 64  # A smaller number is not worth a trial.
_READS_A_SETTING = {
    "abs", "bool", "float", "get", "getattr", "getenv", "int", "is_available", "len", "max", "min", "round", "str",
}  # fmt: skip
_LOADS_DATA = re.compile(r"load|read|open|fromfile|genfromtxt|memmap")


class Proposal(NamedTuple):
    kind: str
    node: int  # the id of the node that it is about
    edit: Edit
    replaces_value: bool = False  # Code that only made the old value can then go too.

    @property
    def key(self) -> tuple[str, int]:
        """This identifies the proposal, whatever else has been edited since it was first made."""
        return self.kind, self.node


def fixed_values(tree: ast.AST, stand_ins: StandIns, run_lengths: Collection[int] = ()) -> Iterator[Edit]:
    """Put the value in place of each option, or other expression, that always gave the same plain value.

    Each of `run_lengths` stays a number of its own, with a mark, so that a longer run can stretch it.
    """
    for child in ast.iter_child_nodes(tree):
        nodes = list(ast.walk(child))
        calls = {called_name(node) for node in nodes if isinstance(node, ast.Call)}
        is_setting = _is_read(child) and not isinstance(tree, ast.Expr) and calls <= _READS_A_SETTING
        is_length = id_of(child) in run_lengths
        has_length = any(id_of(node) in run_lengths or mark_of(node) == "run-length" for node in nodes)
        if is_setting and (is_length or not has_length) and (value := stand_ins.fixed_value(child)):
            yield {id_of(child): becomes(changed(value, mark="run-length" if is_length else None))}
        else:
            yield from fixed_values(child, stand_ins, run_lengths)


def _is_read(node: ast.AST) -> bool:
    """Whether it is an expression that gives a value, and not a target."""
    return isinstance(node, ast.expr) and isinstance(getattr(node, "ctx", ast.Load()), ast.Load)


def never_run(tree: ast.Module, survey: Survey) -> Iterator[Edit]:
    """Remove the branches that were not taken.

    A function that was never entered stays, because it may still have run, compiled or in a worker.
    """
    for owner in all_statements(tree):
        if not survey.runs(owner) or isinstance(owner, DEFINITIONS):
            continue
        for statement in child_statements(owner):
            must_stay = isinstance(statement, IMPORTS) or has_mark(statement, "leak", "pause")
            if not survey.runs(statement) and not must_stay:
                yield {id_of(statement): remove}


def loaded_data(tree: ast.AST, stand_ins: StandIns) -> Iterator[Proposal]:
    """Put random data in place of what is read from a file."""
    for child in ast.iter_child_nodes(tree):
        if any(isinstance(node, ast.Call) and _LOADS_DATA.search(called_name(node)) for node in ast.walk(child)):
            if isinstance(child, ast.expr) and not isinstance(tree, ast.Expr) and (value := stand_ins.like(child)):
                yield Proposal("data", id_of(child), {id_of(child): becomes(value)}, True)
            yield from loaded_data(child, stand_ins)


def smaller_sizes(tree: ast.Module) -> Iterator[Edit]:
    """Cut each large number to a quarter, the largest first. It changes everywhere, since shapes have to agree."""
    counts = {id_of(part) for node in ast.walk(tree) if called_name(node) == "range" for part in ast.walk(node)}
    numbers = [node for node in ast.walk(tree) if isinstance(node, ast.Constant) and id_of(node) not in counts]
    for size in sorted({node.value for node in numbers if type(node.value) is int}, reverse=True):
        if size >= LARGE_SIZE:
            yield {id_of(node): becomes(ast.Constant(size // 4)) for node in numbers if node.value == size}


def inlinings(tree: ast.Module) -> Iterator[Proposal]:
    yield from (Proposal("function", node, edit) for node, edit in function_edits(tree))


def joined_statements(tree: ast.Module) -> Iterator[Proposal]:
    yield from (Proposal("variable", node, edit) for node, edit in variable_edits(tree))


def statement_edits(tree: ast.Module, survey: Survey, stand_ins: StandIns, holder: str = "") -> Iterator[Proposal]:
    for kind, node, edit in (*loop_edits(tree, survey, stand_ins), *field_edits(tree, stand_ins.is_data)):
        yield Proposal(kind, node, edit, True)
    for start, end, edit in shortcuts(tree, survey, stand_ins, holder):
        yield Proposal(f"skip {end}", start, edit, True)
    for statement in all_statements(tree):
        node = id_of(statement)
        must_stay = has_mark(statement, "leak", "pause", "start-up") or survey.is_only_way_in(node)
        if not (must_stay or isinstance(statement, IMPORTS)):
            yield Proposal("remove", node, {node: remove})
        if change := discarding_result(statement):
            yield Proposal("discard", node, {node: change})
        yield from _unwrappings(statement, survey)
        if isinstance(statement, DEFINITIONS):
            yield from _without_each(statement, statement.decorator_list)
        if isinstance(statement, ast.ClassDef):
            yield from _without_each(statement, statement.bases)
            yield from _base_for_class(tree, statement, stand_ins)


def _unwrappings(statement: ast.stmt, survey: Survey) -> Iterator[Proposal]:
    """Put a block in place of the statement around it. A branch that was not taken must not come to run."""
    node, is_dead = id_of(statement), not survey.runs(statement)
    if isinstance(statement, ast.If | ast.With | ast.Try) and (is_dead or survey.runs(statement.body[0])):
        yield Proposal("body", node, {node: lambda outer: outer.body})
    if isinstance(statement, ast.If) and statement.orelse and (is_dead or survey.runs(statement.orelse[0])):
        yield Proposal("else", node, {node: lambda outer: outer.orelse})


def _base_for_class(tree: ast.Module, definition: ast.ClassDef, stand_ins: StandIns) -> Iterator[Proposal]:
    """Use a model's base class, such as `nn.Module`, in place of the class."""
    if len(definition.bases) != 1 or has_mark(definition, "leak"):
        return
    calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call) and called_name(node) == definition.name]
    if all(map(stand_ins.is_data, calls)):
        base = ast.unparse(definition.bases[0])
        edit = {id_of(call): becomes(parse_expression(f"{base}()")) for call in calls}
        yield Proposal("base", id_of(definition), {id_of(definition): remove, **edit}, True)


def expression_edits(node: ast.AST, stand_ins: StandIns, is_stored: bool = False) -> Iterator[Proposal]:
    """Replace or drop parts of expressions. A call keeps its settings, so only data may change.

    Whatever the leaking statement stores counts as data. `is_stored` says that `node` is a part of that.
    """
    if isinstance(node, ast.stmt):
        is_stored = mark_of(node) == "leak"
    elif isinstance(node, ast.Call):
        is_stored = is_stored and called_name(node) in STORING_DATA

    def may_go(part: ast.AST) -> bool:
        return is_stored or stand_ins.is_data(part)

    for field, value in ast.iter_fields(node):
        for child in value if isinstance(value, list) else [value]:
            if field == "args" and isinstance(child, ast.Call) and mark_of(child) == "stand-in" and may_go(child):
                yield Proposal("none", id_of(child), {id_of(child): becomes(ast.Constant(None))}, True)
            if not isinstance(child, ast.AST) or mark_of(child) in ("pause", "stand-in", "start-up"):
                continue
            if isinstance(child, ast.expr) and _is_read(child):
                if field not in ("func", "decorator_list", "bases") and not isinstance(node, ast.Expr):
                    yield from _replacements(child, stand_ins, may_go(child), is_passed=field != "value")
                yield from _parts_removed(child, stand_ins, may_go)
            if not isinstance(child, ast.JoinedStr):
                yield from expression_edits(child, stand_ins, is_stored)


def _replacements(node: ast.expr, stand_ins: StandIns, may_go: bool, is_passed: bool) -> Iterator[Proposal]:
    """Replace the expression with a stand-in, with None, or with a part of it that gives the same kind of value."""
    own, kind = id_of(node), stand_ins.kind_of(node)
    if value := stand_ins.like(node):
        yield Proposal("stand-in", own, {own: becomes(value)}, True)
    elif may_go and is_passed and kind and isinstance(node, ast.Name | ast.Attribute):
        yield Proposal("none", own, {own: becomes(ast.Constant(None))}, True)
    if not may_go or not kind or kind[0] == "plain":
        return
    parts = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.Call):
        parts += [value for _, value in ast.iter_fields(node.func)]  # `x`, for `x.float()`
    for part in parts:
        if isinstance(part, ast.expr) and stand_ins.kind_of(part) == kind:
            yield Proposal(f"only {id_of(part)}", own, {own: partial(_descendant, id_of(part))}, True)


def _descendant(wanted: int, node: ast.AST) -> ast.AST:
    return next((inner for inner in ast.walk(node) if inner._fields and id_of(inner) == wanted), node)


def _parts_removed(node: ast.expr, stand_ins: StandIns, may_go: Callable[[ast.AST], bool]) -> Iterator[Proposal]:
    if isinstance(node, ast.Call):
        # The layers of a Sequential are a list in all but name.
        if len(node.args) > 1 and all(isinstance(part, ast.Call) and stand_ins.is_data(part) for part in node.args):
            yield from _without_each(node, node.args)
    elif isinstance(node, ast.List | ast.Set | ast.Tuple):
        if not all(isinstance(item, ast.Constant) for item in node.elts):
            yield from _without_each(node, list(filter(may_go, node.elts)))
    elif isinstance(node, ast.Dict):
        for value in filter(may_go, node.values):
            yield Proposal("entry", id_of(value), {id_of(node): partial(_without_entry, id_of(value))}, True)


def _without_each(node: ast.AST, parts: Sequence[ast.AST]) -> Iterator[Proposal]:
    """Remove the parts one at a time, and then all but the first."""
    for part in parts:
        yield Proposal("part", id_of(part), {id_of(part): remove}, True)
    if len(parts) > 2:
        yield Proposal("first part", id_of(node), {id_of(part): remove for part in parts[1:]}, True)


def _without_entry(value: int, node: ast.Dict) -> ast.AST:
    kept = [index for index, entry in enumerate(node.values) if id_of(entry) != value]
    return changed(node, keys=[node.keys[index] for index in kept], values=[node.values[index] for index in kept])
