"""How scenarios are read, listed and matched to a diagnosis."""

import ast
import re

import pytest

from leakrepro.analysis.diagnosis.causes import CAUSES
from leakrepro.catalog.scenario import builtin_paths, builtin_scenarios, find_scenario
from leakrepro.catalog.search import closest_example
from leakrepro.catalog.selection import select
from leakrepro.errors import BadInputError
from leakrepro.record.model import ScenarioRun
from leakrepro.units import GIB, MIB
from tests.support import ROOT, record_of, unwrapped

SOURCE = """\
# /// script
# [tool.leakrepro]
# steps = 50
# [tool.leakrepro.variants.wide]
# knobs = { hidden_size = 900 }
# steps = 12
# [tool.leakrepro.variants.wide-and-limited]
# knobs = { hidden-size = 900 }
# memory-limit = "2G"
# ///
raise SystemExit("reading a scenario must not run it")
def run(
    probe,
    *,
    hidden_size: int = 8,  # units in a layer [1..1000]
    rate: float = 1,
    mode: Literal["a", "b"] = "a",  # the [red]mode
    jit=True,
):
    pass
"""


@pytest.fixture
def scenario(cli):
    return find_scenario(str(cli.write("mine.py", SOURCE)))


def test_knobs_are_typed_and_documented(scenario):
    hidden, rate, mode, jit = scenario.knobs.values()
    assert (hidden.name, hidden.help, hidden.low, hidden.high) == ("hidden-size", "units in a layer", 1, 1000)
    assert (type(rate.default), mode.choices, jit.kind) == (float, ("a", "b"), bool)


def test_knobs_are_real_flags(cli, scenario):
    text = unwrapped(cli("run", "--seed", 1, "mine.py", "--help").stdout)
    for words in ("--hidden-size INT units in a layer", "--mode a|b the [red]mode", "--jit / --no-jit", "--steps"):
        assert words in text


def test_settings_that_equal_a_variant_are_that_variant(scenario):
    def chosen(*arguments, **keywords):
        selection = select(scenario, *arguments, **keywords)
        return selection.variant, selection.steps, selection.memory_limit

    assert chosen() == ("default", 50, None)
    assert chosen(knobs={"hidden_size": "900"}) == ("wide", 12, None)
    assert chosen(knobs={"hidden-size": 900}, memory_limit=2 * GIB) == ("wide-and-limited", 50, 2 * GIB)
    assert chosen("wide-and-limited") == ("wide-and-limited", 50, 2 * GIB)
    assert chosen("wide", {"jit": False}) == (None, 12, None)
    assert chosen("wide", {"hidden-size": 8})[0] == "default"


def test_a_file_saved_on_windows_reads_the_same(cli, scenario):
    (cli.folder / "windows.py").write_bytes(SOURCE.replace("\n", "\r\n").encode("utf-8-sig"))
    windows = find_scenario("windows.py", cli.folder)
    assert (windows.knobs, windows.metadata) == (scenario.knobs, scenario.metadata)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("steps = 50", "stepz = 50", "unknown field `stepz`"),
        ("steps = 50", "steps = = 50", "line 3"),
        ("# ///\nraise", "raise", "not closed"),
        ("hidden_size = 900", "hiden_size = 900", "Did you mean hidden-size?"),
        ("hidden_size = 900", "hidden_size = 9000", "at most 1000"),
        ('"2G"', '"2"', "has no unit"),
        ("jit=True", "seed=1", "clashes with leakrepro's own --seed"),
        ("jit=True", "jit", "needs a plain bool, int, float or str"),
        ("rate: float", "rate: list", "is typed list"),
    ],
)
def test_mistakes_in_a_scenario_are_named(cli, old, new, words):
    with pytest.raises(BadInputError, match=re.escape(words)):
        find_scenario(str(cli.write("mine.py", SOURCE.replace(old, new))))


@pytest.mark.parametrize("builtin", builtin_scenarios(), ids=lambda scenario: scenario.name)
def test_every_built_in_explains_itself(cli, builtin):
    metadata = builtin.metadata
    assert metadata.frameworks
    assert metadata.cause in CAUSES
    assert metadata.reported.cause in (None, *CAUSES)
    assert {"reported", "fix"} <= {variant.role for variant in metadata.variants.values()}
    assert all(knob.help for knob in builtin.knobs.values())
    assert all(variant.expect and variant.about for variant in metadata.variants.values())
    assert [select(builtin, name).variant for name in metadata.variants] == list(metadata.variants)
    text = unwrapped(cli("show", builtin.name).stdout)
    for fact in (metadata.source, metadata.report, metadata.mechanism, metadata.fix, metadata.reported.sizes):
        assert fact
        assert unwrapped(fact)[:40] in text
    assert ("stand-in" in text) if metadata.fidelity == "stand-in" else ("The real library" in text)


