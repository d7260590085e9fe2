"""The `sweep` command, on scenarios that need no library."""

import json
import signal
import sys

import pytest

from leakrepro.analysis import allocator
from leakrepro.units import MIB
from tests.support import unwrapped, wait_until
from tests.support.workloads import TABLE, runs_made


@pytest.fixture
def table(cli):
    return cli.write("table.py", TABLE).name


def test_predicts_fits_a_budget_and_verifies_it(cli, table):
    questions = ["--predict", "rows=100", "--budget", "250MiB", "--verify"]
    result = cli("sweep", "--in-place", table, "rows=10,20,40", *questions, "--out", "s.json", "--plot", "s.svg")
    document = json.loads((cli.folder / "s.json").read_text())

    assert "about 3.0 times the table" in unwrapped(result.stdout)
    assert cli.in_process("show", "s.json").stdout == result.stdout
    assert "predicted" in (cli.folder / "s.svg").read_text()
    real = cli.json("run", table, "--rows", 100)["peak_bytes"]
    (prediction,), (verification,) = document["predictions"], document["verifications"]
    assert prediction["peak_bytes"] == pytest.approx(real, rel=0.02)
    assert prediction["low_bytes"] <= real <= prediction["high_bytes"]
    assert verification["point"]["knobs"] == document["budget"]["largest"]
    assert 225 * MIB < verification["point"]["held_bytes"] <= 250 * MIB
    assert abs(verification["error"]) < 0.02
    assert verification["retest"] is None


HIDDEN = """
    import sys
    import leakrepro

    for step in range(6):
        activations = b"x" * (int(sys.argv[1]) << 20)
        del activations
        update = b"x" * (48 << 20)
        del update
        leakrepro.step()
"""


def test_a_part_of_the_step_that_the_peak_hides_is_seen_and_its_answer_runs(cli):
    command = ["--", sys.executable, cli.write("train.py", HIDDEN).name]
    questions = ["--predict", "batch=100", "--budget", "160MiB", "--memory-limit", "1GiB"]
    sweep = cli.json("sweep", "batch=4,8,16", *questions, "--in-place", *command, "{batch}")

    assert sweep["hidden_part"] == {"line": "train.py:5", "up_to": {"batch": 16}}
    real = cli.json("watch", "--memory-limit", "1GiB", *command, 100)["peak_bytes"]
    assert sweep["predictions"][0]["peak_bytes"] == pytest.approx(real, rel=0.1)
    named = sweep["budget"]["largest"]["batch"]
    assert f"batch={named} fits in 160 MiB" in sweep["conclusion"]
    assert named > 120
    assert cli.json("watch", "--memory-limit", "160MiB", *command, named)["outcome"] == "completed"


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

    assert [(verification["error"] < -0.3, verification["retest"]) for verification in document["verifications"]] == [
        (True, None)
    ]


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
