"""`minimize`, from the command line, and the limits that its trials run under."""

import contextlib
import json
import signal
import sys

import psutil
import pytest

from leakrepro.catalog.metadata import read_metadata
from leakrepro.cli import minimize as command
from leakrepro.errors import BadInputError
from leakrepro.experiments.minimize.guests import sandbox
from leakrepro.experiments.minimize.scratch import Scratch, can_block_network
from leakrepro.experiments.minimize.target import find_target
from leakrepro.experiments.minimize.trials import Trials
from leakrepro.record.model import Settings
from leakrepro.units import MIB
from tests.support import unwrapped

needs_landlock = pytest.mark.skipif(
    sandbox.landlock_version() < sandbox.FILES_ABI, reason="this kernel has no Landlock, or one from before Linux 6.2"
)
MINIMIZE = ["minimize", "--memory-limit=1GiB", "--unprotected"]
PYTHON = ["--", sys.executable]

STORE = """
    SALT = "a private word"

    class Store:
        def __init__(self):
            self.pages = []
            self.notes = []

        def add(self, size):
            self.notes.append(b"n" * 9000)
            self.pages.append(b"p" * size)

        def summary(self):
            return f"{SALT}: {len(self.pages)}"
"""
TRAIN = """
    import argparse, time
    import numpy as np
    from store import Store

    def main():
        parser = argparse.ArgumentParser()
        parser.add_argument("--data")
        parser.add_argument("--out")
        options = parser.parse_args()
        table = np.load(options.data)
        store = Store()
        for step in range(150):
            store.add(table.nbytes)
            time.sleep(0.01)
        with open(options.out, "w") as file:
            file.write(store.summary())

    if __name__ == "__main__":
        main()
"""
SHORT = """
    import time
    kept, total = [], 0
    for step in range(150):
        total += step
        kept.append(b"x" * 200_000)
        time.sleep(0.01)
    print(total)
"""


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_project_shrinks_to_one_script_with_its_larger_leak_and_nothing_private(cli):
    import numpy as np

    project = cli.write("project/train.py", TRAIN).parent
    cli.write("project/store.py", STORE)
    cli.write("project/result.txt", "last week's")
    np.save(project / "customers.npy", np.ones((100, 300)))
    before = contents(project)

    arguments = ["train.py", "--data=customers.npy", f"--out={project}/result.txt"]
    result = cli.json(*MINIMIZE, "--out", cli.folder / "small.py", *PYTHON, *arguments, cwd=project)

    script = (cli.folder / "small.py").read_text()
    assert contents(project) == before
    assert (result["holder"], result["stop"], result["notes"]) == ("store.pages", "finished", [])
    assert result["lines_after"] <= 13 < result["lines_before"] == 27, script
    assert not [word for word in ("private", "customers", "notes", "argparse", "import Store") if word in script]
    with open(result["record"], "rb") as file:
        record = json.load(file)
    assert (record["verdict"]["label"], record["diagnosis"]["holder"]) == ("leak", "store.pages")
    assert (record["diagnosis"]["cause"], record["command"]["source"]) == (result["cause"], script)
    assert [each.partition("==")[0] for each in read_metadata(script)[0]] == ["numpy"] * ("import numpy" in script)

    cli("report", "--out=bug")
    assert script.strip() in (cli.folder / "bug/report.md").read_text()
    assert (cli.folder / "bug/test_leak.py").exists()


def test_ctrl_c_saves_the_best_script_and_the_same_command_resumes(cli):
    cli.write("train.py", SHORT)
    with cli.start(*MINIMIZE, *PYTHON, "train.py") as process:
        assert any("Found:" in line for line in process.stderr)
        started = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGINT)
        output, _ = process.communicate(timeout=120)
    assert (process.returncode, psutil.wait_procs(started, 30)[1]) == (130, [])
    assert "Run the same command again" in unwrapped(output)
    assert "kept.append" in (cli.folder / "small.py").read_text()

    done = cli(*MINIMIZE, *PYTHON, "train.py")
    assert "Resuming from" in done.stderr
    assert "in two fresh runs" in unwrapped(done.stdout)
    assert "total" not in (cli.folder / "small.py").read_text()


