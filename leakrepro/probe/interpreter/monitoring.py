"""Follow lines and branches through sys.monitoring, from Python 3.12. It covers every thread, and can skip code."""

from __future__ import annotations

import contextlib
import functools
import sys
from types import CodeType
from typing import Any

from . import tracing

_api: Any = getattr(sys, "monitoring", None)
EXISTS = _api is not None
DISABLE = _api.DISABLE if EXISTS else None
_TOOL, _NAME = 4, "leakrepro"  # No convention assigns this number.
_ALL_TOOLS = range(6)
_listening: list[tracing.LineListener] = []
_branching: list[CodeType] = []  # A code object is here once for each call of `follow_branches`.


def start(listener: tracing.LineListener) -> bool:
    """Return False if a debugger, a profiler or a coverage tool is active.

    Starting would turn the events that such a tool has disabled on again.
    """
    if _listening or any(_api.get_tool(tool) for tool in _ALL_TOOLS if not (tool == _TOOL and _branching)):
        return False

    def on_start(code: CodeType, offset: int) -> Any:
        listener.on_call(sys._getframe(1))
        return None if listener.follows(code) else _api.DISABLE

    def on_line(code: CodeType, line: int) -> Any:
        return listener.on_line(sys._getframe(1)) if listener.follows(code) else _api.DISABLE

    def on_return(code: CodeType, offset: int, value: object) -> Any:
        return listener.on_return(sys._getframe(1)) if listener.follows(code) else _api.DISABLE

    if not _branching:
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
    with contextlib.suppress(ValueError):  # Another thread has just freed the tool.
        _register(None, None, None)
    _free_if_unused()


def _free_if_unused() -> None:
    if not (_listening or _branching):
        _api.free_tool_id(_TOOL)


def follow_branches(code: CodeType, callback: object) -> bool:
    """Have the callback told of the branches in that code. Return False if the program has taken the probe's tool."""
    is_claimed = bool(_listening or _branching)
    if not is_claimed and _api.get_tool(_TOOL):
        return False
    _branching.append(code)
    try:
        if not is_claimed:
            _api.use_tool_id(_TOOL, _NAME)
        _api.register_callback(_TOOL, _branch_event(), callback)
        # Turning the events off and on brings back those that were disabled. It is one C call, so none is missed.
        list(map(functools.partial(_api.set_local_events, _TOOL, code), (0, _branch_event())))
    except ValueError:  # Another thread has just taken or freed the tool.
        _branching.pop()
        return False
    return True


def leave_branches(code: CodeType) -> None:
    """Undo one call of `follow_branches`. Any thread may call this."""
    uses = [index for index, other in enumerate(_branching) if other is code]  # Different code objects can be equal.
    with contextlib.suppress(ValueError, IndexError):
        if len(uses) == 1:
            _api.set_local_events(_TOOL, code, 0)
        del _branching[uses[0]]
    if not _branching:
        _api.register_callback(_TOOL, _branch_event(), None)
    _free_if_unused()


def _branch_event() -> int:
    """Python 3.14 has an event for each way. The left one goes into a loop's body."""
    return int(getattr(_api.events, "BRANCH_LEFT", None) or _api.events.BRANCH)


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
