"""The options that `run` and `watch` share for --explain."""

from typing import Annotated

import typer

Explain = Annotated[bool, typer.Option("--explain", help="Find what keeps the memory, and the line to change.")]
Rerun = Annotated[
    bool, typer.Option("--rerun", help="With --explain: run the command again, if that would test the diagnosis.")
]
