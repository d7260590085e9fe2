"""Gather edits to the nodes of a `Code`, and make them with libcst, which keeps the user's formatting."""

import ast
import functools
import re
import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import libcst as cst

from leakrepro.experiments.fix.change import Change, Likelihood
from leakrepro.experiments.fix.editing import Source
from leakrepro.experiments.fix.flow.code import Code
from leakrepro.source.scopes import bound_by
from leakrepro.source.syntax import FUNCTIONS, Function

_ATOMS = (ast.Name, ast.Attribute, ast.Subscript, ast.Call)
_Step = Callable[[Any], Any]


class Rewrite:
    def __init__(self, code: Code) -> None:
        self._code = code
        self._edits: defaultdict[Source, dict[cst.CSTNode, Any]] = defaultdict(dict)
        self._imports: defaultdict[Source, list[str]] = defaultdict(list)
        self._dropped: dict[cst.CSTNode, list[int]] = {}  # the positions that go from each dict or call
        self._is_possible = True

    def changes(self, description: str, likelihood: Likelihood, keeps_values: bool) -> Iterator[Change]:
        """Yield the change, unless it is empty or one of its edits could not be made."""
        if self._is_possible and self._edits:
            edited = (source.edited(edits, self._imports[source]) for source, edits in self._edits.items())
            files = {path: content for file in edited for path, content in file.items()}
            yield Change(description, files, likelihood, keeps_values)

    # ---- Expressions ----

    def text(self, node: ast.expr) -> str:
        """The expression as the user wrote it."""
        found = self._find(node, cst.BaseExpression)
        return self._code.source_of(node).code(found) if found else ast.unparse(node)

    def operand(self, node: ast.expr) -> str:
        """The expression, in parentheses if a dot or a bracket after it needs them."""
        found = self._find(node, cst.BaseExpression)
        return self.text(node) if isinstance(node, _ATOMS) or (found and found.lpar) else f"({self.text(node)})"

    def apply(self, node: ast.expr, form: str) -> None:
        """Replace the expression by a form such as "{}.detach()" or "float({})"."""
        self.replace(node, re.sub(r"\{}(\.?)", lambda at: f"{self.operand(node)}." if at[1] else self.text(node), form))

    def replace(self, node: ast.expr, text: str) -> None:
        if string := self._f_string_around(node):
            self._replace_in_f_string(string, node, text)
            return
        # The parentheses let the text run over several lines.
        new = cst.parse_expression(f"({text})")
        self._edit(node, self._find(node, cst.BaseExpression), new.with_changes(lpar=new.lpar[1:], rpar=new.rpar[:-1]))

    def _f_string_around(self, node: ast.AST) -> ast.JoinedStr | None:
        return next((one for one in reversed([*self._code.ancestors(node)]) if isinstance(one, ast.JoinedStr)), None)

    def _replace_in_f_string(self, string: ast.JoinedStr, node: ast.expr, text: str) -> None:
        """Before Python 3.12, positions inside an f-string are not reliable, so the node is found by its text."""
        source, whole, wanted = self._code.source_of(node), self._find(string, cst.BaseExpression), ast.dump(node)
        candidates: Iterator[cst.BaseExpression] = source.find((cst.Call, cst.Subscript, cst.Name), within=whole)
        found = [one for one in candidates if ast.dump(ast.parse(source.code(one), mode="eval").body) == wanted]
        quotes = {part.end[0] for part in source.find(cst.FormattedString, within=whole)}
        if len(quotes) == 1 and not set("'\"") <= set(text):
            text = text.replace('"', "'") if quotes == {'"'} else text.replace("'", '"')
        self._is_possible &= bool(whole and found) and quotes.isdisjoint(text) and not set(text) & set("{\\\n")
        for one in found:
            self._edit(node, one, cst.parse_expression(text))

    def remove_field(self, value: ast.expr) -> None:
        """Remove the key of a dict, or the keyword of a call, that has this value."""
        source, found = self._code.source_of(value), self._find(value, cst.BaseExpression)
        whole = self._code.parents[value]
        whole = self._code.parents[whole] if isinstance(whole, ast.keyword) else whole
        outer = self._find(whole, cst.BaseExpression)
        if not (found and outer):
            self._is_possible = False
            return
        name = "args" if isinstance(outer, cst.Call) else "elements"
        parts = list(getattr(outer, name))
        dropped = self._dropped.setdefault(outer, [])
        dropped.append(parts.index(source.parent(found)))
        kept = [part for number, part in enumerate(parts) if number not in dropped]
        if kept and len(parts) - 1 in dropped:  # The last one's comma and spaces lead to the closing bracket.
            ending = {"whitespace_after_arg": parts[-1].whitespace_after_arg} if name == "args" else {}
            kept[-1] = kept[-1].with_changes(comma=parts[-1].comma, **ending)
        self._edits[source][outer] = outer.with_changes(**{name: kept})

    # ---- Statements ----

    def insert_after(self, statement: ast.stmt, *lines: str) -> None:
        self._edit_line(statement, lambda old: [*old, *map(cst.parse_statement, lines)])

    def insert_before(self, statement: ast.stmt, *lines: str) -> None:
        self._edit_line(statement, lambda old: _led_as(old[0], [*map(cst.parse_statement, lines), *old]))

    def replace_statement(self, statement: ast.stmt, *lines: str) -> None:
        """Put simple statements in the place of a simple one, or with no lines, remove it."""
        parent = self._code.parents[statement]
        is_alone = isinstance(parent, ast.If) and parent.body == [statement] and not parent.orelse
        if not lines and isinstance(parent, ast.If) and is_alone and _only_compares(parent.test):
            found = self._find(parent, cst.If)
            if found and not isinstance(self._code.source_of(parent).parent(found), cst.If):
                self._edit(parent, found, [])
                return
        parsed = [cst.ensure_type(cst.parse_statement(line), cst.SimpleStatementLine) for line in lines]
        if len(parsed) > 1:
            self._edit_line(statement, lambda old: _led_as(old[0], list(parsed)))
        else:
            self._edit(statement, self._find(statement, cst.BaseSmallStatement), [line.body[0] for line in parsed])

    def wrap(self, statement: ast.stmt, context: str) -> None:
        """Put the statement in a `with` block."""
        block = cst.parse_statement(f"with {context}:\n    pass")

        def wrapped(old: list[Any]) -> list[Any]:
            body = cst.IndentedBlock([old[0].with_changes(leading_lines=[]), *old[1:]])
            return [block.with_changes(body=body, leading_lines=old[0].leading_lines)]

        self._edit_line(statement, wrapped)

    def decorate(self, function: Function, decorator: str) -> None:
        new = cst.Decorator(cst.parse_expression(decorator))
        self._edit_line(function, lambda old: [old[0].with_changes(decorators=[*old[0].decorators, new]), *old[1:]])

    def undecorate(self, decorator: ast.expr) -> None:
        found = self._find(decorator, cst.BaseExpression)
        self._edit(decorator, found and self._code.source_of(decorator).parent(found), [])

    # ---- Imports ----

    def imported(self, full_name: str, at: ast.AST, replacing: ast.expr | None = None) -> str:
        """How the file of `at` can spell a module, or a name in one. An import is added if it needs one.

        `replacing` is a name from the same module that goes away, and whose import can then be used.
        """
        source, (module, _, name) = self._code.source_of(at), full_name.rpartition(".")
        for node in ast.iter_child_nodes(self._code.module_of(at)):
            for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else []:
                meaning = self._code.imports[bound_by(alias)]
                if meaning == full_name:
                    return bound_by(alias)
                if meaning == module and isinstance(node, ast.Import):
                    return f"{bound_by(alias)}.{name}"
        if not module or self._code.unused_name(name) != name:
            self._import(source, f"import {module or name}")
            return full_name
        if isinstance(replacing, ast.Name) and self._code.loads[self._code.name_of(replacing)] == [replacing]:
            for old in source.find(cst.ImportAlias):
                if source.code(old.name) == replacing.id and not old.asname and old not in self._edits[source]:
                    self._edits[source][old] = old.with_changes(name=cst.Name(name))
                    return name
        self._import(source, f"from {module} import {name}")
        return name

    def _import(self, source: Source, line: str) -> None:
        if line not in self._imports[source]:
            self._imports[source].append(line)

    # ---- From ast's nodes to libcst's ----

    def _edit(self, node: ast.AST, found: cst.CSTNode | None, new: Any) -> None:
        if found:
            self._edits[self._code.source_of(node)][found] = new
        else:
            self._is_possible = False

    def _edit_line(self, statement: ast.stmt, step: _Step) -> None:
        """`step` maps the list of statements that are in this one's place to a new list."""
        source = self._code.source_of(statement)
        kind = cst.BaseCompoundStatement if hasattr(statement, "body") else cst.SimpleStatementLine
        found = self._find(statement, cst.FunctionDef if isinstance(statement, FUNCTIONS) else kind)
        if not found or isinstance(source.parent(found), cst.If):  # It shares its line, or it is an `elif`.
            self._is_possible = False
            return
        earlier = self._edits[source].get(found, lambda node: [node])
        self._edits[source][found] = lambda node: step(earlier(node))

    def _find(self, node: Any, kind: Any) -> Any:
        """The outermost node of that kind within the span of this one. A tuple's span has its parentheses in ast."""
        source = self._code.source_of(node)
        if self._f_string_around(node):
            return None
        lines = _lines(source)
        ends = [(node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)]
        start, end = ((line, len(lines[line - 1].encode()[:offset].decode())) for line, offset in ends)
        is_compound = isinstance(node, ast.stmt) and hasattr(node, "body")
        for found, (first, last) in _spans(source):
            if isinstance(found, kind) and (first == start if is_compound else start <= first and last <= end):
                return found
        return None


