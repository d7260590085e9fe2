"""The kinds that keep a copy or a number in place of what pins more."""

import pytest

from leakrepro.experiments.fix.kinds import copy_view, drop_traceback, plain_numbers
from tests.support.fixing import added_by, case_of


def keeping(imports, value, cause, after="", **others):
    text = f"import {imports}\nkept = []\nfor x in data:\n    kept.append({value})  # leaks\n{after}"
    return case_of(text, cause=cause, holder="kept", **others)


@pytest.mark.parametrize(
    ("imports", "value", "kind", "copied"),
    [
        ("torch, numpy", "model(x)[:, 0]", "Tensor", "model(x)[:, 0].clone()"),
        ("torch, numpy", "(x.name, model(x)[:, 0].numpy())", "tuple", "(x.name, model(x)[:, 0].numpy().copy())"),
        ("torch, numpy", "{'top': numpy.argsort(x)[:9]}", "dict", "{'top': numpy.argsort(x)[:9].copy()}"),
        ("pandas", "x.iloc[:5]", "DataFrame", "x.iloc[:5].copy()"),
        ("mmap", "memoryview(x)[:8]", "memoryview", "bytes(memoryview(x)[:8])"),
        ("lxml", "x.xpath('text()')[0]", "", "str(x.xpath('text()')[0])"),
        ("pyarrow as pa", "x.slice(0, 5)", "Table", 'x.slice(0, 5).take(pa.array(range(len(x.slice(0, 5))), "int64"))'),
        ("polars as pl", "x", "DataFrame", "pl.DataFrame(x.to_dict(as_series=False), schema=x.schema)"),
    ],
)
def test_a_view_is_copied_in_its_librarys_way(imports, value, kind, copied):
    case = keeping(imports, value, "pinned-views", seen={"entry_kind": kind})
    assert added_by(copy_view.changes, case)[0] == f"kept.append({copied})"


def test_a_view_that_a_function_returns_is_copied_there_if_the_call_would_have_to_be_made_twice():
    case = keeping(
        "pyarrow as pa", "top(x)", "python-objects", "def top(x):\n    return x[:5]", seen={"entry_kind": "Table"}
    )
    assert added_by(copy_view.changes, case) == ['return x[:5].take(pa.array(range(len(x[:5])), "int64"))']


def test_a_view_with_no_holder_is_found_from_the_line_that_allocates():
    text = "import numpy\nkept = []\nfor name in names:\n    x = load(name)  # allocates\n    kept.append(x[0])\n"
    assert added_by(copy_view.changes, case_of(text, cause="native-memory")) == ["kept.append(x[0].copy())"]


@pytest.mark.parametrize(
    ("imports", "value", "cause", "after", "added"),
    [
        ("torch", "x.max()", "fragmentation", "", ["x.max().item()"]),
        ("torch", "x.argmax(1)", "fragmentation", "", ["x.argmax(1).tolist()"]),
        ("torch", "x.argmax(1)", "fragmentation", "torch.cat(kept)", []),
        ("torch", "x", "open-descriptors", "torch.cat(kept)", ["x.clone()"]),
        ("jax", "x.mean()", "retained-arrays", "", ["float(x.mean())"]),
        ("tensorflow as tf", "tf.reduce_sum(x)", "retained-arrays", "kept[0].numpy()", []),
    ],
)
def test_tiny_tensors_become_numbers_unless_they_are_needed_as_tensors(imports, value, cause, after, added):
    case = keeping(imports, value, cause, after)
    assert added_by(plain_numbers.changes, case) == [f"kept.append({one})" for one in added]


CATCHING = """
failed = []
def handle(name):
    try:
        load(name)
    except ValueError as error:
        failed.append((name, error))  # leaks
for name, error in failed:
    {read}
"""


@pytest.mark.parametrize(
    ("read", "added"),
    [
        ("print(f'{name}: {error}')", "failed.append((name, str(error)))"),
        ("print(type(error), error.args)", "failed.append((name, error.with_traceback(None)))"),
        ("show(error.__traceback__)", "from traceback import clear_frames\nclear_frames(error.__traceback__)"),
    ],
)
def test_a_kept_exception_loses_only_what_is_not_read(read, added):
    case = case_of(CATCHING.format(read=read), cause="retained-arrays", holder="failed")
    assert added_by(drop_traceback.changes, case)[0] == added


def test_an_exception_that_is_raised_again_starts_a_new_traceback():
    case = case_of("MISS = KeyError()\ndef get():\n    raise MISS\n", cause="retained-arrays", holder="MISS")
    assert added_by(drop_traceback.changes, case) == ["raise MISS.with_traceback(None)"]
