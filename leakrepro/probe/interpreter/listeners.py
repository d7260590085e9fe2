"""A thread has one trace function, which the searches for a leak's line and for the peak share with --steps."""

from __future__ import annotations

from types import FrameType

from . import tracing

_listening: list[tracing.LineListener] = []


class _All(tracing.LineListener):
    def __init__(self, listening: list[tracing.LineListener]) -> None:
        self._listening = listening

    def on_call(self, frame: FrameType) -> bool:
        for listener in self._listening:
            listener.on_call(frame)
        return False

    def on_line(self, frame: FrameType) -> bool:
        for listener in self._listening:
            listener.on_line(frame)
        return False

    def on_return(self, frame: FrameType) -> bool:
        for listener in self._listening:
            listener.on_return(frame)
        return False


def add(listener: tracing.LineListener) -> None:
    if listener not in _listening:
        _listening.append(listener)
    _update()


def remove(listener: tracing.LineListener) -> bool:
    """Any thread may call this. Once no listener is left, a traced thread stops being traced at its next line.

    It returns False, so that a listener's `on_` method can return its result.
    """
    _listening[:] = [other for other in _listening if other is not listener]
    _update()
    return not _listening and tracing.stop_following()


def _update() -> None:
    listening = list(_listening)
    if len(listening) > 1:
        tracing.set_listener(_All(listening))
    else:
        tracing.set_listener(listening[0] if listening else tracing.LineListener())
