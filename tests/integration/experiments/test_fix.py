"""`leakrepro fix` on real programs: what it proves, what it rejects, and what it leaves alone."""

import difflib
import json
import subprocess
import sys

import pytest

from leakrepro.experiments.altered.program import AlteredProgram
from leakrepro.experiments.altered.scratch import Scratch
from leakrepro.experiments.altered.target import find_target
from leakrepro.experiments.altered.until import Until
from leakrepro.experiments.fix.baseline import Baseline, plan_for, run_original
from leakrepro.experiments.fix.change import Change
from leakrepro.experiments.fix.proof import Judge
from leakrepro.experiments.fix.trials.programs import CommandProgram
from leakrepro.experiments.fix.trials.runner import Trials
from leakrepro.units import GIB
from leakrepro.workload.options import Options
from tests.support.sandbox import needs_sandbox

pytestmark = needs_sandbox

# It sets no seed, prints a time, and writes one file in its folder and one outside it.
TRAIN = """\
import collections, json, sys, time
import numpy as np

rng, began = np.random.default_rng(), time.time()
weights, history, spare = np.zeros(64), [], []
for step in range(200):
    inputs = rng.standard_normal((512, 64))
    error = inputs * weights - inputs
    weights -= 0.01 * (inputs * error).mean(axis=0)
    loss = float((error**2).mean())
    history.append({"first": float(error[0, 0]), "error": error})
    if step == 100_000:
        print(history[0]["first"])
    time.sleep(0.004)
print(f"mean {np.mean([entry['first'] for entry in history]):.6f} in {time.time() - began:.2f}s")
np.save(sys.argv[1], weights)
with open("summary.json", "w") as file:
    json.dump({"seconds": time.time() - began, "largest": weights.max()}, file)
"""
FIXED = TRAIN.replace(', "error": error', "")
ENDLESS = TRAIN.replace("range(200)", "range(10**6)")
LIMIT = ("--memory-limit", "1GiB")


def command(cli):
    return ["--", sys.executable, "train.py", cli.folder.parent / f"{cli.folder.name}-weights.npy"]


def write_patch(cli, old, new):
    cli.write("train.py", old)
    lines = difflib.unified_diff(old.splitlines(True), new.splitlines(True), "a/train.py", "b/train.py")
    (cli.folder / "mine.patch").write_text("".join(lines))


@pytest.fixture(scope="module")
def judge_text(tmp_path_factory):
    """Judges other texts of TRAIN against one pair of its runs."""
    folder, outside = tmp_path_factory.mktemp("project"), tmp_path_factory.mktemp("far") / "a" / "b" / "weights.npy"
    outside.parent.mkdir(parents=True)
    (folder / "train.py").write_text(TRAIN)
    program = CommandProgram(find_target([sys.executable, "train.py", str(outside)], folder))
    scratch = Scratch(tmp_path_factory.mktemp("scratch"), program.folders, network=False)
    settings = program.settings(Options(memory_limit=GIB))
    trials = Trials(program, AlteredProgram(sys.executable, folder, settings, scratch, []), None)
    first = trials.diagnose(120, Until(lambda record: False, 120))
    trials.include(first)
    baseline = Baseline(plan=plan_for(first, trials))
    for _ in range(2):
        run_original(baseline, trials, 120)
    judge = Judge(first, baseline, trials)

    def judge_text(text):
        change = Change("A change", {folder / "train.py": text.encode()})
        outcome = judge.judge(change, lambda explain: trials.run(change, baseline.plan, 120, explain))
        assert not outside.exists()
        return outcome

    return judge_text


@pytest.mark.parametrize(
    ("text", "result", "words"),
    [
        (TRAIN.replace("    time.sleep", "    del history[:-1]\n    time.sleep"), "changes-results", '"mean '),
        (TRAIN.replace("[], []", "collections.deque(maxlen=10**5), []"), "still-leaks", "still grows"),
        (FIXED.replace("weights -= 0.01", "weights -= 0.0101"), "changes-results", "The leak is gone, but"),
        (FIXED.replace("argv[1], weights", "argv[1], -weights"), "changes-results", "weights.npy has other contents"),
        (FIXED.replace("weights.max()", "weights.min()"), "changes-results", "in summary.json"),
        (
            FIXED.replace("    time.sleep", "    spare.append(error[:99].copy())\n    time.sleep"),
            "other-leak",
            "`spare`",
        ),
        (FIXED.replace("[], []", "[], np.ones(20_000_000)"), "higher-peak", "the peak rises"),
        (FIXED.replace("[], []", "[], np.ones((200, 512, 60))"), "still-leaks", "as much is taken at the start"),
        (TRAIN.replace('"error": error', '"error": error[:64].copy()'), "leaks-less", "in `history`"),
        (FIXED.replace('"first": float', '"frist": float'), "failed", "KeyError"),
    ],
    ids=[
        "emptied",
        "huge bound",
        "rate",
        "file outside",
        "file inside",
        "moved",
        "peak",
        "taken at once",
        "only slower",
        "crash",
    ],
)
def test_a_patch_that_is_no_fix_is_rejected_for_the_right_reason(judge_text, text, result, words):
    outcome = judge_text(text)
    assert (outcome.result, words in outcome.reason) == (result, True), outcome.reason


