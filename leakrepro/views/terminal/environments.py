"""The cache of built environments on the terminal."""

from pathlib import Path

from rich.console import Console

from leakrepro.record.environment import CachedEnvironment
from leakrepro.units import format_size, plural
from leakrepro.views.terminal.console import columns, emit, emit_verbatim, literal


def show_environments(console: Console, environments: list[CachedEnvironment], folder: Path) -> None:
    if not environments:
        emit(console, "No environment has been built. --as-reported, --with, --as-of and bisect build them.")
        return
    table = columns("Name", "Size", "Last used", "Holds")
    for column in table.columns[:3]:
        column.no_wrap = True
    for cached in environments:
        used = "in use" if cached.in_use else f"{cached.last_used.astimezone():%Y-%m-%d}"
        table.add_row(literal(cached.name, "cyan"), format_size(cached.bytes), used, literal(_contents(cached)))
    emit(console, table, "")
    emit_verbatim(console, f"{_total(environments)} in {folder}")


def show_pruned(console: Console, removed: list[CachedEnvironment], in_use: list[CachedEnvironment]) -> None:
    shared = "uv keeps its own copy of the packages; `uv cache clean` removes that."
    emit(console, f"Removed {_total(removed)}. {shared}" if removed else "Nothing was removed.")
    if in_use:
        emit(console, literal(f"In use, so kept: {', '.join(environment.name for environment in in_use)}."))


def _contents(cached: CachedEnvironment) -> str:
    built = cached.environment
    if built is None:
        return "being built" if cached.in_use else "half built, or its Python is gone"
    dated = [f"as of {built.as_of}"] if built.as_of else []
    return ", ".join([*built.requirements, f"Python {built.python}", *dated])


def _total(environments: list[CachedEnvironment]) -> str:
    return f"{plural(len(environments), 'environment')} ({format_size(sum(cached.bytes for cached in environments))})"
