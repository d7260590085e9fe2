"""No edit may turn growth that goes on into a cache that is filling."""

import ast
import math
import os
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest

from leakrepro.experiments.minimize.edits.excerpt import excerpts
from leakrepro.experiments.minimize.edits.loops import lengthened, repeated, run_lengths
from leakrepro.experiments.minimize.edits.proposals import fixed_values
from leakrepro.experiments.minimize.edits.stand_ins import StandIns
from leakrepro.experiments.minimize.guests.recorder import Recorder
from leakrepro.experiments.minimize.lasting import LongRuns
from leakrepro.experiments.minimize.leak import Leak
from leakrepro.experiments.minimize.trees.editing import combined, edited, id_of, marked, parse_statement, source_of
from leakrepro.experiments.minimize.trees.tidy import tidied
from leakrepro.experiments.minimize.trials.survey import Survey, _instrumented
from leakrepro.source.syntax import all_statements
from leakrepro.units import MIB
from tests.support import record_of

LEAK = Leak(
    cause="growing-container", holder="kept", library_file=None, has_line=True, has_steps=True, least_growth=4 * MIB,
    least_steps=30,
)  # fmt: skip
CURVES = {
    "steady": lambda step: step,
    "full": lambda step: min(step, 64),
    "full late": lambda step: min(step, 500),
    "random keys": lambda step: 400 * (1 - math.exp(-step / 400)),
}


def surveyed(folder, node, values):
    recorder = Recorder({"path": os.fspath(folder / "survey.json")})
    for value in values:
        recorder.gave(id_of(node), value)
    recorder.save()
    return msgspec.json.decode((folder / "survey.json").read_bytes(), type=Survey)


@pytest.mark.parametrize(
    ("key", "entries"),
    [
        (lambda step: step, 1000),
        (lambda step: step // 2, 1000),
        (np.int64, 1000),
        (lambda step: step * 7919 % 10007, 1000),
        (lambda step: f"row {step}", 1000),
        (lambda step: (step % 3, step), 1000),
        (lambda step: (step // 60, step % 60), 1000),
        (lambda step: step % 10, 10),
    ],
    ids=["counter", "used twice", "numpy", "shuffled", "text", "tuple", "epoch and batch", "modulo"],
)
def test_an_excerpts_keys_repeat_only_if_the_real_ones_did(tmp_path, key, entries):
    tree = ast.parse("SEEN = set()\ndef note(key):\n    SEEN.add(key)")
    *_, statement = all_statements(tree)
    stand_ins = StandIns(surveyed(tmp_path, statement.value.args[0], map(key, range(100))), "")
    source, variables = source_of(tidied(next(excerpts(tree, statement, stand_ins, "SEEN", 1000)))), {}
    exec(source.replace("time.sleep", "float"), variables)
    assert len(variables["SEEN"]) == entries, source


@pytest.mark.parametrize(
    ("value", "entered", "expected"),
    [
        (int, 1, "step"),
        (int, 2, "next(new_numbers)"),
        (lambda step: np.ones((step + 1, 4)), 1, "np.random.rand(step + 1, 4)"),
    ],
)
def test_a_counter_becomes_the_loops_own_unless_that_starts_again(tmp_path, value, entered, expected):
    tree = ast.parse("for step in range(100):\n    use(value)")
    loop, node = tree.body[0], tree.body[0].body[0].value.args[0]
    survey = surveyed(tmp_path, node, map(value, range(100)))
    survey.counts |= {id_of(loop): entered, -id_of(loop): 100}
    assert ast.unparse(StandIns(survey, "", tree).like(node)) == expected


def run_of(curve):
    return record_of(live=[50 * MIB + MIB // 4 * CURVES[curve](step) for step in range(640)])


@pytest.mark.parametrize("curve", CURVES)
def test_only_steady_growth_does_not_level_off(curve):
    assert LEAK.levels_off_in(run_of(curve)) == (curve != "steady")


def script(text):
    return ast.Module([repeated(ast.parse(""), parse_statement(text))], [])


def test_a_longer_run_has_more_steps_and_shorter_pauses():
    tree = script("work()")
    longer = source_of(edited(tree, lengthened(tree, [], 8)))
    assert longer == "for step in range(80 * 8):\n    work()\n    time.sleep(0.0025)\n"
    tree.body[0].iter = ast.parse("islice(range(100), 80)", mode="eval").body
    assert "in islice(range(100 * 8), 80 * 8):" in source_of(edited(tree, lengthened(tree, [], 8)))
    assert not lengthened(ast.parse("serve()"), [], 8)


@pytest.mark.parametrize(
    ("key", "goes_on"),
    [
        ("abs(step - config.n)", True),
        ("min(step, config.n - config.warmup)", True),
        ("schedule(step, config.n)", True),
        ("step % config.cache_size", False),
        ("step % config.warmup_steps", False),
    ],
)
def test_a_longer_run_stretches_a_schedule_but_no_other_limit(tmp_path, key, goes_on):
    tree = ast.parse(
        "config = SimpleNamespace(n=100, cache_size=100, warmup=10, warmup_steps=50)\n"
        "def schedule(step, total):\n    return step % total\n"
        f"for step in range(config.n):\n    seen.add({key})"
    )
    recorder = Recorder({"path": os.fspath(tmp_path / "survey.json"), "leak": None})
    instruments = {"_survey_gave": recorder.gave, "_survey_ran": recorder.ran}
    exec(
        source_of(_instrumented(tree, [tree], False)),
        {**instruments, "SimpleNamespace": SimpleNamespace, "seen": set()},
    )
    recorder.save()
    survey = msgspec.json.decode((tmp_path / "survey.json").read_bytes(), type=Survey)
    survey.stacks = [[id_of(tree.body[-1].body[0])]]
    fixed = edited(tree, combined(fixed_values(tree, StandIns(survey, "", tree), run_lengths(tree, survey))))
    assert "config." not in source_of(fixed)
    variables = {"SimpleNamespace": SimpleNamespace, "seen": set()}
    exec(source_of(edited(fixed, lengthened(fixed, [survey], 8))), variables)
    assert (len(variables["seen"]) > 700) == goes_on


@pytest.mark.parametrize(("steady", "kept"), [(0, 6), (1, 1), (3, 3), (5, 5), (6, 6)])
def test_the_edit_that_limited_the_growth_is_undone(steady, kept):
    history = [script(f"{'steady' if index < steady else 'full'}({index})") for index in range(6)]
    trials = SimpleNamespace(run_fresh=lambda source, _: run_of("steady" if "steady" in source else "full"))
    assert LongRuns(trials, LEAK, [], 60).faithful(history) == history[:kept]


def test_a_made_up_counter_does_not_make_a_leak_of_a_cache():
    history = [script(f"{name}()") for name in ("full", "full_too", "steady", "steady_too")]
    marked(history[-1].body[0].body[0].value, "stand-in")
    trials = SimpleNamespace(run_fresh=lambda source, _: run_of("steady" if "steady" in source else "full"))
    assert LongRuns(trials, LEAK, [], 60).faithful(history) == history[:2]
