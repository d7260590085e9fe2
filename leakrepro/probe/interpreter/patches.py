"""The probe's changes to the program's libraries. A session that ends before the program does undoes its own."""

from __future__ import annotations

import contextlib
from typing import Any, Callable, Iterator

from .unpatched import _thread

_recording: dict[int, Patches] = {}  # by thread


class Patches:
    """A list of changes to undo. Only those made inside `recording` are noted, and others last until the exit."""

    def __init__(self) -> None:
        self.undoing: list[Callable[[], object]] = []
        self.is_undone = False

    def undo(self) -> None:
        self.is_undone = True
        while self.undoing:
            with contextlib.suppress(Exception):
                self.undoing.pop()()


def current() -> Patches | None:
    return _recording.get(_thread.get_ident())


@contextlib.contextmanager
def recording(patches: Patches | None) -> Iterator[None]:
    before = current()
    _record_in(patches)
    try:
        yield
    finally:
        _record_in(before)


def _record_in(patches: Patches | None) -> None:
    if patches is None:
        _recording.pop(_thread.get_ident(), None)
    else:
        _recording[_thread.get_ident()] = patches


def on_undo(undo: Callable[[], object]) -> None:
    patches = current()
    if patches is not None:
        patches.undoing.append(undo)


def replace(owner: Any, name: str, new: Any) -> None:
    """Set an attribute of a class or a module. Undoing leaves it alone if something else has replaced it since."""
    before = {key: value for key, value in vars(owner).items() if key == name}

    def undo() -> None:
        if vars(owner).get(name) is not new:
            return
        if before:
            setattr(owner, name, before[name])
        else:
            delattr(owner, name)

    setattr(owner, name, new)
    on_undo(undo)
