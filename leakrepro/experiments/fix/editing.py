"""Read and edit one of the user's files with libcst, which keeps its formatting, newlines and encoding."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import libcst as cst
from libcst.metadata import MetadataWrapper, ParentNodeProvider, PositionProvider

Node = TypeVar("Node", bound=cst.CSTNode)
# A sequence takes the place of one statement, argument or element. An empty one removes it.
Replacement = cst.CSTNode | Sequence[cst.CSTNode]
# A function is given the node with the edits inside it already made.
Edits = Mapping[cst.CSTNode, Replacement | Callable[[Any], Replacement]]
LOOPS = (cst.For, cst.While)


class Source:
    def __init__(self, path: Path, content: bytes) -> None:
        self.path, self.content = path, content
        self.module = cst.parse_module(content)
        wrapper = MetadataWrapper(self.module, unsafe_skip_copy=True)
        self._positions, self._parents = wrapper.resolve(PositionProvider), wrapper.resolve(ParentNodeProvider)

    def find(self, kind: type[Node] | tuple[type[Node], ...], within: cst.CSTNode | None = None) -> Iterator[Node]:
        """Yield the nodes of that type in the order of the text, from `within` itself on."""
        waiting = [within or self.module]
        while waiting:
            node = waiting.pop()
            if isinstance(node, kind):
                yield node
            waiting += reversed(node.children)

    def statement_at(self, line: int) -> cst.BaseStatement | None:
        """The innermost statement that covers the line."""
        statements: Iterator[cst.BaseStatement] = self.find((cst.SimpleStatementLine, cst.BaseCompoundStatement))
        return next((node for node in reversed(list(statements)) if line in self.lines(node)), None)

    def parent(self, node: cst.CSTNode) -> cst.CSTNode | None:
        return self._parents.get(node)

    def around(self, node: cst.CSTNode, kind: type[Node] | tuple[type[Node], ...]) -> Iterator[Node]:
        """Yield the nodes of that type that contain this one, the innermost first."""
        outer = self.parent(node)
        while outer is not None:
            if isinstance(outer, kind):
                yield outer
            outer = self.parent(outer)

    def lines(self, node: cst.CSTNode) -> range:
        position = self._positions[node]
        return range(position.start.line, position.end.line + 1)

    def span(self, node: cst.CSTNode) -> tuple[tuple[int, int], tuple[int, int]]:
        """The line and column of the node's start and end, without its parentheses."""
        position = self._positions[node]
        return (position.start.line, position.start.column), (position.end.line, position.end.column)

    def place(self, node: cst.CSTNode) -> str:
        """Where the node is, as FILE:LINE without the folder."""
        return f"{self.path.name}:{self.lines(node).start}"

    def code(self, node: cst.CSTNode) -> str:
        return self.module.code_for_node(node).strip()

    def statement(self, code: str) -> cst.BaseStatement:
        """Parse a new statement, to be written with this file's newlines."""
        return cst.parse_statement(code)

    def edited(self, edits: Edits, imports: Sequence[str] = ()) -> dict[Path, bytes]:
        """Return the file with these edits, as `Change.files` takes it. `imports` are lines such as "import gc"."""
        module = self.module.visit(_Editor(edits))
        lines = (line for line in self.module.body if isinstance(line, cst.SimpleStatementLine))
        present = {self.code(node) for line in lines for node in line.body}
        added = [self.statement(line) for line in imports if line not in present]
        at = _after_imports(module)
        return {self.path: module.with_changes(body=[*module.body[:at], *added, *module.body[at:]]).bytes}


class _Editor(cst.CSTTransformer):
    def __init__(self, edits: Edits) -> None:
        self._edits = edits

    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        new = self._edits.get(original_node, updated_node)
        new = new(updated_node) if callable(new) else new
        return new if isinstance(new, cst.CSTNode) else cst.FlattenSentinel(new)


def _after_imports(module: cst.Module) -> int:
    """The index of the first statement that is neither the docstring nor an import."""
    for index, line in enumerate(module.body):
        first = line.body[0] if isinstance(line, cst.SimpleStatementLine) else None
        is_docstring = index == 0 and module.get_docstring() is not None
        if not (is_docstring or isinstance(first, cst.Import | cst.ImportFrom)):
            return index
    return len(module.body)