def test_list_names_every_scenario(cli):
    assert [scenario["name"] for scenario in cli.json("list")["scenarios"]] == list(builtin_paths())
    assert all(name in cli("list").stdout for name in ("flax-lstm", "seq2seq-luajit"))


@pytest.mark.parametrize(
    ("arguments", "names"),
    [
        (["--framework", "JAX"], ["flax-lstm"]),
        (["--cause", "Copy on write"], ["torch-loader-copies"]),
        (["--cause", "growing-graph"], ["keras-model-loop"]),
        (["--framework", "pytorch", "--cause", "native-memory"], ["torch-conv-cache"]),
        (["too many open FILES"], ["torch-loader-descriptors"]),
        (["30508"], ["numpy-eye"]),
        (["auroc", "--framework", "keras"], []),
    ],
)
def test_list_filters(cli, arguments, names):
    assert [scenario["name"] for scenario in cli.json("list", *arguments)["scenarios"]] == names


def test_list_says_when_a_filter_finds_nothing(cli):
    assert "No scenario matches" in cli("list", "[/red].*(").stdout
    assert "Did you mean retracing?" in unwrapped(cli("list", "--cause", "retrace", status=2).stderr)
    assert "Choose from: accelerate, flair" in unwrapped(cli("list", "--framework", "mxnet", status=2).stderr)


@pytest.mark.parametrize(
    ("cause", "libraries", "name"),
    [
        ("recompilation", ["jax"], "flax-lstm"),
        ("recompilation", ["torch"], "torch-compile-models"),
        ("retracing", ["tensorflow"], "tf-retracing"),
        ("pinned-views", ["numpy"], "torch-pinned-slice"),
    ],
)
def test_the_example_is_on_the_users_own_libraries_if_possible(cause, libraries, name):
    assert closest_example(cause, libraries).name == name


@pytest.mark.parametrize(
    ("cause", "signs", "name"),
    [
        ("retained-arrays", ["transformers.trainer_pt_utils.EvalLoopContainer.tensors"], "transformers-eval-logits"),
        ("retained-arrays", ["itertools.cycle"], "torch-loader-cycle"),
        ("retained-arrays", ["transformers.cache_utils.DynamicCache.layers"], None),
        ("retained-arrays", ["accelerate.accelerator.Accelerator.gradient_state"], None),
        ("python-objects", ["lost-references"], "onnxruntime-strings"),
        ("python-objects", ["gains"], None),
        ("native-memory", ["native"], None),
    ],
)
def test_an_example_has_the_same_mechanism_and_not_just_the_same_cause(cause, signs, name):
    example = closest_example(cause, ["torch", "transformers", "accelerate"], signs)
    assert (example and example.name) == name


def test_a_diagnosis_points_to_an_example_only_if_there_is_one():
    rising = [step * MIB for step in range(100)]
    mine = ScenarioRun(name="mine", path="mine.py")
    recompiling = record_of(mine, live=rising, counters={"compilations": list(range(100))}, versions={"torch": "2.4.0"})
    assert recompiling.diagnosis.example.command == "leakrepro compare torch-compile-models --as-reported"
    assert record_of(mine, live=rising).diagnosis.example is None
    assert closest_example("outside-malloc", ["torch"]) is None


def test_the_catalogue_page_has_every_scenario():
    rows = re.findall(r"^\| \[`(.+?)`\]\((.+?)\)", (ROOT / "docs" / "catalogue.md").read_text(), re.MULTILINE)
    assert [name for name, _ in rows] == list(builtin_paths())
    assert all((ROOT / "docs" / page).is_file() for _, page in rows)


@pytest.mark.parametrize("builtin", builtin_scenarios(), ids=lambda scenario: scenario.name)
def test_the_catalogue_page_says_yes_only_of_what_really_reproduces(builtin):
    lines = (ROOT / "docs" / "catalogue.md").read_text().splitlines()
    link, _, faithfulness, today, _ = next(line for line in lines if f"[`{builtin.name}`]" in line).split(" | ")
    fidelity = builtin.metadata.fidelity_of(link.split("`")[3] if link.endswith("`") else "default")
    assert faithfulness.lower().replace(" ", "-") == fidelity
    assert any(line.startswith(f"| {faithfulness} | ") for line in lines), "the page must define it"
    assert fidelity in ("real-library", "nearest-release") or not today.startswith("**Yes")


def test_the_probe_and_the_scenarios_are_python_37_syntax():
    paths = [*(ROOT / "leakrepro" / "probe").rglob("*.py"), *builtin_paths().values()]
    assert len(paths) > 10
    for path in paths:
        ast.parse(path.read_text(), str(path), feature_version=(3, 7))
