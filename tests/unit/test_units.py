"""Sizes and durations, as people type and read them."""

import pytest

from leakrepro.errors import BadInputError
from leakrepro.units import GIB, MIB, format_size, parse_duration, parse_size


@pytest.mark.parametrize(
    ("text", "size"),
    [("4G", 4 * GIB), ("4 GiB", 4 * GIB), ("4gb", 4 * 10**9), ("1.5GB", 15 * 10**8), (" 512\xa0MiB ", 512 * MIB)],
)
def test_sizes_as_people_type_them(text, size):
    assert parse_size(text, "size") == size


@pytest.mark.parametrize("text", ["", "4", "-1G", "1,5G", "G", "4 GiBs", "nan G", "1e400G"])
def test_what_is_not_a_size(text):
    with pytest.raises(BadInputError, match="max-peak"):
        parse_size(text, "max-peak")


def test_durations_and_formatting():
    assert [parse_duration(text, "time") for text in ("90", "1.5 s", "5m", "2h")] == [90, 1.5, 300, 7200]
    assert [format_size(size) for size in (100, 1536, 300.4 * MIB, 2 * GIB)] == [
        "100 B",
        "1.50 KiB",
        "300 MiB",
        "2 GiB",
    ]
