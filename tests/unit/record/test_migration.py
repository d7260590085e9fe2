"""Measurements that only earlier releases made are kept, and never shared."""

import json

import pytest

from leakrepro.errors import BadInputError
from leakrepro.record.storage import encode, load_record
from leakrepro.redaction.public import make_public
from leakrepro.views.content.kinds import load_result
from tests.support import ROOT

DATA = ROOT / "tests" / "data"
STACKS = [{"pid": 1, "total": 9, "largest": [{"at": {"file": "a.py", "line": 3}, "bytes": 9, "functions": ["f"]}]}]
LASTING = [{"at": {"file": "a.py", "line": 3}, "bytes": 7}]


def old_record():
    """Release 7b604d4 saved it. The other two kinds of measurement are added as aece5b7 wrote them."""
    record = json.loads((DATA / "format-1-explain.json").read_text())
    record["inspection"]["stacks"] = STACKS
    record["inspection"]["traces"][1]["lasting"] = LASTING
    return record


def saved(folder, document):
    (folder / "old.json").write_text(json.dumps(document))
    return folder / "old.json"


def test_nothing_is_lost_and_saving_again_changes_nothing(tmp_path):
    old = old_record()
    record = load_record(saved(tmp_path, old))
    emptyings = old["inspection"]["emptyings"]
    assert emptyings[0]["holder"] == "history"
    assert record.inspection.retired == {"emptyings": emptyings, "stacks": STACKS, "traces.1.lasting": LASTING}
    assert len(record.inspection.snapshots) == len(old["inspection"]["looks"]) > 0
    assert load_record(saved(tmp_path, json.loads(encode(record)))) == record


def test_records_inside_a_comparison_are_migrated_too(tmp_path):
    comparison = json.loads((DATA / "format-1-comparison.json").read_text())
    comparison["entries"][0]["record"] = old_record()
    assert load_result(saved(tmp_path, comparison)).document.entries[0].record.inspection.retired["stacks"] == STACKS


def test_a_public_copy_has_none_of_them(tmp_path):
    record = load_record(saved(tmp_path, old_record()))
    assert make_public(record, [record]).inspection.retired == {}
    assert record.inspection.retired


@pytest.mark.parametrize("traces", [None, 3, [None], {"a": 1}])
def test_a_damaged_record_gets_the_usual_error(tmp_path, traces):
    old = old_record()
    old["inspection"]["traces"] = traces
    with pytest.raises(BadInputError, match="is not a whole leakrepro record"):
        load_record(saved(tmp_path, old))
