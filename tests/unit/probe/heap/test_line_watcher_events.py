"""What a watch of the program's lines is told of, and what ends it early."""

import sys
import threading
import time

import pytest

from leakrepro.probe.heap.lines import LineWatcher
from leakrepro.probe.interpreter import listeners, pending_calls, tracing


def looks_for_a_debugger():
    return sys.gettrace()


@pytest.mark.parametrize(("call", "ends"), [(lambda: pending_calls.Hold(0), False), (looks_for_a_debugger, True)])
def test_code_that_looks_for_a_tracer_ends_it_unless_that_is_the_probes_own_pause(call, ends):
    watcher = LineWatcher([], [], set(), set(), threading.get_ident())
    sys.setprofile(lambda frame, event, _: event == "call" and watcher.on_call(frame))
    try:
        call()
    finally:
        sys.setprofile(None)
    assert (watcher.ended is not None) == ends


class Events(tracing.LineListener):
    def __init__(self, code):
        self.code, self.heard = code, []

    def _note(self, event, frame):
        if frame.f_code is self.code:
            self.heard.append(event)
        return False

    def on_call(self, frame):
        return self._note("call", frame)

    def on_line(self, frame):
        return self._note("line", frame)

    def on_return(self, frame):
        return self._note("return", frame)


def bare():
    yield 1
    yield 2


def with_clean_up():
    try:
        yield 1
    finally:
        time.sleep(0)


def events_of(function, action):
    events = Events(function.__code__)
    listeners.add(events)
    tracing.start_following()
    try:
        action()
    finally:
        listeners.remove(events)
    return events.heard


def test_each_run_of_a_generator_is_heard_of_as_a_call_lines_and_a_return():
    generator = bare()
    assert events_of(bare, lambda: (next(generator), next(generator))) == ["call", "line", "return"] * 2


@pytest.mark.parametrize(("function", "events"), [(bare, set()), (with_clean_up, {"call", "line", "return"})])
def test_closing_a_generator_runs_a_listener_only_if_the_generator_has_code_to_run(function, events):
    generator = function()
    next(generator)
    assert set(events_of(function, generator.close)) == events
