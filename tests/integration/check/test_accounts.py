"""A check passes only if all the growth is explained, wherever it ran. These start the real command."""

import json
import os
import shutil
import subprocess
import sys
import textwrap

import pytest

from leakrepro.units import MIB
from tests.support import generated, old_python, unwrapped

PYTHON = sys.executable
HEAD = "import collections, threading, time\nimport numpy as np\nkept = []\n"
STEP = "def step(_=None):\n    kept.append(np.ones(20_000))\n    time.sleep(0.005)\n    return 0.5\n"
SHORT_LOOP = "for batch in range(60):\n    time.sleep(0.01)\n"


def check(cli, source, *options, status, command=(PYTHON, "job.py"), limit="1GiB", **keywords):
    cli.write("job.py", source)
    arguments = "--memory-limit", limit, *options, "--", *command
    return cli.json("check", *arguments, status=status, **keywords)["checks"][0]


def assert_growth_is_not_passed(cli, source):
    """Uneven growth outside a loop may be left unexplained, and a busy machine makes any growth uneven.

    So the gate may fail or decline to pass. Either way the reason must be the growth, and not a crash.
    """
    cli.write("job.py", source)
    with cli.start("check", "--json", "--memory-limit", "1GiB", "--", PYTHON, "job.py") as process:
        output, errors = process.communicate()
    assert process.returncode in (1, 3), (source, output, errors)
    (result,) = json.loads(output)["checks"]
    assert [run["outcome"] for run in result["runs"]] == ["completed"]
    assert size(result, "leak" if process.returncode == 1 else "unexplained") > 2 * MIB, result


def holders(result, kind):
    return {
        account["holder"] for account in result["accounts"] if account["kind"] == kind and account["bytes"] > MIB / 2
    }


def size(result, kind):
    return sum(account["bytes"] for account in result["accounts"] if account["kind"] == kind)


OUTSIDE_LOOPS = {
    "a library's loop": "from scipy.optimize import minimize\n"
    "minimize(lambda w: step() + w @ w, np.ones(30), method='Nelder-Mead', options={'maxfev': 250})\n",
    "a thread": "def train():\n    for _ in range(250):\n        step()\n"
    "thread = threading.Thread(target=train)\nthread.start()\nthread.join()\n",
    "a comprehension": "losses = [step() for _ in range(250)]\n",
    "an executor": "from concurrent.futures import ThreadPoolExecutor\n"
    "with ThreadPoolExecutor(2) as pool:\n    list(pool.map(step, range(250)))\n",
}


@pytest.mark.parametrize("options", [[], ["--no-explain"]])
@pytest.mark.parametrize("where", OUTSIDE_LOOPS)
def test_a_leak_in_no_loop_of_the_main_thread_fails(cli, where, options):
    result = check(cli, HEAD + STEP + OUTSIDE_LOOPS[where] + SHORT_LOOP, *options, status=1)
    assert holders(result, "leak") == {"kept"}
    assert size(result, "leak") == pytest.approx(250 * 160_000, rel=0.25)


def test_a_leak_in_some_tests_fails(cli):
    source = HEAD + STEP + "import pytest\n@pytest.mark.parametrize('n', range(250))\ndef test_leaks(n):\n    step()\n"
    source += "def test_healthy():\n    for _ in range(150):\n        time.sleep(0.01)\n"
    result = check(cli, source, command=(PYTHON, "-m", "pytest", "-p", "no:cacheprovider", "job.py"), status=1)
    assert {holder.removeprefix("job.") for holder in holders(result, "leak")} == {"kept"}


TRAINING = """
losses = []
for step in range(200):
    x = np.ones(30_000)
    losses.append(float(x.mean()))
    kept.append({"loss": losses[-1], "batch": x})
    time.sleep(0.005)
"""
READS_SOMETHING_ELSE = {
    "another list": "for loss in losses:\n    time.sleep(0.005)\n",
    "one entry": "for batch in range(100):\n    print(kept[-1]['batch'].sum())\n    time.sleep(0.01)\n",
    "one small field": "for entry in kept:\n    print(entry['loss'])\n    time.sleep(0.005)\n",
}


@pytest.mark.parametrize("options", [[], ["--no-explain"]])
@pytest.mark.parametrize("later", READS_SOMETHING_ELSE)
def test_reading_something_else_later_excuses_nothing(cli, later, options):
    assert holders(check(cli, HEAD + TRAINING + READS_SOMETHING_ELSE[later], *options, status=1), "leak") == {"kept"}


def test_a_short_later_phase_fails(cli):
    source = HEAD + STEP + "for _ in range(200):\n    time.sleep(0.02)\nfor batch in range(70):\n    step()\n"
    assert holders(check(cli, source, status=1), "leak") == {"kept"}


