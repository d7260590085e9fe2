"""Run a notebook's cells in a kernel, as a command whose record speaks of the notebook."""

import hashlib
import os
import re
import sys
from collections.abc import Callable

from msgspec.structs import replace

from leakrepro.collect.endings import ending_of_exception
from leakrepro.collect.events import Failed
from leakrepro.errors import BadInputError, CannotMeasureError, NeverRanError
from leakrepro.files import printable
from leakrepro.record.model import CommandRun, Measurement
from leakrepro.runner.command import Launch
from leakrepro.runner.interpreter import install_command
from leakrepro.runner.notebook_kernel import Progress, drive_kernel
from leakrepro.runner.results.phases import Part
from leakrepro.workload.base import Attempt
from leakrepro.workload.notebook import import_extra, read_notebook, script_of_cells

# Without this, the kernel's debugger prints a warning, though nothing here uses it.
_QUIET = {"PYDEVD_DISABLE_FILE_VALIDATION": "1"}
_OWN_PYTHON = ("python", "python3", f"python3.{sys.version_info.minor}")  # Jupyter takes these for its own interpreter.
_DEFAULT_KERNEL = ("-m", "ipykernel_launcher", "-f", "{connection_file}")


class NotebookRun:
    def __init__(self, launch: Launch) -> None:
        """`launch` has the notebook's path for its command."""
        name, *rest = launch.argv
        if rest:
            raise BadInputError(f"A notebook takes no arguments, but {rest[0]} follows {name}. Put options before it.")
        path = launch.cwd / os.path.expanduser(name)
        notebook = read_notebook(path)
        source, self._cells = printable(script_of_cells(notebook.cells)), notebook.cells
        self._command = CommandRun(
            argv=[printable(name)],
            cwd=printable(str(launch.cwd)),
            script=printable(os.path.normpath(path)),
            source=source,
            source_sha256=hashlib.sha256(source.encode()).hexdigest(),
        )
        self._variables: dict[str, str] = {}
        if launch.python:
            argv = [launch.python, *_DEFAULT_KERNEL]
        else:
            argv, self._variables = _find(notebook.kernel, name)
        self._launch = launch._replace(argv=argv, cwd=path.parent)  # where Jupyter starts it

    def measure(self, attempt: Attempt, run: Callable[[Launch, Attempt], list[Part]]) -> list[Part]:
        with drive_kernel(self._cells) as driver:
            argv = [word.replace("{connection_file}", str(driver.connection_file)) for word in self._launch.argv]
            argv, options = driver.add_options(argv)
            launch = self._launch._replace(argv=argv, variables=_QUIET | self._variables | options)
            attempt = attempt.sharing(driver.folder)
            if save := attempt.on_checkpoint:
                attempt = attempt._replace(
                    on_checkpoint=lambda parts, vitals: save(lambda: self._named(parts(), driver.progress()), vitals)
                )
            parts, progress = run(launch, attempt), driver.progress()
        if not progress.has_started and parts[0].measurement.outcome == "crashed":
            is_python = os.path.basename(argv[0]).startswith("python")
            install = install_command(argv[0], ["ipykernel"]) if is_python else "pip install ipykernel"
            raise NeverRanError(
                f"The kernel of {self._command.label} ended before its first cell. If it lacks ipykernel, run "
                f"`{install}`, or choose another interpreter with --python.",
                parts[0].measurement.last_log_lines,
            )
        if progress.failure and launch.output != "log":  # the kernel sends it to its client, and prints nothing
            print(printable(progress.failure.shown), file=sys.stderr)
        return self._named(parts, progress)

    def _named(self, parts: list[Part], progress: Progress) -> list[Part]:
        return [
            part._replace(
                command=self._command, measurement=_with_ending(_numbered(part.measurement, progress), progress)
            )
            for part in parts
        ]


def _find(kernel: str, notebook: str) -> tuple[list[str], dict[str, str]]:
    """Return the command that starts the kernel, and its variables."""
    specs = import_extra("jupyter_client.kernelspec")
    manager = specs.KernelSpecManager()
    try:
        spec = manager.get_kernel_spec(kernel)
    except specs.NoSuchKernel as error:
        installed = ", ".join(sorted(manager.find_kernel_specs())) or "none"
        raise CannotMeasureError(
            f"{notebook} asks for the kernel {kernel!r}, which is not installed (installed: {installed}). "
            "Give --python the path of an interpreter that has ipykernel, or install that kernel."
        ) from error
    # A wrapper script hides which program it starts, so go by the language.
    if not spec.argv or not (spec.language.lower().startswith("python") or "ipykernel" in " ".join(spec.argv)):
        raise CannotMeasureError(f"The kernel {kernel!r} is not Python's. Choose an interpreter with --python.")
    values = {"{resource_dir}": spec.resource_dir, "{prefix}": sys.prefix}
    program, *arguments = (re.sub(r"\{\w+\}", lambda name: values.get(name[0], name[0]), word) for word in spec.argv)
    variables = {name: os.path.expandvars(value) for name, value in spec.env.items()}
    return [sys.executable if program in _OWN_PYTHON else program, *arguments], variables


def _numbered(measurement: Measurement, progress: Progress) -> Measurement:
    """Give the cells their numbers in the notebook. The kernel counts only the cells that it was given."""
    numbers = progress.numbers
    cells = {path: replace(cell, number=numbers.get(cell.number, 0)) for path, cell in measurement.cells.items()}
    traps = [replace(trap, cell=numbers.get(trap.cell or 0)) for trap in measurement.traps]
    return replace(measurement, cells=cells, traps=traps)


def _with_ending(measurement: Measurement, progress: Progress) -> Measurement:
    failure, cell = progress.failure, progress.running
    if failure is None or measurement.outcome != "completed":
        is_cut_short = cell is not None and measurement.outcome != "completed"
        ending = f"{measurement.ending} Cell {cell} was running." if is_cut_short else measurement.ending
        return replace(measurement, ending=ending, exit_code=130 if failure else measurement.exit_code)
    # The kernel gives only the name of the class. The traceback has its module too.
    modules = re.findall(rf"^([\w.]+)\.{re.escape(failure.kind)}\b", failure.traceback, re.MULTILINE)[-1:]
    raised = Failed(0, 0, [failure.kind], failure.message, failure.traceback, None, loading=False, modules=modules)
    outcome, sentence, exhausted = ending_of_exception(raised, measurement.settings.device)[:3]
    sentence = f"Cell {cell} failed, so the rest were not run. {sentence.replace('The workload', 'It', 1)}"
    return replace(
        measurement,
        outcome=outcome,
        ending=sentence,
        exhausted=exhausted,
        settings=replace(measurement.settings, device="gpu") if exhausted == "gpu" else measurement.settings,
        exit_code=1,
        traceback=printable(failure.traceback),
        users_files=[*measurement.cells, *(module.file for module in measurement.own_modules)],
    )
