"""The edits that may make a script smaller. None of them is sure to keep the leak: a trial decides."""

import ast
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from leakrepro.experiments.minimize.edits.inlining import function_edits, variable_edits
from leakrepro.experiments.minimize.edits.loops import loop_edits
from leakrepro.experiments.minimize.edits.shortcuts import shortcuts
from leakrepro.experiments.minimize.edits.signatures import field_edits
from leakrepro.experiments.minimize.edits.slicing import discarding_result
from leakrepro.experiments.minimize.edits.stand_ins import StandIns
from leakrepro.experiments.minimize.trees.editing import (
    DEFINITIONS,
    IMPORTS,
    Edit,
    becomes,
    blocks_of,
    changed,
    expression,
    has_mark,
    id_of,
    last_name,
    mark_of,
    remove,
    statements,
)
from leakrepro.experiments.minimize.trees.settings import STORES_DATA
from leakrepro.experiments.minimize.trials.survey import Survey

LARGE_SIZE = 64
_READS_A_SETTING = {
    "abs", "bool", "float", "get", "getattr", "getenv", "int", "is_available", "len", "max", "min", "round", "str",
}  # fmt: skip
_LOADS_DATA = re.compile(r"load|read|open|fromfile|genfromtxt|memmap")


class Proposal(NamedTuple):
    kind: str
    node: int  # with the kind, this tells it from the others, whatever else has been edited
    edit: Edit
    replaces_value: bool = False  # so that what only made the old value can go too


def fixed_values(tree: ast.AST, stand_ins: StandIns) -> Iterator[Edit]:
    """For options and other expressions that always gave the same plain value."""
    for child in ast.iter_child_nodes(tree):
        calls = {last_name(each) for each in ast.walk(child) if isinstance(each, ast.Call)}
        is_read = isinstance(child, ast.expr) and not isinstance(tree, ast.Expr) and calls <= _READS_A_SETTING
        if (
            is_read
            and isinstance(getattr(child, "ctx", ast.Load()), ast.Load)
            and (value := stand_ins.fixed_value(child))
        ):
            yield {id_of(child): becomes(changed(value, mark=None))}
        else:
            yield from fixed_values(child, stand_ins)


def never_run(tree: ast.Module, survey: Survey) -> Iterator[Edit]:
    """Branches that were not taken. A function that was never entered may still have run, compiled or in a worker."""
    for owner in statements(tree):
        if survey.runs(owner) and not isinstance(owner, DEFINITIONS):
            for each in (each for block in blocks_of(owner) for each in block):
                if not survey.runs(each) and not isinstance(each, IMPORTS) and not has_mark(each, "leak", "pause"):
                    yield {id_of(each): remove}


def loaded_data(tree: ast.AST, stand_ins: StandIns) -> Iterator[Proposal]:
    """Random data in place of what is read from a file."""
    for child in ast.iter_child_nodes(tree):
        if any(isinstance(each, ast.Call) and _LOADS_DATA.search(last_name(each)) for each in ast.walk(child)):
            if isinstance(child, ast.expr) and not isinstance(tree, ast.Expr) and (value := stand_ins.like(child)):
                yield Proposal("data", id_of(child), {id_of(child): becomes(value)}, True)
            yield from loaded_data(child, stand_ins)


