"""The lines of one file that mention a name."""

import pytest

from leakrepro.source.files import Source


@pytest.mark.parametrize(
    "code",
    ["self.rows.append(x)", "rows[key].add(x)", "rows[key] = x", "rows += [x]", "rows = cat([rows, x])", "raise rows"],
)
def test_ways_to_add(code):
    mentions = Source(code).mentions

    assert (mentions.additions("rows"), mentions.assignments("rows")) == ([1], [])


@pytest.mark.parametrize(
    "code",
    ["rows = []", "self.rows = rows", "rows, n = f()", "[rows, n] = f()", "with f() as rows: ...", "def rows(): ..."],
)
def test_ways_to_assign(code):
    mentions = Source(code).mentions

    assert (mentions.additions("rows"), mentions.assignments("rows")) == ([], [1])


def test_calls_arguments_and_decorators():
    mentions = Source("map(load, paths)\npool.map(fn=load)\n@functools.lru_cache(None)\ndef load(): ...").mentions

    assert mentions.calls(["map"]) == mentions.passes("load") == [1, 2]
    assert mentions.calls([".map"]) == [2]
    assert mentions.decorators("load", ["cache", "lru_cache"]) == [3]
    assert mentions.decorators("save", ["lru_cache"]) == []


def test_inputs_are_followed_within_one_function():
    code = """\
loss = 0
def step():
    for batch in loader:
        other = 1
        loss = model(batch)
        losses.append(loss)
    return (
        losses
    )
"""
    mentions = Source(code).mentions

    assert mentions.inputs_of(6) == [3, 5, 6]
    assert [line for line in range(11) if mentions.is_in_return(line)] == [7, 8, 9]
