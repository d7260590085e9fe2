"""When `sweep --budget` says that a size fits, on made-up runs."""

import numpy as np
import pytest

from leakrepro.experiments import cache
from leakrepro.experiments.run import SavedRun
from leakrepro.experiments.sweep.run import Questions, run_sweep
from leakrepro.record.allocations import Recording
from leakrepro.record.model import Curve, Gpu, Settings
from leakrepro.record.storage import save_document
from leakrepro.runner import machine
from leakrepro.units import GIB, MIB
from leakrepro.workload.command import Command
from leakrepro.workload.options import Options
from tests.support import DATA, record_of, unwrapped
from tests.support.steps import Step, temporary

HIDDEN = Step([temporary(lambda x: 128), temporary(lambda x: 4 * x)], base=100, files=200)
BUDGET = 500  # MiB, which x=100 fills


class Program:
    """Stands in for the runner. `mib` takes the size and the steps that were taken, and gives the memory."""

    def __init__(self, mib=None, length=10**6, leak=0, device="cpu", change=None):
        self.mib = mib or (lambda x, steps: HIDDEN.held(x=x))
        self.length, self.leak, self.device, self.change = length, leak, device, change or (lambda x: {})
        self.runs = []

    def run(self, workload, options, out, display):
        x, steps = int(workload.values["x"]), min(options.steps, self.length)
        limit = options.memory_limit or 8 * GIB
        self.runs.append((x, options.steps, options.memory_limit))
        peak = round(self.mib(x, steps) * MIB)
        held = min(peak, limit + MIB) if self.device == "cpu" else 100 * MIB
        resident = held + HIDDEN.files * MIB
        moments = HIDDEN.moments({"x": x}, np.random.default_rng(x)) if options.moments else []
        fields = {
            "outcome": "out-of-memory" if held > limit else "completed",
            "live": [50 * MIB + self.leak * step for step in range(steps)],
            "anon": [90 * MIB + self.leak * step for step in range(steps)],
            "peak_bytes": resident,
            "gpu_peak_bytes": peak if self.device == "gpu" else None,
            "timeline": Curve(
                step=[0], seconds=[1], step_seconds=[None], layers={"tree": [held], "tree_resident": [resident]}
            ),
            "recording": Recording(seconds=[0], peak_seconds=0, moments=moments),
            "settings": Settings(steps=options.steps, device=self.device, seed=0, threads=1, memory_limit_bytes=limit),
        }
        record = record_of(**fields | self.change(x))
        record.machine.gpus = [Gpu(name="test", total_bytes=GIB, driver="")] if self.device == "gpu" else []
        save_document(record, path := workload.cwd / out)
        return SavedRun(record, path, path)


@pytest.fixture
def sweep_of(cli, monkeypatch):
    def run(program, values=(4, 8, 16), budget=BUDGET, verify=None, free=8 * GIB, resume=False, targets=(), **options):
        monkeypatch.setattr(cache, "run_workload", program.run)
        monkeypatch.setattr(machine, "default_memory_limit", lambda: free)
        options = Options(**options)
        knobs = {"x": list(map(str, values))}
        workload = Command(["train", "{x}"], cli.folder, knobs=knobs, memory_limit=options.memory_limit)
        questions = Questions(targets, budget * MIB, verify)
        return run_sweep(workload, options, cache.RunCache("sweeps", resume=resume), {"x": list(values)}, questions)

    return run


def outputs(cli, sweep):
    save_document(sweep, path := cli.folder / "sweep.json")
    cli("report", path, "--out", "report")
    markdown = (cli.folder / "report/report.md").read_text()
    return [unwrapped(cli("show", path).stdout), cli.json("show", path)["conclusion"], markdown]


def test_a_size_fits_once_it_has_run_under_the_budget_as_the_limit_counts_it(cli, sweep_of):
    sweep = sweep_of(program := Program())
    named = sweep.budget.largest["x"]

    assert (sweep.budget.status, sweep.budget.limited_by) == ("fits", "budget")
    assert 90 <= named <= 100
    assert [(x, limit) for x, _, limit in program.runs[3:]] == [
        (x, BUDGET * MIB) for x in (named, sweep.budget.too_large["x"], named)
    ]
    assert sweep.verifications[0].point.peak_bytes > BUDGET * MIB, "mapped files do not count"
    for text in outputs(cli, sweep):
        assert f"x={named} fits in 500 MiB" in text
        assert "Later work, such as evaluation, was not reached" in text


