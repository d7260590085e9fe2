"""What a record holds of a notebook."""

from typing import Literal

from msgspec import Struct


class Cell(Struct, kw_only=True):
    """Code that a kernel compiled, under a file name of its own making."""

    number: int  # among a file's code cells, from 1; in a live session, the execution count
    skipped: int = 0  # blank lines and %% lines at the cell's start, which the kernel's line numbers leave out


class Trap(Struct, kw_only=True):
    """Memory that stays because of how notebooks work."""

    kind: Literal["outputs", "traceback", "figures", "run-again"]
    bytes: int | None = None  # the bytes that nothing else keeps
    count: int | None = None  # of results, of figures, or of the cell's runs
    cell: int | None = None
    name: str = ""  # of the exception's class, or of the variable
