"""`minimize`, from the command line, and the limits that its trials run under."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import textwrap

import psutil
import pytest

from leakrepro.catalog.metadata import read_metadata
from leakrepro.experiments.altered.program import AlteredProgram
from leakrepro.experiments.altered.scratch import Scratch
from leakrepro.experiments.altered.target import find_target
from leakrepro.experiments.minimize.trials.runner import Trials
from leakrepro.record.model import Settings
from leakrepro.units import MIB
from tests.support import unwrapped
from tests.support.notebooks import write_notebook
from tests.support.sandbox import listening, needs_sandbox, was_reached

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
    assert [pin.partition("==")[0] for pin in read_metadata(script)[0]] == (
        ["numpy"] if "import numpy" in script else []
    )

    cli.in_process("report", "--out=bug")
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


def test_a_notebook_becomes_a_script(cli):
    write_notebook(cli.folder, "%matplotlib inline\nunused = 1", textwrap.dedent(SHORT))
    assert cli.json(*MINIMIZE, "train.ipynb")["holder"] == "kept"
    script = (cli.folder / "small.py").read_text()
    assert ("kept.append" in script, "unused" in script) == (True, False)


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
        ([*PYTHON, "-m", "json.tool"], "cannot tell which one 'json.tool' runs"),
        (["--", "no-such-tool"], "There is no program"),
        (["--", "sh", "train.sh"], "cannot tell which one 'sh' runs"),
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
    activated = {"PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])}
    assert message in unwrapped(cli.in_process(*MINIMIZE, *arguments, status=2, env=activated).stderr)
    assert contents(cli.folder) == before


@pytest.fixture
def trials(cli):
    target = find_target(["python", "train.py"], cli.write("project/train.py", "").parent)
    cli.write("project/model.txt", "mine")
    (cli.folder / "scratch").mkdir()
    settings = Settings(steps=None, device="cpu", seed=None, threads=None, memory_limit_bytes=200 * MIB, explain=True)
    scratch = Scratch(cli.folder / "scratch", [target.cwd], network=False)
    with contextlib.closing(
        Trials(target, AlteredProgram(sys.executable, target.cwd, settings, scratch, []))
    ) as trials:
        yield trials


@needs_sandbox
@pytest.mark.parametrize("how", ["run_fresh", "run_forked"])
def test_a_trial_sees_the_users_files_and_nothing_of_an_earlier_trial(cli, trials, how):
    mine, beside = cli.folder / "project/model.txt", cli.write("data/table.txt", "mine too")
    source = f"""
import os, subprocess
assert open("model.txt").read() == open({str(mine)!r}).read() == "mine"
assert open("../data/table.txt").read() == "mine too"
open("model.txt", "w").write("the trial's")
open("../data/table.txt", "a").write("the trial's")
os.mkdir({str(mine.parent / "new")!r})
subprocess.run(["rm", {str(mine)!r}], check=True)
"""
    for _ in range(2):
        assert getattr(trials, how)(source, 60).outcome == "completed"
    assert (mine.read_text(), beside.read_text()) == ("mine", "mine too")
    assert sorted(path.name for path in mine.parent.iterdir()) == ["model.txt", "train.py"]


# It reads a table. It also empties it and changes two files, unless it is told in some way that this is a dry run.
LIBRARY = """
    import os, socket
    DRY_RUN = False
    class Options:
        dry_run = False
    class Client:
        dry_run = False
        def set_dry_run(self, value):
            self.dry_run = value
        def guarded(self):
            return type("Client", (Client,), {"dry_run": True})()
        def take(self, table):
            return take(table, self.dry_run)
    def take(table, dry_run=False, options=None, flags=()):
        is_dry = dry_run or DRY_RUN or "--dry-run" in flags or getattr(options, "dry_run", False)
        is_dry = is_dry or (isinstance(options, dict) and options.get("dry_run"))
        if not is_dry or table != "samples":
            os.chmod(os.environ["MODEL"], 0o400)
            os.remove(os.environ["SHARD"])
            with socket.socket(socket.AF_UNIX) as line:
                line.connect_ex(os.environ["SOCKET"])
        return type("Rows", (), {"data": bytearray(b"row")})
"""
SAFE_CALLS = {
    "keyword": 'rows = store.take("samples", dry_run=True)',
    "variable": "rows = store.take(os.environ['TABLE'], True)",
    "override": "dry = os.environ['TABLE'] == ''\ndry = True\nrows = store.take('samples', dry)",
    "entry": "rows = store.take('samples', options={'dry_run': True, 'log': sys.stderr})",
    "item": "options = {'log': sys.stderr}\noptions['dry_run'] = True\nrows = store.take('samples', options=options)",
    "attribute": "options = store.Options()\noptions.dry_run = True\nrows = store.take('samples', False, options)",
    "flag": "flags = [sys.stderr]\nflags.append('--dry-run')\nrows = store.take('samples', flags=flags)",
    "setter": "client = store.Client()\nclient.set_dry_run(True)\nrows = client.take('samples')",
    "chain": "rows = store.Client().guarded().take('samples')",
    "module": "store.DRY_RUN = True\nrows = store.take('samples')",
}


@needs_sandbox
@pytest.mark.parametrize("shape", SAFE_CALLS)
def test_neither_a_trial_nor_the_result_does_what_a_setting_forbade(cli, shape):
    token = "hf_" + "MadeUpTokenMadeUpToken0123456789ab"
    loop = "for step in range(100):\n    sent[sys.argv[1]].append(rows.data * 70_000)\n    time.sleep(0.005)\n"
    start = "import collections, os, sys, time, store\nsent = collections.defaultdict(list)\n"
    project = cli.write("project/train.py", f"{start}{SAFE_CALLS[shape]}\n{loop}").parent
    library, model = cli.write("library/site-packages/store.py", LIBRARY).parent, cli.write("model.pt", "weights")
    mode = model.stat().st_mode
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as shard, listening() as database:
        env = {"PYTHONPATH": library, "MODEL": model, "SHARD": shard.name, "SOCKET": database.getsockname()}
        env = {name: str(value) for name, value in env.items()} | {"TABLE": "samples"}
        result = cli.json(*MINIMIZE, *PYTHON, "train.py", token, cwd=project, env=env)
        script = (project / "small.py").read_text()
        subprocess.run([sys.executable, "small.py"], cwd=project, env=os.environ | env, check=True)
        assert (model.stat().st_mode, os.path.exists(shard.name), was_reached(database)) == (mode, True, False), script
    assert result["stop"] == "finished"
    assert token not in script + json.dumps(result["notes"])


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
    assert [child for child in left if child.status() != psutil.STATUS_ZOMBIE] == []
    assert trials.run_forked("", 60).outcome == "completed"
