"""The `leakrepro` command."""

import gc
import importlib
import io
import sys
from typing import Annotated

import typer

from leakrepro import __version__
from leakrepro.cli import exits
from leakrepro.errors import CannotMeasureError, LeakreproError
from leakrepro.views.terminal.console import emit_verbatim, make_console

app = typer.Typer(
    help="Reproduce memory leaks in machine-learning code, and say what kind of growth they are.",
    epilog="Try: leakrepro run flax-lstm --vary-length",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,  # a scenario's own words appear in help, and must stay text
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_COMMANDS = (
    "list",
    "show",
    "run",
    "watch",
    "attach",
    "fix",
    "compare",
    "sweep",
    "check",
    "minimize",
    "report",
    "bisect",
    "env",
    "new",
    "doctor",
    "selftest",
)


def _register_commands(arguments: list[str]) -> None:
    """Register only the requested command, if it is known. Importing and building them all would slow every start."""
    for name in [name for name in _COMMANDS if name in arguments[:1]] or _COMMANDS:
        importlib.import_module(f"leakrepro.cli.{'listing' if name == 'list' else name}").register(app)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"leakrepro {__version__}")
        raise typer.Exit


@app.callback()
def _global_options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


def main() -> None:
    gc.set_threshold(50_000)  # importing makes many objects and no garbage
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")  # for users' text on a terminal without UTF-8
    try:
        _register_commands(sys.argv[1:])
        app(prog_name="leakrepro")
    except LeakreproError as error:
        _fail(error)
    except OSError as error:
        where = f" ({error.filename})" if error.filename else ""
        _fail(CannotMeasureError(f"{error.strerror or error}{where}. Check free space and permissions."))
    except KeyboardInterrupt:
        sys.exit(exits.INTERRUPTED)
    finally:
        gc.freeze()  # Otherwise Python spends a tenth of a second collecting the modules as it exits.


def _fail(error: LeakreproError) -> None:
    console = make_console(stderr=True)
    emit_verbatim(console, f"Error: {error}", "red")
    if error.detail:
        emit_verbatim(console, error.detail.rstrip())
    sys.exit(exits.for_error(error))
