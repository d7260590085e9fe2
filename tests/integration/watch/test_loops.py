"""Loops with no counter have steps too."""

import sys

import pytest

from leakrepro.units import KIB
from tests.support import ROOT, old_python
from tests.support.watching import assert_leaks, watch

VERSIONS = ("3.7", "3.8", "3.9", "3.10", "3.11", "3.12", "3.13", "3.14")
TRAIN = """
import time
kept = []
def batches(count):
    for number in range(count):
        yield [number] * 20
def train():
    for batch in batches({count}):
        kept.append(b"x" * (200 << 10))
        for row in batch:
            time.sleep(0.0005)
train()
"""


def python_of(version):
    return old_python(version) or pytest.skip(f"Python {version} is not installed")


@pytest.mark.parametrize("version", VERSIONS)
def test_no_pass_is_missed_or_added_once_a_loop_has_been_seen(cli, version):
    program = cli.write("loops.py", (ROOT / "tests/programs/tallied_loops.py").read_text())
    printed = cli("watch", "--memory-limit", "1GiB", "--", python_of(version), program).stdout
    passes = dict(line.split(": ") for line in printed.splitlines())
    assert len(passes) == program.read_text().count('work("') + 1
    assert set(passes.values()) == {"60"}, passes


@pytest.mark.parametrize("version", ["3.7", "3.11", "3.14"])
def test_a_generators_batches_are_steps_and_are_stopped(cli, version):
    cli.write("train.py", TRAIN.format(count=4000))
    record = watch(cli, python_of(version), "train.py", options=["--steps", 120, "--explain"])
    assert (record["outcome"], record["step_source"], record["step_site"]) == ("completed", "loop", "train.py:7")
    assert 120 <= record["steps"] < 4000
    assert_leaks(record, 200 * KIB)
    assert (record["diagnosis"]["holder"], record["diagnosis"]["line"]) == ("kept", 8)
    assert "gc" in [release["action"] for release in record["releases"]]


IN_A_CALLBACK = """
    import time, timeit
    def forward():
        for layer in "abcdefgh":
            time.sleep(0.001)
    timeit.timeit(forward, number=120)
"""
JOINS_THREADS = """
    import threading, time
    threads = [threading.Timer(1.5, int) for _ in range(15)] + [threading.Timer(1.7, int)]
    [thread.start() for thread in threads]
    for thread in threads:
        thread.join()
"""


@pytest.mark.parametrize("source", [IN_A_CALLBACK, JOINS_THREADS], ids=["callback", "joins"])
def test_a_loop_that_does_not_pace_the_work_is_not_taken_for_steps(cli, source):
    assert watch(cli, sys.executable, cli.write("train.py", source))["step_source"] == "time"


def test_a_program_that_uses_the_probes_monitoring_tool_keeps_it(cli):
    source = """
        import sys, time
        sys.monitoring.use_tool_id(4, "theirs")
        for batch in [0] * 60:
            time.sleep(0.01)
        print(sys.monitoring.get_tool(4), sys.monitoring.get_local_events(4, sys._getframe().f_code))
    """
    done = cli("watch", "--memory-limit", "1GiB", "--", python_of("3.14"), cli.write("train.py", source))
    assert done.stdout == "theirs 0\n"
    assert "None found" in done.stderr
