"""The formats that are updated while a job runs, as their own libraries read them."""

import importlib.util
import shutil

import pytest
from msgspec.structs import replace
from prometheus_client.parser import text_string_to_metric_families

from leakrepro.errors import BadInputError, CannotMeasureError
from leakrepro.record.diagnosis import Diagnosis
from leakrepro.record.model import CommandRun
from leakrepro.units import MIB
from leakrepro.views.content.run import run_result
from leakrepro.views.export import parse_exports, update_live
from tests.support import record_of
from tests.support.boards import Board

SECRET = "Madeup7Value"
LIVE = "memory_by_step/live_mib"


def so_far(steps, start=0, **changes):
    command = CommandRun(argv=["python", "a.py", "--password", SECRET], cwd="/work")
    record = record_of(command, live=[(start + step) * MIB for step in range(1, steps + 1)])
    return replace(record, **{"unfinished": True, **changes})


def test_an_open_tensorboard_gets_each_reading_once(tmp_path):
    exports, board = parse_exports(None, [f"tensorboard:{tmp_path}/"]), Board(tmp_path)
    for steps in (30, 30, 80):
        update_live(exports, so_far(steps))
        assert board.read(LIVE) == [(step, step) for step in range(1, steps + 1)]


def test_the_curve_of_another_loop_does_not_continue_the_first(tmp_path):
    exports, board = parse_exports(None, [f"tensorboard:{tmp_path}"]), Board(tmp_path)
    update_live(exports, so_far(80, step_site="a.py:3"))
    assert len(board.read(LIVE)) == 80
    update_live(exports, so_far(20, start=500, step_site="a.py:9"))
    update_live(exports, so_far(90, step_site="a.py:3"))
    assert board.read(LIVE) == [(step, step) for step in range(1, 91)]
    assert board.read("memory_by_step_2/live_mib") == [(step, 500 + step) for step in range(1, 21)]


def test_the_log_folder_is_the_jobs_to_make_and_to_empty(tmp_path):
    folder = tmp_path / "runs" / "first"
    exports = parse_exports(None, [f"tensorboard:{folder}"])
    assert not list(tmp_path.iterdir())
    update_live(exports, so_far(30))
    assert not list(folder.glob("events.*"))
    shutil.rmtree(folder)
    update_live(exports, so_far(40))
    assert len(Board(folder).read(LIVE)) == 40


def test_the_answer_is_plain_text_with_no_secret(tmp_path):
    found = Diagnosis(cause="python-objects", holder="rows", file="/work/a.py", line=7, code="x\n<b>*y*</b>")
    [export] = parse_exports(None, [f"tensorboard:{tmp_path}"])
    export.save(run_result(so_far(80, diagnosis=found, ending=f"Bad password {SECRET}")))
    [(_, text)] = Board(tmp_path).read("memory_verdict")
    assert b"Line: a.py:7" in text
    assert SECRET.encode() not in text
    assert all(line.startswith(b"    ") for line in text.splitlines())


def test_what_would_fail_later_is_refused_before_the_job_starts(tmp_path, monkeypatch):
    (tmp_path / "file").write_text("notes")
    with pytest.raises(BadInputError, match="is not a folder"):
        parse_exports(None, [f"tensorboard:{tmp_path}/file/runs"])
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(CannotMeasureError, match="pip install tensorboard"):
        parse_exports(None, [f"tensorboard:{tmp_path}"])


def metrics(tmp_path, record):
    update_live(parse_exports(None, [f"prometheus:{tmp_path}/train.prom"]), record)
    families = text_string_to_metric_families((tmp_path / "train.prom").read_text())
    return {family.name.removeprefix("leakrepro_"): family.samples for family in families}


def test_prometheus_gets_a_leak_with_its_rate_and_its_holder(tmp_path):
    holder = 'rows["a\\b"]'
    found = metrics(tmp_path, so_far(80, diagnosis=Diagnosis(cause="python-objects", holder=holder)))
    assert [sample.labels for sample in found["verdict"] if sample.value] == [{"run": "train", "verdict": "leak"}]
    assert found["leak_bytes_per_step"][0].value == pytest.approx(MIB, rel=0.01)
    assert [(sample.labels["layer"], sample.value) for sample in found["memory_bytes"]] == [("live", 80 * MIB)]
    assert found["diagnosis_info"][0].labels["holder"] == holder
    assert found["running"][0].value == 1


def test_prometheus_gets_no_zero_for_what_was_not_measured(tmp_path):
    found = metrics(tmp_path, record_of(live=[MIB] * 80))
    assert not {"leak_bytes_per_step", "time_left_seconds", "diagnosis_info"} & set(found)
    assert [sample.labels["memory"] for sample in found["peak_bytes"]] == ["host"]


def test_an_update_that_fails_is_reported_only_at_the_end(tmp_path):
    exports = parse_exports(None, [f"prometheus:{tmp_path}/gone/train.prom"])
    (tmp_path / "gone").rmdir()
    update_live(exports, so_far(30))
    with pytest.raises(BadInputError, match="Cannot write"):
        exports[0].save(run_result(so_far(30)))
