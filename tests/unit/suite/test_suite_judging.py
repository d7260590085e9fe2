"""The holder, the line and the excuse, from made-up samples."""

import pytest

from leakrepro.probe.heap.trails import Step
from leakrepro.probe.recorder.periods import Frame
from leakrepro.source.files import Sources
from leakrepro.suite.findings import SMALLEST
from leakrepro.suite.judging import FEW, Judge
from leakrepro.suite.survey import Kept
from leakrepro.units import KIB, MIB

FILE = "/project/shop.py"
CODE = """\
def remember(key):
    if key not in CACHE:
        CACHE[key] = load()  # memo
def record(value):
    ROWS.append(value)  # record
def test_direct():
    value = load()  # direct
    ROWS.append(len(key))
    ROWS.append(value)  # stored
def test_called():
    value = load()  # called
    record(value)
def test_alias(rows):
    rows.append(load())  # alias
def test_entry():
    STATE["last"] = load()  # entry
def test_native():
    multiply(left, right)  # native
def test_session():
    session = Session()  # session
    ROWS.append(session)  # opaque
"""
ROWS = Step("shop.ROWS", "ROWS", FILE, "sequence", 3)


def line_of(mark):
    return next(number for number, text in enumerate(CODE.splitlines(), 1) if text.endswith(f"# {mark}"))


def judged(mark, *trail, tests=1, released=0, size=MIB, library=""):
    sources = Sources()
    sources.add_cell(FILE, CODE, CODE)
    stack = (Frame(FILE, line_of(mark), "test", 1),)
    kept = [Kept(period, stack, size, trail=trail, library=library) for period in range(tests)]
    judge = Judge({period: f"test {period}" for period in range(tests)}, lambda *_: released, sources)
    return judge.findings(kept, SMALLEST)


@pytest.mark.parametrize(("allocated", "blamed"), [("direct", "stored"), ("called", "record"), ("alias", "alias")])
def test_the_line_is_the_one_that_stores_this_tests_value(allocated, blamed):
    (finding,) = judged(allocated, ROWS, Step("shop.ROWS[0]", "ROWS", FILE))
    assert (finding.holder, finding.line, finding.excuse) == ("shop.ROWS", line_of(blamed), None)


@pytest.mark.parametrize(
    ("entries", "tests", "excuse"), [(1, 1, "cache"), (FEW, FEW, "cache"), (500, 1, None), (FEW + 1, FEW + 1, None)]
)
def test_a_cache_is_excused_only_if_it_filled_once(entries, tests, excuse):
    findings = judged("memo", Step("shop.CACHE", "CACHE", FILE, "dict", entries), tests=tests)
    assert {finding.excuse for finding in findings} == {excuse}


@pytest.mark.parametrize(
    ("state", "excuse"),
    [
        ({"entries": 1}, "cache"),
        ({"entries": 5}, None),
        ({"entries": 5, "hits": 1}, "cache"),
        ({"entries": 500, "hits": 1}, None),
        ({"entries": 500, "hits": 5000}, "cache"),
        ({"entries": 500, "hits": 5000, "is_method": True}, None),
        ({"entries": 128, "capacity": 128}, "replaced"),
    ],
)
def test_an_lru_cache_is_judged_by_its_own_counts(state, excuse):
    assert judged("direct", Step("shop.get", "get", FILE, "lru_cache", **state))[0].excuse == excuse


@pytest.mark.parametrize(("released", "excuse"), [(0, None), (MIB, "replaced")])
def test_one_value_is_excused_if_the_test_freed_the_one_before(released, excuse):
    trail = Step("shop.STATE", "STATE", FILE, "dict", 1), Step("shop.STATE['last']", "STATE", FILE)
    (finding,) = judged("entry", *trail, released=released)
    assert (finding.holder, finding.excuse) == ("shop.STATE['last']", excuse)


def test_a_growing_list_is_not_excused_by_garbage_from_the_same_line():
    assert judged("direct", ROWS, released=MIB)[0].excuse is None


@pytest.mark.parametrize(
    ("library", "tests", "excuse"),
    [
        ("/site-packages/torch/lib/libtorch_cpu.so", 1, "pool"),
        ("/site-packages/torch/lib/libtorch_cpu.so", FEW + 1, None),
        ("/site-packages/torch/lib/libc10.so", 1, None),
        ("/site-packages/numpy/_core/_multiarray_umath.so", 1, None),
        ("/project/libcodec.so", 1, None),
    ],
)
def test_only_a_numerical_librarys_first_work_buffers_are_excused(library, tests, excuse):
    assert {(found.holder, found.excuse) for found in judged("native", library=library, tests=tests)} == {
        (None, excuse)
    }


def test_the_source_suggests_the_holder_of_an_extensions_memory():
    (finding,) = judged("session")
    assert (finding.holder, finding.line, finding.note) == ("ROWS", line_of("opaque"), "suspected from the source")


def test_a_little_from_each_test_is_named_once_it_adds_up():
    assert judged("direct", ROWS, size=16 * KIB, tests=2) == []
    assert len(judged("direct", ROWS, size=16 * KIB, tests=100)) == 100
