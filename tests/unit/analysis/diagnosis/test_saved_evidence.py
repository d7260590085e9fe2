"""The diagnosis of saved evidence from real runs. data/evidence/README.md describes the files."""

import csv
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


RIGHT_LABELS = {"leak": {"leak"}, "no-leak": {"stable", "plateau"}, "bounded": {"plateau"}, "oversized": {"oversized"}}


def read_table(name):
    with (FOLDER / name).open(encoding="utf-8") as file:
        return list(csv.DictReader(file, delimiter="\t"))


TRUTHS = {row["name"]: row for row in read_table("truth.tsv")}
SHORTFALLS = read_table("shortfalls.tsv")


def saved_record(name):
    measurement = msgspec.json.decode(gzip.decompress((FOLDER / f"{name}.json.gz").read_bytes()), type=Measurement)
    return make_record(measurement, CommandRun(argv=[name]), ANSWERS[name][0])


def score(answer, is_right):
    if is_right:
        return "right"
    return "missing" if answer in (None, "inconclusive") else "wrong"


def scores_of(record, truth):
    """Mark each part of the answer as right, missing or wrong. Parts with no known truth are left out."""
    label, found = record.verdict.label, record.diagnosis
    parts = {
        "cause": (found.cause, found.cause == truth["cause"]),
        "holder": (found.holder, truth["holder"] in (found.holder or "")),
        "lines": (found.line, str(found.line) in truth["lines"].split(",")),
        "library_lines": (found.library_line, str(found.library_line) in truth["library_lines"].split(",")),
    }
    scores = {}
    if truth["truth"] != "borderline":
        scores["verdict"] = score(label, label in RIGHT_LABELS[truth["truth"]])
    for part, (answer, is_right) in parts.items():
        if truth[part] == "none":
            scores[part] = score(answer, answer is None)
        elif truth[part] != "-":
            scores[part] = score(answer, is_right)
    return scores


def test_all_saved_evidence_has_a_truth():
    saved = {path.name.removesuffix(".json.gz") for path in FOLDER.glob("*.json.gz")}
    assert saved == TRUTHS.keys() == ANSWERS.keys()
    assert {row["name"] for row in SHORTFALLS} <= saved


@pytest.mark.parametrize("name", TRUTHS)
def test_the_answer_is_true_except_for_its_listed_shortfalls(name):
    scores = scores_of(saved_record(name), TRUTHS[name])
    shortfalls = {part: result for part, result in scores.items() if result != "right"}
    assert shortfalls == {row["part"]: row["result"] for row in SHORTFALLS if row["name"] == name}


@pytest.mark.parametrize("name", ANSWERS)
def test_the_answer_has_not_changed(name):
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
