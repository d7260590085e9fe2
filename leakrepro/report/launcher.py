"""Starts an attached project for repro.py and test_leak.py. The rules of meter.py apply to this file too."""

import ast
import atexit
import builtins
import contextlib
import importlib.machinery
import itertools
import os
import runpy
import shutil
import sys
import tempfile
from typing import Any, List, NamedTuple, Optional, Tuple


class Program(NamedTuple):
    """The paths are from the project's folder."""

    cwd: str
    import_folders: List[str]
    arguments: List[str]
    script: str = ""
    module: str = ""
    loop: Optional[Tuple[str, int, str]] = None  # the file, line and text of the loop whose passes are the steps
    stepping_library: Tuple[str, ...] = ()  # the names of the library whose hook counts the steps


def mirror(source: str, folder: str, most_bytes: int = 512 << 20, most_entries: int = 20000) -> None:
    """Give the program copies of the files around it, such as its data. Through a link, it could write over them."""
    waiting, files, left_out = [""], [], []
    for inside in waiting:
        with contextlib.suppress(OSError), os.scandir(os.path.join(source, inside)) as found:
            entries = list(itertools.islice(found, most_entries + 1))
            if inside and len(entries) > most_entries and not os.path.lexists(os.path.join(folder, inside)):
                left_out.append(inside)
                continue
            most_entries = max(0, most_entries - len(entries))
            os.makedirs(os.path.join(folder, inside), exist_ok=True)
            for entry in entries:
                is_tools = entry.name.startswith((".", "__pycache__")) or os.path.exists(entry.path + "/pyvenv.cfg")
                if entry.is_file():
                    files.append((entry.stat().st_size, os.path.join(inside, entry.name)))
                elif entry.is_dir() and not is_tools and not (folder + "/").startswith(entry.path + "/"):
                    waiting.append(os.path.join(inside, entry.name))
    for size, name in sorted(files):
        if not os.path.lexists(os.path.join(folder, name)):
            most_bytes -= size
            if most_bytes >= 0:
                with contextlib.suppress(OSError):
                    shutil.copy2(os.path.join(source, name), os.path.join(folder, name))
            else:
                left_out.append(name)
    if left_out:
        names = ", ".join(left_out[-5:]) + (f" and {len(left_out) - 5} more" if len(left_out) > 5 else "")
        advice = "If the program only reads one, put a link to it at the same path in project/."
        print(f"Too large to copy, and so left out: {names}. {advice}", file=sys.stderr)


def count_passes(meter: Any, file: str, line: int, text: str) -> None:
    """Add a call to the loop as its file is compiled. A fix may have moved the loop, so it is known by its text."""
    loader: Any = importlib.machinery.SourceFileLoader
    get_code = loader.get_code

    def get_counting_code(self: Any, name: str) -> Any:
        if os.path.basename(self.path) != os.path.basename(file):
            return get_code(self, name)
        source = self.get_source(name)
        tree, lines = ast.parse(source), source.split("\n")
        loops = [node for node in ast.walk(tree) if isinstance(node, (ast.For, ast.AsyncFor, ast.While))]
        loops = [loop for loop in loops if lines[loop.lineno - 1].strip() == text]
        if not loops or not self.path.endswith(file):
            return get_code(self, name)
        loop = min(loops, key=lambda loop: abs(loop.lineno - line))
        call = ast.parse("_leakrepro_step()").body[0]
        for node in ast.walk(call):
            ast.copy_location(node, loop.body[0])
        loop.body.insert(0, call)
        return compile(tree, self.path, "exec", dont_inherit=True)

    vars(builtins)["_leakrepro_step"] = meter.step
    loader.get_code = get_counting_code


def count_once_imported(meter: Any, names: Tuple[str, ...]) -> None:
    """The program must be the one to import the library, since it may have settings to make first."""
    loader: Any = importlib.machinery.SourceFileLoader
    exec_module = loader.exec_module

    def exec_and_count(self: Any, module: Any) -> None:
        is_first = self.name in names and loader.exec_module is exec_and_count
        if is_first:
            loader.exec_module = exec_module
        exec_module(self, module)
        if is_first:
            meter.count_steps()

    loader.exec_module = exec_and_count


def run_script(path: str) -> None:
    main = sys.modules["__main__"] = type(sys)("__main__")
    main.__file__ = path
    exec(importlib.machinery.SourceFileLoader("__main__", path).get_code("__main__") or "", vars(main))


def run_project(program: Program, meter: Any, attached: str, is_test: bool) -> None:
    """Run it in a temporary copy of `attached`. A test is of the project's real code, wherever that can be imported."""
    if not os.path.isdir(attached):
        sys.exit(f"This needs the folder {attached}, which is in report.zip.")
    here, temporary, pid = os.getcwd(), tempfile.mkdtemp(), os.getpid()
    meter.clean_up = lambda: shutil.rmtree(temporary, ignore_errors=True) if os.getpid() == pid else None
    atexit.register(meter.clean_up)
    root = os.path.join(temporary, "project")
    shutil.copytree(attached, root, symlinks=True)
    cwd = os.path.normpath(os.path.join(root, program.cwd))
    os.makedirs(cwd, exist_ok=True)
    folders = [os.path.normpath(os.path.join(root, folder)) for folder in program.import_folders]
    if is_test:
        real = [os.path.normpath(os.path.join(here, os.path.relpath(folder, cwd))) for folder in folders]
        sys.path[:] = [*real, *sys.path[1:], *folders]
    else:
        sys.path[:1] = folders
        mirror(here, cwd)
    os.environ["PYTHONPATH"] = os.pathsep.join(sys.path)  # for the programs that it starts
    sys.dont_write_bytecode = True
    os.chdir(cwd)
    arguments = [word.replace("{project}", root) for word in program.arguments]
    sys.argv[:] = [os.path.join(root, program.script), *(sys.argv[1:] or arguments)]
    meter.start()
    if program.loop:
        count_passes(meter, *program.loop)
    elif program.stepping_library:
        count_once_imported(meter, program.stepping_library)
    elif hasattr(meter, "count_steps"):
        meter.count_steps()
    if program.module:
        runpy.run_module(program.module, run_name="__main__", alter_sys=True)
    else:
        run_script(sys.argv[0])
