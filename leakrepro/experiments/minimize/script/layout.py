"""Lay out the result for people. `ast` cannot say where lines break or comments go, and libcst can."""

import ast
import json
import sys
import textwrap
from collections.abc import Sequence

import libcst as cst
from libcst.metadata import PositionProvider

from leakrepro.experiments.minimize.trees.editing import changed, mark_of, source_of
from leakrepro.source.syntax import IMPORTS, all_statements

WIDTH = 110
_COMMENTS = {"leak": "# the leak", "pause": "# slow enough to be measured"}
_INDENT = "    "


def with_imports_first(tree: ast.Module) -> ast.Module:
    """Sort the imports to the top, the standard library's first. Nothing moves if an import may read a setting."""
    if any(mark_of(statement) == "start-up" for statement in all_statements(tree)):
        return tree

    def order(node: ast.stmt) -> tuple[bool, bool, bool, str]:
        if not isinstance(node, IMPORTS):
            return True, False, False, ""
        module = getattr(node, "module", None) or node.names[0].name
        return False, module.partition(".")[0] not in sys.stdlib_module_names, isinstance(node, ast.ImportFrom), module

    return changed(tree, body=sorted(tree.body, key=order))


def laid_out(tree: ast.Module) -> str:
    """The tree's text, with double quotes, blank lines, broken long lines, and a comment on each marked line."""
    source = source_of(tree)
    pairs = zip(all_statements(tree), all_statements(ast.parse(source)), strict=True)
    comments = {parsed.lineno: _COMMENTS[mark] for own, parsed in pairs if (mark := mark_of(own)) in _COMMENTS}
    return cst.MetadataWrapper(cst.parse_module(source)).visit(_Layout(comments)).code


def script_block(python: str | None, requirements: Sequence[str]) -> str:
    """The PEP 723 comment that names the script's Python and packages."""
    lines = [f'requires-python = "=={python}.*"'] if python else []
    lines += textwrap.wrap(
        f"dependencies = {json.dumps(list(requirements))}", WIDTH, subsequent_indent="  ", break_on_hyphens=False
    )
    return "".join(f"# {line}\n" for line in ["/// script", *lines, "///"])


class _Layout(cst.CSTTransformer):
    METADATA_DEPENDENCIES = (PositionProvider,)

    def __init__(self, comments: dict[int, str]) -> None:
        self._comments = comments
        self._depth = 0

    def visit_FormattedString(self, node: cst.FormattedString) -> bool:
        return False  # An f-string's quotes have to differ from those inside it.

    def leave_SimpleString(self, original_node: cst.SimpleString, updated_node: cst.SimpleString) -> cst.SimpleString:
        if updated_node.quote != "'" or '"' in updated_node.value:
            return updated_node
        return updated_node.with_changes(value=f'{updated_node.prefix}"{updated_node.raw_value}"')

    def visit_IndentedBlock(self, node: cst.IndentedBlock) -> None:
        self._depth += 1

    def leave_IndentedBlock(self, original_node: cst.IndentedBlock, updated_node: cst.IndentedBlock) -> cst.BaseSuite:
        self._depth -= 1
        return updated_node.with_changes(body=_spaced(updated_node.body))

    def leave_Module(self, original_node: cst.Module, updated_node: cst.Module) -> cst.Module:
        return updated_node.with_changes(body=_spaced(updated_node.body))

    def leave_SimpleStatementLine(
        self, original_node: cst.SimpleStatementLine, updated_node: cst.SimpleStatementLine
    ) -> cst.SimpleStatementLine:
        place = self.get_metadata(PositionProvider, original_node)
        line = updated_node
        if place.end.column > WIDTH:
            line = cst.ensure_type(
                line.visit(_Breaker(WIDTH - len(_INDENT) * (self._depth + 1))), cst.SimpleStatementLine
            )
        if comment := self._comments.get(place.start.line):
            ending = cst.TrailingWhitespace(cst.SimpleWhitespace("  "), cst.Comment(comment))
            line = line.with_changes(trailing_whitespace=ending)
        return line


class _Breaker(cst.CSTTransformer):
    """Breaks a long line inside its longest pair of brackets whose items each fit on a line."""

    def __init__(self, width: int) -> None:
        self._width = width
        self._chosen: cst.CSTNode | None = None
        self._longest = 0

    def on_visit(self, node: cst.CSTNode) -> bool:
        if isinstance(node, cst.Call | cst.List | cst.Dict):
            items = node.args if isinstance(node, cst.Call) else node.elements
            length = sum(map(_length, items))
            if length > self._longest and max(map(_length, items)) <= self._width:
                self._chosen, self._longest = node, length
        return not isinstance(node, cst.FormattedString)

    def leave_SimpleStatementLine(
        self, original_node: cst.SimpleStatementLine, updated_node: cst.SimpleStatementLine
    ) -> cst.SimpleStatementLine:
        if self._chosen is None:
            return updated_node
        return cst.ensure_type(
            original_node.deep_replace(self._chosen, self._broken(self._chosen)), cst.SimpleStatementLine
        )

    def _broken(self, node: cst.CSTNode) -> cst.CSTNode:
        new_line = cst.ParenthesizedWhitespace(indent=True, last_line=cst.SimpleWhitespace(_INDENT))
        field = "args" if isinstance(node, cst.Call) else "elements"
        items, used = list(getattr(node, field)), 0
        for index, item in enumerate(items):
            if index and used + _length(item) > self._width:
                items[index - 1], used = items[index - 1].with_changes(comma=cst.Comma(whitespace_after=new_line)), 0
            used += _length(item)
        node = node.with_changes(**{field: items})
        if isinstance(node, cst.Call):
            return node.with_changes(whitespace_before_args=new_line)
        if isinstance(node, cst.List):
            return node.with_changes(lbracket=cst.LeftSquareBracket(new_line))
        return node.with_changes(lbrace=cst.LeftCurlyBrace(new_line))


def _length(node: cst.CSTNode) -> int:
    return len(cst.Module([]).code_for_node(node))


def _spaced(body: Sequence[cst.BaseStatement]) -> list[cst.BaseStatement]:
    """The block with a blank line around each definition, and after the imports."""

    def kind(node: cst.BaseStatement) -> object:
        if isinstance(node, cst.FunctionDef | cst.ClassDef):
            return id(node)
        return isinstance(node, cst.SimpleStatementLine) and isinstance(node.body[0], cst.Import | cst.ImportFrom)

    spaced = []
    for index, statement in enumerate(body):
        has_gap = index > 0 and kind(body[index - 1]) != kind(statement)
        spaced.append(statement.with_changes(leading_lines=[cst.EmptyLine(indent=False)] if has_gap else []))
    return spaced
