"""The order in which changes are tried, and how they are put on top of each other."""

import types
from pathlib import Path

import pytest

from leakrepro.experiments.fix import search
from leakrepro.experiments.fix.change import Change, Likelihood
from leakrepro.experiments.fix.proof import Outcome
from tests.support.records import record_of

RECORD = record_of(live=[1, 2, 3])


@pytest.fixture
def searching(monkeypatch):
    def searching(kinds, results):
        """`results` has each change's result by its description. Any other still leaks."""
        monkeypatch.setattr(search, "KINDS", kinds)
        program = types.SimpleNamespace(cwd=Path("/"), arguments=())
        trials, tried = types.SimpleNamespace(originals={Path("/a.py"): b""}, program=program, ask=None), []

        def attempt(change):
            tried.append(change.description)
            result = results.get(change.description, "still-leaks")
            return Outcome(result=result, reason="", explained=RECORD if result == "leaks-less" else None)

        found = search.search(RECORD, trials, attempt)
        return found and found[0].description, tried

    return searching


def adding(line, likelihood=Likelihood.LIKELY, file="/a.py"):
    def changes(case):
        text = case.sources[Path(file)].content if Path(file) in case.sources else b""
        if line.encode() not in text:
            yield Change(line, {Path(file): text + f"{line}\n".encode()}, likelihood)

    return changes


def test_the_likeliest_comes_first_and_the_first_proof_ends_it(searching):
    kinds = [adding("c", Likelihood.LAST_RESORT), adding("b", Likelihood.POSSIBLE), adding("a"), adding("a")]
    assert searching(kinds, {"b": "proven", "c": "proven"}) == ("b", ["a", "b"])


def test_two_leaks_get_one_patch(searching):
    assert searching([adding("a"), adding("b")], {"a": "leaks-less", "a. b": "proven"}) == ("a. b", ["a", "b", "a. b"])


def test_a_change_that_only_treated_the_symptom_is_left_out_again(searching):
    def once_revealed(case):
        return adding("upgrade", file="/requirements.txt")(case) if case.sources[Path("/a.py")].content else []

    results = {"a": "leaks-less", "a. upgrade": "proven", "upgrade": "proven"}
    assert searching([adding("a"), once_revealed], results)[0] == "upgrade"


def test_a_fault_in_one_kind_does_not_stop_the_others(searching):
    assert searching([lambda case: 1 / 0, adding("a")], {"a": "proven"})[0] == "a"
