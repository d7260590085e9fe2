"""The meter that repro.py carries, on made-up readings."""

import ast
import os
import sys
import threading
import time

import pytest

from leakrepro.record.model import CommandRun
from leakrepro.report import meter
from leakrepro.report.meter_plan import make_plan, meter_source
from leakrepro.units import MIB
from tests.support import record_of

PLAN = meter.Plan("resident", 100, 10, 1, 5, 1, "", reported_rate=1, reported_total=100)


@pytest.fixture(autouse=True)
def _no_earlier_exception(monkeypatch):
    """pytest leaves a failed test's exception there, and the meter takes that for a crash."""
    monkeypatch.delattr(sys, "last_value", raising=False)


@pytest.mark.parametrize(
    ("sizes", "answer"),
    [
        (range(100), "LEAK."),
        ([step + 500 * (step % 2) for step in range(100)], "LEAK."),
        ([7] * 100, "NO LEAK."),
        ([500 * (step % 2) for step in range(100)], "NO LEAK."),
        ([min(step, 15) * 10 for step in range(100)], "NO LEAK."),
        ([0] * 55 + [100] * 45, "UNCLEAR."),
        ([0.15 * step for step in range(100)], "UNCLEAR."),
        ([7] * 30, "UNCLEAR. The run failed or ended early."),
        (range(5), "UNCLEAR. The run was too short"),
    ],
)
def test_the_result(sizes, answer):
    judge = meter.Meter(PLAN)
    judge.readings = [(step, {"resident": size}) for step, size in enumerate(sizes, 1)]
    assert judge.judge(judge.lows("resident")).startswith(answer)


@pytest.mark.parametrize(("sizes", "answer"), [([*range(95), 0, 0, 0], "LEAK."), ([7] * 94 + [90, 0, 0], "NO LEAK.")])
def test_what_is_freed_as_a_timed_run_ends_does_not_hide_its_leak(sizes, answer):
    judge = meter.TimedMeter(PLAN)
    judge.readings = [(step / 10, {"resident": size}) for step, size in enumerate(sizes, 1)]
    assert judge.judge(judge.lows("resident")).startswith(answer)


def test_a_file_that_the_meter_has_open_is_not_counted():
    counter = meter.Meter(PLAN._replace(counts=[("open files", "fd")], limit=1))
    is_open = threading.Event()

    class SlowTree:
        def size(self):
            if threading.current_thread() is guard:
                with open(os.devnull):
                    is_open.set()
                    time.sleep(0.2)
            return 1

    guard = threading.Thread(target=counter.enforce_limit)
    counter.tree, counter.stop = SlowTree(), lambda status: None
    guard.start()
    is_open.wait()
    counter.take_reading(1)
    guard.join()
    counter.take_reading(2)
    during, after = (sizes["open files"] for _, sizes in counter.readings)
    assert during == after


def source_for(counting, **changes):
    record = record_of(CommandRun(argv=["python", "a.py"]), live=[step * MIB for step in range(100)], **changes)
    return meter_source(record, make_plan(record, counting), counting, uses_leakrepro=False)


@pytest.mark.parametrize("counting", ["probe", "marked", "loop", "optimizer", "keras", "batches", "time"])
def test_the_copy_works_whatever_names_the_script_has_taken(counting, capsys):
    source = source_for(counting)
    ast.parse(source, feature_version=(3, 7))
    script = dict.fromkeys(("sum", "min", "max", "open", "len", "print", "os", "time", "sys", "Meter", "float"))
    exec(source, script)
    copy = script["_make_meter"]()
    for step in range(1, 101):
        copy.take_reading(step)
    copy.conclude()
    assert "\nResult: NO LEAK." in capsys.readouterr().out
    assert script["os"] is script["Meter"] is None


def test_only_what_a_script_needs_is_copied():
    source = source_for("keras")
    assert "class KerasMeter" in source
    assert not any(name in source for name in ("torch", "jax", "Probe", "TimedMeter", "class ProcessTree"))