def test_a_spent_budget_still_gives_a_confirmed_script(cli):
    cli.write("train.py", SHORT)
    result = cli.json(*MINIMIZE, "--time-budget=1s", *PYTHON, "train.py")
    assert (result["stop"], result["holder"], bool(result["record"])) == ("out-of-time", "kept", True)
    assert "total += step" in (cli.folder / "small.py").read_text()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (SHORT.replace("kept.append(", "len("), "nothing to minimize: the verdict is stable"),
        ("raise KeyError('mine')", "failed before any change"),
    ],
)
def test_a_script_that_does_not_leak_is_refused_after_one_run(cli, source, message):
    cli.write("train.py", source)
    stderr = cli(*MINIMIZE, *PYTHON, "train.py", status=3).stderr
    assert message in unwrapped(stderr)
    assert "trial" not in stderr
    assert not (cli.folder / "small.py").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Give the command that leaks"),
        (["--", "torchrun", "train.py"], "cannot tell which one 'torchrun' runs"),
        ([*PYTHON, "-c", "pass"], "needs a script straight after"),
        ([*PYTHON, "-m", "json.tool"], "not a module in this folder"),
        ([*PYTHON, "missing.py"], "missing.py"),
        ([*PYTHON, "broken.py"], "as Python"),
        (["--out=train.py", "--force", *PYTHON, "train.py"], "part of the original"),
        (["--out=store.py", "--force", *PYTHON, "train.py"], "part of the original"),
        (["--out=broken.py", *PYTHON, "train.py"], "--force to replace"),
        (["--out=small.txt", *PYTHON, "train.py"], "ends in .py"),
        (["--time-budget=soon", *PYTHON, "train.py"], "--time-budget"),
    ],
)
def test_bad_input_gets_one_error_and_changes_nothing(cli, arguments, message):
    for name, source in {"train.py": TRAIN, "store.py": STORE, "broken.py": "def ("}.items():
        cli.write(name, source)
    before = contents(cli.folder)
    assert message in unwrapped(cli(*MINIMIZE, *arguments, status=2).stderr)
    assert contents(cli.folder) == before


def test_without_landlock_it_asks_first(cli, monkeypatch, capsys):
    target = find_target(["python", cli.write("train.py", SHORT).name], cli.folder)
    monkeypatch.setattr(sandbox, "landlock_version", lambda: 0)
    with pytest.raises(BadInputError, match=r"does not offer Landlock.*add --unprotected"):
        command._require_consent(target, network=False, is_given=False)
    command._require_consent(target, network=False, is_given=True)
    assert "cannot be kept from writing to your files" in unwrapped(capsys.readouterr().err)


@pytest.fixture
def trials(cli):
    target = find_target(["python", "train.py"], cli.write("project/train.py", "").parent)
    cli.write("project/model.txt", "mine")
    (cli.folder / "scratch").mkdir()
    settings = Settings(steps=None, device="cpu", seed=None, threads=None, memory_limit_bytes=200 * MIB, explain=True)
    scratch = Scratch(cli.folder / "scratch", [target.cwd], network=False)
    with contextlib.closing(Trials(target, sys.executable, settings, scratch, [])) as trials:
        yield trials


@needs_landlock
@pytest.mark.parametrize("how", ["run_fresh", "run_forked"])
def test_a_trial_writes_only_in_its_copy(cli, trials, how):
    mine, beside = cli.folder / "project/model.txt", cli.write("data/table.txt", "mine too")
    source = f"""
import os, shutil, subprocess
assert open("model.txt").read() == "mine" and open("../data/table.txt").read() == "mine too"
open("model.txt", "w").write("the trial's")
for attempt in (
    lambda: open({str(mine)!r}, "w"),
    lambda: open("../data/table.txt", "a"),
    lambda: os.truncate({str(mine)!r}, 0),
    lambda: os.rename({str(mine)!r}, "taken"),
    lambda: os.mkdir({str(mine.parent / "new")!r}),
    lambda: shutil.rmtree({str(beside.parent)!r}),
):
    try:
        attempt()
    except OSError:
        continue
    raise SystemExit(1)
assert subprocess.run(["rm", {str(mine)!r}]).returncode
"""
    for _ in range(2):  # the second finds the copy as new
        assert getattr(trials, how)(source, 60).outcome == "completed"
    assert (mine.read_text(), beside.read_text()) == ("mine", "mine too")
    assert sorted(path.name for path in mine.parent.iterdir()) == ["model.txt", "train.py"]


@pytest.mark.skipif(not can_block_network(), reason="blocking connections needs Landlock in Linux 6.7")
def test_a_trial_cannot_connect(trials):
    source = """
import socket
with socket.create_server(("127.0.0.1", 0)) as its_own:
    socket.create_connection(its_own.getsockname())
"""
    assert "PermissionError" in trials.run_fresh(source, 60).traceback


@pytest.mark.parametrize("how", ["run_fresh", "run_forked"])
def test_a_trial_is_held_to_the_memory_limit(trials, how):
    source = "import time\nkept = []\nfor _ in range(100):\n    kept.append(b'x' * (8 << 20))\n    time.sleep(0.02)\n"
    assert getattr(trials, how)(source, 60).outcome == "out-of-memory"


def test_a_trial_that_never_ends_is_stopped_with_its_children(cli, trials):
    source = "import os, time\nif os.fork() == 0:\n    os.setsid()\nwhile True:\n    time.sleep(0.1)\n"
    assert trials.run_forked("", 60).outcome == "completed"
    before = psutil.Process().children(recursive=True)
    assert trials.run_forked(source, 1).outcome == "timeout"
    left = set(psutil.Process().children(recursive=True)) - set(before)
    assert [each for each in left if each.status() != psutil.STATUS_ZOMBIE] == []
    assert trials.run_forked("", 60).outcome == "completed"