FILL = "for index in range(400):\n    kept.append({entry})\n    time.sleep(0.004)\n"
EXPLAINED = {
    "loaded": FILL.format(entry="np.random.rand(2000)")
    + "from sklearn.linear_model import LogisticRegression\nLogisticRegression().fit(np.stack(kept), [0, 1] * 200)\n",
    "collected": FILL.format(entry="np.ones((32, 10))") + "np.save('out.npy', np.concatenate(kept))\n",
    "bounded": "kept = collections.deque(maxlen=1000)\n" + FILL.format(entry="np.ones(1000)"),
}


@pytest.mark.parametrize("kind", EXPLAINED)
def test_growth_that_is_explained_passes_and_says_why(cli, kind):
    cli.write("job.py", HEAD + EXPLAINED[kind])
    shown = unwrapped(cli("check", "--memory-limit", "1GiB", "--", PYTHON, "job.py").stdout)
    assert f"{kind.capitalize()}: " in shown
    assert "`kept` at job.py:" in shown


@pytest.mark.framework
def test_a_model_that_is_built_slowly_is_not_taken_for_a_models_results(cli):
    source = """
        import time, torch
        def trainer():
            model = torch.nn.Sequential(*[time.sleep(0.15) or torch.nn.Linear(1024, 1024) for _ in range(8)])
            optimizer = torch.optim.SGD(model.parameters())
            def step():
                optimizer.zero_grad()
                model(torch.ones(1024)).sum().backward()
                optimizer.step()
            return step
        step = trainer()
        for _ in range(100):
            step()
    """
    assert size(check(cli, source, "--no-explain", status=0), "unexplained") < MIB


def test_the_accounts_add_up_to_the_memory_at_the_end(cli):
    source = HEAD + "table = np.ones(4 << 20)\nrows = [np.ones(20_000) for _ in range(100)]\n" + STEP
    cli.write("job.py", source + "for index in range(250):\n    step()\nprint(sum(rows))\n")
    record = cli.json("watch", "--memory-limit", "1GiB", "--", PYTHON, "job.py")
    highest = max(record["timeline"]["layers"]["tree"])
    assert sum(account["bytes"] for account in record["accounts"]) == pytest.approx(highest, rel=0.1)
    assert size(record, "leak") == pytest.approx(250 * 160_000, rel=0.25)


KEEPS_MORE = {
    "a field that is never read": FILL.format(entry="Output(np.ones(4), np.ones(20_000))")
    + "print([output.tokens for output in kept])\n",
    "the arrays that its slices are of": FILL.format(entry="np.ones(20_000)[:4]") + "print(np.concatenate(kept))\n",
}


@pytest.mark.parametrize("what", KEEPS_MORE)
def test_collecting_far_more_than_is_used_fails(cli, what):
    output = "import dataclasses\n@dataclasses.dataclass\nclass Output:\n    tokens: object\n    scores: object\n"
    result = check(cli, HEAD + output + KEEPS_MORE[what], status=1)
    assert "only a small part" in next(account["reason"] for account in result["accounts"] if account["kind"] == "leak")


@pytest.mark.parametrize(("passes", "status"), [(1000, 0), (100_000, 1)])
def test_collecting_that_is_cut_short_passes_only_if_its_loop_ends_within_the_limit(cli, passes, status):
    source = f"for index in range({passes}):\n    kept.append(np.ones(10_000))\n    time.sleep(0.008)\nnp.stack(kept)\n"
    check(cli, HEAD + source, "--steps", 400, status=status)


@pytest.mark.parametrize(
    ("entry", "status"), [("np.ones(9000)", 0), ("types.SimpleNamespace(data=np.ones(9000), sum=int)", 1)]
)
def test_a_method_of_each_entry_uses_an_array_but_maybe_not_an_object(cli, entry, status):
    source = HEAD + "import types\n" + FILL.format(entry=entry) + "print([row.sum() for row in kept])\n"
    check(cli, source, status=status)


def test_a_leak_beside_what_is_collected_fails(cli):
    source = FILL.format(entry="np.ones(20_000))\n    debug.append(bytes(range(250)) * 20") + "np.stack(kept)\n"
    result = check(cli, HEAD + "debug = []\n" + source, status=1)
    assert (holders(result, "collected"), holders(result, "leak")) == ({"kept"}, {"debug"})


LEAKS_BESIDE_A_RESULT = {
    "a comprehension whose result each call uses": """
        import atexit
        def score(number):
            columns = [np.ones(10_000) for _ in range(4)]
            atexit.register(len, columns)
            time.sleep(0.004)
            return sum(map(np.sum, columns))
        total = sum(map(score, range(200)))
    """,
    "a search that keeps its objective's results, and returns only the best": """
        def objective(number):
            time.sleep(0.004)
            return number, np.ones(40_000)
        search = {"objective": objective, "trials": []}
        exec("def minimize(): trials.extend(map(objective, range(200))); return 0", search)
        best = search["minimize"]()
        print(best)
    """,
}


