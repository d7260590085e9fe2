"""Bad input that shows only when a process is started."""

import pytest

from leakrepro.record.storage import load_record
from tests.support import KEEPER


@pytest.mark.parametrize(
    ("source", "status", "words"),
    [
        ("def run(probe:\n", 2, "SyntaxError"),
        ("def train(): pass\n", 2, "has no `def run(probe)`"),
        ("undefined_name\ndef run(probe): pass\n", 2, "line 1, in <module> undefined_name NameError"),
        ("import absent_module\ndef run(probe): pass\n", 3, "pip install absent_module"),
        ("def run(probe):\n    probe.refuse('Too new. Use 1.0.')\n", 3, "Error: Too new. Use 1.0."),
    ],
)
def test_broken_scenario_shows_its_real_error(cli, source, status, words):
    cli.write("broken.py", source)
    message = cli.refusal("run", "broken.py", status=status)
    assert words in message
    assert "leakrepro/probe" not in message


def test_out_takes_a_new_folder_or_an_earlier_record(cli):
    cli.write("keeper.py", KEEPER)
    cli("run", "keeper.py", "--out", "results/", "--steps", 10)
    (path,) = (cli.folder / "results").iterdir()
    cli("run", "keeper.py", "--out", path, "--steps", 11)
    assert load_record(path).steps == 11


def test_a_program_that_is_not_python_is_refused(cli):
    message = cli.refusal("run", "flax-lstm", "--python", "/bin/true")
    assert "not a working Python" in message
    assert "Traceback" not in message
