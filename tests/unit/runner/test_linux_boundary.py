"""Every use of /proc, /sys and cgroups stays behind one interface, so that another system would be one folder."""

import ast
import re
import sys
from pathlib import Path

import pytest

import leakrepro
from leakrepro.runner import linux

PACKAGE = Path(leakrepro.__file__).parent
KERNEL_PATH = re.compile(r"(?<![\w./])/(proc|sys)(?![\w.-])|^(proc|sys)/")


def may_name_kernel_paths(path):
    return (
        path.parts[:2] == ("runner", "linux")
        or (path.parts[0] == "probe" and path.name == "linux.py")
        or path.parts[0] == "report"  # Its meter is copied into users' scripts, which must run without leakrepro.
    )


def lines_with_kernel_paths(source):
    nodes = list(ast.walk(ast.parse(source)))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    lines = []
    for node in nodes:
        if isinstance(node, ast.Constant) and isinstance(node.value, str | bytes) and node not in docstrings:
            text = node.value if isinstance(node.value, str) else node.value.decode("latin-1")
            if KERNEL_PATH.search(text):
                lines.append(node.lineno)
    return lines


def test_only_the_linux_modules_name_proc_or_sys():
    found = []
    for file in sorted(PACKAGE.rglob("*.py")):
        path = file.relative_to(PACKAGE)
        if not may_name_kernel_paths(path):
            found += [f"{path}:{line}" for line in lines_with_kernel_paths(file.read_bytes())]
    assert not found, "Move these reads into leakrepro/runner/linux/, or into the probe's linux.py."


@pytest.mark.parametrize(
    "source",
    [
        'open(f"/proc/{pid}/stat")',
        'read(b"/proc/self/fd")',
        'listdir("/proc")',
        'root / "sys/fs/cgroup"',
        'f("/sys/x")',
    ],
)
def test_the_search_finds_each_way_to_write_such_a_path(source):
    assert lines_with_kernel_paths(source) == [1]


@pytest.mark.parametrize("source", ['"""It reads /proc."""', 'f("/processes")', 'f("/lib/sys/x")', 'f("/sys.py")'])
def test_the_search_passes_over_docstrings_and_other_paths(source):
    assert lines_with_kernel_paths(source) == []


def test_the_runner_uses_all_of_the_interface_and_nothing_else():
    used = set()
    for file in (PACKAGE / "runner").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id == "linux":
                used.add(node.attr)
    assert used == set(linux.__all__)


@pytest.mark.parametrize("name", ["guardian.py", "overlay.py", "landlock.py"])
def test_a_program_that_is_run_by_path_imports_only_the_standard_library(name):
    imported = set()
    for node in ast.walk(ast.parse((PACKAGE / "runner" / "linux" / name).read_bytes())):
        if isinstance(node, ast.Import):
            imported.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            imported.add("." * node.level + (node.module or ""))
    assert {module.partition(".")[0] for module in imported} <= sys.stdlib_module_names
