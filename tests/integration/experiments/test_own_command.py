"""`run`, `sweep` and `compare` on the user's own command."""

import json
import signal
import subprocess
import sys

import pytest

from leakrepro.units import MIB
from tests.support import ROOT, unwrapped, wait_until

TRAIN = """
    import argparse, collections, os, time
    import leakrepro
    import model

    parser = argparse.ArgumentParser()
    parser.add_argument("--batch-size", type=int, default=1)
    parser.add_argument("--cache", default="off")
    parser.add_argument("--window", type=int, default=0)
    parser.add_argument("--log", default="runs.txt")
    parser.add_argument("--pause", type=float, default=0.002)
    args = parser.parse_args()
    with open(args.log, "a") as log:
        print(args.batch_size, file=log)
    while os.path.exists(f"hang-{args.batch_size}"):
        time.sleep(0.05)
    kept = collections.deque(maxlen=None if args.cache == "on" else args.window)
    batch = b"x" * (model.COPIES * args.batch_size << 20)
    for step in range(1_000_000):
        kept.append(b"x" * (512 << 10))
        time.sleep(args.pause)
        leakrepro.step()
"""
PYTHON = sys.executable
LIMIT = ["--memory-limit", "1GiB"]
# In place, since each run notes itself in a file.
SWEPT = ["--in-place", "--", PYTHON, "train.py", "--batch-size", "{batch}", "--log", "runs.txt"]


@pytest.fixture(autouse=True)
def train(cli):
    cli.write("train.py", TRAIN)
    cli.write("model.py", "COPIES = 2")


def runs_made(cli):
    path = cli.folder / "runs.txt"
    return [int(line) for line in path.read_text().split()] if path.exists() else []


def test_a_sweep_finds_the_largest_batch_and_stops_each_point_early(cli):
    result = cli("sweep", "batch=8,16,32", "--budget", "300MiB", "--out", "s.json", *LIMIT, *SWEPT, "--pause=0")
    sweep = json.loads((cli.folder / "s.json").read_text())

    assert sweep["law"]["terms"] == [{"bytes": pytest.approx(2 * MIB, rel=0.03), "powers": {"batch": 1}}]
    assert 270 * MIB < sweep["verifications"][0]["point"]["peak_bytes"] <= 300 * MIB
    assert runs_made(cli) == [8, 16, 32, *(trial["point"]["knobs"]["batch"] for trial in sweep["budget"]["trials"])]
    assert sweep["budget"]["status"] == "fits"
    assert sweep["record"]["steps"] == 20
    assert "stopped after 20 steps" in unwrapped(result.stdout)
    assert sweep["command"][-len(SWEPT) - 1 : -1] == SWEPT
    assert cli.in_process("show", "s.json").stdout == result.stdout


@pytest.mark.parametrize(("options", "steps"), [([], 80), (["--steps", 12], 12)])
def test_points_run_until_a_buffer_is_full_unless_steps_are_given(cli, options, steps):
    sweep = cli.json("sweep", "batch=1,2", "window=30", *options, *LIMIT, *SWEPT, "--window={window}")

    assert (sweep["record"]["steps"], list(sweep["grid"])) == (steps, ["batch"])


@pytest.mark.parametrize(("edited", "again"), [(None, [4]), ("model.py", [2, 4])])
def test_a_killed_sweep_resumes_unless_its_code_was_edited(cli, edited, again):
    (cli.folder / "hang-4").touch()
    (cli.folder / "runs.txt").touch()  # the command names it, but it is an output
    with cli.start("sweep", "batch=2,4", *LIMIT, *SWEPT) as process:
        wait_until(lambda: 4 in runs_made(cli))
        process.send_signal(signal.SIGKILL)
    (cli.folder / "hang-4").unlink()
    if edited:
        (cli.folder / edited).write_text((cli.folder / edited).read_text() + "\n# edited\n")
    cli("sweep", "batch=2,4", *LIMIT, *SWEPT)

    assert runs_made(cli) == [2, 4, *again]


def test_a_knobs_values_are_compared(cli):
    command = ["--", PYTHON, "train.py", "--cache", "{cache}"]
    comparison = cli.json("compare", "cache=on,off", "--steps", 40, *LIMIT, *command)

    assert [(entry["name"], entry["label"]) for entry in comparison["entries"]] == [
        ("cache=on", "leak"),
        ("cache=off", "stable"),
    ]
    assert comparison["entries"][1]["contrast"]["effect"] == "fixes"


