"""`watch`: the command behaves as it does alone, and its steps are found."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from leakrepro.units import MIB
from tests.support import ROOT, old_python, unwrapped, wait_until
from tests.support.terminal import on_a_terminal
from tests.support.watching import LEAKS, assert_leaks, watch

PYTHON = sys.executable


def test_the_script_cannot_tell(cli):
    cli.write("site/sitecustomize.py", "MARK = 'their own'")
    cli.write(
        "train.py",
        """
        import os, random, signal, sitecustomize, sys, threading
        print(__name__, __file__, sys.argv, sys.path, sys.stdin.read(), sitecustomize.MARK, threading.active_count())
        print(sorted(globals()), [signal.getsignal(number) for number in (1, 2, 10, 13, 15)], sys.gettrace())
        print([os.environ.get(name) for name in ("PYTHONHASHSEED", "OMP_NUM_THREADS", "CUDA_VISIBLE_DEVICES")])
        print(os.getcwd(), os.read(int(sys.argv[1]), 9))
        def fail():
            raise ValueError("mine")
        fail()
        """,
    )
    extra = os.open(os.devnull, os.O_RDONLY)
    command = [PYTHON, "train.py", str(extra), "--json", "two words", "--", "--steps"]
    shared = {"pass_fds": [extra]}
    env = {"PYTHONPATH": str(cli.folder / "site")}
    alone = subprocess.run(
        command, cwd=cli.folder, env=os.environ | env, input="typed", capture_output=True, text=True, **shared
    )
    watched = cli("watch", "--out", "r.json", "--", *command, stdin="typed", env=env, status=1, **shared)
    os.close(extra)
    assert "their own" in alone.stdout
    assert watched.stdout == alone.stdout
    assert watched.stderr.startswith(alone.stderr)
    assert json.loads((cli.folder / "r.json").read_text())["ending"] == "The workload raised ValueError: mine"


@pytest.mark.parametrize(("code", "status"), [("exit(7)", 7), ("import os; os.kill(os.getpid(), 15)", 143)])
def test_exit_status_is_passed_on(cli, code, status):
    assert watch(cli, PYTHON, "-c", f"print('noise'); {code}", status=status)["outcome"] == "crashed"


HANDLES_SIGNALS = """
    import signal, time
    seen = []
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, lambda number, _: seen.append(int(number)))
    print("ready", flush=True)
    while not seen:
        time.sleep(0.01)
    time.sleep(1)
    print("seen", seen)
    exit(5)
"""


def test_ctrl_c_on_a_terminal_reaches_the_script_once(cli):
    cli.write("train.py", HANDLES_SIGNALS)
    keys = [b"\x03"]
    screen = on_a_terminal(cli, "watch", PYTHON, "train.py", react=lambda s: b"ready" in s and keys and keys.pop())
    assert "seen [2]" in screen
    assert "Interrupted by SIGINT" in screen


@pytest.mark.parametrize("how", ["script", "module", "shell", "console script", "python 3.7", "python 3.13"])
def test_finds_the_loop_however_python_is_started(cli, how):
    cli.write("train.py", LEAKS)
    cli.write("train", f"#!{PYTHON}\nimport runpy\nrunpy.run_path('train.py')\n").chmod(0o755)
    commands = {
        "script": [PYTHON, "train.py"],
        "module": [PYTHON, "-m", "train"],
        "shell": ["sh", "-c", f"{PYTHON} -c pass && {PYTHON} train.py; true"],
        "console script": ["./train"],
    }
    command = commands.get(how) or [old_python(how[7:]) or pytest.skip(f"there is no {how}"), "train.py"]
    record = watch(cli, *command)
    assert (record["step_source"], record["step_site"], record["steps"]) == ("loop", "train.py:3", 150)
    assert record["packages"]
    assert_leaks(record)


def test_counts_batches_across_epochs_in_a_function_and_skips_loading(cli):
    cli.write(
        "train.py",
        """
        import time
        def main():
            data = []
            for row in range(100):
                data.append(b"x" * (1 << 20))
                time.sleep(0.01)
            for epoch in range(3):
                for index, row in enumerate(data[:50]):
                    time.sleep(0.012)
        main()
        """,
    )
    record = watch(cli, PYTHON, "train.py")
    assert (record["step_site"], record["verdict"]["label"]) == ("train.py:8", "stable")
    assert record["steps"] == pytest.approx(150, abs=12)
    assert record["releases"] == []  # main() had returned, so they would have freed its data


def test_a_short_loop_that_keeps_coming_round_is_not_taken_for_steps(cli):
    source = """
        import sched, time
        def draw():
            for part in range(2):
                time.sleep(0.003 + 0.04 * part)
        clock = sched.scheduler()
        [clock.enter(0, 1, draw) for _ in range(90)]
        clock.run()
    """
    assert cli.json("watch", "--", sys.executable, cli.write("train.py", source))["step_source"] == "time"


def test_looking_at_a_loop_keeps_nothing_alive(cli):
    cli.write(
        "train.py",
        """
        import time, weakref
        class Tensor: pass
        def main():
            late = 0
            for step in range(40):
                tensor = Tensor()
                reference = weakref.ref(tensor)
                time.sleep(0.02)
                del tensor
                late += reference() is not None
            exit(late > 1)
        main()
        """,
    )
    assert watch(cli, PYTHON, "train.py")["step_source"] == "loop"


# Keeps 10 MiB a second. It catches up after any delay, so its curve is straight on a busy machine too.
LEAKS_BY_THE_CLOCK = """
    import time
    kept, start = [], time.monotonic()
    print("started", flush=True)
    while (elapsed := time.monotonic() - start) < {seconds}:
        kept.extend([b"x" * (1 << 17) for _ in "x" * (int(80 * elapsed) - len(kept))])
        time.sleep(0.01)
