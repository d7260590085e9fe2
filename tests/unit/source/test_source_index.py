"""Statements, functions and loops by line, and the names of a scope."""

import ast

import pytest

from leakrepro.source.index import FileIndex
from leakrepro.source.program import Name, Program
from leakrepro.source.scopes import imported_names, local_names
from leakrepro.source.syntax import all_statements, inner_statements, statements_in_scope

SCRIPT = """\
for epoch in range(
    10
):
    @cache
    def step(batch):
        while batch:
            # a comment
            batch.pop()
    for batch in loader:
        if batch: step(batch)

done()
"""


@pytest.mark.parametrize(
    ("line", "statement", "function", "loop"),
    [
        (0, None, None, None),
        (2, 1, None, 1),
        (4, 1, None, 1),
        (5, 5, "step", None),
        (7, 6, "step", 6),
        (8, 8, "step", 6),
        (10, 10, None, 1),
        (11, None, None, None),
        (99, None, None, None),
    ],
)
def test_what_is_around_a_line(line, statement, function, loop):
    index = FileIndex(ast.parse(SCRIPT))

    assert getattr(index.statement_at(line), "lineno", None) == statement
    assert index.function_at(line) == function
    assert getattr(index.loop_at(line), "lineno", None) == loop


def test_a_decorator_can_count_as_part_of_its_function():
    assert FileIndex(ast.parse(SCRIPT)).statement_at(4, with_decorators=True).name == "step"


def test_a_compound_statement_runs_only_its_header():
    index = FileIndex(ast.parse(SCRIPT))
    kinds = {line: [type(statement) for statement in index.statements_at(line)] for line in (2, 5, 7, 10)}

    assert kinds == {2: [ast.For], 5: [], 7: [], 10: [ast.If, ast.Expr]}


def test_statements_come_in_the_order_of_the_source():
    tree = ast.parse("try: a\nexcept E: b\nelse: c\nfinally: d\nmatch x:\n    case 1: e\n    case _: f")
    names = [statement.value.id for statement in all_statements(tree) if isinstance(statement, ast.Expr)]

    assert names == list("abcdef")


def test_the_walks_differ_only_in_how_they_treat_a_definition():
    tree = ast.parse("def f():\n    a\nb")

    assert [statement.lineno for statement in all_statements(tree)] == [1, 2, 3]
    assert [statement.lineno for statement in statements_in_scope(tree)] == [1, 3]
    assert [statement.lineno for statement in inner_statements(tree)] == [3]


FUNCTION = """\
def train(first, /, second, *rest, option=1, **options):
    global shared
    import os.path, numpy as np
    shared = total = [row for row in rows if (last := row)]
    key = lambda item: item
    try:
        with open(path) as file: pass
    except OSError as error:
        def retry(): inner = 1
    class Box: size = 1
"""


def test_local_names_are_those_of_python():
    tree = ast.parse(FUNCTION)
    parameters = {"first", "second", "rest", "option", "options"}

    assert local_names(tree) == {"train"}
    assert local_names(tree.body[0]) == {
        *parameters,
        "os",
        "np",
        "total",
        "last",
        "key",
        "file",
        "error",
        "retry",
        "Box",
    }
    assert imported_names(tree) == {"os", "np"}


def test_a_programs_variables_include_those_of_comprehensions_and_leave_out_imports():
    tree = ast.parse(FUNCTION)
    program = Program({"train.py": tree})
    own = {name for name in ("second", "row", "item", "shared", "np", "inner") if program.variable("train", name).scope}

    assert own == {"second", "row", "item"}


def test_an_attribute_of_the_users_module_is_its_global_variable():
    tree = ast.parse("utils.rows\nmodel.rows\ndef f(utils): utils.rows")
    program = Program({"train.py": tree, "src/utils.py": ast.parse("rows = []")})
    names = [program.name_of(node) for node in ast.walk(tree) if isinstance(node, ast.Attribute)]

    assert names == [Name(None, "rows"), Name(None, ".rows"), Name(None, ".rows")]
