"""Find what is around a node, and which statement is at a line."""

import ast
import bisect
import functools
from collections import defaultdict
from collections.abc import Iterator, Mapping

from leakrepro.source.syntax import (
    DEFINITIONS,
    FUNCTIONS,
    LOOPS,
    Function,
    Loop,
    all_statements,
    child_statements,
    line_range,
    own_expressions,
)


def parents_in(tree: ast.AST) -> dict[ast.AST, ast.AST]:
    """The parent of each node. The keys are in breadth-first order."""
    return {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}


class Ancestry:
    """Questions about the nodes around a node."""

    def __init__(self, parents: Mapping[ast.AST, ast.AST]) -> None:
        self.parents = parents

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        """The nodes around it, innermost first. The last is its module."""
        while node in self.parents:
            node = self.parents[node]
            yield node

    def function_of(self, node: ast.AST) -> Function | None:
        return next((outer for outer in self.ancestors(node) if isinstance(outer, FUNCTIONS)), None)

    def module_of(self, node: ast.AST) -> ast.AST:
        return [node, *self.ancestors(node)][-1]

    def scope_of(self, node: ast.AST) -> ast.AST:
        """The function around the node, or else its module."""
        return self.function_of(node) or self.module_of(node)

    def loops_around(self, statement: ast.stmt) -> list[Loop]:
        """The loops around a statement within its function, outermost first. A loop counts as inside itself."""
        loops: list[Loop] = []
        for node in (statement, *self.ancestors(statement)):
            if isinstance(node, FUNCTIONS):
                break
            if isinstance(node, LOOPS):
                loops.append(node)
        return loops[::-1]


class FileIndex(Ancestry):
    """The statements of one file.

    `parents` has only the statements, since the supervisor builds this index while the job runs and must not stall.
    """

    def __init__(self, tree: ast.Module) -> None:
        self.tree = tree
        self.statements = list(all_statements(tree))
        super().__init__({child: node for node in (tree, *self.statements) for child in child_statements(node)})

    def statement_at(self, line: int, with_decorators: bool = False) -> ast.stmt | None:
        """The innermost statement that has the line. `with_decorators` counts a decorator as part of its definition."""
        first_lines = self._first_lines_with_decorators if with_decorators else self._first_lines
        started = bisect.bisect_right(first_lines, line)
        node: ast.AST | None = self.statements[started - 1] if started else None
        while isinstance(node, ast.stmt):
            if line < line_range(node).stop:
                return node
            node = self.parents[node]
        return None

    def statements_at(self, line: int) -> list[ast.stmt]:
        """The statements that run code on the line, outermost first. A compound one runs only its header."""
        return self._running.get(line, [])

    def function_at(self, line: int) -> str | None:
        """The name of the innermost function that has the line."""
        statement = self.statement_at(line)
        function = statement if statement is None or isinstance(statement, FUNCTIONS) else self.function_of(statement)
        return function.name if function else None

    def loop_at(self, line: int) -> Loop | None:
        """The outermost loop that has the line, within the line's function."""
        statement = self.statement_at(line)
        loops = self.loops_around(statement) if statement else []
        return loops[0] if loops else None

    @functools.cached_property
    def _first_lines(self) -> list[int]:
        return [statement.lineno for statement in self.statements]

    @functools.cached_property
    def _first_lines_with_decorators(self) -> list[int]:
        return [
            statement.decorator_list[0].lineno
            if isinstance(statement, DEFINITIONS) and statement.decorator_list
            else statement.lineno
            for statement in self.statements
        ]

    @functools.cached_property
    def _running(self) -> dict[int, list[ast.stmt]]:
        by_line = defaultdict(list)
        for statement in self.statements:
            if isinstance(statement, DEFINITIONS):
                continue
            ends = (getattr(node, "end_lineno", 0) for node in own_expressions(statement))
            for line in range(statement.lineno, max(ends, default=statement.lineno) + 1):
                by_line[line].append(statement)
        return by_line