"""


def test_without_a_counter_it_judges_against_time_and_says_so(cli):
    cli.write("train.py", LEAKS_BY_THE_CLOCK.format(seconds=3))
    record = watch(cli, PYTHON, "train.py", options=["--out", "r.json"])
    assert (record["steps"], record["verdict"]["label"], record["verdict"]["bytes_per_step"]) == (0, "leak", None)
    assert MIB < record["verdict"]["bytes_per_second"] < 22 * MIB
    assert "judged against time" in unwrapped(cli.in_process("show", "r.json").stdout)


MARKED = f"""
    import sys, time
    sys.path.append({str(ROOT)!r})
    import leakrepro
    kept = []
    try:
        for batch in "x" * 300:
            kept.append(b"x" * (200 << 10))
            time.sleep(0.003)
            leakrepro.step()
    finally:
        open("saved", "w").write(str(len(kept)))
"""


def test_marked_steps_are_exact_and_harmless_alone(cli):
    cli.write("train.py", MARKED)
    assert subprocess.run([PYTHON, "train.py"], cwd=cli.folder).returncode == 0
    record = watch(cli, PYTHON, "train.py")
    assert (record["step_source"], record["steps"]) == ("marked", 300)
    assert record["command"]["source"] == (cli.folder / "train.py").read_text()
    assert_leaks(record)


def test_what_an_exit_handler_lets_go_of_was_not_garbage(cli):
    keeper = "import atexit; kept = []; atexit.register(kept.clear)"
    in_a_cycle = "cycle = [b'x' * (200 << 10)]; cycle.append(cycle); kept.append(cycle)"
    cli.write("train.py", MARKED.replace("kept = []", keeper).replace('kept.append(b"x" * (200 << 10))', in_a_cycle))
    record = watch(cli, PYTHON, "train.py")
    assert_leaks(record)
    assert [release["action"] for release in record["releases"]] == ["gc", "malloc_trim"]
    assert record["diagnosis"]["cause"] is None


def test_steps_stops_a_marked_loop_exactly_and_cleanly(cli):
    cli.write("train.py", MARKED)
    record = watch(cli, PYTHON, "train.py", options=["--steps", 40])
    assert (record["outcome"], record["steps"], (cli.folder / "saved").read_text()) == ("completed", 40, "40")


def test_steps_stops_the_training_loop_and_not_the_loading_one(cli):
    loading = "import time\nfor row in range(60):\n    time.sleep(0.01)\n"
    cli.write("train.py", loading + "for step in range(10**6):\n    time.sleep(0.02)\n")
    record = watch(cli, PYTHON, "train.py", options=["--steps", 40])
    assert (record["outcome"], record["step_site"]) == ("completed", "train.py:4")
    assert 40 <= record["steps"] < 100


def test_the_limit_stops_it_with_a_verdict(cli):
    cli.write("train.py", LEAKS.replace("150", "1000").replace("200 << 10", "1 << 20"))
    record = cli.json("watch", "--memory-limit", "150MiB", "--", PYTHON, "train.py", status=137)
    assert record["outcome"] == "out-of-memory"
    assert_leaks(record, MIB)


@pytest.mark.parametrize(
    "sabotage",
    [
        "os.closerange(3, 300); files = [open('mine', 'a') for _ in range(290)]",
        "sys.modules['_leakrepro_probe.readings.sampler'].Sampler.read = None",
    ],
)
def test_a_fault_in_the_probe_never_breaks_training(cli, sabotage):
    cli.write("train.py", MARKED.replace("kept = []", f"import os; {sabotage}; kept = []"))
    mine = cli.write("mine", "")
    assert "Traceback" not in cli("watch", "--", PYTHON, "train.py").stderr
    assert ((cli.folder / "saved").read_text(), mine.read_text()) == ("300", "")


def test_a_python_that_shuts_the_probe_out_is_seen_from_outside(cli):
    cli.write("train.py", LEAKS)
    record = watch(cli, PYTHON, "-I", "train.py")
    assert "No probe reported" in record["warnings"][0]
    assert record["verdict"]["label"] != "stable"
    assert max(record["timeline"]["layers"]["tree"]) > 25 * MIB


@pytest.fixture
def running_job(cli):
    """A job that has started to leak."""
    cli.write("job.py", LEAKS_BY_THE_CLOCK.format(seconds=100))
    with subprocess.Popen([PYTHON, "job.py"], cwd=cli.folder, stdout=subprocess.PIPE) as job:
        try:
            assert job.stdout.readline() == b"started\n"
            yield job
        finally:
            job.kill()


def assert_runs_on(job):
    process = psutil.Process(job.pid)
    before = process.memory_info().rss
    wait_until(lambda: job.poll() is not None or process.memory_info().rss > before + 2 * MIB)
    assert job.poll() is None


def test_observes_a_running_job_without_touching_it(cli, running_job):
    record = cli.json("watch", "--pid", running_job.pid, "--timeout", 7)
    assert (record["outcome"], record["command"]["attached"]) == ("completed", True)
    assert record["verdict"]["label"] == "leak", record["verdict"]["reason"]
    assert record["verdict"]["bytes_per_second"] == pytest.approx(10 * MIB, rel=0.2)
    assert_runs_on(running_job)


def catches_sigterm(pid):
    """Python does not. leakrepro does from the moment that it begins to measure."""
    caught = re.search(r"^SigCgt:\s*(\w+)", Path(f"/proc/{pid}/status").read_text(), re.MULTILINE)[1]
    return int(caught, 16) & (1 << (signal.SIGTERM - 1))


def test_a_running_job_outlives_its_watcher(cli, running_job):
    with cli.start("watch", "--pid", running_job.pid, "--out", "r.json") as watcher:
        try:
            wait_until(lambda: catches_sigterm(watcher.pid))
            assert_runs_on(running_job)
            assert watcher.poll() is None
        finally:
            watcher.kill()
    assert_runs_on(running_job)


def test_a_script_without_its_interpreter_is_refused(cli):
    assert "Did you mean: python train.py" in cli("watch", "--", "train.py", status=2).stderr


def test_a_stack_is_read_whole_even_if_a_collection_is_due(cli):
    """A collection in mid-read lets the script's thread return from under the reader, which crashes Python 3.11."""
    source = f"""
        import gc, sys, threading, time
        sys.path.insert(0, {str(ROOT)!r})
        from leakrepro.probe.interpreter import collector, stacks
        deep_enough, go_on = threading.Event(), threading.Event()
        def descend(depth, *padding):
            if depth:
                return descend(depth - 1, *padding)
            deep_enough.set()
            go_on.wait()
        def script():
            descend(500)
            descend(500, *range(9))
        thread = threading.Thread(target=script)
        thread.start()
        deep_enough.wait()
        gc.collect()
        gc.set_threshold(100)
        gc.callbacks.append(lambda *_: (go_on.set(), time.sleep(0.05)))
        collector.pause_collector()
        frames = stacks.stack_of(thread.ident)
        collector.resume_collector()
        go_on.set()
        print(sum(frame.f_code.co_name == "descend" for frame in frames))
    """
    ended = subprocess.run([PYTHON, cli.write("read.py", source)], capture_output=True, text=True, timeout=60)
    assert (ended.returncode, ended.stdout) == (0, "501\n"), ended.stderr