def smaller_sizes(tree: ast.Module) -> Iterator[Edit]:
    """A number is changed wherever it stands, since shapes have to agree. The largest comes first."""
    counts = {id_of(each) for node in ast.walk(tree) if last_name(node) == "range" for each in ast.walk(node)}
    numbers = [node for node in ast.walk(tree) if isinstance(node, ast.Constant) and id_of(node) not in counts]
    for size in sorted({node.value for node in numbers if type(node.value) is int}, reverse=True):
        if size >= LARGE_SIZE:
            yield {id_of(node): becomes(ast.Constant(size // 4)) for node in numbers if node.value == size}


def inlinings(tree: ast.Module) -> Iterator[Proposal]:
    yield from (Proposal("function", *each) for each in function_edits(tree))


def joined_statements(tree: ast.Module) -> Iterator[Proposal]:
    yield from (Proposal("variable", *each) for each in variable_edits(tree))


def statement_edits(tree: ast.Module, survey: Survey, stand_ins: StandIns, holder: str = "") -> Iterator[Proposal]:
    yield from (Proposal(*each, True) for each in loop_edits(tree, survey, stand_ins))
    yield from (Proposal(*each, True) for each in field_edits(tree, stand_ins.is_data))
    for start, end, edit in shortcuts(tree, survey, stand_ins, holder):
        yield Proposal(f"skip {end}", start, edit, True)
    for each in statements(tree):
        node = id_of(each)
        must_stay = has_mark(each, "leak", "pause", "start-up") or survey.is_only_way_in(node)
        if not (must_stay or isinstance(each, IMPORTS)):
            yield Proposal("remove", node, {node: remove})
        if change := discarding_result(each):
            yield Proposal("discard", node, {node: change})
        # A branch that was not taken must not come to run.
        if isinstance(each, ast.If | ast.With | ast.Try) and (survey.runs(each.body[0]) or not survey.runs(each)):
            yield Proposal("body", node, {node: lambda node: node.body})
        if isinstance(each, ast.If) and each.orelse and (survey.runs(each.orelse[0]) or not survey.runs(each)):
            yield Proposal("else", node, {node: lambda node: node.orelse})
        for field in ("decorator_list", "bases") if isinstance(each, DEFINITIONS) else ():
            yield from _without_each(each, getattr(each, field, []))
        if isinstance(each, ast.ClassDef) and len(each.bases) == 1 and not has_mark(each, "leak"):
            made = [call for call in ast.walk(tree) if isinstance(call, ast.Call) and last_name(call) == each.name]
            plain = {id_of(call): becomes(expression(f"{ast.unparse(each.bases[0])}()")) for call in made}
            if all(map(stand_ins.is_data, made)):
                yield Proposal("base", node, {node: remove, **plain}, True)


def expression_edits(node: ast.AST, stand_ins: StandIns, is_stored: bool = False) -> Iterator[Proposal]:
    """A call keeps its settings. Only data may change, and whatever the leaking statement stores, as it `is_stored`."""
    if isinstance(node, ast.stmt):
        is_stored = mark_of(node) == "leak"
    elif isinstance(node, ast.Call):
        is_stored = is_stored and last_name(node) in STORES_DATA

    def may_go(part: ast.AST) -> bool:
        return is_stored or stand_ins.is_data(part)

    for field, value in ast.iter_fields(node):
        for child in value if isinstance(value, list) else [value]:
            if field == "args" and isinstance(child, ast.Call) and mark_of(child) == "stand-in" and may_go(child):
                yield Proposal("none", id_of(child), {id_of(child): becomes(ast.Constant(None))}, True)
            if not isinstance(child, ast.AST) or mark_of(child) in ("pause", "stand-in", "start-up"):
                continue
            if isinstance(child, ast.expr) and isinstance(getattr(child, "ctx", ast.Load()), ast.Load):
                if field not in ("func", "decorator_list", "bases") and not isinstance(node, ast.Expr):
                    yield from _replacements(child, stand_ins, may_go(child), is_passed=field != "value")
                yield from _parts_removed(child, stand_ins, may_go)
            if not isinstance(child, ast.JoinedStr):
                yield from expression_edits(child, stand_ins, is_stored)


def _replacements(node: ast.expr, stand_ins: StandIns, may_go: bool, is_passed: bool) -> Iterator[Proposal]:
    own, kind = id_of(node), stand_ins.kind_of(node)
    if value := stand_ins.like(node):
        yield Proposal("stand-in", own, {own: becomes(value)}, True)
    elif may_go and is_passed and kind and isinstance(node, ast.Name | ast.Attribute):
        yield Proposal("none", own, {own: becomes(ast.Constant(None))}, True)
    inner = [*ast.iter_child_nodes(node), *getattr(getattr(node, "func", None), "__dict__", {}).values()]
    for part in (each for each in inner if isinstance(each, ast.expr)):
        if may_go and kind and stand_ins.kind_of(part) == kind and kind[0] != "plain":
            yield Proposal(f"only {id_of(part)}", own, {own: partial(_descendant, id_of(part))}, True)


def _descendant(wanted: int, node: ast.AST) -> ast.AST:
    return next((each for each in ast.walk(node) if each._fields and id_of(each) == wanted), node)


def _parts_removed(node: ast.expr, stand_ins: StandIns, may_go: Callable[[ast.AST], bool]) -> Iterator[Proposal]:
    if isinstance(node, ast.Call):
        # The layers of a Sequential are a list in all but name.
        if len(node.args) > 1 and all(isinstance(each, ast.Call) and stand_ins.is_data(each) for each in node.args):
            yield from _without_each(node, node.args)
    elif isinstance(node, ast.List | ast.Set | ast.Tuple) and not all(isinstance(e, ast.Constant) for e in node.elts):
        yield from _without_each(node, list(filter(may_go, node.elts)))
    elif isinstance(node, ast.Dict):
        for value in filter(may_go, node.values):
            yield Proposal("entry", id_of(value), {id_of(node): partial(_without_entry, id_of(value))}, True)


def _without_each(node: ast.AST, parts: Sequence[ast.AST]) -> Iterator[Proposal]:
    for part in parts:
        yield Proposal("part", id_of(part), {id_of(part): remove}, True)
    if len(parts) > 2:
        yield Proposal("first part", id_of(node), {id_of(part): remove for part in parts[1:]}, True)


def _without_entry(value: int, node: ast.Dict) -> ast.AST:
    kept = [index for index, each in enumerate(node.values) if id_of(each) != value]
    return changed(node, keys=[node.keys[index] for index in kept], values=[node.values[index] for index in kept])
