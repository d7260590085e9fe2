"""When a record is saved as a cgroup fills, and when it also holds the verdict for a kill."""

import json
from contextlib import closing

import pytest

from leakrepro.experiments import checkpoints
from leakrepro.experiments.judging import make_record
from leakrepro.record.model import CommandRun
from leakrepro.runner import linux
from leakrepro.runner.readings.vitals import Moment, Vitals
from leakrepro.runner.results.phases import Part
from leakrepro.units import MIB
from tests.support import measurement_of
from tests.support.cgroups import version_2_files, write_files

LIMIT = 1000


@pytest.fixture
def saves(tmp_path, monkeypatch):
    """Given the MiB held every half second, return those at each save, and the verdict that it has for a kill."""
    now, judged = [0.0], []
    monkeypatch.setattr(checkpoints.time, "monotonic", lambda: now[0])
    monkeypatch.setattr(checkpoints, "FIRST_SECONDS", 1000)
    monkeypatch.setattr(checkpoints.Checkpoints, "_beat", lambda *_: None)  # The test takes the readings itself.

    def judge(parts):
        judged.append(parts)
        return make_record(*parts[0][:2])

    def run(sizes, live):
        parts = [Part(measurement_of(live=live, outcome="interrupted"), CommandRun(argv=["job"]))]
        vitals, found = Vitals(lambda: Moment(now[0], linux.find_cgroups(root=tmp_path), None, False)), []
        with closing(checkpoints.Checkpoints(tmp_path / "run.json", judge, None)) as saver:
            for held in sizes:
                write_files(tmp_path, {"proc/self/cgroup": "0::/"} | version_2_files("", held * MIB, limit=LIMIT * MIB))
                now[0] += 0.5
                judged.clear()
                vitals.read()
                saver.offer(lambda: parts, vitals)
                saver.finish()
                if judged:
                    if_killed = json.loads((tmp_path / "run.json").read_text()).get("if_killed")
                    found.append((held, if_killed and if_killed["record"]["verdict"]["label"]))
        return found

    return run


def test_a_leak_is_saved_each_time_that_the_room_has_halved(saves):
    found = saves(range(0, LIMIT, 10), live=[4 * step * MIB for step in range(100)])
    assert found == [(510, "leak"), (760, "leak"), (890, "leak"), (950, "leak")]


def test_steps_that_rise_and_fall_are_saved_once(saves):
    assert saves([0, *[100, 600] * 20], live=[MIB] * 100) == [(600, None)]


def test_a_job_is_called_too_large_only_once_most_of_its_climb_was_seen(saves):
    assert saves([0, 0, 550, 800], live=[MIB] * 100) == [(550, None), (800, "oversized")]


def test_a_slow_climb_counts_whole_but_not_with_one_that_had_ended(saves):
    found = saves([*[450] * 10, *range(450, LIMIT, 10)], live=[MIB] * 100)
    assert found == [(730, None), (870, "oversized"), (940, "oversized")]
