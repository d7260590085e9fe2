"""Reading and parsing the user's files never fails, whatever is in them."""

import pytest

from leakrepro.source.files import MAX_FILE_BYTES, MAX_LINE_LENGTH, Source, Sources, try_parse

NOT_PYTHON = {
    "a syntax error": "rows.append(",
    "a null byte": "rows.append(1)\0",
    "too many brackets": "(" * 500 + ")" * 500,
    "too deep for the parser": "-" * 100_000 + "1",
    "too deep for a tree": "a" + ".b" * 200_000,
}


@pytest.mark.parametrize("problem", NOT_PYTHON)
def test_code_that_does_not_parse_has_lines_but_no_mentions(problem):
    source = Source(NOT_PYTHON[problem])

    assert source.text(1) == NOT_PYTHON[problem][:MAX_LINE_LENGTH]
    assert source.mentions.additions("rows") == source.mentions.inputs_of(1) == []
    assert source.index.loop_at(1) is None


def test_parsing_does_not_warn_about_the_users_code(recwarn):
    assert try_parse(r"pattern = '\d'")
    assert not recwarn.list


def test_a_file_is_read_once_so_that_a_later_edit_does_not_move_its_lines(tmp_path):
    path, sources = tmp_path / "train.py", Sources()
    path.write_text("rows = []\n")
    sources(str(path))
    path.write_text("# edited\nrows = []\n")

    assert sources(str(path)).mentions.assignments("rows") == [1]


def test_a_file_is_decoded_as_it_declares(tmp_path):
    (tmp_path / "old.py").write_bytes("# coding: latin-1\nname = 'é'\n".encode("latin-1"))

    assert Sources()(str(tmp_path / "old.py")).text(2) == "name = 'é'"


@pytest.mark.parametrize("name", ["missing.py", ".", "huge.py", "binary.py", "null\0.py"])
def test_a_file_that_cannot_be_read_is_empty(tmp_path, name):
    (tmp_path / "huge.py").write_text("#" * (MAX_FILE_BYTES + 1))
    (tmp_path / "binary.py").write_bytes(b"\xff\xfe\x80")

    assert Sources()(str(tmp_path / name)).lines == []


def test_a_cell_is_quoted_as_it_was_typed_and_searched_as_plain_python():
    sources = Sources()
    sources.add_cell("cell-1", "%time rows.append(1)", "rows.append(1)")

    assert sources("cell-1").text(1) == "%time rows.append(1)"
    assert sources("cell-1").mentions.additions("rows") == [1]
