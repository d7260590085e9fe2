import importlib.util
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from leakrepro.cli import exits, options
from leakrepro.errors import BadInputError, CannotMeasureError
from leakrepro.units import parse_duration
from leakrepro.views.console import emit_verbatim, make_console

if TYPE_CHECKING:
    from leakrepro.experiments.minimize.target import Target


def minimize(
    command: Annotated[
        list[str] | None, typer.Argument(metavar="-- python SCRIPT... | NOTEBOOK", help="What leaks.")
    ] = None,
    out: Annotated[str, typer.Option(metavar="FILE.py", help="Where to save the small script.")] = "small.py",
    time_budget: Annotated[
        str, typer.Option(metavar="TIME", help="Stop after this long, with the best script so far.")
    ] = "10m",
    memory_limit: options.MemoryLimit = None,
    timeout: Annotated[
        str | None, typer.Option(metavar="TIME", help="How long to run the original, to find its leak. Default: 60s.")
    ] = None,
    python: options.Python = None,
    requirements: options.With = None,
    as_of: options.AsOf = None,
    isolated: options.Isolated = False,
    env: options.Env = None,
    network: Annotated[bool, typer.Option("--network", help="Let trials open TCP connections.")] = False,
    unprotected: Annotated[
        bool, typer.Option("--unprotected", help="Do not ask, where trials cannot be kept from writing to your files.")
    ] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace the file that --out names.")] = False,
    json: options.Json = False,
) -> None:
    """Shrink a leaking script while the same leak remains.

    For example: leakrepro minimize --out small.py -- python train.py

    The original is never changed. After Ctrl-C the best script so far is saved, and the same command resumes.
    """
    if importlib.util.find_spec("libcst") is None:
        raise CannotMeasureError("minimize needs libcst. Install it with `pip install libcst`.")
    from leakrepro.experiments.minimize import run
    from leakrepro.experiments.minimize.target import find_target
    from leakrepro.views.attachment.pins import requirements_of
    from leakrepro.views.minimization import show_minimization

    how = options.run_options(
        memory_limit=memory_limit,
        timeout=timeout,
        python=python,
        requirements=requirements,
        as_of=as_of,
        isolated=isolated,
        env=env,
    )
    budget, target = parse_duration(time_budget, "--time-budget"), find_target(command or [], Path.cwd())
    _require_consent(target, network, unprotected)
    result = run.minimize(
        run.Request(target, Path(os.path.expanduser(out)), how, budget, force, network, requirements_of)
    )
    if json:
        options.print_json(result)
    else:
        show_minimization(make_console(), result)
    raise typer.Exit(exits.INTERRUPTED if result.stop == "interrupted" else exits.MEASURED)


def _require_consent(target: "Target", network: bool, is_given: bool) -> None:
    from leakrepro.experiments.minimize.scratch import can_block_network, why_unprotected

    console = make_console(stderr=True)
    if not (network or can_block_network()):
        emit_verbatim(console, "Trials can use the network: blocking it needs Landlock in Linux 6.7.", "yellow")
    if (reason := why_unprotected([target.cwd, target.script.parent])) is None:
        return
    risk = (
        f"Trials cannot be kept from writing to your files, because {reason}. They run in a copy of this folder, but "
        "with checks and branches taken out, so one could change or delete any file that the script names."
    )
    if not (is_given or sys.stdin.isatty()):
        raise BadInputError(f"{risk} To accept that, add --unprotected.")
    emit_verbatim(console, risk, "yellow")
    if not (is_given or typer.confirm("Go on?", err=True)):
        raise BadInputError("Nothing was run. Try it in a container, or on Linux 6.2 or newer.")


def register(app: typer.Typer) -> None:
    app.command(context_settings={"allow_interspersed_args": False})(minimize)
