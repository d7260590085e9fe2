"""However a run ends, it leaves a record and no process."""

import json
import signal
from pathlib import Path

import psutil
import pytest

from leakrepro.units import MIB
from tests.support import KEEPER, wait_until
from tests.support.waiting import longer_timeouts

# Takes 20 steps, starts a grandchild that has left its session, writes down both, and hangs.
HANGS = """
    import os, subprocess, sys, tempfile, time
    def run(probe):
        for step in probe.steps():
            if step == 20:
                daemon = subprocess.check_output("setsid sleep 600 >/dev/null 2>&1 & echo $!", shell=True, text=True)
                with open("pids.tmp", "w") as file:
                    print(os.getpid(), daemon, tempfile.mkdtemp(), file=file)
                os.rename("pids.tmp", "pids")
                time.sleep(600)
"""


def saved(cli):
    return json.loads((cli.folder / "r.json").read_text())


def alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.fixture
def hanging(cli):
    cli.write("hangs.py", HANGS)
    with cli.start("run", "hangs.py", "--out", "r.json") as supervisor:
        try:
            wait_until((cli.folder / "pids").exists)
            worker, daemon, scratch = (cli.folder / "pids").read_text().split()
            processes = [psutil.Process(int(worker)), psutil.Process(int(daemon))]
            yield supervisor, processes[0]
            wait_until(lambda: not any(map(alive, processes)) and not Path(scratch).exists())
        finally:
            supervisor.kill()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_interruption(cli, hanging, number):
    hanging[0].send_signal(number)
    assert hanging[0].wait(60) == 130
    assert (saved(cli)["outcome"], saved(cli)["steps"]) == ("interrupted", 20)


def test_killed_worker(cli, hanging):
    hanging[1].kill()
    assert hanging[0].wait(60) == 3
    assert (saved(cli)["outcome"], len(saved(cli)["samples"]["step"])) == ("crashed", 20)
    assert "signal 9" in saved(cli)["ending"]


def test_killed_supervisor_leaves_no_process_and_no_half_record(cli, hanging):
    hanging[0].kill()
    hanging[0].wait()
    assert not list(cli.folder.glob("*r.json*")) + list(cli.folder.glob(".*.tmp"))


def test_timeout(cli):
    cli.write("slow.py", "import time\ndef run(probe):\n    probe.step()\n    print('stuck')\n    time.sleep(600)\n")
    for seconds in longer_timeouts(2):
        result = cli("run", "slow.py", "--timeout", f"{seconds}s", "--out", "r.json", status=3)
        if "stuck" in saved(cli)["log_tail"]:
            break
    assert "stuck" in result.stderr
    assert (saved(cli)["outcome"], saved(cli)["steps"]) == ("timeout", 1)


def test_a_leak_is_stopped_at_the_limit(cli):
    cli.write("keeper.py", KEEPER.replace("if kib:", "if not __import__('time').sleep(0.005):"))
    record = cli.json("run", "keeper.py", "--kib", 2048, "--steps", 1000, "--memory-limit", "200M")
    assert (record["outcome"], record["verdict"]["label"]) == ("out-of-memory", "leak")
    assert 200 * MIB < record["peak_bytes"] < 600 * MIB
    assert record["steps"] > 80


def test_too_large_from_the_start_is_oversized(cli):
    cli.write("keeper.py", KEEPER)
    result = cli("run", "keeper.py", "--base", 2000, "--memory-limit", "100MiB", "--out", "r.json")
    assert "OVERSIZED" in result.stdout
    assert "second" in result.stdout  # with no steps, the curve is drawn against time
    assert (saved(cli)["steps"], saved(cli)["verdict"]["bytes_per_step"]) == (0, None)


FORKS = """
    import os, time
    def run(probe, *, own: int = 0):
        shared = b"x" * (100 << 20)
        for _ in range(3):
            if os.fork() == 0:
                private = b"x" * (own << 20)
                time.sleep(600)
        for _ in probe.steps():
            time.sleep(0.02)
"""


def test_the_limit_counts_the_whole_tree_and_shared_pages_once(cli):
    cli.write("forks.py", FORKS)
    sharing = cli.json("run", "forks.py", "--memory-limit", "250MiB", "--steps", 100)
    assert sharing["outcome"] == "completed"
    assert len(sharing["processes"]) == 4
    assert 100 * MIB < sharing["peak_bytes"] < 200 * MIB
    assert cli.json("run", "forks.py", "--memory-limit", "250MiB", "--own", 80, "--steps", 3000)["exhausted"] == "cpu"


@pytest.mark.parametrize(
    ("statement", "status", "outcome", "words"),
    [
        ("1 / 0", 3, "crashed", "ZeroDivisionError"),
        ("__import__('ctypes').string_at(0)", 3, "crashed", "Segmentation fault"),
        ("os._exit(0)", 3, "crashed", "status 0"),
        ("raise SystemExit(4)", 3, "crashed", "SystemExit"),
        ("bytearray(1 << 60)", 0, "out-of-memory", "MemoryError"),
        ("print('terminate called: std::bad_alloc'); os.abort()", 0, "out-of-memory", "bad_alloc"),
    ],
)
def test_deaths_keep_the_curve_so_far(cli, statement, status, outcome, words):
    cli.write("dies.py", f"import os\ndef run(probe):\n  for step in probe.steps():\n    if step == 15: {statement}\n")
    result = cli("run", "dies.py", "--out", "r.json", status=status)
    assert (saved(cli)["outcome"], saved(cli)["steps"]) == (outcome, 15)
    assert words in saved(cli)["ending"]
    assert "probe/" not in saved(cli)["traceback"]
    assert words.split()[0] in result.stdout