def test_it_writes_a_patch_that_git_applies_and_changes_nothing_else(cli):
    script = cli.write("train.py", TRAIN)
    found = cli.json("fix", *LIMIT, "--out", "my.patch", *command(cli))
    assert (found["proven"], found["patch"], found["tried"][-1]["result"]) == (True, "my.patch", "proven")
    assert {"1 line of output", "200 values of its losses"} < set(found["proof"]["compared"])
    assert "_leakrepro" not in json.dumps(found["proof"]["after"]["command"])
    assert script.read_text() == TRAIN
    assert not (cli.folder / "summary.json").exists()
    assert not command(cli)[-1].exists()
    subprocess.run(["git", "apply", "my.patch"], cwd=cli.folder, check=True)
    assert script.read_text() == FIXED
    assert "--force" in cli.refusal("fix", "--out", "my.patch", *command(cli))
    assert "is not a patch" in cli.refusal("fix", "--force", "--out", "train.py", *command(cli))


def test_a_killed_job_has_its_loop_ended_so_that_what_reads_the_results_is_compared_too(cli):
    write_patch(cli, ENDLESS, ENDLESS.replace("    time.sleep", "    del history[:-1]\n    time.sleep"))
    found = cli.json("fix", "--memory-limit", "150MiB", "--try", "mine.patch", *command(cli), status=1)
    assert (found["before"]["outcome"], found["proven"], found["patch"]) == ("out-of-memory", False, None)
    assert [tried["result"] for tried in found["tried"]] == ["changes-results"]


def test_a_patch_is_not_proven_if_the_line_that_it_could_break_is_never_reached(cli):
    original = ENDLESS.replace("[entry['first'] for entry in history]", "weights")
    write_patch(cli, original, original.replace("    time.sleep", "    del history[:-1]\n    time.sleep"))
    found = cli.json("fix", *LIMIT, "--steps", 200, "--try", "mine.patch", *command(cli), status=1)
    assert found["tried"][0]["result"] == "too-little-to-compare"
    assert "train.py:13 reads what the leak keeps" in found["reason"]


def test_a_patch_that_also_shortens_a_long_job_is_rejected(cli):
    write_patch(cli, ENDLESS, FIXED.replace("range(200)", "range(512)"))
    found = cli.json("fix", *LIMIT, "--steps", 200, "--try", "mine.patch", *command(cli), status=1)
    assert "the length of the loop over `step`" in found["reason"]


def test_data_that_is_collected_for_later_can_be_fixed_too(cli):
    original = TRAIN.replace("entry['first']", "entry['error'].mean()").replace('history[0]["first"]', "step")
    original = original.replace('{"first": float(error[0, 0]), "error": error}', "error").replace("['error']", "")
    write_patch(cli, original, original.replace("append(error)", "append(error.mean())"))
    found = cli.json("fix", *LIMIT, "--try", "mine.patch", *command(cli))
    assert (found["before"]["verdict"]["label"], found["proven"]) == ("plateau", True)


def test_a_change_is_judged_in_the_loop_that_grew_and_not_in_a_longer_one(cli):
    original = """import time
import numpy as np
rng, kept = np.random.default_rng(0), []
for step in range(150):
    kept.append(rng.random(50_000))
    time.sleep(0.005)
total = 0
for epoch in range(400):
    total += rng.random()
    time.sleep(0.005)
print(total)
"""
    # The data is now read later, which excuses its growth in a verdict. But it still piles up.
    write_patch(cli, original, original.replace("    total +=", "    kept[epoch % 150].mean()\n    total +="))
    found = cli.json("fix", *LIMIT, "--try", "mine.patch", *command(cli), status=1)
    assert [tried["result"] for tried in found["tried"]] == ["still-leaks"]


def test_a_program_without_results_gets_no_patch(cli):
    code = """
        import time
        kept = []
        for step in range(200):
            kept.append(bytearray(b"x" * 300_000))
            time.sleep(0.004)
        print("done")
    """
    cli.write("train.py", code)
    shown = cli("fix", *LIMIT, *command(cli), status=1).stdout
    assert "too little can be compared" in " ".join(shown.split())
    assert not (cli.folder / "fix.patch").exists()


def test_a_secret_that_the_program_prints_is_not_quoted_in_the_result(cli):
    secret, original = (
        "q8Zr2kVw7Lp4Xn9Tb3",
        TRAIN.replace('"mean ', "\"{os.environ['API_TOKEN']} ").replace("sys, ", "os, sys, "),
    )
    write_patch(cli, original, original.replace("    time.sleep", "    del history[:-1]\n    time.sleep"))
    found = cli.json("fix", *LIMIT, "--try", "mine.patch", *command(cli), status=1, env={"API_TOKEN": secret})
    assert "in its output was" in found["reason"]
    assert secret not in json.dumps(found)


def test_it_resumes_where_its_budget_ran_out(cli):
    write_patch(cli, TRAIN, FIXED)
    arguments = ["--try", "mine.patch", *LIMIT, *command(cli)]
    stopped = cli.json("fix", "--time-budget", "0.1s", *arguments, status=1)
    assert (stopped["stop"], stopped["tried"]) == ("out-of-time", [])
    resumed = cli.json("fix", *arguments)
    assert (resumed["proven"], resumed["patch"]) == (True, "mine.patch")
    assert resumed["before"] == stopped["before"]


def test_a_healthy_program_has_nothing_to_fix(cli):
    cli.write("train.py", FIXED)
    found = cli.json("fix", *LIMIT, *command(cli), status=1)
    assert (found["tried"], found["reason"].startswith("There is nothing to fix")) == ([], True)
