"""How the user's command is split, and how its placeholders are filled."""

import pytest

from leakrepro.errors import BadInputError
from leakrepro.workload.command import split_command
from leakrepro.workload.placeholders import fill, require_match


@pytest.mark.parametrize(
    "word", ['{"lr": {"a": 1}}', "{print $1}", "{print}", "${HOME}", "{}", "{a,b}", "f'{step}'", "model-{epoch}.pt"]
)
def test_braces_that_belong_to_the_command_stay(word):
    argv = ["program", word, '{"batch":{batch_size}}']
    require_match([argv], ["batch-size"])

    assert fill(argv, {"batch-size": 8}) == ["program", word, '{"batch":8}']


def test_a_placeholder_in_a_shell_script_needs_a_knob_too():
    require_match([["sh", "-c", "train {a} | awk '{total}'"]], ["a"])
    with pytest.raises(BadInputError, match=r"fills \{b\}"):
        require_match([["sh", "-c", "train {a} --b {b}"]], ["a"])


def test_a_shell_is_used_only_where_it_is_needed():
    assert split_command("python a.py --x='1;2' --y=3", "") == ["python", "a.py", "--x=1;2", "--y=3"]
    assert split_command("cd old && python a.py", "") == ["sh", "-c", "cd old && python a.py"]
