"""Read a measured source, without running it."""

import ast
import re
import sys
from collections.abc import Iterator
from typing import NamedTuple

from leakrepro.source.files import try_parse

_SCRIPT_BLOCK = re.compile(r"^# /// script[ \t]*\n(?:#.*\n)*?# ///[ \t]*(?:\n|\Z)", re.MULTILINE)
# In the standard library of Python 3.7, but not of every Python that runs leakrepro.
_RETIRED_MODULES = {"distutils", "imp", "cgi", "pipes", "imghdr", "audioop"}


class Source(NamedTuple):
    head: str  # the docstring and `__future__` imports, which must stay first
    body: str
    imports: list[str]  # top-level names from outside the standard library; "." for a relative import
    optional_imports: list[str]  # those that are only tried


def read_source(text: str, *, drop_main: bool) -> Source | None:
    """Without its PEP 723 block. None if there is no source that this Python can parse."""
    text = _SCRIPT_BLOCK.sub("", re.sub(r"\r\n?", "\n", text), count=1)
    text = re.sub(r"\A#!.*\n", "", text)
    tree = try_parse(text)
    if tree is None or not tree.body:
        return None
    lines = text.split("\n")
    split = tree.body[0].end_lineno or 0 if ast.get_docstring(tree) is not None else 0
    for node in reversed(tree.body.copy()):
        if isinstance(node, ast.ImportFrom) and node.module == "__future__":
            split = max(split, node.end_lineno or 0)
        elif drop_main and isinstance(node, ast.If) and _is_main_guard(node):
            del lines[node.lineno - 1 : node.end_lineno]
            tree.body.remove(node)
    found = list(_imports(tree))
    return Source(
        head="\n".join(lines[:split]).strip("\n"),
        body="\n".join(lines[split:]).strip("\n"),
        imports=sorted({name for name, optional in found if not optional}),
        optional_imports=sorted({name for name, optional in found if optional}),
    )


def _is_main_guard(node: ast.If) -> bool:
    return not node.orelse and ast.unparse(node.test) in ("__name__ == '__main__'", "'__main__' == __name__")


def _imports(tree: ast.AST) -> Iterator[tuple[str, bool]]:
    pending = [(tree, False)]
    while pending:
        node, optional = pending.pop()
        names = []
        if isinstance(node, ast.Import):
            names = [alias.name.partition(".")[0] for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names = ["." if node.level else (node.module or "").partition(".")[0]]
        elif isinstance(node, ast.Try):
            optional |= any(
                handler.type and re.search("Import|ModuleNot", ast.unparse(handler.type)) for handler in node.handlers
            )
        elif isinstance(node, ast.If):
            optional |= getattr(node.test, "id", getattr(node.test, "attr", "")) == "TYPE_CHECKING"
        yield from ((name, optional) for name in names if name not in sys.stdlib_module_names | _RETIRED_MODULES)
        pending += [(child, optional) for child in ast.iter_child_nodes(node)]
