"""`--json --brief`: its size, and the command that it offers."""

import shlex
from pathlib import Path

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from leakrepro.record.diagnosis import Diagnosis
from leakrepro.record.inspection import Inspection
from leakrepro.record.model import CommandRun, ScenarioRun, Settings
from leakrepro.units import GIB, MIB
from leakrepro.views.content.brief import brief_of
from leakrepro.views.content.next_step import fixing_command
from leakrepro.views.content.run import run_result
from tests.support import record_of

RISING = [step * MIB for step in range(100)]
COMMAND = CommandRun(argv=["python", "my train.py"])
SCRIPT = replace(COMMAND, script="/p/my train.py")
SCENARIO = ScenarioRun(name="a", path="/a.py", knobs={"size": 3}, changed_knobs=["size"])
LEAK = record_of(COMMAND, live=RISING)


def brief(record):
    return brief_of(run_result(record), Path("/runs/a.json"))


def settings_of(**changes):
    return Settings(
        **{"steps": None, "device": "cpu", "seed": None, "threads": None, "memory_limit_bytes": None} | changes
    )


@pytest.mark.parametrize(
    ("changes", "command"),
    [
        ({}, "watch --json --brief --explain -- python 'my train.py'"),
        (
            {"settings": settings_of(memory_limit_bytes=GIB, timeout_seconds=90, mine=["acme"], python="/env")},
            "watch --json --brief --explain --memory-limit=1024MiB --timeout=90 --python=/env --mine=acme -- python"
            " 'my train.py'",
        ),
        ({"command": replace(COMMAND, attached=True), "pid": 42}, "attach --json --brief 42"),
        ({"command": replace(COMMAND, attached=True), "pid": 42, "inspection": Inspection()}, None),
        ({"command": None, "scenario": SCENARIO}, "fix --json --brief /a.py --size=3"),
        (
            {"command": None, "scenario": SCENARIO, "settings": settings_of(device="gpu")},
            "run --json --brief /a.py --size=3 --device=gpu --explain",
        ),
        (
            {
                "command": SCRIPT,
                "settings": settings_of(steps=9, explain=True, memory_limit_bytes=GIB, timeout_seconds=9, mine=["a"]),
                "environment": {"CUDA_VISIBLE_DEVICES": ""},
            },
            "fix --json --brief --steps=9 --memory-limit=1024MiB --mine=a --env=CUDA_VISIBLE_DEVICES= "
            "-- python 'my train.py'",
        ),
        ({"command": SCRIPT, "settings": settings_of(env={"TOKEN": "<redacted>"})}, None),
        ({"settings": settings_of(env={"TOKEN": "<redacted>"})}, None),
        (
            {"inspection": Inspection(), "diagnosis": Diagnosis(library="x", fix="`leakrepro report` makes a report.")},
            "report /runs/a.json --out bug-report",
        ),
        ({"verdict": replace(LEAK.verdict, label="stable")}, None),
        (
            {
                "verdict": replace(LEAK.verdict, label="inconclusive", suggested_steps=80),
                "settings": settings_of(steps=9),
            },
            "watch --json --brief --steps=80 -- python 'my train.py'",
        ),
    ],
)
def test_the_next_command_follows_from_the_verdict(changes, command):
    answer = brief(replace(LEAK, **{"settings": settings_of(), **changes}))
    assert answer["next_command"] == (command and f"leakrepro {command}")
    assert answer["next_reason"]


@pytest.mark.parametrize(
    ("line", "script", "can_fix"),
    [
        ("python -u train.py --lr 3", "/p/train.py", True),
        ("python -m app.train", "/p/app/train.py", True),
        ("acme-train", "/env/bin/acme-train", True),
        ("torchrun train.py", "/p/train.py", False),
        ("bash job.sh", "/p/train.py", False),
        ("python -c pass", None, False),
        ("python -m pytest", "/env/pytest/__main__.py", False),
    ],
)
@pytest.mark.parametrize("label", ["leak", "oversized", "stable"])
def test_fix_is_named_for_a_problem_in_a_program_that_it_can_run(line, script, can_fix, label):
    command = CommandRun(argv=line.split(), script=script)
    record = replace(LEAK, command=command, settings=settings_of(), verdict=replace(LEAK.verdict, label=label))
    is_named = can_fix and label != "stable"
    assert fixing_command(record) == (["leakrepro", "fix", "--", *command.argv] if is_named else [])
    assert not fixing_command(replace(record, command=replace(command, attached=True)))
    assert not fixing_command(replace(record, command=replace(command, cell=3)))


def test_a_test_suite_is_sent_to_the_pytest_plugin():
    assert brief(replace(LEAK, command=CommandRun(argv=["pytest", "-q"])))["next_command"] == "pytest -q --leakrepro"


def test_its_keys_have_the_values_of_the_records():
    whole, answer = msgspec.to_builtins(LEAK), brief(LEAK)
    assert answer["verdict"].items() <= whole["verdict"].items()
    assert answer["diagnosis"].items() <= whole["diagnosis"].items()
    assert (answer["verdict"]["label"], answer["steps"], answer["record"]) == ("leak", 100, "/runs/a.json")


TEXTS = st.builds(str.__mul__, st.sampled_from(["a", "\x01", "\U0001f600", '"']), st.integers(0, 5000))


@settings(derandomize=True, max_examples=60, deadline=None)
@given(TEXTS, TEXTS, TEXTS, st.integers(0, 40))
def test_it_always_fits_and_never_cuts_a_path_or_a_command(sentence, file, argument, count):
    found = Diagnosis(holder=file, file=file, allocated_file=file, library_file=file, code=sentence, fix=sentence)
    found = replace(found, also=[found] * count)
    command = CommandRun(argv=["python", argument])
    answer = brief(replace(LEAK, command=command, diagnosis=found, ending=sentence, warnings=[sentence] * count))
    assert len(msgspec.json.encode(answer)) < 4000
    assert answer["verdict"]["label"] == "leak"
    assert answer["diagnosis"]["file"] in (file, None)
    assert answer["next_command"] is None or shlex.split(answer["next_command"])[-1] == argument
