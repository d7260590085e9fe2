"""Bad input to `run`, `show` and `new` gets one clear error."""

import pytest


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("run flax-lstn", "Did you mean flax-lstm?"),
        ("show keras", "keras-eager or keras-embedding"),
        ("run flax-lstm --vary-lenght", "Did you mean --vary-length?"),
        ("run flax-lstm --variant padd", "Did you mean pad?"),
        ("run --vary-length flax-lstm", "after the scenario's name"),
        ("run flax-lstm --hidden many", "hidden must be a whole number"),
        ("run flax-lstm --batch 0", "batch must be at least 1"),
        ("run keras-embedding --optimizer adan", "Did you mean adam?"),
        ("run flax-lstm --steps 0", "--steps"),
        ("run flax-lstm --memory-limit 4", "has no unit"),
        ("run flax-lstm --memory-limit 4kb", "out of range"),
        ("run flax-lstm --timeout soon", "--timeout"),
        ("run flax-lstm --env JUST_A_NAME", "NAME=VALUE"),
        ("run flax-lstm --python ./nowhere", "no program"),
        ("run flax-lstm --plot curve.bmp", ".png or .svg"),
        ("run absent.py", "No such file"),
        ("show absent.json", "No such file"),
        ("new a:b", "cannot name a scenario"),
    ],
)
def test_bad_usage(cli, arguments, words):
    message = cli.refusal(*arguments.split())
    assert words in message
    assert "Traceback" not in message


@pytest.mark.parametrize("out", ["/proc/r.json", "notes.txt/r.json", "notes.txt", "/dev/null"])
def test_bad_out_is_refused_before_the_run_and_nothing_is_lost(cli, out):
    cli.write("marks.py", "def run(probe):\n    open('ran', 'w')\n")
    notes = cli.write("notes.txt", "precious")
    assert "--out" in cli.refusal("run", "marks.py", "--out", out)
    assert not (cli.folder / "ran").exists()
    assert notes.read_text() == "precious"


def test_new_overwrites_nothing(cli):
    mine = cli.write("mine.py", "precious")
    assert "already exists" in cli.refusal("new", "mine")
    assert mine.read_text() == "precious"
