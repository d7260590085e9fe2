"""Each reader of the source takes the same table of container methods."""

import ast

import pytest

from leakrepro.experiments.minimize.trees.dependencies import Dependencies
from leakrepro.experiments.minimize.trees.settings import setters_for
from leakrepro.source.containers import METHODS
from leakrepro.source.files import Source
from leakrepro.source.keepers import keepers_of
from leakrepro.source.program import Call, Program
from leakrepro.source.uses import use_of

STORING = ["add", "append", "appendleft", "extend", "put", "put_nowait"]
MAY_TAKE_SETTINGS = ["insert", "push", "setdefault", "update"]
NOT_ADDING = ["clear", "get", "pop", "popleft", "reverse", "shuffle", "sort"]


def filling(method):
    return f"for path in paths:\n    row = read(path)\n    rows.{method}(row)\n"


def keepers(code):
    program, stack = Program({"train.py": ast.parse(code)}), [Call(("train.py", 2))]
    return program, stack, keepers_of(program, stack)


def test_every_method_of_the_table_is_tested():
    assert sorted(METHODS) == sorted([*STORING, *MAY_TAKE_SETTINGS, *NOT_ADDING, "write"])


@pytest.mark.parametrize("method", STORING + MAY_TAKE_SETTINGS + NOT_ADDING)
def test_a_mention_and_the_flow_of_a_value_agree_on_what_adds(method):
    expected = [] if method in NOT_ADDING else [3]
    *_, found = keepers(filling(method))

    assert Source(filling(method)).mentions.additions("rows") == expected
    assert [keeper.line[1] for keeper in found] == expected


def test_write_explains_an_object_that_was_seen_to_grow_but_does_not_make_a_file_a_keeper():
    *_, found = keepers(filling("write"))

    assert Source(filling("write")).mentions.additions("rows") == [3]
    assert found == []


@pytest.mark.parametrize(
    ("later", "is_used"), [("out.write(rows)", True), ("rows.sort()", False), ("rows.clear()", False)]
)
def test_writing_a_container_out_reads_it_and_changing_it_does_not(later, is_used):
    program, stack, [keeper] = keepers(filling("append") + later)

    assert (use_of(program, keeper, stack) is not None) == is_used


@pytest.mark.parametrize("method", [*STORING, "insert", "push", "update", "write"])
def test_minimize_protects_an_argument_unless_it_can_only_be_data(method):
    script = Dependencies(ast.parse(f"options['force'] = False\ntarget.{method}(options)"))

    assert bool(setters_for(script, script.usages[1:], script)) == (method not in STORING)
