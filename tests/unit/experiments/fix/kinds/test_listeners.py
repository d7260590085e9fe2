"""Callbacks that pile up in the user's own event list."""

from leakrepro.experiments.fix.kinds import drop_listeners
from tests.support.fixing import added_by, case_of

SCRIPT = """
    class Bus:
        def on(self, name, callback):
            self.handlers[name].append(callback)  # leaks
    for job in jobs:
        bus.on("start", Worker(job).start)
        bus.emit("start")
"""


def added(holder, entry_kind):
    return added_by(drop_listeners.changes, case_of(SCRIPT, holder=holder, seen={"entry_kind": entry_kind}))


def test_the_newest_callback_goes_at_the_end_of_each_pass():
    assert added("bus.handlers['start']", "method") == ['bus.handlers["start"].pop()']


def test_data_and_a_list_that_the_loop_cannot_name_are_left_alone():
    assert added("bus.handlers['start']", "ndarray") == added("other.handlers['start']", "method") == []
