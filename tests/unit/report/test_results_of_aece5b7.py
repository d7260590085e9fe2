"""The results that release aece5b7 saved can still be reported."""

import pytest

from tests.support import DATA


@pytest.mark.parametrize("path", sorted(DATA.glob("format-1-aece5b7-*.json")), ids=lambda path: path.stem)
def test_its_results_can_be_reported(cli, path):
    assert "report.md" in cli("report", path).stdout
