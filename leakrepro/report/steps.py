"""Make a watched script count the same steps by itself that the probe counted."""

import ast
import itertools
import os
import re

from leakrepro.record.model import Record
from leakrepro.record.project import Project
from leakrepro.source.files import try_parse
from leakrepro.source.syntax import DEFINITIONS, LOOPS

# The libraries whose hooks count steps, by the kind of step source.
HOOKS = {"optimizer": ("torch",), "keras": ("keras", "tf_keras"), "batches": ("torch",)}
_STEP = "_meter.step()"
_COUNT_STEPS = 'if __name__ == "__main__":\n    _meter.count_steps()'
_WORK = (*LOOPS, *DEFINITIONS)


def with_steps(record: Record) -> tuple[str, str]:
    """Return how the steps are counted (a kind of step source), and the source with the call that counts them."""
    if not record.workload.is_command:
        return "probe", record.workload.source
    source = re.sub(r"\r\n?", "\n", record.workload.source)
    tree, lines = try_parse(source), source.split("\n")
    if tree is None or not tree.body or record.step_source == "marked":
        return "marked", source
    if loop := _main_loop(record, tree):
        first = loop.body[0]
        row = _first_line(first) - 1
        before = lines[row].encode()[: first.col_offset].decode()
        after = lines[row].removeprefix(before)
        lines[row] = f"{before}{_STEP}; {after}" if before.strip() else f"{before}{_STEP}\n{lines[row]}"
        return "loop", "\n".join(lines)
    lines.insert(_end_of_imports(tree), _COUNT_STEPS)
    return record.step_source if record.step_source in HOOKS else "time", "\n".join(lines)


def counting_in(project: Project, record: Record) -> str:
    """Return how the steps of an attached project are counted. Its files stay as they are: launcher.py does it."""
    if steps_in_a_child(record):
        return "time"
    if project.relative_loop_file:
        return "loop"
    return record.step_source if record.step_source in (*HOOKS, "marked") else "time"


def steps_in_a_child(record: Record) -> bool:
    """Whether a process that the program started took the steps. The meter is in the first one, and cannot see them."""
    parents = {process.pid: process.parent for process in record.processes}
    return not record.is_worker and parents.get(record.pid or 0) in parents


def _first_line(node: ast.stmt) -> int:
    return min(part.lineno for part in (node, *getattr(node, "decorator_list", [])))


def _main_loop(record: Record, tree: ast.Module) -> ast.For | ast.AsyncFor | ast.While | None:
    """Return the loop whose passes were counted, if it is in the script and not in a library or another module."""
    name, _, line = (record.step_site or "").rpartition(":")
    if record.step_source != "loop" or name != os.path.basename(record.workload.script or ""):
        return None
    return next((node for node in ast.walk(tree) if isinstance(node, LOOPS) and str(node.lineno) == line), None)


def _end_of_imports(tree: ast.Module) -> int:
    """Return the number of lines before the work begins, which is where counting starts.

    Importing is not growth, and a library may need settings first.
    """
    head = list(itertools.takewhile(lambda node: not isinstance(node, _WORK), tree.body))
    count = max(
        (number for number, node in enumerate(head, 1) if isinstance(node, ast.Import | ast.ImportFrom)), default=0
    )
    count = max(count, ast.get_docstring(tree) is not None)
    for before, node in zip([None, *tree.body][count:], tree.body[count:], strict=False):
        if before is None or node.lineno > (before.end_lineno or 0):  # not after a semicolon
            return _first_line(node) - 1
    return tree.body[-1].end_lineno or 0