@pytest.mark.parametrize("options", [[], ["--no-explain"]])
@pytest.mark.parametrize("how", LEAKS_BESIDE_A_RESULT)
def test_a_result_that_is_used_excuses_only_what_it_has(cli, how, options):
    check(cli, HEAD + textwrap.dedent(LEAKS_BESIDE_A_RESULT[how]) + SHORT_LOOP, *options, status=1)


def test_collecting_that_runs_out_of_memory_is_not_excused(cli):
    source = "rows = [step() and np.ones(200_000) for _ in range(400)]\nnp.stack(rows)\n"
    assert check(cli, HEAD + STEP + source, limit="300MiB", status=1)["verdict"]["label"] != "plateau"


@pytest.mark.parametrize(("second", "status"), [("train", 0), ("rest", 1)])
def test_a_worker_is_excused_only_if_another_that_does_the_same_work_replaces_it(cli, second, status):
    source = f"""
        import multiprocessing
        def train():
            list(map(step, range(150)))
        def rest():
            time.sleep(0.8)
        for work in (train, {second}):
            worker = multiprocessing.Process(target=work)
            worker.start()
            worker.join()
        for batch in range(250):
            time.sleep(0.01)
    """
    check(cli, HEAD + STEP + textwrap.dedent(source), status=status)


TWO_LEAKS = HEAD + "debug = []\n" + FILL.format(entry="np.ones(20_000))\n    debug.append(bytes(range(250)) * 20")


@pytest.mark.parametrize(
    ("allowed", "status"), [(["kept"], 1), (["debug"], 1), (["kept", "debug"], 0), (["job.py:6", "job.py:7"], 0)]
)
def test_allowing_one_holder_does_not_blind_the_gate_to_another(cli, allowed, status):
    result = check(cli, TWO_LEAKS, *(f"--allow={name}" for name in allowed), status=status)
    assert holders(result, "leak") == ({"kept", "debug"} - set(allowed) if status else set())
    assert holders(result, "allowed") == (set(allowed) if status else {"kept", "debug"})


def test_allow_is_a_key_too_and_says_what_matched_nothing(cli):
    cli.write("job.py", TWO_LEAKS)
    cli.write(
        "checks.toml", f'[[check]]\ncommand = [{PYTHON!r}, "job.py"]\nallow = ["kept", "gone"]\nmemory-limit = "1GiB"'
    )
    (result,) = cli.json("check", "--config", "checks.toml", "--allow", "debug")["checks"]
    assert result["notes"] == ["`gone` is allowed, but no growth matches it."]


def test_the_snapshots_of_a_large_tree_do_not_multiply_the_peak(cli):
    source = """
        import random
        trie = {}
        for word in range(30_000):
            node = trie
            for letter in random.Random(word).choices(range(26), k=9):
                node = node.setdefault(letter, {})
            sum(range(3000))
    """
    alone, explained = (check(cli, source, *options, status=1) for options in (["--no-explain"], []))
    assert explained["peak_bytes"] < 1.6 * alone["peak_bytes"]


@pytest.mark.skipif(not shutil.which("perl"), reason="perl is not installed")
@pytest.mark.parametrize(("keeps", "status"), [("push @a,", 1), ("$a =", 0)])
def test_a_child_that_is_not_python_is_judged(cli, keeps, status):
    source = f"""
        import subprocess, time
        program = '$|=1; {keeps} "x" x 30000; print "ok\\\\n"'
        child = subprocess.Popen(["perl", "-ne", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        for step in range(400):
            child.stdin.write(b"go\\n")
            child.stdout.readline()
            time.sleep(0.015)  # The child is read from outside, a few times a second.
    """
    result = check(cli, source, status=status)
    assert any("perl" in account["where"] for account in result["accounts"] if account["kind"] == "leak") == bool(
        status
    )


@pytest.mark.parametrize(("keeps", "status"), [("kept.append", 1), ("len", 0)])
def test_free_threaded_python_is_judged(cli, keeps, status):
    python = old_python("3.14t") or pytest.skip("a free-threaded Python 3.14 is not installed")
    source = f"""
        import time
        kept = []
        for step in range(400):
            {keeps}(bytearray(b"x") * 50_000)
            time.sleep(0.005)
    """
    check(cli, source, command=(python, "job.py"), status=status)


@pytest.mark.parametrize(("keeps", "status"), [("kept.append", 3), ("len", 0)])
def test_two_epochs_are_too_few_to_call_a_jump_at_each(cli, keeps, status):
    source = "for epoch in range(2):\n    for step in range(100):\n        time.sleep(0.005)\n"
    source += f"    {keeps}(np.ones(4 << 20))\n"
    result = check(cli, HEAD + source, status=status)
    assert ("at least 5 passes" in result["message"]) == bool(status)


