"""The rules of the diagnosis, on made-up evidence."""

import itertools
import re
from types import SimpleNamespace

import numpy as np
import pytest
from msgspec.structs import replace

from leakrepro.analysis.diagnosis import causes, locate
from leakrepro.analysis.diagnosis.causes import Basis, Blame, Finding
from leakrepro.analysis.diagnosis.diagnose import RULE_SETS, weigh
from leakrepro.messages.diagnosis import SENTENCES
from leakrepro.record.allocations import AllocationStack, Frame
from leakrepro.record.inspection import Anchored, Contents, Garbage, Holder, Inspection, Site, Snapshot
from leakrepro.record.model import Curve, Release
from leakrepro.units import KIB, MIB, parse_size
from leakrepro.views.content import summary
from tests.support import ROOT, record_of


def test_every_cause_has_a_fix_and_every_fact_a_sentence():
    assert all(cause.fix for cause in causes.CAUSES.values())
    own = [kind for rule_set in RULE_SETS for kind in rule_set.sentences]
    assert len(own) == len(set(own))
    rules = "".join(path.read_text() for path in (ROOT / "leakrepro/analysis/diagnosis").rglob("*.py"))
    facts = set(re.findall(r'Fact\("([\w-]+)"', rules))
    assert facts
    assert facts <= SENTENCES.keys()


RATE, STEPS = 100 * KIB, 200


def leaking(held, garbage=0.0, retained=1.0, entries=1.0, searched=True, changed_at=(), **fields):
    """A run that gains RATE a step, with those shares of it in the list `kept` and in garbage."""

    def contents(step, share):
        size, count = round(share * RATE * step), round(entries * step)
        return Contents(bytes=size, buffers=size, shown=size, length=count, objects=count + 1, arrays=count)

    snapshots = []
    for step in range(40, STEPS, 40):
        before, after, alone = contents(step - 39, held), contents(step, held), contents(step, held * retained)
        holder = Holder(path="kept", names=["kept"], file="", kind="list", before=before, after=after, retained=alone)
        holder.changed_at = list(changed_at)
        times = {"since": (step - 39) / 10, "seconds": step / 10}
        waiting = Garbage(bytes=round(garbage * RATE * step), objects=step, cycle=[])
        snapshots.append(Snapshot(scope="script", holders=[holder], **times))
        if searched:
            snapshots.append(Snapshot(scope="libraries", garbage=waiting, **times))
    return record_of(live=50 * MIB + RATE * np.arange(STEPS), inspection=Inspection(snapshots=snapshots), **fields)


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
    assert [leak.cause for leak in (record.diagnosis, *record.diagnosis.also)] == [first, second]
    assert "about 40% of the growth" in dict(summary.facts(record))["Second cause"]


def test_what_a_variable_kept_during_the_growth_is_not_garbage_for_being_collected_at_the_end():
    record = leaking(held=1, releases=[Release(action="gc", freed={"live": RATE * STEPS})])
    assert (record.diagnosis.cause, record.diagnosis.holder, record.diagnosis.also) == ("retained-arrays", "kept", [])


@pytest.mark.parametrize(("retained", "confirmed"), [(1, True), (0.1, False)])
def test_a_holder_is_confirmed_only_by_what_it_alone_keeps(retained, confirmed):
    assert leaking(held=1, retained=retained).diagnosis.confirmed == confirmed


def test_a_small_holder_is_not_blamed():
    found = leaking(held=0.07).diagnosis
    assert (found.cause, found.holder, found.also) == ("native-memory", None, [])
    assert "too little to explain it" in " ".join(found.ruled_out)


@pytest.mark.parametrize(("function", "is_ruled_out"), [("main", False), (None, True)])
def test_a_variable_is_not_ruled_out_by_a_snapshot_from_after_its_function_returned(function, is_ruled_out):
    def sighting(step):
        before, after = (Contents(bytes=RATE * at, length=at, objects=at + 1) for at in (step - 4, step))
        holder = Holder(
            path="kept", names=["kept"], function=function, file="", kind="list", before=before, after=after
        )
        return Snapshot(scope="script", holders=[holder], since=(step - 4) / 10, seconds=step / 10)

    snapshots = [sighting(12), sighting(16), Snapshot(scope="script", since=1.6, seconds=STEPS / 10 + 1)]
    found = record_of(live=50 * MIB + RATE * np.arange(STEPS), inspection=Inspection(snapshots=snapshots)).diagnosis
    assert ("too little to explain it" in " ".join(found.ruled_out)) == is_ruled_out
    assert ("Run it for longer" in " ".join(found.evidence)) != is_ruled_out


@pytest.mark.parametrize("held", [0.1, 0.3, 0.47])
def test_a_holder_with_under_half_is_given_with_its_share_and_never_ruled_out(held):
    found = leaking(held=held).diagnosis
    (other,) = found.also
    assert (found.cause, other.holder) == ("native-memory", "kept")
    assert other.bytes == pytest.approx(held * RATE * STEPS, rel=0.05)
    assert "variables" not in " ".join(found.ruled_out)
    assert "no Python object was seen" not in " ".join(found.evidence)


def test_a_holder_with_under_half_is_the_suspect_if_nothing_explains_the_rest():
    found = leaking(held=0.47, searched=False).diagnosis
    assert (found.holder, found.confirmed) == ("kept", False)
    assert "variables" not in " ".join(found.ruled_out)
    assert "The other 53% of the growth was not explained." in found.evidence


