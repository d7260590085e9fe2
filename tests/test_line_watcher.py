"""What ends a watch of the program's lines early."""

import sys
import threading

import pytest

from leakrepro.probe import cpython
from leakrepro.probe.heap.lines import LineWatcher


def looks_for_a_debugger():
    return sys.gettrace()


@pytest.mark.parametrize(("call", "ends"), [(lambda: cpython.Hold(0), False), (looks_for_a_debugger, True)])
def test_code_that_looks_for_a_tracer_ends_it_unless_that_is_the_probes_own_pause(call, ends):
    watcher = LineWatcher([], [], set(), set(), threading.get_ident())
    sys.setprofile(lambda frame, event, _: event == "call" and watcher.on_call(frame))
    try:
        call()
    finally:
        sys.setprofile(None)
    assert (watcher.ended is not None) == ends