def test_two_commands_are_compared_and_reported(cli):
    sides = ["--before", f"{PYTHON} train.py --cache 'on'", "--after", f"A=1 {PYTHON} train.py > out.txt"]
    said = cli("compare", "--in-place", *sides, "--steps", 40, *LIMIT, "--plot", "c.svg").stdout

    assert "after stops the leak" in unwrapped(said)
    assert (cli.folder / "out.txt").exists()
    assert "before" in (cli.folder / "c.svg").read_text()
    cli.in_process("report")
    assert "after stops the leak" in (cli.folder / "leakrepro-report" / "report.md").read_text()


def test_a_run_that_timed_out_shows_its_verdict_so_far(cli):
    command = ["--", PYTHON, "train.py", "--cache", "on", "--pause", "{pause}"]
    result = cli("compare", "pause=0,0.02", "--steps", 300, "--timeout", 5, *LIMIT, *command, status=3)

    assert "pause=0.02 timed out (so far: leak, " in unwrapped(result.stdout)
    assert "leak so far" in result.stdout


def test_run_takes_a_command(cli):
    record = cli.json("run", "--steps", 30, *LIMIT, "--", PYTHON, "train.py", "--cache", "on")

    assert (record["steps"], record["verdict"]["label"]) == (30, "leak")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["sweep", "size=1,2,3", *SWEPT], "It has {batch}"),
        (["sweep", "batch=1,2,3", *SWEPT, "--cache={cache}"], "No knob fills {cache}"),
        (["sweep", "batch=a,b,c", *SWEPT], "not a number"),
        (["sweep", "batch=1,2,3"], "a command after `--`"),
        (["sweep", "--", PYTHON, "train.py"], "Give a knob"),
        (["sweep", "batch=1,2,3", "--seed", 1, *SWEPT], "are for scenarios"),
        (["compare", "--", PYTHON, "train.py"], "nothing to be compared with"),
        (["compare", "--before", "python train.py"], "go together"),
        (["compare", "--before", "python 'a", "--after", "python b"], "Check its quotes"),
        (["compare", "--commits", "a", "b", "--", PYTHON, "train.py"], "needs a git repository"),
        (["bisect", "--", PYTHON, "train.py"], "Say what to search"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(cli, arguments, message):
    arguments = [arguments[0], "--in-place", *arguments[1:]]
    assert (
        message in cli.in_process(*arguments, status=2, env={"GIT_CEILING_DIRECTORIES": str(cli.folder.parent)}).stderr
    )
    assert not runs_made(cli)


def test_isolated_says_which_packages_to_add(cli):
    cli.write("plain.py", "import os, model\nimport yaml")
    error = cli("watch", "--isolated", "--", "python", "plain.py", status=2).stderr
    assert "imports yaml. Add --with pyyaml," in error.replace("PyYAML", "pyyaml")

    cli.write("indirect.py", "import plain")
    ending = cli.json("watch", "--isolated", *LIMIT, "--", "python", "indirect.py", status=1)["ending"]
    assert "add --with pyyaml" in ending.lower()


def test_watch_starts_its_command_before_the_slow_imports(cli):
    script = f"""
        import sys
        sys.path[0] = {str(ROOT)!r}
        from leakrepro.cli.app import main
        from leakrepro.workload import command
        command.measure_command = lambda *_: sys.exit(" ".join(sys.modules))
        main()
    """
    arguments = [PYTHON, cli.write("start.py", script), "watch", "--", "true"]
    loaded = subprocess.run(arguments, capture_output=True, text=True, check=False).stderr.split()

    assert "leakrepro.runner.command" in loaded
    assert not {"leakrepro.analysis", "leakrepro.runner.envs", "matplotlib", "numpy", "pypi_simple"} & set(loaded)
    assert "requests" not in loaded


def test_a_scenario_keeps_a_knob_that_is_named_like_a_newer_option(cli):
    cli.write(
        "old.py", "def run(probe, *, after: int = 0, n: int = 0):\n    assert after == 3\n    list(probe.steps())"
    )

    assert cli.json("compare", "old.py", "n=1,2", "--after", 3, "--steps", 5)["outcome"] == "completed"
