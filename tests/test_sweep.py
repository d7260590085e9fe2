"""The `sweep` command, on scenarios that need no library."""

import json
import signal

import pytest

from leakrepro.analysis import allocator
from leakrepro.catalog.scenario import find_scenario
from leakrepro.experiments import cache
from leakrepro.experiments.grid import read_targets
from leakrepro.experiments.run import SavedRun
from leakrepro.experiments.sweep import Questions, run_sweep
from leakrepro.record.storage import save_document
from leakrepro.units import GIB, MIB
from leakrepro.workload.options import Options
from leakrepro.workload.scenario import ScenarioWorkload
from tests.support import record_of, unwrapped, wait_until

TABLE = """
    # /// script
    # [tool.leakrepro]
    # steps = 12
    # ///
    import pathlib
    import time

    def run(probe, *, rows: int = 1, copies: int = 3, name: str = "", tied: bool = False, leak: bool = False):
        with open("runs.txt", "a") as runs:
            print(rows, file=runs)
        if pathlib.Path(f"hang-{rows}").exists():
            time.sleep(600)
        if pathlib.Path(f"crash-{rows}").exists():
            raise ValueError("broken on purpose")
        probe.reference("table", rows << 20)
        kept = [b"x" * (rows << 20) for _ in range(copies)]
        for _ in probe.steps():
            if leak:
                kept.append(b"x" * (1 << 20))
"""


@pytest.fixture
def table(cli):
    return cli.write("table.py", TABLE).name


def runs_made(cli):
    path = cli.folder / "runs.txt"
    return [int(line) for line in path.read_text().split()] if path.exists() else []


def test_predicts_fits_a_budget_and_verifies_it(cli, table):
    questions = ["--predict", "rows=100", "--budget", "250MiB", "--verify"]
    result = cli("sweep", "--in-place", table, "rows=10,20,40", *questions, "--out", "s.json", "--plot", "s.svg")
    document = json.loads((cli.folder / "s.json").read_text())

    assert "about 3.0 times the table" in unwrapped(result.stdout)
    assert cli("show", "s.json").stdout == result.stdout
    assert "predicted" in (cli.folder / "s.svg").read_text()
    real = cli.json("run", table, "--rows", 100)["peak_bytes"]
    (prediction,), (verification,) = document["predictions"], document["verifications"]
    assert prediction["peak_bytes"] == pytest.approx(real, rel=0.02)
    assert prediction["low_bytes"] <= real <= prediction["high_bytes"]
    assert verification["point"]["knobs"] == document["budget"]["largest"]
    assert 225 * MIB < verification["point"]["peak_bytes"] <= 250 * MIB
    assert abs(verification["error"]) < 0.02
    assert verification["retest"] is None


BEYOND_THE_POINTS = """
    # /// script
    # [tool.leakrepro]
    # steps = 12
    # ///
    def run(probe, *, rows: int = 1, holes: bool = False):
        bytes(8 << 20)  # freeing it makes malloc serve the smaller blocks below from its heap
        blocks, pins = [], []
        for _ in range(rows if rows > 50 else 0):
            blocks.append(b"x" * (1 << 20))
            pins.append(b"x" * 40_000)
        if holes:
            blocks.clear()
        for _ in probe.steps():
            len(b"x" * (rows << 20))
"""


@pytest.mark.parametrize(
    ("options", "retest_peak", "words"),
    [
        (["--holes"], "peak_bytes", "mostly heap fragmentation"),
        (["--holes", "--memory-limit", "160MiB"], "peak_bytes", "mostly heap fragmentation"),
        ([], "real", "heap does not explain the miss"),
    ],
)
def test_a_large_miss_is_tested_for_fragmentation(cli, options, retest_peak, words):
    scenario = cli.write("beyond.py", BEYOND_THE_POINTS).name
    document = cli.json("sweep", scenario, "rows=10,20,40", "--predict", "rows=100", "--verify", *options)

    (verification,) = document["verifications"]
    peaks = verification["prediction"] | {"real": verification["point"]["peak_bytes"]}
    assert peaks["real"] > 1.3 * peaks["peak_bytes"]
    assert verification["retest"]["peak_bytes"] == pytest.approx(peaks[retest_peak], rel=0.1)
    assert words in document["conclusion"]
    assert not list(cli.folder.glob("**/sweeps/*.json"))


def test_a_miss_is_not_tested_with_a_setting_that_it_already_had(cli):
    scenario = cli.write("beyond.py", BEYOND_THE_POINTS).name
    questions = ["--predict", "rows=100", "--verify"]
    document = cli.json("sweep", scenario, "rows=10,20,40", *questions, env=allocator.SETTING)

    assert [(each["error"] < -0.3, each["retest"]) for each in document["verifications"]] == [(True, None)]


