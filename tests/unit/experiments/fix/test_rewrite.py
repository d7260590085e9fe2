from leakrepro.experiments.fix.editing import Source
from leakrepro.experiments.fix.kinds import detach, drop_field
from tests.support.fixing import SCRIPT, case_of


def test_an_edit_keeps_the_encoding_the_newlines_and_the_comments():
    text = "# coding: latin-1\r\nkept = []\r\nfor x in data:\r\n  print('é'); kept.append(f(x,\r\n     1))  # é\r\n"
    case = case_of("pass", cause="retained-graph", holder="kept")
    case = case._replace(sources={SCRIPT: Source(SCRIPT, text.encode("latin-1"))})
    (change,) = detach.changes(case)
    assert change.files[SCRIPT] == text.replace("1))", "1).detach())").encode("latin-1")


def test_a_key_on_its_own_line_goes_with_that_line():
    text = (
        "kept = []\nfor x in data:\n    kept.append({\n        'n': 1,\n        'x': x,\n    })\nprint(kept[0]['n'])\n"
    )
    (change,) = drop_field.changes(case_of(text, cause="retained-arrays", holder="kept"))
    assert change.files[SCRIPT].decode() == text.replace("        'x': x,\n", "")
