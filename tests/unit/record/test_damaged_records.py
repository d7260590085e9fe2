"""Records that are damaged, in another encoding, or cannot be saved."""

import json

import pytest

from leakrepro.errors import CannotMeasureError
from leakrepro.record.storage import encode, load_record, save_document
from leakrepro.units import MIB
from tests.support import record_of

RECORD = encode(record_of(live=[MIB] * 20))


def edited(**changes):
    return json.dumps(json.loads(RECORD) | changes).encode()


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (RECORD[:500], "cut short"),
        (b"", "cut short"),
        (b"\x89PNG\xff", "not JSON"),
        (b"[1]", "not a leakrepro record"),
        (edited(format=2), "Upgrade leakrepro"),
        (edited(steps="many"), "$.steps"),
        (edited(samples={"step": [1]}), "columns differ in length"),
    ],
    ids=["truncated", "empty", "binary", "other", "newer", "mistyped", "ragged"],
)
def test_bad_record(cli, content, words):
    (cli.folder / "r.json").write_bytes(content)
    assert words in cli.refusal("show", "r.json")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_record_saved_by_windows_opens(tmp_path, encoding):
    (tmp_path / "r.json").write_text(edited(added_later=1).decode(), encoding)
    assert load_record(tmp_path / "r.json").steps == 20


def test_a_record_is_rescued_if_its_folder_has_gone(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with pytest.raises(CannotMeasureError, match="The record is in"):
        save_document(record_of(live=[MIB] * 20), tmp_path / "gone" / "r.json")
    (rescued,) = tmp_path.glob("*.json")
    assert load_record(rescued).steps == 20
