"""Every result that a release saved still opens, with nothing lost."""

import json

import pytest

from tests.support import DATA


def contains(whole, part):
    if isinstance(part, dict):
        return all(key in whole and contains(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(contains, whole, part))
    return whole == part


def with_retired_keys_in_place(value):
    """Undo the migration, which only moves those keys."""
    if isinstance(value, list):
        return list(map(with_retired_keys_in_place, value))
    if not isinstance(value, dict):
        return value
    for place, retired in value.pop("retired", {}).items():
        match place.split("."):
            case ["traces", index, key]:
                value["traces"][int(index)][key] = retired
            case _:
                value[place] = retired
    return {key: with_retired_keys_in_place(item) for key, item in value.items()}


@pytest.mark.parametrize("path", sorted(DATA.glob("format-*.json")), ids=lambda path: path.stem)
def test_a_saved_result_of_each_format_opens_whole(cli, path):
    assert contains(with_retired_keys_in_place(cli.json("show", path)), json.loads(path.read_text()))
    assert cli("show", path).stdout
