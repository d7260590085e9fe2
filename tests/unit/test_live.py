"""The result that `leakrepro.measure()` returns."""

import pytest

import leakrepro
from leakrepro.errors import BadInputError, CannotMeasureError
from leakrepro.live import Run
from leakrepro.record.model import ScenarioRun
from tests.support import record_of


def test_a_users_text_stays_text_in_a_notebook():
    shown = Run(record_of(ScenarioRun(name="x"), live=[1] * 20, warnings=["<script>$a$</script>"]))._repr_html_()
    assert "&lt;script&gt;$a$" in shown


def test_a_result_that_is_not_there_is_a_clear_error(tmp_path):
    with pytest.raises(CannotMeasureError, match="until the `with` block has ended"):
        Run().save(tmp_path / "run.json")
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(BadInputError, match="is not a record, so it stays"):
        Run(record_of(live=[1] * 20)).save(tmp_path / "notes.txt")
    with pytest.raises(BadInputError, match="not JSON"):
        leakrepro.load(tmp_path / "notes.txt")
