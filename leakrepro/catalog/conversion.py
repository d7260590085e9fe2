"""Turn a plain script with a top-level loop into a scenario. The script is never run."""

import ast
import json
import symtable
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from leakrepro.catalog.metadata import MAX_STEPS, Metadata, block_end, read_block, read_metadata
from leakrepro.errors import BadInputError

FEWEST_STEPS = 20  # a verdict needs 10, and is often inconclusive with so few
_INDENT = "    "
_DEFINITIONS = (ast.Import, ast.ImportFrom, ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_MAIN_GUARDS = ("__name__ == '__main__'", "'__main__' == __name__")
_TABLE = """\
#
# [tool.leakrepro]
# title = {title}
# source = ""
# report = ""
# mechanism = ""
# fix = ""
# steps = {steps}
#
# [tool.leakrepro.variants.default]
# role = "reported"
# expect = "leak"
"""

Loop = ast.For | ast.While


class Conversion(NamedTuple):
    source: str
    loop_line: int  # in the script


def scenario_from(script: str, title: str) -> Conversion:
    """Convert a script to a scenario, in which one pass of the last loop is a step.

    Imports and definitions stay where they are. The rest moves into `run`.
    """
    read_metadata(script)
    script = _without_main_guard(script.rstrip("\n") + "\n")
    tree, lines = ast.parse(script), script.split("\n")[:-1]
    loop = max(_loops(tree.body), key=lambda node: node.lineno, default=None)
    if loop is None:
        raise BadInputError(
            "it has no `for` or `while` loop outside its functions, so nothing marks a step. Move its loop there, "
            "or call probe.step() from a callback, as docs/writing-scenarios.md shows."
        )
    _refuse_taken_names(script)
    kept = _lines_that_stay(script, tree, loop)
    head = "\n".join(lines[:kept]).strip("\n")
    moved = _with_steps(lines, loop)[kept:]
    body = "\n".join(_indented("\n".join(moved))).strip("\n")
    shared = _shared_names(head, body)
    declaration = f"{_INDENT}global {', '.join(shared)}\n" if shared else ""
    source = f"{head}\n\n\ndef run(probe):\n{declaration}{body}\n".lstrip("\n")
    symtable.symtable(source, "script", "exec")  # finds what is not allowed in a function, such as `import *`
    steps = min(max(_passes(loop) or Metadata().steps, FEWEST_STEPS), MAX_STEPS)
    return Conversion(_with_metadata(source, title, steps), loop.lineno)


def _without_main_guard(script: str) -> str:
    """Unwrap the `__main__` guard, keeping every line number.

    A scenario is imported, so the guarded code would not run.
    """
    lines, inside_strings = script.split("\n"), _inside_strings(script)
    for node in ast.parse(script).body:
        if isinstance(node, ast.If) and ast.unparse(node.test) in _MAIN_GUARDS and not node.orelse:
            first = node.body[0]
            margin = lines[first.lineno - 1][: first.col_offset]
            for index in range(node.lineno - 1, node.end_lineno or 0):
                if index not in inside_strings:
                    lines[index] = lines[index].removeprefix(margin)
            if first.lineno > node.lineno:
                lines[node.lineno - 1] = ""
    return "\n".join(lines)


def _loops(statements: Sequence[ast.stmt]) -> Iterator[Loop]:
    for node in statements:
        if isinstance(node, Loop):
            yield node
        elif isinstance(node, ast.With | ast.Try):
            yield from _loops(node.body)


def _global_names(table: symtable.SymbolTable) -> set[str]:
    own = {symbol.get_name() for symbol in table.get_symbols() if symbol.is_global()}
    return own.union(*map(_global_names, table.get_children()))


def _refuse_taken_names(script: str) -> None:
    if taken := sorted(_global_names(symtable.symtable(script, "script", "exec")) & {"run", "probe"}):
        raise BadInputError(f"it uses the name `{taken[0]}`, which a scenario needs for itself. Rename that.")


def _lines_that_stay(script: str, tree: ast.Module, loop: Loop) -> int:
    """Return how many lines stay at the module's top level.

    They reach to the last definition before the loop, since workers can only unpickle what a module defines.
    """
    before = [node for node in tree.body if (node.end_lineno or 0) < loop.lineno]
    staying = [node for node in before if isinstance(node, _DEFINITIONS)] or before[: bool(ast.get_docstring(tree))]
    last = max((node.end_lineno or 0 for node in staying), default=0)
    end = block_end(script)
    closing = 0 if end is None else script.count("\n", 0, end) + 1
    if closing > loop.lineno:
        raise BadInputError("its `# /// script` block comes after its loop. Move the block to the top.")
    return max(last, closing)


def _shared_names(head: str, body: str) -> list[str]:
    """Return the names that must stay global: the moved code assigns them, and other code reads them."""
    run = symtable.symtable(f"def run():\n{body}", "script", "exec").get_children()[-1]
    assigned = {symbol.get_name() for symbol in run.get_symbols() if symbol.is_local()}
    looked_up = _global_names(symtable.symtable(head, "script", "exec")) | _global_names(run)
    return sorted(assigned & looked_up)


def _passes(loop: Loop) -> int | None:
    match loop:
        case ast.For(iter=ast.Call(func=ast.Name(id="range"), args=arguments)):
            try:
                return len(range(*map(ast.literal_eval, arguments)))
            except (ValueError, TypeError, OverflowError):
                return None
    return None


def _with_steps(lines: list[str], loop: Loop) -> list[str]:
    """Rewrite the loop's header so that it counts steps."""
    margin, first = lines[loop.lineno - 1][: loop.col_offset], loop.body[0]
    start = min(node.lineno for node in [first, *getattr(first, "decorator_list", [])]) - 1
    opening = lines[start].encode()[: first.col_offset].decode()  # the offset is in bytes
    if opening.strip():  # the body is on the header's line
        inner = margin + _INDENT
        body = [inner + lines[start][len(opening) :], *lines[start + 1 :]]
    else:
        while lines[start - 1].strip()[:1] in ("", "#"):
            start -= 1
        inner, body = opening, lines[start:]
    if isinstance(loop, ast.While):
        if loop.orelse:
            raise BadInputError(f"the loop on line {loop.lineno} has an `else`. Move that code after the loop.")
        header = [f"{margin}for _ in probe.steps():"]
        if not (isinstance(loop.test, ast.Constant) and loop.test.value):
            header += [f"{inner}if {ast.unparse(ast.UnaryOp(ast.Not(), loop.test))}:", f"{inner}{_INDENT}break"]
    elif isinstance(loop.iter, ast.Call) and len(loop.iter.args) == 1 and _passes(loop) is not None:
        header = [f"{margin}for {ast.unparse(loop.target)} in probe.steps():"]
    else:
        header = [f"{margin}for _, {ast.unparse(loop.target)} in zip(probe.steps(), {ast.unparse(loop.iter)}):"]
    return [*lines[: loop.lineno - 1], *header, *body]


def _inside_strings(source: str) -> set[int]:
    """Return the indexes (from 0) of the lines whose indentation is part of a string."""
    strings = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Constant | ast.JoinedStr))
    return {index for node in strings for index in range(node.lineno, node.end_lineno or 0)}


def _indented(source: str) -> list[str]:
    inside_strings = _inside_strings(source)
    return [_INDENT + line if line and i not in inside_strings else line for i, line in enumerate(source.split("\n"))]


def _with_metadata(source: str, title: str, steps: int) -> str:
    if "leakrepro" in read_block(source).get("tool", {}):
        return source
    table, end = _TABLE.format(title=json.dumps(title, ensure_ascii=False), steps=steps), block_end(source)
    if end is None:
        return "# /// script\n" + table.removeprefix("#\n") + "# ///\n" + source
    return source[:end] + table + source[end:]
