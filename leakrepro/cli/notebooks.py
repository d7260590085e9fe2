"""A notebook stands for a command, so it needs no `--` before it, and options may follow it."""

import shlex
from typing import Any

from typer.core import TyperCommand

from leakrepro.errors import BadInputError, CannotMeasureError


def with_notebooks_last(command: TyperCommand, context: Any, words: list[str]) -> list[str]:
    notebooks, rest = _split(command, context, words)
    if len(notebooks) > 1:
        raise BadInputError(f"Give one notebook, not {len(notebooks)}. `compare` takes two.")
    return [*rest, "--", *notebooks] if notebooks else words


def with_notebooks_as_sides(command: TyperCommand, context: Any, words: list[str]) -> list[str]:
    notebooks, rest = _split(command, context, words)
    if len(notebooks) > 2:
        raise BadInputError(f"Give two notebooks, not {len(notebooks)}. For more, watch each and compare the records.")
    if len(notebooks) == 2:
        return [*rest, "--before", shlex.quote(notebooks[0]), "--after", shlex.quote(notebooks[1])]
    return with_notebooks_last(command, context, words)


def watch_notebook(path: str) -> str:
    """Run a notebook as `watch --explain` does, and return the path of its record."""
    from leakrepro.experiments.run import run_workload
    from leakrepro.workload.command import Command
    from leakrepro.workload.options import Options

    notebook = Command([path], pin_device=False, output="stderr")
    run = run_workload(notebook, Options(explain=True), keeps_saving=True)
    if run.record.outcome == "interrupted":
        raise KeyboardInterrupt
    if run.unsaved:
        raise CannotMeasureError(run.unsaved)
    return str(run.path)


def _split(command: TyperCommand, context: Any, words: list[str]) -> tuple[list[str], list[str]]:
    """Split the words into notebooks and options.

    No notebook is returned if there is any other argument, such as `papermill`.
    """
    options = (param for param in command.get_params(context) if not getattr(param, "is_flag", False))
    values = {flag: param.nargs for param in options for flag in param.opts if flag.startswith("-")}
    notebooks, rest, values_left = [], [], 0
    for word in words:
        if values_left or (word.startswith("-") and word != "--"):
            values_left = values_left - 1 if values_left else values.get(word, 0)
            rest.append(word)
        elif word.lower().endswith(".ipynb"):
            notebooks.append(word)
        else:
            return [], words
    return notebooks, rest
