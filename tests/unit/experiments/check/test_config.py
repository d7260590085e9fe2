"""Configuration as people write and save it. Nothing here runs a workload."""

import re
import textwrap
from datetime import date

import pytest

from leakrepro.errors import BadInputError
from leakrepro.experiments.check.plan import plan_catalog, plan_checks, take_shard
from leakrepro.units import GIB, KIB
from tests.support import KEEPER

HEADER = '[[tool.leakrepro.check]]\nname = "toy"\nscenario = "toy.py"\n'
WHOLE = HEADER + 'knobs = { kib = 3 }\nexpect = "no-leak"\nmax-peak = "4 GiB"\nmax-growth = "64 KiB"\n'


@pytest.fixture
def plan(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "toy.py").write_text(textwrap.dedent(KEEPER))

    def read(content, name=None, **overrides):
        (tmp_path / "pyproject.toml").write_bytes(content.encode() if isinstance(content, str) else content)
        return plan_checks(name, None, overrides)

    return read


@pytest.mark.parametrize(
    "content",
    [
        WHOLE,
        WHOLE.encode("utf-8-sig"),
        WHOLE.encode("utf-16"),
        WHOLE.replace("\n", "\r\n"),
        WHOLE.replace("4 GiB", "4g").replace("64 KiB", "64k/step"),
        WHOLE.replace("-", "_"),
        WHOLE.replace("[[", "[").replace("]]", "]"),
    ],
    ids=["plain", "bom", "utf-16", "crlf", "short-sizes", "underscores", "one-table"],
)
def test_spellings_mean_the_same(plan, content):
    (check,) = plan(content).checks
    assert (check.name, check.expect, check.max_peak, check.max_growth) == ("toy", "no-leak", 4 * GIB, 64 * KIB)
    assert check.workload.values["kib"] == 3
    assert check.defined_at.line == 1


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('max-peek = "1G"', "pyproject.toml:1, check 'toy': there is no key 'max-peek'. Did you mean max-peak?"),
        ("max-peak = 1024", "max-peak: '1024' has no unit"),
        ('max_growth = "64"', "max_growth: '64' has no unit"),
        ('max-peak = "1G"\nmax_peak = "2G"', "max-peak is given twice"),
        ('expect = "inconclusive"', "expect cannot be 'inconclusive'"),
        ("knobs = { kb = 1 }", "has no knob 'kb'"),
        ('knobs = "kib=1"', "knobs must be a table"),
        ("steps = true", "steps must be a whole number"),
        ("steps = 100\nmax-steps = 50", "max-steps (50) is below steps (100)"),
        ("tolerance = 0.1", "tolerance: 0.1 is not a percentage"),
        ("python = 3.10", "python must be text in quotes"),
        ("env = { RATE = 1.10 }", "env.RATE: put 1.1 in quotes"),
        ('max-gpu-peak = "1G"', "only measured on a GPU"),
        ('command = ["python", "train.py"]', "either scenario"),
        ('command = "python train.py"', "command must be a list"),
        (HEADER, "pyproject.toml:4, check 'toy': an earlier check is called 'toy' too"),
        ("[[tool.leakrepro.checks]]", "no key 'checks' outside a check. Did you mean check?"),
        ("[[check]]", "must be a table under tool.leakrepro"),
        ("max-peak = 1G", "is not valid TOML"),
    ],
)
def test_a_mistake_is_named(plan, line, message):
    with pytest.raises(BadInputError, match=re.escape(message)):
        plan(f"{HEADER}{line}\n")


@pytest.mark.parametrize("content", ["", "[tool.ruff]", "[tool.leakrepro]\ncheck = []"])
def test_no_checks_is_an_error(plan, content):
    with pytest.raises(BadInputError, match="has no checks, so nothing was checked"):
        plan(content)


def test_paths_start_at_the_file_wherever_it_is_run_from(plan, tmp_path, monkeypatch):
    plan('[tool.leakrepro]\nbaseline = "ci/memory.json"\n' + HEADER + 'python = ".venv/bin/python"')
    (tmp_path / "src").mkdir()
    monkeypatch.chdir(tmp_path / "src")
    found = plan_checks(None, None, {})
    assert found.checks[0].workload.scenario.path.resolve() == tmp_path / "toy.py"
    assert found.checks[0].options.python == str(tmp_path / ".venv/bin/python")
    assert found.baseline.resolve() == tmp_path / "ci/memory.json"


def test_a_file_of_its_own_needs_no_prefix(plan, tmp_path):
    (tmp_path / "leaks.toml").write_text('[[check]]\nscenario = "toy.py"')
    assert [check.name for check in plan_checks(None, "leaks.toml", {}).checks] == ["toy"]


def test_a_name_is_a_configured_check_first_and_then_a_scenario(plan):
    content = HEADER + '[[tool.leakrepro.check]]\nscenario = "flax-lstm"\nmax-peak = "1G"'
    assert [(c.name, c.max_peak) for c in plan(content, "flax-lstm").checks] == [("flax-lstm", GIB)]
    assert [(c.name, c.max_peak) for c in plan(content, "seq2seq-luajit").checks] == [("seq2seq-luajit", None)]
    with pytest.raises(BadInputError, match=r"no check or scenario 'tyo'.+Did you mean toy"):
        plan(content, "tyo")


def test_a_command_is_named_by_its_words(plan):
    (check,) = plan('[[tool.leakrepro.check]]\ncommand = ["python", "train.py"]', "python train.py").checks
    assert (check.workload.argv, check.rerun) == (["python", "train.py"], False)


def test_flags_override_keys_and_add_to_variables(plan):
    (check,) = plan(HEADER + 'seed = 3\nsteps = 50\nenv = { A = 1, B = "x" }', steps=70, env={"B": "y"}).checks
    assert (check.options.seed, check.steps, check.options.env) == (3, 70, {"A": "1", "B": "y"})


def test_keys_for_a_built_environment(plan):
    keys = 'with = ["numpy==1.26.4", "six"]\nas_of = 2024-03-01\npython = "3.10"'
    options = plan(HEADER + keys, requirements=["numpy==2.0.0"]).checks[0].options
    assert (options.as_of, options.python) == (date(2024, 3, 1), "3.10")
    assert sorted(options.requirements) == ["numpy==2.0.0", "six"]


def test_the_catalogue_as_reported_expects_what_was_reported():
    checks = {check.name: check for check in plan_catalog(None, {"as_reported": True}).checks}
    assert checks["keras-eager/default"].expect == "leak"
    assert checks["seq2seq-luajit/default"].skip == "It declares no reporter's versions."


def test_shards_hold_every_check_once():
    checks = plan_catalog(None, {}).checks
    names = [check.name for index in (1, 2, 3) for check in take_shard(checks, f"{index}/3")]
    assert sorted(names) == sorted({check.name for check in checks})
    assert "seq2seq-luajit/lua52" in names


def test_the_catalogue_runs_each_variant_as_declared():
    for check in plan_catalog(None, {}).checks:
        variant = check.workload.scenario.metadata.variants[check.name.partition("/")[2]]
        assert variant.knobs.items() <= check.workload.values.items()
        assert (check.expect, check.skip) == (variant.expect, None)


@pytest.mark.parametrize("shard", ["0/2", "3/2", "2", "a/b", "2/2"])
def test_a_bad_or_empty_shard_is_refused(plan, shard):
    with pytest.raises(BadInputError, match="--shard"):
        take_shard(plan(HEADER).checks, shard)
