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


@pytest.mark.parametrize("path", sorted(DATA.glob("format-*.json")), ids=lambda path: path.stem)
def test_a_saved_result_of_each_format_opens_whole(cli, path):
    assert contains(cli.json("show", path), json.loads(path.read_text()))
    assert cli("show", path).stdout
