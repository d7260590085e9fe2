"""When a long run is warned that it will run out of memory."""

import json
from contextlib import closing

import pytest
from msgspec.structs import replace

from leakrepro.experiments import checkpoints
from leakrepro.record.model import CommandRun
from leakrepro.runner.readings.vitals import Moment, Vitals
from leakrepro.runner.results.phases import Part
from leakrepro.views.content import summary
from tests.support import measurement_of, record_of

MIB = 1 << 20
LEAK = {"live": [step * MIB for step in range(200)], "anon": [step * MIB for step in range(200)]}


def warnings_for(records, tmp_path, monkeypatch):
    """The index of each checkpoint that warned, with a minute between two."""
    warned, now = [], [0]
    monkeypatch.setattr(checkpoints.time, "monotonic", lambda: now[0])
    saver = checkpoints.Checkpoints(
        tmp_path / "run.json", lambda _: records[now[0] // 60 - 1], lambda *_: warned.append(now[0] // 60 - 1)
    )
    parts, vitals = [Part(measurement_of(), CommandRun(argv=["job"]))], Vitals(lambda: Moment(0, None, None, False))
    with closing(saver):
        for record in [None, *records]:  # The first offer only saves that the run began.
            saver.offer(lambda: parts, vitals)
            saver.finish()
            label = json.loads((tmp_path / "run.json").read_text())["verdict"]["label"]
            assert label == (record.verdict.label if record else "inconclusive")
            now[0] += 60
    return warned


def leak(**settings):
    record = record_of(**LEAK)
    return replace(record, settings=replace(record.settings, **{"steps": None, **settings}))


def test_a_leak_is_warned_of_once_when_it_has_been_seen_twice_in_a_row(tmp_path, monkeypatch):
    level = record_of(live=[MIB] * 200)
    assert warnings_for([leak(), level, leak(), leak(), leak()], tmp_path, monkeypatch) == [3]


def test_it_warns_at_once_if_there_is_little_time_left(tmp_path, monkeypatch):
    record = leak()
    record.verdict.seconds_to_limit = 10
    assert warnings_for([record, record], tmp_path, monkeypatch) == [0]


@pytest.mark.parametrize("settings", [{"steps": 300}, {"timeout_seconds": 60}])
def test_there_is_no_warning_if_the_run_ends_first(tmp_path, monkeypatch, settings):
    assert warnings_for([leak(**settings)] * 3, tmp_path, monkeypatch) == []


@pytest.mark.parametrize(("planned", "warned"), [(500, []), (50_000, [1])])
def test_the_end_of_its_own_loop_counts_too(tmp_path, monkeypatch, planned, warned):
    record = replace(leak(), planned_steps=planned)
    assert warnings_for([record] * 3, tmp_path, monkeypatch) == warned
    assert ("Its loop ends at about step 500" in dict(summary.facts(record))["Time left"]) == (not warned)


def test_a_warning_says_if_the_end_of_the_run_is_not_known():
    assert summary.early_warning(leak()).startswith("Unless it ends sooner")
