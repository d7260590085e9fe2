"""A search of the libraries pauses the program for seconds, so a steady climb to the limit gets only a few."""

import pytest

from leakrepro.probe.heap.schedule import URGENT_BYTES, URGENT_SHARE, Unexplained
from leakrepro.units import GIB, MIB


def searches_in_a_climb(unexplained, room):
    count = 0
    while (gain := URGENT_SHARE * room) > URGENT_BYTES:
        room -= gain
        unexplained.add(gain, is_starting=False)
        if unexplained.is_worth_an_urgent_search:
            unexplained.note_search()
            count += 1
    return count


@pytest.mark.parametrize("room", [256 * MIB, GIB, 64 * GIB])
def test_a_climb_to_the_limit_is_searched_three_times(room):
    assert searches_in_a_climb(Unexplained(), room) == 3


def test_a_leak_after_a_large_model_is_searched_as_often():
    unexplained = Unexplained()
    for _ in range(3):
        unexplained.add(GIB, is_starting=False)
        unexplained.note_search()
    unexplained.add(MIB, is_starting=True)
    assert searches_in_a_climb(unexplained, 512 * MIB) >= 3
