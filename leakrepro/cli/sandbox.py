"""Decide whether an experiment runs in the sandbox, and ask the user where the machine allows none."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer
from msgspec.structs import replace

from leakrepro.errors import BadInputError
from leakrepro.views.terminal.console import emit_verbatim, make_console
from leakrepro.workload.options import Options

if TYPE_CHECKING:
    from leakrepro.workload.base import Workload

InPlace = Annotated[bool, typer.Option("--in-place", help="Use no sandbox: the program's writes reach your files.")]
Network = Annotated[bool, typer.Option("--network", help="Let trials use the network and local sockets.")]
Unprotected = Annotated[bool, typer.Option("--unprotected", help="Do not ask, on a machine that allows no sandbox.")]


def with_sandbox(how: Options, workload: "Workload", at_commits: bool = False) -> Options:
    """Return the options with the sandbox off if this machine allows none. Call it once, before the first run."""
    from leakrepro.experiments.run import can_sandbox

    if how.sandboxed and at_commits:
        risk = "An old commit could overwrite or delete any file that it names"
        require_consent(workload.why_no_sandbox(), risk, "--in-place")
    elif how.sandboxed and not workload.is_builtin:
        return replace(how, sandboxed=can_sandbox(workload))
    return how


def require_consent(reason: str | None, risk: str, flag: str, is_given: bool = False) -> None:
    """Ask the user before old or altered code runs without a sandbox.

    `reason` says why there is no sandbox, and `flag` is the option that accepts the risk.
    """
    from leakrepro.runner.sandbox import has_landlock, why_unavailable

    if reason is None:
        return
    warning = f"{reason} {risk}."
    if not (is_given or sys.stdin.isatty()):
        raise BadInputError(f"{warning} To accept that, add {flag}.")
    if why_unavailable() and has_landlock():
        warning += " Landlock will still refuse most writes outside a copy of the project."
    emit_verbatim(make_console(stderr=True), warning, "yellow")
    if not (is_given or typer.confirm("Go on?", err=True)):
        raise BadInputError("Nothing was run. `leakrepro doctor` says whether a machine allows the sandbox.")
