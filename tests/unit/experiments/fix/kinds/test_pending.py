"""Dicts of pending work that some path never empties."""

from leakrepro.experiments.fix.kinds import pending
from tests.support.fixing import added_by, case_of

HANDLER = """
    def handle(key):
        if not valid(waiting[key]):
            return "rejected"
        waiting.pop(key)
        return "done"
"""
FUTURES = """
    for future in as_completed(batch):
        save(waiting[future], future.result())
"""


def added(script):
    return added_by(pending.changes, case_of(script, holder="waiting", seen={"kind": "dict"}))


def test_an_early_return_takes_the_entry_out_too_unless_it_returns_that_entry():
    assert added(HANDLER) == ["waiting.pop(key, None)"]
    assert added(HANDLER.replace('"rejected"', "waiting[key]")) == []


def test_a_future_goes_as_it_is_read_unless_another_line_reads_it_too():
    assert added(FUTURES) == ["save(waiting.pop(future), future.result())"]
    assert added(FUTURES + "    print(waiting[future])\n") == []