@pytest.mark.parametrize(("last", "status"), [(60, 3), (None, 0)])
def test_a_job_that_is_killed_behind_a_pipe_is_not_measured(cli, last, status):
    source = f"""
        import os, signal, time
        for step in range(150):
            time.sleep(0.005)
            if step == {last}:
                os.kill(os.getpid(), signal.SIGKILL)
    """
    result = check(cli, source, command=("sh", "-c", f"{PYTHON} job.py | tee log"), status=status)
    assert ("leakrepro check -- python job.py" in result["message"]) == bool(status)


def test_the_command_that_is_advised_has_no_secret_in_a_ci_log(cli):
    cli.write("job.py", "import os, time\nfor step in range(60):\n    time.sleep(0.005)\nos.kill(os.getpid(), 9)\n")
    command = "sh", "-c", f"{PYTHON} job.py --password 'plum vq7Zk' | cat"
    shown = unwrapped(cli("check", "--", *command, status=3, env={"CI": "true"}).stdout)
    assert "leakrepro check -- python job.py" in shown
    assert "vq7Zk" not in shown


LAUNCHERS = {
    "shell": '#!/bin/sh\necho "$@" > requests\ncat replies\n',
    "Python": f"#!{PYTHON}\nimport sys\nwith open('requests', 'w') as file:\n"
    "    print(*sys.argv[1:], file=file)\nopen('replies').read()\n",
}


@pytest.mark.parametrize("language", LAUNCHERS)
def test_a_launcher_whose_job_is_not_its_child_is_not_measured(cli, language):
    cli.write("submit", LAUNCHERS[language]).chmod(0o755)
    for name in ("requests", "replies"):
        os.mkfifo(cli.folder / name)
    with subprocess.Popen(["sh", "-c", "$(cat requests); echo done > replies"], cwd=cli.folder) as daemon:
        try:
            source = HEAD + STEP + "for index in range(300):\n    step()\n"
            result = check(cli, source, command=("./submit", PYTHON, "job.py"), status=3)
        finally:
            daemon.kill()
    assert f"./submit leakrepro check -- {PYTHON} job.py" in result["message"]


# Each entry of the flight recorder holds a stack. With a shallow one it grows at about the least rate that counts as
# growth, and chance decides whether there is anything to explain. So the stack here is as deep as a real trainer's.
DDP = """
    import torch, torch.distributed as dist
    dist.init_process_group("gloo", init_method="file://{folder}/store", rank=0, world_size=1)
    model, kept = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 64)), []
    optimizer = torch.optim.AdamW(model.parameters())
    def backward(loss, depth):
        return backward(loss, depth - 1) if depth else loss.backward()
    for step in range(1500):
        optimizer.zero_grad()
        backward(model(torch.randn(32, 64)).pow(2).mean(), depth=25)
        optimizer.step()
        kept.append(bytes({size}))
    dist.destroy_process_group()
"""


@pytest.mark.framework
@pytest.mark.parametrize(("kept", "status"), [(0, 0), (4096, 1)])
def test_pytorchs_flight_recorder_is_bounded_and_hides_no_leak(cli, kept, status):
    source = DDP.format(folder=cli.folder, size=kept)
    result = check(cli, source, limit="2GiB", status=status, env={"GLOO_SOCKET_IFNAME": "lo"})
    assert ("flight recorder" in result["verdict"]["reason"]) == (status == 0)


@pytest.mark.parametrize("seed", range(len(generated.PLACES)))
def test_generated_programs_that_leak_never_pass_and_their_twins_do(cli, seed):
    for program in generated.pair(seed):
        if program.leaks:
            assert_growth_is_not_passed(cli, program.source)
        else:
            check(cli, program.source, status=0)


def test_uneven_growth_outside_a_loop_is_not_taken_for_one_allocation(cli):
    """On a busy machine, steady growth is read like this."""
    source = HEAD + textwrap.dedent("""
        import ctypes
        malloc = ctypes.CDLL(None).malloc
        malloc.restype = ctypes.c_void_p
        def step(size):
            for _ in range(size):
                ctypes.memset(malloc(100_000), 1, 100_000)
            time.sleep(0.2)
        list(map(step, [6, 6, 6, 38, 6, 6, 38, 6, 6]))
    """)
    assert_growth_is_not_passed(cli, source + SHORT_LOOP)


@pytest.mark.parametrize("seed", [1001, 1018], ids=["level after its start-up", "collecting just after loading"])
def test_a_brief_healthy_program_passes(cli, seed):
    assert check(cli, generated.pair(seed)[1].source, status=0)["status"] == "passed"
