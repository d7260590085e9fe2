"""A record that is saved while its run goes on, and the early warning."""

import json
import os
import signal
import sys

import pytest

from tests.support import ROOT, unwrapped, wait_until


def test_a_job_that_is_killed_whole_leaves_its_record_and_has_warned_once(cli):
    source = """
        import time, leakrepro
        kept = []
        while True:
            kept.append(b"x" * (64 << 10))
            time.sleep(0.01)
            leakrepro.step()
    """
    cli.write("train.py", source)
    said = cli.folder / "said"
    watch = ("watch", "--memory-limit", "2GiB", "--out", "run.json", "--", sys.executable, "train.py")
    with (
        said.open("w") as log,
        cli.start(*watch, env={"PYTHONPATH": str(ROOT)}, stderr=log, start_new_session=True) as job,
    ):
        try:
            wait_until(lambda: "run.json" in said.read_text(), 180)
            shown = unwrapped(cli("show").stdout)
        finally:
            os.killpg(job.pid, signal.SIGKILL)
    assert "LEAK" in shown
    assert "was still going" in shown
    assert said.read_text().count("on course to run out of memory") == 1
    record = json.loads((cli.folder / "run.json").read_text())
    assert (record["unfinished"], record["outcome"], record["verdict"]["label"]) == (True, "interrupted", "leak")


@pytest.mark.parametrize("passes", ["500", "STEPS", "settings.steps"])
@pytest.mark.parametrize("mark", ["", "leakrepro.step()"])
def test_the_end_of_a_range_is_read_as_it_runs(cli, passes, mark):
    source = f"""
        import argparse, time, leakrepro
        kept, STEPS, settings = [], 500, argparse.Namespace(steps=500)
        for step in range({passes}):
            kept.append(b"x" * (64 << 10))
            time.sleep(0.008)
            {mark}
    """
    watch = "--steps", 350, "--memory-limit", "1GiB", "--", sys.executable, cli.write("train.py", source)
    assert cli.json("watch", *watch, env={"PYTHONPATH": str(ROOT)})["planned_steps"] == pytest.approx(500, rel=0.1)