@pytest.mark.parametrize(
    ("free_share", "target", "environment", "warned"),
    [(0.4, 100, {}, True), (0.05, 100, {}, False), (0.4, 30, {}, False), (0.4, 100, allocator.SETTING, False)],
)
def test_reaching_beyond_a_heap_full_of_holes_is_flagged(
    cli, table, monkeypatch, free_share, target, environment, warned
):
    def run_workload(workload, options, out, display):
        size = 10 * MIB * workload.values["rows"]
        record = record_of(heap_free=[free_share * size] * 20, peak_bytes=GIB + size, environment=environment)
        return SavedRun(record, cli.folder, cli.folder)

    monkeypatch.setattr(cache, "run_workload", run_workload)
    workload = ScenarioWorkload(find_scenario(table, cli.folder))
    sweep = run_sweep(
        workload, Options(), cache.RunCache("sweeps"), {"rows": [10, 20, 40]}, Questions([{"rows": target}])
    )

    assert any("follows no law" in warning for warning in sweep.warnings) == warned


def test_two_knobs_find_their_product(cli, table):
    document = cli.json("sweep", "--in-place", table, "rows=4,8,16", "copies=1,2,4", "--predict", "rows=50,copies=5")

    (term,) = document["law"]["terms"]
    assert term == {"bytes": pytest.approx(MIB, rel=0.02), "powers": {"rows": 1, "copies": 1}}
    assert document["predictions"][0]["knobs"] == {"rows": 50, "copies": 5}


def test_a_point_that_runs_out_is_shown_as_a_bound_and_a_leak_is_flagged(cli, table):
    arguments = ["rows=10,20,40,300", "--memory-limit", "200MiB", "--leak", "--steps", 30, "--predict", "rows=100"]
    narrow = {"COLUMNS": "60", "PYTHONIOENCODING": "ascii"}
    said = unwrapped(cli("sweep", "--in-place", table, *arguments, "--verify", env=narrow).stdout)

    assert "300 at least" in said
    assert "linear, from 3 points" in said
    assert "hold for 30 steps and no longer" in said
    assert "rows=100 was not verified" in said


def test_an_interrupted_sweep_resumes_and_a_finished_one_starts_afresh(cli, table):
    command = ["sweep", "--in-place", table, "rows=5,10,20", "--predict", "rows=40"]
    (cli.folder / "hang-20").touch()
    with cli.start(*command, "--json") as process:
        wait_until(lambda: 20 in runs_made(cli))
        process.send_signal(signal.SIGINT)
        partial = json.loads(process.communicate(timeout=60)[0])
    assert (process.returncode, partial["predictions"][0]["peak_bytes"]) == (130, None)

    (cli.folder / "hang-20").unlink()
    assert cli.json(*command)["predictions"][0]["peak_bytes"] > 120 * MIB
    assert runs_made(cli) == [5, 10, 20, 20]
    cli(*command)
    assert runs_made(cli)[4:] == [5, 10, 20]


def test_a_crash_keeps_the_rest_until_the_scenario_is_edited(cli, table):
    (cli.folder / "crash-10").touch()
    result = cli("sweep", "--in-place", table, "rows=5,10", status=3)
    assert "broken on purpose" in result.stderr
    assert "Nothing is predicted" in result.stdout

    cli("sweep", "--in-place", table, "rows=5,10", status=3)
    cli.write(table, TABLE + "    # edited\n")
    cli("sweep", "--in-place", table, "rows=5,10", status=3)
    assert runs_made(cli) == [5, 10, 10, 5, 10]


@pytest.fixture
def pretend(cli, table, monkeypatch):
    """A runner for the GPU that this machine may lack. Gives it with the rows that it ran and its packages."""
    ran, packages = [], {"torch": "2.0"}

    def run_workload(workload, options, out, display):
        rows = workload.values["rows"]
        ran.append(rows)
        record = record_of(live=[MIB] * 20, peak_bytes=GIB, gpu_peak_bytes=(500 + 10 * rows) * MIB, packages=packages)
        save_document(record, path := cli.folder / out)
        return SavedRun(record, path, path)

    monkeypatch.setattr(cache, "run_workload", run_workload)
    base = ScenarioWorkload(find_scenario(table, cli.folder))
    return lambda: (base, Options(device="gpu"), cache.RunCache("sweeps")), ran, packages


@pytest.mark.parametrize(("memory", "expected"), [("gpu", 1500 * MIB), ("host", GIB)])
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
