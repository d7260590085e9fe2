"""Gather edits that depend on each other, in one file or several, into a change."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import libcst as cst

from leakrepro.experiments.fix.change import Change, Likelihood
from leakrepro.experiments.fix.editing import Source
from leakrepro.experiments.fix.sites.spelling import argument, imported_as, unused_name

Line = str | cst.BaseStatement
_TIGHT = cst.AssignEqual(cst.SimpleWhitespace(""), cst.SimpleWhitespace(""))


class Draft:
    """Edits name the nodes of the original files. An edit of a node keeps the edits of the nodes inside it."""

    def __init__(self) -> None:
        self._files: defaultdict[Source, _FileEdits] = defaultdict(_FileEdits)

    def before(self, source: Source, statement: cst.CSTNode, *lines: Line) -> None:
        self._files[source].before[statement] += map(_parsed, lines)

    def after(self, source: Source, statement: cst.CSTNode, *lines: Line) -> None:
        self._files[source].after[statement] += map(_parsed, lines)

    def remove(self, source: Source, statement: cst.CSTNode) -> None:
        self._files[source].removed.add(statement)

    def wrap(self, source: Source, statements: Sequence[cst.CSTNode], compound: str) -> None:
        """Make neighbouring statements the body of a compound one, which is given with `pass` as its body."""
        self._files[source].wrapped[statements[0]] = (statements[-1], _parsed(compound))

    def update(self, source: Source, node: cst.CSTNode, edit: Callable[[Any], cst.CSTNode]) -> None:
        self._files[source].updates[node].append(edit)

    def replace(self, source: Source, node: cst.CSTNode, code: str) -> None:
        self.update(source, node, lambda _: cst.parse_expression(code))

    def set_argument(self, source: Source, call: cst.Call, keyword: str, code: str) -> None:
        self.update(source, call, lambda updated: with_argument(updated, keyword, code))

    def spell(self, source: Source, module: str, name: str) -> str:
        """How the file can name something in a module. The module is imported if it has to be."""
        if known := imported_as(source, f"{module}.{name}"):
            return known
        self._files[source].imports[f"import {module}"] = None
        return f"{module}.{name}"

    def new_name(self, source: Source, wanted: str) -> str:
        names = self._files[source].names
        names.append(unused_name(source, wanted, names))
        return names[-1]

    def change(self, description: str, likelihood: Likelihood, keeps_values: bool = False) -> Change:
        files: dict[Path, bytes] = {}
        for source, edits in self._files.items():
            files |= source.edited({source.module: source.module.visit(edits)}, list(edits.imports))
        return Change(description, files, likelihood, keeps_values)


def with_argument(call: cst.Call, keyword: str, code: str) -> cst.Call:
    """The call with a keyword argument set or added, in the layout of its other arguments."""
    value, given = cst.parse_expression(code), list(call.args)
    if old := argument(call, keyword):
        return call.with_changes(args=[one.with_changes(value=value) if one is old else one for one in given])
    new = cst.Arg(value, cst.Name(keyword), _TIGHT)
    if not given:
        return call.with_changes(args=[new])
    last = given.pop()
    new = new.with_changes(comma=last.comma, whitespace_after_arg=last.whitespace_after_arg)
    comma = given[-1].comma if given else cst.MaybeSentinel.DEFAULT
    if not given and isinstance(call.whitespace_before_args, cst.ParenthesizedWhitespace):
        comma = cst.Comma(whitespace_after=call.whitespace_before_args)
    if isinstance(last.value, cst.GeneratorExp):
        last = last.with_deep_changes(last.value, lpar=[cst.LeftParen()], rpar=[cst.RightParen()])
    last = last.with_changes(comma=comma, whitespace_after_arg=cst.SimpleWhitespace(""))
    return call.with_changes(args=[*given, last, new])


def without_argument(call: cst.Call, unwanted: cst.Arg) -> cst.Call:
    kept = [given for given in call.args if given is not unwanted]
    if kept and call.args[-1] is unwanted:
        kept[-1] = kept[-1].with_changes(comma=unwanted.comma, whitespace_after_arg=unwanted.whitespace_after_arg)
    return call.with_changes(args=kept)


def _parsed(line: Line) -> cst.BaseStatement:
    return cst.parse_statement(line) if isinstance(line, str) else line


class _FileEdits(cst.CSTTransformer):
    def __init__(self) -> None:
        self.before: defaultdict[cst.CSTNode, list[cst.BaseStatement]] = defaultdict(list)
        self.after: defaultdict[cst.CSTNode, list[cst.BaseStatement]] = defaultdict(list)
        self.updates: defaultdict[cst.CSTNode, list[Callable[[Any], cst.CSTNode]]] = defaultdict(list)
        self.wrapped: dict[cst.CSTNode, tuple[cst.CSTNode, cst.BaseStatement]] = {}
        self.removed: set[cst.CSTNode] = set()
        self.imports: dict[str, None] = {}
        self.names: list[str] = []

    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        if isinstance(original_node, cst.IndentedBlock | cst.Module):
            updated_node = updated_node.with_changes(body=self._body(original_node.body, updated_node.body))
        for edit in self.updates.get(original_node, []):
            updated_node = edit(updated_node)
        return updated_node

    def _body(self, originals: Sequence[cst.CSTNode], updated: Sequence[Any]) -> list[Any]:
        body: list[Any] = []
        start, last, compound = 0, None, None
        for original, statement in zip(originals, updated, strict=True):
            if original in self.wrapped:
                start, (last, compound) = len(body), self.wrapped[original]
            body += _led_by(self.before.get(original, []), statement)
            if original in self.removed:
                body.pop()
            if compound and original is last:
                inner = [body[start].with_changes(leading_lines=[]), *body[start + 1 :]]
                block = cst.IndentedBlock(inner)
                body[start:] = [compound.with_changes(body=block, leading_lines=body[start].leading_lines)]
            body += self.after.get(original, [])
        return body


def _led_by(new: Sequence[Any], statement: Any) -> list[Any]:
    """Put new statements under the blank lines that set a statement apart, and above its comments."""
    if not new:
        return [statement]
    lines = list(statement.leading_lines)
    blank = next((index for index, line in enumerate(lines) if line.comment), len(lines))
    gap = []
    if any(isinstance(one, cst.FunctionDef | cst.ClassDef) for one in (*new, statement)):
        gap = lines[:blank] or [cst.EmptyLine(indent=False)]
    first = new[0].with_changes(leading_lines=[*lines[:blank], *new[0].leading_lines])
    rest = [
        one.with_changes(leading_lines=[*gap, *one.leading_lines])
        if isinstance(one, cst.FunctionDef) or isinstance(earlier, cst.FunctionDef)
        else one
        for earlier, one in itertools.pairwise(new)
    ]
    return [first, *rest, statement.with_changes(leading_lines=[*gap, *lines[blank:]])]
