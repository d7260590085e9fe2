"""Whether a loop has gone round, as seen from the frames of this very thread."""

import itertools
import sys
import types

import pytest

from leakrepro.probe.steps import passes


@pytest.fixture
def look(monkeypatch):
    """A function that returns the number of the look at which its caller's pass began."""
    monkeypatch.setattr(passes, "time", types.SimpleNamespace(monotonic=itertools.count(1).__next__))
    watcher = passes.Passes(channel=None)
    return lambda: watcher.observe([sys._getframe(1)])[0][3]


def test_a_pass_lasts_from_line_to_line(look):
    began = []
    for _ in ("a", "b"):
        began.append(look())
        began.append(look())
    assert began == [1, 1, 3, 3]


def test_a_loop_that_is_always_seen_at_one_instruction_shows_in_its_variables(look):
    began, left = [], ["a", "b", "c"]
    while left:
        _item = left.pop()
        began.append(look())
    assert began == [1, 2, 3]


def test_a_call_that_goes_on_stays_in_its_pass(look):
    began = list(itertools.starmap(look, [()] * 3))
    assert began == [1, 1, 1]
