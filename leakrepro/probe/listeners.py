"""A thread has one trace function, which the search for a leak's line and the search for the peak share."""

from __future__ import annotations

from types import FrameType

from . import cpython

_listening: list[cpython.LineListener] = []


class _Both(cpython.LineListener):
    def __init__(self, first: cpython.LineListener, second: cpython.LineListener) -> None:
        self._first, self._second = first, second

    def on_call(self, frame: FrameType) -> bool:
        return self._first.on_call(frame) or self._second.on_call(frame)

    def on_line(self, frame: FrameType) -> bool:
        return self._first.on_line(frame) or self._second.on_line(frame)

    def on_return(self, frame: FrameType) -> bool:
        return self._first.on_return(frame) or self._second.on_return(frame)


def add(listener: cpython.LineListener) -> None:
    _listening.append(listener)
    _update()


def remove(listener: cpython.LineListener) -> bool:
    """From any thread. Once none is left, a traced thread stops at its next line. Gives False, as a listener does."""
    _listening[:] = [each for each in _listening if each is not listener]
    _update()
    return not _listening and cpython.stop_following()


def _update() -> None:
    listening = list(_listening)
    cpython.set_listener(
        _Both(*listening[-2:]) if listening[1:] else listening[0] if listening else cpython.LineListener()
    )