@functools.lru_cache(maxsize=8)
def _lines(source: Source) -> list[str]:
    return re.split(r"\r\n|\r|\n", source.module.code)


@functools.lru_cache(maxsize=8)
def _spans(source: Source) -> list[tuple[cst.CSTNode, tuple[tuple[int, int], tuple[int, int]]]]:
    nodes: Iterator[cst.CSTNode] = source.find((cst.BaseExpression, cst.BaseStatement, cst.BaseSmallStatement))
    return [(node, source.span(node)) for node in nodes]


def listed(code: Code, nodes: Sequence[ast.expr]) -> str:
    """Such as "`loss` and `score` at train.py:23", for a change's description."""
    names = dict.fromkeys(f"`{textwrap.shorten(ast.unparse(node), 50, placeholder=' ...')}`" for node in nodes)
    return f"{' and '.join(names)} at {', '.join(dict.fromkeys(map(code.place, nodes)))}"


def _led_as(first: Any, statements: list[Any]) -> list[Any]:
    """Move the blank lines and the comments above `first` to the top of the statements."""
    rest = [part.with_changes(leading_lines=[]) if part is first else part for part in statements[1:]]
    return [statements[0].with_changes(leading_lines=first.leading_lines), *rest]


def _only_compares(test: ast.expr) -> bool:
    return not any(isinstance(node, ast.Call | ast.NamedExpr | ast.Await) for node in ast.walk(test))
