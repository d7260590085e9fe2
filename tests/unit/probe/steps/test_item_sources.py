"""Where a loop takes its items from, in the source and in the bytecode."""

import textwrap

import pytest

from leakrepro.probe.interpreter import instructions
from leakrepro.probe.steps import sites


def source_of_last_loop(tmp_path, text):
    script = tmp_path / "train.py"
    script.write_text(textwrap.dedent(text))
    return sites._parse(str(script))[-1].source


@pytest.mark.parametrize(
    ("body", "names"),
    [
        ("batch = next(items)", ("items",)),
        ("train(*next(self.items, None))", ("self", "items")),
        ("try: batch = next(items)\n except StopIteration: batch = next(others)", ("items",)),
        ("with timer: real, fake = next(items), next(others)", ("others",)),
        ("if next(items): break", ("items",)),
        ("if ready: batch = next(items)", None),
        ("batch = ready and next(items)", None),
        ("batch = [next(items) for _ in 'ab']", None),
        ("batch = next(iter(loader))", None),
        ("time.sleep(1)", None),
    ],
)
def test_a_while_is_counted_only_by_a_next_that_runs_once_in_each_pass(tmp_path, body, names):
    source = source_of_last_loop(tmp_path, f"while True:\n {body}")
    assert (source and source.names) == names


@pytest.mark.parametrize(
    ("around", "depth"),
    [
        ("for epoch in epochs:\n if ready:", 1),
        ("for epoch in epochs: pass\nelse:\n if ready:", 0),
        ("for epoch in epochs:\n def train():", 0),
        ("while ready:\n with one, other:", 2 * sites._WITH_VALUES),
    ],
)
def test_an_iterator_lies_above_what_the_statements_around_it_keep(tmp_path, around, depth):
    assert source_of_last_loop(tmp_path, f"{around}\n  for batch in loader: pass").depth == depth


def test_a_long_loops_instruction_begins_at_its_prefix():
    code = compile("for batch in loader:\n" + " train(batch)\n" * 200, "train.py", "exec")
    operation = instructions.find_for(code, range(1, 2), is_async=False)
    assert (operation.name, operation.last - operation.first) == ("FOR_ITER", 2)
    assert instructions.find_for(code, range(2, 3), is_async=False) is None
