import importlib.util
import os
from pathlib import Path
from typing import Annotated

import typer

from leakrepro.cli import exits, options
from leakrepro.cli.sandbox import Network, Unprotected, require_consent
from leakrepro.errors import CannotMeasureError
from leakrepro.units import parse_duration
from leakrepro.views.terminal.console import make_console


def minimize(
    command: Annotated[list[str] | None, typer.Argument(metavar="-- COMMAND... | NOTEBOOK", help="What leaks.")] = None,
    out: Annotated[str, typer.Option(metavar="FILE.py", help="Where to save the small script.")] = "small.py",
    time_budget: Annotated[
        str, typer.Option(metavar="TIME", help="Stop after this long, with the best script so far.")
    ] = "10m",
    memory_limit: options.MemoryLimit = None,
    timeout: Annotated[
        str | None, typer.Option(metavar="TIME", help="The longest that the original may take to show its leak.")
    ] = None,
    python: options.Python = None,
    requirements: options.With = None,
    as_of: options.AsOf = None,
    isolated: options.Isolated = False,
    env: options.Env = None,
    mine: options.Mine = None,
    network: Network = False,
    unprotected: Unprotected = False,
    force: Annotated[bool, typer.Option("--force", help="Replace the file that --out names.")] = False,
    json: options.Json = False,
) -> None:
    """Shrink a leaking script while the same leak remains.

    For example: leakrepro minimize --out small.py -- python train.py

    The original is never changed. After Ctrl-C the best script so far is saved, and the same command resumes.
    """
    if importlib.util.find_spec("libcst") is None:
        raise CannotMeasureError("minimize needs libcst. Install it with `pip install libcst`.")
    from leakrepro.experiments.altered.target import find_target
    from leakrepro.experiments.minimize import run
    from leakrepro.report.pins import requirements_of
    from leakrepro.runner.sandbox import why_unavailable
    from leakrepro.views.terminal.minimization import show_minimization

    how = options.run_options(
        memory_limit=memory_limit,
        timeout=timeout,
        python=python,
        requirements=requirements,
        as_of=as_of,
        isolated=isolated,
        env=env,
        mine=mine,
    )
    budget, target = parse_duration(time_budget, "--time-budget"), find_target(command or [], Path.cwd(), how.mine)
    risk = "Trials run with checks and branches taken out, so one could change any file or service that the script uses"
    require_consent(why_unavailable(), risk, "--unprotected", unprotected)
    result = run.minimize(
        run.Request(target, Path(os.path.expanduser(out)), how, budget, force, network, requirements_of)
    )
    if json:
        options.print_json(result)
    else:
        show_minimization(make_console(), result)
    if result.stop == "interrupted":
        raise typer.Exit(exits.INTERRUPTED)
    raise typer.Exit(exits.MEASURED if result.record else exits.CANNOT_MEASURE)


def register(app: typer.Typer) -> None:
    app.command(context_settings={"allow_interspersed_args": False})(minimize)
