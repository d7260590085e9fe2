"""x"""

import gzip
import json

import msgspec
import pytest
from msgspec.structs import replace

from leakrepro.analysis.diagnosis import diagnose
from leakrepro.experiments.judging import make_record
from leakrepro.record.model import CommandRun, Measurement
from tests.support import DATA

FOLDER = DATA / "evidence"
ANSWERS = json.loads((FOLDER / "answers.json").read_text())


def saved_record(name):
    measurement = msgspec.json.decode(gzip.decompress((FOLDER / f"{name}.json.gz").read_bytes()), type=Measurement)
    return make_record(measurement, CommandRun(argv=[name]), ANSWERS[name][0])


@pytest.mark.parametrize("name", ANSWERS)
def test_saved_evidence(name):
    record, expected = saved_record(name), ANSWERS[name][1:]
    found = record.diagnosis
    assert [record.verdict.label, found.cause, found.holder, found.line, found.confirmed] == expected
    assert found.also == []


@pytest.mark.parametrize("name", ["reranker_bad", "graph_mode_ops", "slowlogs_bad", "boardlog_bad", "evalvideo_bad"])
def test_the_order_of_the_rules_means_nothing(name, monkeypatch):
    forwards = saved_record(name).diagnosis
    for rules in ("GROWTH_RULES", "OTHER_RULES"):
        monkeypatch.setattr(diagnose, rules, getattr(diagnose, rules)[::-1])
    backwards = saved_record(name).diagnosis
    assert replace(backwards, ruled_out=[]) == replace(forwards, ruled_out=[])
