"""Which variable counts a loop's passes. No process is started."""

import pytest

from leakrepro.probe.steps import sites


@pytest.mark.parametrize(
    ("body", "counter"),
    [
        ("for part in range(10): pass", "_"),
        ("parts = [0 for _ in range(10)]", "_"),
        ("for _ in range(10): pass", None),
        ("if ready:\n        for name, _ in pairs: pass", None),
        ("done += 1\n    for _ in range(10): pass", "done"),
    ],
)
def test_a_variable_that_an_inner_loop_overwrites_counts_nothing(tmp_path, body, counter):
    script = tmp_path / "train.py"
    script.write_text(f"for _ in range(2000):\n    {body}\n")
    assert sites._parse(str(script))[0].variable == counter
