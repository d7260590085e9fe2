"""`sweep` on made-up runs, and its refusals."""

import pytest

from leakrepro.catalog.scenario import find_scenario
from leakrepro.experiments import cache
from leakrepro.experiments.grid import read_targets
from leakrepro.experiments.run import SavedRun
from leakrepro.experiments.sweep.run import Questions, run_sweep
from leakrepro.record.storage import save_document
from leakrepro.units import GIB, MIB
from leakrepro.workload.options import Options
from leakrepro.workload.scenario import ScenarioWorkload
from tests.support import record_of
from tests.support.workloads import TABLE, runs_made


@pytest.fixture
def table(cli):
    return cli.write("table.py", TABLE).name


@pytest.fixture
def pretend(cli, table, monkeypatch):
    """A runner for the GPU that this machine may lack. Gives it with the rows that it ran and its packages."""
    ran, packages = [], {"torch": "2.0"}

    def run_workload(workload, options, out, display):
        rows = workload.values["rows"]
        ran.append(rows)
        peaks = {"peak_bytes": GIB + rows * MIB, "gpu_peak_bytes": (500 + 10 * rows) * MIB}
        record = record_of(live=[MIB] * 20, packages=packages, **peaks)
        save_document(record, path := cli.folder / out)
        return SavedRun(record, path, path)

    monkeypatch.setattr(cache, "run_workload", run_workload)
    base = ScenarioWorkload(find_scenario(table, cli.folder))
    return lambda: (base, Options(device="gpu"), cache.RunCache("sweeps")), ran, packages


@pytest.mark.parametrize(("memory", "expected"), [("gpu", 1500 * MIB), ("host", GIB + 100 * MIB)])
def test_either_memory_can_be_fitted(pretend, memory, expected):
    sweep = run_sweep(*pretend[0](), {"rows": [10, 20, 40]}, Questions([{"rows": 100}]), memory)

    assert sweep.predictions[0].peak_bytes == pytest.approx(expected)


def test_verifying_a_swept_size_runs_it_again(pretend):
    runner, ran, _ = pretend
    sweep = run_sweep(*runner(), {"rows": [10, 20, 40]}, Questions([{"rows": 20}], verify=True), "gpu")

    assert (ran, sweep.warnings) == ([10, 20, 40, 20], [])


def test_points_from_before_an_upgrade_are_run_again(pretend):
    runner, ran, packages = pretend
    run_sweep(*runner(), {"rows": [10, 20]}, Questions())
    packages["torch"] = "2.1"
    run_sweep(*runner(), {"rows": [10, 20, 40]}, Questions())

    assert ran == [10, 20, 40, 10, 20]


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["rows=5,7"], [(5, 3), (7, 3)]),
        (["rows=5", "copies=9"], [(5, 9)]),
        (["rows=5 copies=9", "rows=7,copies=2"], [(5, 9), (7, 2)]),
    ],
)
def test_sizes_to_predict_read_as_people_type_them(cli, table, texts, expected):
    targets = read_targets(ScenarioWorkload(find_scenario(table, cli.folder)), texts, {"rows": 1, "copies": 3})

    assert [(target["rows"], target["copies"]) for target in targets] == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Knobs: rows, copies."),
        (["row=1,2,3"], "Did you mean rows?"),
        (["name=a,b,c"], "not a number"),
        (["tied=0,1"], "not a number"),
        (["rows="], "has no values"),
        (["rows=1,two"], "whole number"),
        (["rows=500,1,000"], "without one"),
        (["rows=1,2,3", "--rows", "4"], "cannot fix it too"),
        (["rows=1,2,3,4,5,6,7,8,9", "copies=1,2,3,4,5,6,7,8"], "at most 64 points"),
        (["rows=1,2,2", "--predict", "rows=9"], "Too few points"),
        (["rows=1,2,3", "--predict", "copies=9"], "not swept"),
        (["rows=1,2,3", "--budget", "4"], "no unit"),
        (["rows=1,2,3", "--verify"], "no size to run"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(cli, table, arguments, message):
    assert message in cli("sweep", "--in-place", table, *arguments, status=2).stderr
    assert not runs_made(cli)