@pytest.mark.parametrize(("retained", "line"), [(1, None), (0.1, 7)])
def test_a_line_that_is_only_a_guess_is_not_given_beside_confirmed(retained, line):
    found = leaking(held=1, retained=retained, changed_at=[Site(file="train.py", line=7)]).diagnosis
    assert (found.confirmed, found.line) == (line is None, line)
    assert "train.py:7" in found.evidence[-1]


def test_a_diagnosis_cannot_be_edited():
    with pytest.raises(AttributeError, match="immutable"):
        leaking(held=1).diagnosis.line = 1


def growing_paths(*by_snapshot):
    """A run that gains RATE a step. Each snapshot has it all in one path, which had that many steps' worth."""
    snapshots = []
    for number, (path, had) in enumerate(by_snapshot):
        before, after = (Contents(bytes=RATE * steps, objects=steps + 1) for steps in (had, had + 30))
        holder = Holder(path=path, names=["model"], file="", kind="list", before=before, after=after, retained=after)
        snapshots.append(Snapshot(scope="script", holders=[holder], since=1 + 3 * number, seconds=4 + 3 * number))
    return record_of(live=50 * MIB + RATE * np.arange(STEPS), inspection=Inspection(snapshots=snapshots)).diagnosis


@pytest.mark.parametrize(
    "later",
    [
        [("model.cache", 90), ("model.cache.keys", 60), ("model.cache", 150)],
        [("model.cache[0]", 30), ("model.cache[1]", 30), ("model.cache[2]", 30)],
        [("model.cache['a.b']", 30), ("model.cache", 120), ("model.cache['a.c']", 30)],
    ],
)
def test_a_path_that_moves_is_summed_under_its_common_prefix(later):
    found = growing_paths(("model", 1), ("model", 31), ("model", 61), *later)
    assert found.holder == "model.cache"
    assert (found.bytes, found.confirmed, found.also) == (pytest.approx(RATE * STEPS, rel=0.05), True, [])


def test_a_variable_that_is_filled_afresh_is_neither_a_holder_nor_ruled_out():
    found = growing_paths(*[("batch.images", 1), ("batch.masks", 1)] * 3)
    assert (found.holder, found.ruled_out.count("Nothing that your variables reach keeps growing.")) == (None, 0)
    assert "may be a holder" in " ".join(found.evidence)


@pytest.mark.parametrize(("before", "cause"), [(0, "python-objects"), (4960, "native-memory"), (5008, "native-memory")])
def test_a_kind_that_an_earlier_search_left_out_counts_only_for_what_it_has_added(before, cause):
    other = Anchored(kind="tuple", file="", contents=Contents(bytes=KIB, length=10))
    dicts = Anchored(kind="dict", file="", contents=Contents(bytes=120 * RATE, length=5000), length_before=before)
    snapshots = [
        Snapshot(scope=scope, since=since, seconds=seconds, anchored=kinds * (scope == "libraries"))
        for since, seconds, kinds in ((2, 4, [other]), (4, 16, [other, dicts]))
        for scope in ("script", "libraries")
    ]
    record = record_of(live=50 * MIB + RATE * np.arange(STEPS), inspection=Inspection(snapshots=snapshots))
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
    assert weigh(same[1:], 300) == []


def test_a_tie_goes_to_the_finding_that_is_tested_or_says_most_in_any_order():
    bare = Finding(causes.RETAINED_ARRAYS, 100, Basis.INFERENCE)
    named = bare._replace(cause=causes.PYTHON_OBJECTS, holder="kept")
    placed = named._replace(holder="other", blame=Blame(Site(file="train.py", line=1)))
    best_first = [bare._replace(confirmed=True), placed, named, bare, bare._replace(cause=causes.NATIVE_MEMORY)]
    for start, best in enumerate(best_first):
        assert all(weigh(list(order), 100) == [best] for order in itertools.permutations(best_first[start:]))


def test_a_limit_comes_before_any_growth():
    limit = Finding(causes.OPEN_DESCRIPTORS, 0, Basis.LIMIT)
    assert weigh([Finding(causes.PYTHON_OBJECTS, 100, Basis.OBJECTS), limit], 100) == [limit]


@pytest.mark.parametrize("order", [1, -1])
def test_the_line_that_starts_an_event_loop_is_known_whichever_stack_grew_most(order):
    run = Frame(file="job.py", line=13, function="<module>", owner="user")
    handle = Frame(file="/lib/asyncio/events.py", line=80, function="_run")
    in_users_task = AllocationStack(frames=[replace(run, line=8), handle, run], peak_bytes=0)
    in_librarys_task = AllocationStack(
        frames=[replace(handle, file="/lib/asyncio/locks.py"), handle, run], peak_bytes=0
    )
    evidence = SimpleNamespace(growing_stacks=[in_users_task, in_librarys_task][::order])
    assert [locate._runs_the_tasks(evidence, Site(file="job.py", line=line)) for line in (8, 13)] == [False, True]


@pytest.mark.parametrize(("entries", "size"), [(0.05, 2000 * KIB), (0.25, 400 * KIB), (1, None)])
def test_a_leak_has_one_rate_and_an_occasional_entry_has_its_size(entries, size):
    sentence = leaking(held=1, entries=entries).diagnosis.evidence[0]
    assert "KiB a step" not in sentence
    found = re.search(r"and (.+) each time", sentence)
    assert (found and parse_size(found[1].replace(",", ""), "size")) == (size and pytest.approx(size, rel=0.1))
