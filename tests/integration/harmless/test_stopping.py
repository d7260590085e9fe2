"""`--steps` stops a program only between two steps, and hides no failure."""

import sys
import textwrap

import pytest

from tests.support import old_python, unwrapped

VERSIONS = ("3.7", "3.8", "3.9", "3.10", "3.11", "3.12", "3.13", "3.14")
# `mark` does what leakrepro.step() does, in a Python that has no leakrepro.
PRELUDE = """
import atexit, itertools, sys, threading, time
mark = sys.modules["_leakrepro_probe.watch.watcher"].mark_step
begun, ended = [], []
atexit.register(lambda: print("begun", len(begun), "ended", len(ended)))
def work(is_marked=True):
    begun.append(1)
    if is_marked:
        mark()
    for layer in "abc":
        time.sleep(0.002)
    ended.append(1)
"""
# Each would take 40 steps.
LOOPS = {
    "for": "for i in range(40):\n work()",
    "one line": "for i in range(40): work(); [ended.append(ended.pop()) for _ in 'ab']",
    "while": "while (\n len(ended) < 40\n and begun is not None\n):\n work()",
    "endless": "while True:\n work()\n if len(ended) == 40: break",
    "short": "while True:\n work(); ended[39:] and sys.exit(1)",
    "conditional": "for i in range(40):\n if i >= 0:\n  work()",
    "continue": "for i in range(40):\n try:\n  work()\n  raise KeyError\n except KeyError:\n  continue",
    "epochs": "for epoch in range(10):\n for i in range(4):\n  work()",
    "callbacks": "for i in range(40):\n begun.append(1)\n for call in (mark, lambda: ended.append(1)):\n  call()",
    "generator": "def steps():\n for i in range(40):\n  mark()\n  yield\nfor _ in steps():\n work(False)",
    "asyncio": (
        "import asyncio\nasync def main():\n for i in range(40):\n  work()\n  await asyncio.sleep(0)\n"
        "asyncio.run(main())"
    ),
    "thread": (
        "def train():\n time.sleep(0.2)\n for i in range(40):\n  work()\n"
        "thread = threading.Thread(target=train)\nthread.start()\nthread.join()"
    ),
}


def watch(cli, source, steps, *options, python=sys.executable, status=0):
    cli.write("train.py", PRELUDE + textwrap.dedent(source))
    arguments = ("--steps", steps, "--memory-limit", "2GiB", *options, "--", python, "train.py")
    return cli("watch", *arguments, status=status)


def counts(done):
    words = done.stdout.split()
    return int(words[-3]), int(words[-1])


@pytest.mark.parametrize("version", VERSIONS)
def test_a_marked_step_is_finished_in_every_shape_of_loop(cli, version):
    python = old_python(version) or pytest.skip(f"Python {version} is not installed")
    for number, loop in enumerate(LOOPS.values()):
        guarded = f"try:\n{textwrap.indent(loop, ' ')}\n print('went on')\nfinally:\n print('cleaned up')\n"
        cli.write(f"{number}.py", PRELUDE + guarded)
    script = "; ".join(f"{python} {number}.py" for number in range(len(LOOPS)))
    done = cli("watch", "--steps", 13, "--memory-limit", "1GiB", "--", "sh", "-c", script)
    endings = done.stdout.replace("cleaned up\n", "cleaned up, ").splitlines()
    expected = ["cleaned up, begun 13 ended 13"] * len(LOOPS)
    if int(version[2:]) >= 12:  # A loop on one line has no safe point there.
        expected[1:2] = ["went on", "cleaned up, begun 40 ended 40"]
        assert "its whole loop is on one line" in unwrapped(done.stderr)
    assert endings == expected, done.stderr


@pytest.mark.parametrize("version", VERSIONS)
def test_a_loop_that_is_only_read_stops_at_its_head(cli, version):
    python = old_python(version) or pytest.skip(f"Python {version} is not installed")
    begun, ended = counts(watch(cli, "for i in range(5000):\n work(False)", 20, "--explain", python=python))
    assert 20 <= begun == ended < 5000


def test_an_inner_loop_that_writes_a_checkpoint_is_not_cut(cli):
    source = """
        for i in range(50):
            begun.append(1)
            for index in range(100):
                time.sleep(0.005)
            ended.append(1)
    """
    assert counts(watch(cli, source, 30)) == (1, 1)


def test_a_loop_that_saves_after_the_training_is_not_cut(cli):
    source = """
        for step in range(20):
            time.sleep(0.02)
        for index in range(100):
            work(False)
    """
    assert counts(watch(cli, source, 30)) == (100, 100)


def test_the_batches_of_an_epoch_are_stopped_before_its_end(cli):
    begun, ended = counts(watch(cli, "for epoch in range(3):\n for i in range(2000):\n  work(False)", 20))
    assert 20 <= begun == ended < 2000


@pytest.mark.framework
@pytest.mark.parametrize("update", ["pass", "model(batch).sum().backward(); optimizer.step()"])
def test_what_follows_pytorchs_hook_is_part_of_the_step(cli, update):
    source = f"""
        import torch
        model = torch.nn.Linear(8, 8)
        optimizer = torch.optim.SGD(model.parameters())
        for epoch in range(5):
            for batch in torch.utils.data.DataLoader(torch.ones(30, 8)):
                begun.append(1)
                {update}
                ended.append(1)
    """
    assert counts(watch(cli, source, 20)) == (20, 20)


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("list(map(work, [True] * 40))", "no loop was found"),
        ("import bdb\nsys.settrace(lambda *_: None)\n" + LOOPS["for"], "a debugger or a coverage tool"),
        (LOOPS["thread"].replace("thread.join()", "while thread.is_alive(): time.sleep(0.05)"), "does other work"),
    ],
)
def test_with_no_safe_point_it_warns_and_the_program_runs_on(cli, source, reason):
    done = watch(cli, source, 13)
    assert counts(done) == (40, 40)
    assert reason in unwrapped(done.stderr)


def test_a_failure_in_the_cleanup_is_reported(cli):
    source = """
        try:
            for step in range(1000):
                time.sleep(0.01)
        finally:
            open("no-such-folder/model.pt", "w")
    """
    assert "The workload raised FileNotFoundError" in unwrapped(watch(cli, source, 30, status=1).stderr)


def test_a_stop_does_not_replace_an_exception_on_its_way_out(cli):
    source = """
        try:
            raise ValueError("bad batch")
        finally:
            for i in range(40):
                work()
    """
    assert counts(watch(cli, source, 13, status=1)) == (40, 40)


def test_a_crash_during_a_reading_is_not_taken_for_a_stop(cli):
    source = """
        import gc
        counter, = [thing for thing in gc.get_objects() if type(thing).__name__ == "StepCounter"]
        read, is_reading = counter._read, threading.Event()
        def read_until_the_end(*arguments):
            is_reading.set()
            while not counter.has_ended:
                time.sleep(0.001)
            read(*arguments)
        counter._read = read_until_the_end
        atexit.register(time.sleep, 0.5)
        for step in range(1000):
            if is_reading.wait(0.01):
                raise ValueError("bad batch")
    """
    assert "Stopped early" not in watch(cli, source, 10**6, status=1).stderr
