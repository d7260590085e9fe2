"""The flags that release aece5b7 added. Add to this table, and never take from it."""

import re

import pytest

FLAGS = {
    "attach": "explain json no-explain out plot timeout",
    "compare": "after before commits explain",
    "sweep": "tensors",
    "bisect": "commits",
    "check": "explain no-explain",
    "minimize": "as-of env force isolated json memory-limit network out python time-budget timeout unprotected with",
    "selftest": "device framework json out python",
}


@pytest.mark.parametrize("command", FLAGS)
def test_flags(cli, command):
    assert set(FLAGS[command].split()) <= set(re.findall(r"--([\w-]+)", cli(*command.split(), "--help").stdout))
