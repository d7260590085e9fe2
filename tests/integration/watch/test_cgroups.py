"""Jobs in a real cgroup, of whichever version this machine has."""

import json
import os
import signal
import subprocess
import sys

import pytest

from leakrepro.units import MIB
from tests.support import unwrapped, wait_until
from tests.support.cgroups import child_cgroup

LIMIT = 400 * MIB
WATCH = ("watch", "--out", "volume/run.json", "--", sys.executable, "train.py")
LEAKS = """
    import time
    kept = []
    for step in range(100_000):
        kept.append(b"x" * (512 << 10))
        time.sleep(0.02)
"""
STEADY = """
    import os, pathlib, signal, time
    signal.signal(signal.SIGTERM, lambda *_: pathlib.Path("asked").touch())
    model = b"x" * (60 << 20)
    pathlib.Path("pid").write_text(str(os.getpid()))
    for step in range(100_000):
        batch = b"y" * (1 << 20)
        time.sleep(0.01)
"""
GREEDY = "import sys, time\nkept = []\nwhile True: kept.append(b'x' * (512 << 10)); time.sleep(float(sys.argv[1]))"


@pytest.fixture
def group(cli):
    with child_cgroup(LIMIT) as made:
        cli.launcher = made.launcher
        yield made


def shown(cli, path="volume/run.json"):
    return json.loads(cli.in_process("show", path, "--json").stdout)


def start_steady_job(cli):
    cli.write("train.py", STEADY)
    job = cli.start(*WATCH)
    wait_until(lambda: (cli.folder / "pid").exists() and (cli.folder / "volume/run.json").stat().st_size)
    return job


def test_a_container_that_is_killed_whole_says_why_and_its_restart_keeps_that(cli, group):
    cli.write("train.py", LEAKS)
    with group.killed_whole():
        job = cli.start(*WATCH)
    job.communicate()
    assert job.returncode == -signal.SIGKILL
    record = shown(cli)
    assert (record["outcome"], record["exhausted"], record["verdict"]["label"]) == ("out-of-memory", "cpu", "leak")
    assert (record["diagnosis"]["allocated_line"], record["cgroup"]["limit_bytes"]) == (4, LIMIT)
    assert "leakrepro was killed with the job" in record["ending"]

    cli.write("train.py", "print('restarted')")
    assert "was of a run that was killed" in cli(*WATCH).stderr
    (kept,) = (cli.folder / "volume").glob("run.*-killed-*.json")
    assert shown(cli, kept) == record
    assert shown(cli)["outcome"] == "completed"
    assert "Another run in this folder ran out of memory" in shown(cli, "volume")["conclusion"]


@pytest.mark.parametrize("is_asked", [True, False])
def test_a_job_that_runs_and_is_then_deleted_did_not_run_out(cli, group, is_asked):
    with start_steady_job(cli) as job:
        assert (shown(cli)["outcome"], shown(cli)["running"]) == ("interrupted", True)
        if is_asked:
            job.terminate()
            wait_until(lambda: b"SIGTERM" in (cli.folder / "volume/run.json").read_bytes()[:300])
        group.kill_all()
    record = shown(cli)
    assert (record["outcome"], record["exhausted"], record["running"]) == ("interrupted", None, False)
    assert ("asked to end by SIGTERM" if is_asked else "Nothing shows that memory ran out") in record["ending"]


def test_a_kill_of_the_job_alone_is_counted_by_its_cgroup(cli, group):
    cli.write("train.py", LEAKS.replace("512 << 10", "4 << 20"))
    said = unwrapped(cli(*WATCH, status=137).stderr)
    record = shown(cli)
    assert (record["outcome"], record["cgroup"]["kills"], record["cgroup"]["killed_job"]) == ("out-of-memory", 1, True)
    assert "its limit is 400 MiB" in said


def test_a_neighbour_that_leaks_and_is_killed_is_not_blamed_on_the_job(cli, group):
    with start_steady_job(cli) as job:
        neighbour = subprocess.run([*group.launcher, sys.executable, "-c", GREEDY, "0.005"], check=False)
        assert neighbour.returncode == -signal.SIGKILL
        wait_until(lambda: shown(cli)["cgroup"]["kills"])
        os.kill(int((cli.folder / "pid").read_text()), signal.SIGKILL)
        job.communicate()
    record = shown(cli)
    assert (record["outcome"], record["cgroup"]["kills"]) == ("crashed", 1)
    assert record["cgroup"]["peak_bytes"] > 2 * record["peak_bytes"]
    assert record["verdict"]["label"] not in ("leak", "oversized")


def test_a_job_that_dies_with_a_greedy_neighbour_is_not_called_too_large(cli, group):
    job = start_steady_job(cli)
    with group.killed_whole():
        neighbour = subprocess.Popen([*group.launcher, sys.executable, "-c", GREEDY, "0.02"])
    neighbour.wait(), job.communicate()
    record = shown(cli)
    assert (record["outcome"], record["verdict"]["label"]) == ("out-of-memory", "inconclusive")
    assert "something else in its cgroup" in record["verdict"]["reason"]


def test_a_cgroup_that_is_full_of_cache_is_neither_a_leak_nor_out_of_memory(cli, group):
    if subprocess.check_output(["stat", "-f", "-c", "%T", cli.folder], text=True).strip() == "tmpfs":
        pytest.skip("the temporary folder is in memory, so its files are not cache")
    source = """
        import pathlib, time
        with open("data", "wb") as file:
            file.truncate(1 << 40)
        with open("data", "rb", buffering=0) as file:
            for step in range(100_000):
                file.read(2 << 20)
                time.sleep(0.01)
    """
    cli.write("train.py", source)
    with cli.start(*WATCH):
        wait_until(lambda: (path := cli.folder / "volume/run.json").exists() and path.stat().st_size)
        wait_until(lambda: shown(cli)["steps"] > 300)
        group.kill_all()
    record = shown(cli)
    assert max(record["timeline"]["layers"]["cgroup_cache"]) > LIMIT / 2
    assert (record["outcome"], record["verdict"]["label"] == "leak") == ("interrupted", False)
    assert record["cgroup"]["peak_bytes"] < LIMIT / 2


def test_a_job_at_memory_high_is_told_so_while_it_runs(cli, group):
    if group.version == 1:
        pytest.skip("version 1 has no memory.high")
    group.write("memory.high", 200 * MIB)
    cli.write("train.py", LEAKS)
    said = cli.folder / "said"
    with said.open("w") as log, cli.start(*WATCH, stderr=log) as job:
        wait_until(lambda: "memory.high" in said.read_text(), 300)
        group.write("memory.high", "max")
        job.terminate()
    assert shown(cli)["cgroup"]["throttled_seconds"] >= 1
    assert "the kernel slowed it down" in unwrapped(said.read_text())
