from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from leakrepro.cli import exits, options
from leakrepro.errors import CannotMeasureError
from leakrepro.views.terminal.console import emit_verbatim, make_console


class Framework(str, Enum):
    torch = "torch"
    jax = "jax"
    tensorflow = "tensorflow"


def selftest(
    device: Annotated[options.DeviceChoice, typer.Option(help="Where to run the checks.")] = options.DeviceChoice.gpu,
    framework: Annotated[list[Framework] | None, typer.Option(help="Check only this one. Repeatable.")] = None,
    python: Annotated[str | None, typer.Option(metavar="PATH", help="The Python that has the frameworks.")] = None,
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where to write the report.")] = Path(
        "leakrepro-selftest.md"
    ),
    json: options.Json = False,
) -> None:
    """Check leakrepro on this machine's GPU, and write a report to send us.

    It takes under 8 minutes and needs no network. For example: leakrepro selftest --framework torch
    """
    from leakrepro.experiments.selftest.run import run_selftest
    from leakrepro.files import require_writable, write_atomically
    from leakrepro.redaction.public import make_public
    from leakrepro.runner.interpreter import find_python
    from leakrepro.views.documents.selftest import check_line, selftest_report, tally

    require_writable(out, "Give --out a path in a writable folder.")
    console = make_console(stderr=json)
    names = [choice.value for choice in dict.fromkeys(framework or Framework)]
    result = run_selftest(
        find_python(python), device.value, names, lambda check: emit_verbatim(console, check_line(check))
    )
    if result.count("skipped") == len(result.checks):
        raise CannotMeasureError("No framework could be checked. Install one, or give --python a Python that has one.")
    write_atomically(out, selftest_report(make_public(result, [])).encode())
    emit_verbatim(console, f"\n{tally(result)} The report is in {out}.")
    if json:
        options.print_json(result)
    raise typer.Exit(exits.CHECK_FAILED if result.count("failed") else exits.MEASURED)


def register(app: typer.Typer) -> None:
    app.command()(selftest)
