"""Follow lines through sys.monitoring, from Python 3.12. It covers every thread, and skips code that is not wanted."""

from __future__ import annotations

import sys
from types import CodeType
from typing import Any

from . import tracing

_api: Any = getattr(sys, "monitoring", None)
EXISTS = _api is not None
_TOOL, _NAME = 4, "leakrepro"  # No convention assigns this number.
_ALL_TOOLS = range(6)
_listening: list[tracing.LineListener] = []


def start(listener: tracing.LineListener) -> bool:
    """Return False if a debugger, a profiler or a coverage tool is active.

    Starting would turn the events that such a tool has disabled on again.
    """
    if any(map(_api.get_tool, _ALL_TOOLS)):
        return False

    def on_start(code: CodeType, offset: int) -> Any:
        listener.on_call(sys._getframe(1))
        return None if listener.follows(code) else _api.DISABLE

    def on_line(code: CodeType, line: int) -> Any:
        return listener.on_line(sys._getframe(1)) if listener.follows(code) else _api.DISABLE

    def on_return(code: CodeType, offset: int, value: object) -> Any:
        return listener.on_return(sys._getframe(1)) if listener.follows(code) else _api.DISABLE

    _api.use_tool_id(_TOOL, _NAME)
    _listening[:] = [listener]
    _api.restart_events()
    _register(on_start, on_line, on_return)
    return True


def stop(listener: tracing.LineListener) -> None:
    """Any thread may call this."""
    try:
        _listening.remove(listener)
    except ValueError:
        return
    _register(None, None, None)
    _api.free_tool_id(_TOOL)


def _register(on_start: Any, on_line: Any, on_return: Any) -> None:
    events = _api.events
    callbacks = {
        events.PY_START: on_start,
        events.PY_RESUME: on_start,  # A chain of `yield from` can go deep without starting anything.
        events.LINE: on_line,
        events.PY_RETURN: on_return,
        events.PY_YIELD: on_return,
    }
    for event, callback in callbacks.items():
        _api.register_callback(_TOOL, event, callback)
    _api.set_events(_TOOL, sum(callbacks) if on_line else 0)
