"""A check passes only if every phase, script and worker was measured and is healthy."""

import re
import sys
import textwrap

import pytest

from leakrepro.units import KIB, MIB
from tests.support import unwrapped

PYTHON = sys.executable
TRAIN = """
import time
import leakrepro
kept = []
for step in range(120):
    kept.append(b"x" * (1 << 20))
    time.sleep(0.006)
    {mark}
"""
EVALUATE = """
for batch in range(120):
    {read}
    time.sleep(0.006)
    {mark}
"""


def check(cli, *command, options=(), status):
    return cli.json("check", "--memory-limit", "2GiB", *options, "--", *command, status=status)["checks"][0]


def two_phases(first="", second="", read="pass"):
    return TRAIN.format(mark=first) + EVALUATE.format(mark=second, read=read)


@pytest.mark.parametrize("marks", [("", ""), ("leakrepro.step()",) * 2, ("", "leakrepro.step()")])
def test_a_healthy_evaluation_does_not_excuse_the_training(cli, marks):
    cli.write("train.py", two_phases(*marks))
    shown = unwrapped(cli("check", "--memory-limit", "1GiB", "--", PYTHON, "train.py", status=1).stdout)
    assert "Decided by The earlier phase at train.py:4" in shown


def test_loading_what_the_next_phase_reads_is_no_leak(cli):
    cli.write("train.py", two_phases(read="kept[batch][0]"))
    shown = unwrapped(cli("watch", "--memory-limit", "1GiB", "--", PYTHON, "train.py").stderr)
    assert "STABLE" in shown
    assert "taken as loading because later work reads `kept`" in shown


@pytest.mark.framework
def test_a_jax_evaluation_that_reads_the_weights_does_not_excuse_the_gradients(cli):
    source = """
        import time, jax, jax.numpy as jnp
        weights = inputs = jnp.eye(256)
        loss = jax.jit(lambda weights: jnp.tanh(inputs @ weights).mean())
        slope, gradients = jax.jit(jax.grad(loss)), []
        for step in range(200):
            gradients.append(slope(weights).block_until_ready())
            weights = weights - gradients[-1] / 100
            time.sleep(0.003)
        for batch in range(300):
            float(loss(weights))
            time.sleep(0.003)
    """
    result = check(cli, PYTHON, cli.write("train.py", source), status=1)
    assert result["verdict"]["bytes_per_step"] == pytest.approx(256 * KIB, rel=0.2)


@pytest.mark.parametrize("order", [("leaks", "healthy"), ("healthy", "leaks")])
def test_every_script_of_a_shell_command_is_judged(cli, order):
    cli.write("leaks.py", TRAIN.format(mark=""))
    cli.write("healthy.py", "import time, leakrepro" + EVALUATE.format(read="", mark="leakrepro.step()"))
    result = check(cli, "sh", "-c", "; ".join(f"{PYTHON} {name}.py" for name in order), status=1)
    assert result["verdict"]["bytes_per_step"] == pytest.approx(MIB, rel=0.2)


POOL = """
    import multiprocessing, sys, time
    kept = []
    def work(size):
        kept.append(bytearray(size))
        time.sleep(0.004)
    if __name__ == "__main__":
        with multiprocessing.get_context(sys.argv[1]).Pool(2) as pool:
            for step in range(300):
                pool.apply(work, [int(sys.argv[2])])
"""


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_are_judged_by_their_live_memory(cli, method):
    cli.write("pool.py", POOL)
    record = cli.json("show", check(cli, PYTHON, "pool.py", method, 32 * KIB, status=1)["runs"][0]["record"])
    leaks = [
        part["verdict"] for part in record["parts"] if part["verdict"]["label"] == "leak" and part["role"] == "worker"
    ]
    assert {verdict["layer"] for verdict in leaks} == {"live"}
    assert sum(verdict["bytes_per_step"] for verdict in leaks) == pytest.approx(32 * KIB, rel=0.6)
    assert check(cli, PYTHON, "pool.py", method, 0, status=0)["status"] == "passed"


DIES = """
import multiprocessing, threading, time, leakrepro
def train():
    for step in range(500):
        if step == {at}:
            raise RuntimeError("bad batch")
        time.sleep(0.002)
        leakrepro.step()
"""
STARTS = {
    "thread": ("thread = threading.Thread(target=train); thread.start(); thread.join()", "A thread raised Runtime"),
    "pipe": ("train()", "train.py raised RuntimeError: bad batch"),
    "worker": ("worker = multiprocessing.Process(target=train); worker.start(); worker.join()", "A worker process"),
}


@pytest.mark.parametrize(("how", "at"), [("thread", 15), ("thread", 400), ("pipe", 15), ("worker", 400)])
def test_an_exception_that_the_command_survives_is_no_pass(cli, how, at):
    start, words = STARTS[how]
    cli.write("train.py", DIES.format(at=at) + start)
    result = check(cli, "sh", "-c", f"{PYTHON} train.py | tee log", options=["--steps", 500], status=3)
    assert words in result["message"]
    # A forked worker sends no totals, so its count is that of its last reading.
    assert int(re.search(r"(\d+) steps of the 500 asked for", result["message"])[1]) == pytest.approx(at, rel=0.05)


def test_a_crash_before_any_step_is_never_stable(cli):
    cli.write("train.py", "import time\ntime.sleep(1)\nraise OSError('no data')")
    assert cli.json("watch", "--", PYTHON, "train.py", status=1)["verdict"]["label"] == "inconclusive"


@pytest.mark.parametrize(("last", "status"), [(12, 3), (260, 0)])
def test_under_half_of_the_steps_is_no_pass(cli, last, status):
    cli.write("early.py", f"def run(probe):\n    for step in probe.steps():\n        if step == {last}: return")
    result = cli.json("check", "early.py", "--steps", 500, status=status)["checks"][0]
    assert ("12 steps of the 500 asked for" in result["message"]) == (status == 3)


def test_steps_stops_a_loop_in_another_thread(cli):
    cli.write("train.py", DIES.format(at=400) + STARTS["thread"][0])
    assert check(cli, PYTHON, "train.py", options=["--steps", 100], status=0)["runs"][0]["steps"] == 100


@pytest.mark.parametrize("by", ["flag", "key"])
def test_an_explained_failure_has_the_holder_and_the_line_everywhere(cli, by):
    cli.write("train.py", TRAIN.format(mark="leakrepro.step()"))
    table = f"""
        [[tool.leakrepro.check]]
        command = [{PYTHON!r}, "train.py"]
        memory-limit = "1GiB"
        explain = {str(by == "key").lower()}
    """
    cli.write("pyproject.toml", textwrap.dedent(table))
    flags = ["--explain"] if by == "flag" else []
    summary = cli.folder / "summary.md"
    log = cli("check", "--out", "out", *flags, status=1, env={"GITHUB_STEP_SUMMARY": str(summary)}).stdout
    for text in (log, summary.read_text(), next(cli.folder.glob("out/*/report.md")).read_text()):
        plain = re.sub(r"[*`:\\]", "", unwrapped(text))
        assert "Holder kept" in plain
        assert "train.py5 kept.append" in plain
