"""All that is known of IPython's own objects. Nothing here imports it."""

from __future__ import annotations

import re
import sys
from typing import Any

from ..interpreter.objects import attributes_of

# What IPython puts among the user's variables. `Out` has the same results as the names with an underscore.
_ITS_NAMES = re.compile(r"_{1,3}|_i{1,3}|_i?\d+|_[iod]h|In|Out|exit|quit|get_ipython")


def _instance(module: str, kind: str) -> Any:
    return attributes_of(attributes_of(sys.modules.get(module)).get(kind)).get("_instance")


def running_shell() -> Any:
    return _instance("IPython.core.interactiveshell", "InteractiveShell")


def machinery() -> list[Any]:
    """Return the shell and the kernel. Both reach every cell's result, but the user would not know them as holders."""
    things = running_shell(), _instance("ipykernel.kernelbase", "Kernel")
    return [thing for thing in things if thing is not None]


def is_notebook(variables: dict[str, Any]) -> bool:
    return "_oh" in variables and running_shell() is not None


def as_the_user_sees(variables: dict[str, Any]) -> dict[str, Any]:
    """Return a module's variables. In a notebook, IPython's own are left out.

    `Out` comes last, so that it is blamed only for what it alone keeps.
    """
    if not is_notebook(variables):
        return variables
    named = list(variables.items())
    own = {name: value for name, value in named if type(name) is str and not _ITS_NAMES.fullmatch(name)}
    return {**own, "Out": variables["_oh"]}


def inputs(shell: Any) -> list[str]:
    """Return the cells as they were typed, by execution count. The last is the one that is running."""
    return list(shell.history_manager.input_hist_raw)


def compiled_cells(shell: Any) -> dict[str, int]:
    """Return each cell's execution count, by the file name that it was compiled under."""
    return dict(getattr(shell.compile, "_filename_map", {}))


def last_exception() -> BaseException | None:
    return getattr(sys, "last_value", None)


def open_figures() -> int:
    figures = attributes_of(attributes_of(sys.modules.get("matplotlib._pylab_helpers")).get("Gcf")).get("figs")
    return len(figures or ())
