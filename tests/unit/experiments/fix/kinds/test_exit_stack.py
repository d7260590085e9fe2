"""What each pass enters on an ExitStack that outlives it."""

from leakrepro.experiments.fix.kinds import exit_stack
from tests.support.fixing import SCRIPT, case_of

TEXT = """\
with ExitStack() as stack:
    for path in paths:
        file = stack.enter_context(open(path))  # leaks
        rows = file.readlines()
        print(len(rows))
"""


def test_it_gets_a_with_for_the_rest_of_its_pass():
    (change,) = exit_stack.changes(case_of(TEXT))
    assert change.files[SCRIPT].decode().splitlines()[2:] == [
        "        with open(path) as file:",
        "            rows = file.readlines()",
        "            print(len(rows))",
    ]


def test_it_stays_open_if_a_line_after_the_loop_uses_it():
    assert not list(exit_stack.changes(case_of(TEXT + "    file.seek(0)\n")))
