"""A record that is saved as its run goes on: what it says once leakrepro is gone, and who may take its path."""

import errno
import json
import os
import shutil
import time
from contextlib import closing

import pytest
from msgspec.structs import replace

from leakrepro.errors import BadInputError
from leakrepro.record import running
from leakrepro.record.heartbeat import Heartbeat, IfKilled
from leakrepro.record.storage import claim_destination, encode, fresh_name, load_record
from leakrepro.units import GIB, MIB
from tests.support import record_of

LEVEL = [100 * MIB] * 100
SO_FAR = replace(record_of(live=LEVEL, outcome="interrupted"), unfinished=True, available_bytes=1000 * MIB)
TOO_LARGE = record_of(live=LEVEL, outcome="out-of-memory")
FULL = {"held_bytes": GIB - MIB, "limit_bytes": GIB, "room_bytes": MIB, "at_limit_since": 11.0}
ROOMY = {"held_bytes": 100 * MIB, "limit_bytes": GIB, "room_bytes": 924 * MIB}


@pytest.fixture
def path(tmp_path):
    (tmp_path / "volume").mkdir()
    return tmp_path / "volume" / "run.json"


def start(path, if_killed=None, age=0, so_far=SO_FAR, **beat):
    file = claim_destination(path)
    file.beat(Heartbeat(time=time.time(), seconds=0))
    file.save(so_far, if_killed)
    file.beat(Heartbeat(time=time.time() - age, seconds=12, **beat))
    return file


def killed(path, if_killed=None, **beat):
    start(path, if_killed, **beat).close()
    return load_record(path)


def test_a_run_that_holds_its_file_is_running_even_at_its_limit_and_silent(path):
    with closing(start(path, IfKilled(record=TOO_LARGE), age=3600, **FULL)):
        record = load_record(path)
    assert (record.running, record.outcome, record.verdict.label) == (True, "interrupted", "stable")


@pytest.mark.parametrize("beat", [FULL, ROOMY | {"kernel_killed": True, "signal": "SIGTERM"}])
def test_a_run_that_was_killed_for_memory_has_the_verdict_that_was_saved_for_that(path, beat):
    record = killed(path, IfKilled(record=TOO_LARGE), **beat)
    assert (record.running, record.outcome, record.verdict.label) == (False, "out-of-memory", "oversized")


@pytest.mark.parametrize("if_killed", [None, IfKilled(record=TOO_LARGE, until_seconds=5)])
def test_a_climb_that_was_not_saved_gets_no_cause(path, if_killed):
    record = killed(path, if_killed, **FULL)
    assert (record.outcome, record.verdict.label, record.diagnosis.cause) == ("out-of-memory", "inconclusive", None)
    assert "--memory-limit 900MiB" in record.verdict.reason


@pytest.mark.parametrize(("seconds_left", "label"), [(1.5, "leak"), (600, "inconclusive")])
def test_a_leak_is_the_cause_if_memory_ran_out_about_when_it_foretold(path, seconds_left, label):
    so_far = record_of(live=[step * MIB for step in range(100)], outcome="interrupted", unfinished=True)
    so_far.verdict.seconds_to_limit = seconds_left
    record = killed(path, so_far=so_far, **FULL)
    assert (record.outcome, record.verdict.label, record.verdict.seconds_to_limit) == ("out-of-memory", label, None)


@pytest.mark.parametrize("beat", [{}, ROOMY, FULL | {"signal": "SIGTERM"}])
def test_a_run_that_was_deleted_or_preempted_stays_interrupted(path, beat):
    record = killed(path, IfKilled(record=TOO_LARGE), **beat)
    assert (record.running, record.outcome, record.exhausted) == (False, "interrupted", None)


@pytest.mark.parametrize(
    ("age", "beat", "state"),
    [
        (1, FULL, (True, "interrupted")),
        (30, FULL, (False, "out-of-memory")),
        (30, ROOMY, (True, "interrupted")),
        (600, ROOMY, (False, "interrupted")),
    ],
)
def test_where_no_lock_can_be_seen_only_silence_shows_the_end(path, tmp_path, age, beat, state):
    with closing(start(path, age=age, **beat)):
        record = load_record(shutil.copy(path, tmp_path / "copy.json"))
    assert (record.running, record.outcome) == state


def test_a_save_that_fails_leaves_the_run_alive_in_its_last_record(path, monkeypatch):
    def disk_is_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with closing(start(path, **FULL)) as file:
        monkeypatch.setattr(os, "fsync", disk_is_full)
        with pytest.raises(OSError, match="No space"):
            file.save(SO_FAR)
        assert load_record(path).running


def test_the_longest_heartbeat_fits_its_place(path):
    sizes = dict.fromkeys(("held_bytes", "limit_bytes", "room_bytes"), 2**62)
    with closing(start(path, **sizes, at_limit_since=123456789.123, kernel_killed=True, signal="SIGTERM")):
        assert json.loads(path.read_text())["heartbeat"]["room_bytes"] == 2**62


def test_a_damaged_heartbeat_is_a_clear_error(path):
    path.write_text(json.dumps({"heartbeat": {"time": "noon"}, **json.loads(encode(SO_FAR))}))
    with pytest.raises(BadInputError, match="not a whole leakrepro record"):
        load_record(path)


def test_each_restart_keeps_the_record_of_the_kill_before_it(path):
    for _ in range(3):
        killed(path, **FULL)
    assert [load_record(saved).outcome for saved in path.parent.iterdir()] == ["out-of-memory"] * 3


@pytest.mark.parametrize(("earlier", "files"), [(TOO_LARGE, 2), (SO_FAR, 2), (record_of(live=LEVEL), 1)])
def test_only_the_record_of_a_run_that_ended_by_itself_is_replaced(path, earlier, files):
    path.write_bytes(encode(earlier))
    with closing(start(path)) as file:
        assert (file.path, len(list(path.parent.iterdir()))) == (path, files)


def test_runs_that_are_given_one_path_get_one_each_and_leave_no_empty_file(path):
    files = [claim_destination(path), start(path), start(path)]
    assert len({file.path for file in files}) == 3
    for file in files:
        file.close()
    assert sorted(path.parent.iterdir()) == sorted(file.path for file in files[1:])


def test_a_run_on_another_machine_keeps_its_path_where_locks_are_not_shared(path, monkeypatch):
    start(path).close()
    monkeypatch.setattr(running.platform, "node", lambda: "another machine")
    with closing(claim_destination(path)) as file:
        assert file.path != path
    assert load_record(path).unfinished


def test_the_names_of_a_large_job_do_not_clash():
    assert len({fresh_name("watch") for _ in range(4096)}) == 4096
