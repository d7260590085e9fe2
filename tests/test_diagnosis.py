"""The rules, on saved evidence from real runs and on made-up evidence. No process is started."""

import gzip
import json
import re

import msgspec
import numpy as np
import pytest

from leakrepro.analysis.diagnosis import causes
from leakrepro.analysis.diagnosis.causes import Basis, Finding
from leakrepro.analysis.diagnosis.diagnose import weigh
from leakrepro.experiments.judging import make_record
from leakrepro.messages.diagnosis import FIXES, SENTENCES
from leakrepro.record.inspection import Anchored, Contents, Garbage, Holder, Inspection, Look
from leakrepro.record.model import CommandRun, Curve, Measurement, Release
from leakrepro.units import KIB, MIB
from leakrepro.views import summary
from tests.support import ROOT, record_of

FOLDER = ROOT / "tests/data/evidence"
ANSWERS = json.loads((FOLDER / "answers.json").read_text())


@pytest.mark.parametrize("name", ANSWERS)
def test_saved_evidence(name):
    measurement = msgspec.json.decode(gzip.decompress((FOLDER / f"{name}.json.gz").read_bytes()), type=Measurement)
    role, *expected = ANSWERS[name]
    record = make_record(measurement, CommandRun(argv=[name]), role)
    found = record.diagnosis
    assert [record.verdict.label, found.cause, found.holder, found.line, found.confirmed] == expected
    assert found.also == []


def test_every_cause_has_a_fix_and_every_fact_a_sentence():
    assert FIXES.keys() == causes.CAUSES.keys()
    rules = "".join(path.read_text() for path in (ROOT / "leakrepro/analysis/diagnosis/rules").glob("*.py"))
    assert set(re.findall(r'Fact\("([\w-]+)"', rules)) <= SENTENCES.keys()


RATE, STEPS = 100 * KIB, 200


def leaking(held, garbage=0.0, retained=1.0, entries=1.0, **fields):
    """A run that gains RATE a step, with those shares of it in the list `kept` and in garbage."""

    def contents(step, share):
        size, count = round(share * RATE * step), round(entries * step)
        return Contents(bytes=size, buffers=size, shown=size, length=count, objects=count + 1, arrays=count)

    looks = []
    for step in range(40, STEPS, 40):
        before, after, alone = contents(step - 39, held), contents(step, held), contents(step, held * retained)
        holder = Holder(path="kept", names=["kept"], file="", kind="list", before=before, after=after, retained=alone)
        times = {"since": (step - 39) / 10, "seconds": step / 10}
        waiting = Garbage(bytes=round(garbage * RATE * step), objects=step, cycle=[])
        looks += [Look(scope="script", holders=[holder], **times), Look(scope="libraries", garbage=waiting, **times)]
    return record_of(live=50 * MIB + RATE * np.arange(STEPS), inspection=Inspection(looks=looks), **fields)


STEP, SECONDS = list(range(1, STEPS + 1)), [step / 10 for step in range(STEPS)]
RISING = [(50 + 2 * step) * MIB for step in STEP]


def test_growth_outside_the_main_process_is_in_other_processes():
    tree = Curve(
        step=STEP, seconds=SECONDS, step_seconds=[None] * STEPS, layers={"tree": RISING, "tree_shared": RISING}
    )
    assert record_of(anon=[50 * MIB] * STEPS, timeline=tree).diagnosis.cause == "other-processes"


def test_garbage_that_piles_up_is_the_cause():
    found = leaking(held=0.05, garbage=0.95).diagnosis
    assert (found.cause, found.bytes) == ("garbage-cycles", pytest.approx(0.95 * RATE * STEPS, rel=0.05))


@pytest.mark.parametrize(
    ("held", "first", "second"),
    [(0.55, "retained-arrays", "garbage-cycles"), (0.4, "garbage-cycles", "retained-arrays")],
)
def test_the_larger_of_two_causes_wins_and_both_are_reported(held, first, second):
    record = leaking(held, garbage=0.95 - held)
    assert [each.cause for each in (record.diagnosis, *record.diagnosis.also)] == [first, second]
    assert "about 40% of the growth" in dict(summary.facts(record))["Second cause"]


def test_what_a_variable_kept_during_the_growth_is_not_garbage_for_being_collected_at_the_end():
    record = leaking(held=1, releases=[Release(action="gc", freed={"live": RATE * STEPS})])
    assert (record.diagnosis.cause, record.diagnosis.holder, record.diagnosis.also) == ("retained-arrays", "kept", [])


@pytest.mark.parametrize(("retained", "confirmed"), [(1, True), (0.1, False)])
def test_a_holder_is_confirmed_only_by_what_it_alone_keeps(retained, confirmed):
    assert leaking(held=1, retained=retained).diagnosis.confirmed == confirmed


def test_a_small_holder_is_not_blamed():
    found = leaking(held=0.1).diagnosis
    assert (found.cause, found.holder) == ("native-memory", None)
    assert "too little to explain it" in " ".join(found.ruled_out)


@pytest.mark.parametrize(("before", "cause"), [(0, "python-objects"), (4960, "native-memory"), (5008, "native-memory")])
def test_a_kind_that_an_earlier_search_left_out_counts_only_for_what_it_has_added(before, cause):
    other = Anchored(kind="tuple", file="", contents=Contents(bytes=KIB, length=10))
    dicts = Anchored(kind="dict", file="", contents=Contents(bytes=120 * RATE, length=5000), length_before=before)
    looks = [
        Look(scope=scope, since=since, seconds=seconds, anchored=kinds * (scope == "libraries"))
        for since, seconds, kinds in ((2, 4, [other]), (4, 16, [other, dicts]))
        for scope in ("script", "libraries")
    ]
    record = record_of(live=50 * MIB + RATE * np.arange(STEPS), inspection=Inspection(looks=looks))
    assert record.diagnosis.cause == cause


@pytest.mark.parametrize(
    ("entries", "words"), [(0.05, "1 entry every 20 steps"), (1, "1 entry every step"), (4, "4 entries a")]
)
def test_a_pace_is_given_in_whole_entries(entries, words):
    sentence = leaking(held=1, entries=entries).diagnosis.evidence[0]
    assert re.search(re.escape(words).replace("20", r"(19|20|21)"), sentence), sentence


def test_findings_that_describe_the_same_bytes_are_not_both_reported():
    same = [Finding(causes.RETRACING, 100, Basis.OBJECTS), Finding(causes.PYTHON_OBJECTS, 60, Basis.OBJECTS)]
    assert weigh(same, 100) == weigh(same[::-1], 100) == same[:1]
    assert weigh(same[1:], 200) == []
