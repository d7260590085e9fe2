"""A saved fix, as `show` prints and exports it."""

import json

import pytest

from leakrepro.record.model import CommandRun
from leakrepro.record.storage import encode
from tests.support import unwrapped
from tests.support.cli import InProcessCli
from tests.support.fixes import CHANGE, DIFF, FAILED, fix_of


@pytest.fixture
def show(tmp_path):
    def show(fix, *options):
        (tmp_path / "fix.json").write_bytes(encode(fix))
        return InProcessCli(tmp_path)("show", "fix.json", *options).stdout

    return show


def test_a_proven_fix_leads_with_the_conclusion_and_ends_with_how_to_apply_it(show):
    text = show(fix_of(proof={"not_compared": ["2 times"], "then": ["pip install numpy==9"]}))
    assert DIFF in text
    wanted = [
        f"PROVEN: {CHANGE}", "+++", "a before b after", "before leak 100 1 MiB a step 199 MiB",
        "after stable 100 none 100 MiB", "The same 6 lines of output", "Not compared 2 times", FAILED.change,
        FAILED.reason, "git -C /project apply /project/fix.patch pip install numpy==9",
    ]  # fmt: skip
    places = [unwrapped(text).index(part) for part in wanted]
    assert places == sorted(places)
    assert "again" not in text


def test_in_the_project_the_command_is_short(show, tmp_path):
    assert show(fix_of(CommandRun(argv=["python"], cwd=str(tmp_path)))).endswith("\n  git apply fix.patch\n")


def test_a_patch_from_elsewhere_is_applied_in_the_form_that_git_takes(show):
    assert show(fix_of(proof={"tidied": "/state/a.patch"})).endswith("git -C /project apply /state/a.patch\n")


def test_a_change_that_alters_results_does_not_claim_the_same_results(show):
    proof = {"alters_results": True, "diff": "", "compared": [], "then": ["python train.py --batch 8"]}
    text = unwrapped(show(fix_of(proof=proof, patch=None)))
    assert "WITH OTHER RESULTS" in text
    assert "the same" not in text.lower()
    assert text.endswith("To make the change: python train.py --batch 8")


@pytest.mark.parametrize(
    ("ratio", "sentence"), [(1.04, "No clear change"), (1.3, "30% more"), (0.8, "20% less"), (3, "3.0 times as long")]
)
def test_a_time_within_the_noise_is_no_change(show, ratio, sentence):
    assert sentence in show(fix_of(proof={"time_ratio": ratio, "time_noise": 0.1}))


def test_with_nothing_proven_it_lists_the_trials_and_says_how_to_go_on(show):
    text = unwrapped(show(fix_of(proven=False, stop="out-of-time")))
    assert "NOTHING IS PROVEN: No change passed" in text
    assert f"Changes results {FAILED.change} {FAILED.reason}" in text
    assert text.endswith("go on from here. leakrepro fix -- python train.py")
    assert "git" not in text


def test_a_diff_cannot_drive_the_terminal(show):
    text = show(fix_of(proof={"diff": "+[bold]\x1b]0;title\x07\r\n"}))
    assert "\n+[bold]\\x1b]0;title\\x07\n" in text


@pytest.mark.parametrize("proven", [True, False])
def test_a_fix_is_exported_and_has_a_short_answer(show, tmp_path, proven):
    exports = ["--plot=curve.svg", "--export=csv:all.csv", "--export=prometheus:fix.prom"]
    brief = json.loads(show(fix_of(proven=proven), "--json", "--brief", *exports))
    assert (brief["proven"], brief["tried"][0]["result"], bool(brief["next_command"])) == (
        proven, "changes-results", proven,
    )  # fmt: skip
    assert ("after" in (tmp_path / "curve.svg").read_text()) == proven
    assert len((tmp_path / "all.csv").read_text().splitlines()) == (201 if proven else 101)