@pytest.mark.parametrize(
    ("options", "warning"),
    [
        ({"verify": False}, None),
        ({"free": 400 * MIB}, "400 MiB that this machine can spare"),
        ({"memory_limit": 400 * MIB}, "above the memory limit of 400 MiB"),
        ({"memory_limit": GIB, "free": 400 * MIB}, "400 MiB that this machine can spare"),
    ],
)
def test_a_size_that_did_not_run_is_only_predicted(cli, sweep_of, options, warning):
    sweep = sweep_of(program := Program(), **options)

    assert len(program.runs) == 3
    assert sweep.budget.status == "predicted"
    assert 95 <= sweep.budget.largest["x"] <= 100
    assert [warning in text for text in sweep.warnings] == ([True] if warning else [])
    for text in outputs(cli, sweep):
        assert "is predicted to need under 500 MiB" in text
        assert " fits" not in text


def test_an_evaluation_that_the_points_did_not_reach_decides(sweep_of):
    sweep = sweep_of(
        Program(lambda x, steps: max(HIDDEN.held(x=x), (100 + 10 * x) * (steps > 50)), length=100), targets=[{"x": 64}]
    )

    assert 36 <= sweep.budget.largest["x"] <= 40
    assert "runs to its end" in sweep.conclusion
    assert "Later work" not in sweep.conclusion
    assert (sweep.law, sweep.predictions[0].peak_bytes) == (None, None)
    assert "well above what the smaller points predict" in sweep.conclusion


def test_one_step_is_too_few_to_verify(sweep_of):
    sweep = sweep_of(Program(lambda x, steps: HIDDEN.held(x=x) + 200 * (steps > 1)), steps=1)

    assert 45 <= sweep.budget.largest["x"] <= 50


def test_a_leak_never_fits_unless_the_program_ends(sweep_of):
    endless = sweep_of(Program(leak=MIB // 4))
    assert endless.budget.status == "grows"
    assert " fits" not in endless.conclusion
    assert "still growing" in endless.conclusion

    assert sweep_of(Program(leak=MIB // 4, length=60)).budget.status == "fits"


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"outcome": "crashed", "ending": "The workload raised ValueError"}, "ValueError"),
        ({"steps": 0}, "without taking a step"),
        ({"uncaught": ["KeyError: 3"]}, "died of KeyError"),
        ({"outcome": "out-of-memory", "exhausted": "gpu", "ending": "The GPU is full."}, "GPU is full"),
    ],
)
def test_a_run_that_went_wrong_otherwise_does_not_count(sweep_of, change, words):
    sweep = sweep_of(Program(change=lambda x: change if x > 40 else {}))

    assert sweep.budget.largest["x"] <= 40
    assert sweep.budget.limited_by == "failure"
    assert words in sweep.warnings[0]


@pytest.mark.parametrize(
    ("values", "verify", "ran"), [((1, 2, 4), None, [1]), ((1, 2, 4), False, [1]), ((4, 8, 16), None, [4, 1])]
)
def test_it_says_at_once_that_nothing_fits(sweep_of, values, verify, ran):
    sweep = sweep_of(program := Program(), values, budget=200, verify=verify)

    assert [x for x, *_ in program.runs] == ran
    assert (sweep.budget.status, sweep.budget.largest, sweep.outcome) == (None, None, "completed")
    assert sweep.conclusion.startswith("No size can be said to fit in 200 MiB. Even x=1 needs")
    assert "leakrepro watch --explain" in sweep.conclusion


def test_a_size_below_the_points_is_found(sweep_of):
    assert 90 <= sweep_of(Program(), (200, 300, 400)).budget.largest["x"] <= 100


def test_a_gpu_has_only_its_peak_and_the_same_rules(sweep_of):
    sweep = sweep_of(Program(device="gpu"))
    assert (sweep.memory, sweep.budget.status) == ("gpu", "fits")
    assert 90 <= sweep.budget.largest["x"] <= 100

    unverified = sweep_of(Program(device="gpu"), verify=False).budget
    assert (unverified.status, unverified.largest, unverified.limited_by) == ("predicted", {"x": 16}, "evidence")

    too_large = sweep_of(Program(device="gpu"), (50, 100, 200), budget=2048)
    assert (too_large.budget.status, too_large.budget.trials) == ("predicted", [])
    assert "above this GPU's 1 GiB" in too_large.warnings[0]


def test_an_interrupted_search_claims_nothing_and_resumes(sweep_of):
    sweep = sweep_of(Program(change=lambda x: {"outcome": "interrupted"} if x > 100 else {}))
    assert (sweep.outcome, sweep.budget.status) == ("interrupted", "predicted")

    assert sweep_of(program := Program(), resume=True).budget.status == "fits"
    assert len(program.runs) == 2


def test_an_earlier_releases_sweep_says_predicted(cli):
    path = DATA / "format-1-sweep.json"
    said = unwrapped(cli("show", path).stdout)

    assert "The largest that is predicted to fit in 1 GiB is batch=9811; batch=8618 is predicted to fit even" in said
    assert cli.json("show", path)["budget"]["status"] == "predicted"
