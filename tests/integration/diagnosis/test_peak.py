"""What a peak is made of, on real programs and against independent figures."""

import json
import subprocess
import sys

import pytest

from leakrepro.units import MIB
from tests.support import PROGRAMS, unwrapped

MODELS = PROGRAMS / "models"
TORCH = [sys.executable, MODELS / "torch_models.py"]

FIRST_STEP = """
    import time, numpy as np
    weights = np.ones(10_000_000, "f4")
    time.sleep(1)
    for step in range(20):
        x = np.ones((4000, 4000), "f4")
        layers = [np.tanh(x + i) for i in range(12)]
"""
ONE_LARGE_CALL = """\
import numpy as np
from scipy.spatial import cKDTree
points = np.random.rand(20_000, 2)
near = cKDTree(points).query_ball_point(points, 0.3)
"""
ONE_LARGE_STEP = """
    import time, numpy as np
    for step in range(80):
        n = 9000 if step == 60 else 300
        scores = np.ones((n, n))
        time.sleep(0.04)
"""
TABLE = """
    import sys, time, numpy as np
    table = np.ones((int(sys.argv[1]), 1 << 18), "f4")
    half = table[::2]
    for step in range(40):
        time.sleep(0.02)
"""


def explain(cli, *command, limit="3GiB", **keywords):
    return cli.json("watch", "--explain", "--memory-limit", limit, "--out", "r.json", "--", *command, **keywords)


def remedies(record):
    return [remedy["name"] for remedy in record["peak_breakdown"]["remedies"]]


def test_a_view_is_counted_once_and_the_parts_add_up(cli):
    found = explain(cli, sys.executable, cli.write("train.py", TABLE), 100)["peak_breakdown"]
    assert found["parts"]["arrays"] == pytest.approx(100 * MIB, rel=0.01)
    assert sum(found["parts"].values()) == found["bytes"]
    assert (found["device"], found["lines"][0]["line"], found["lines"][0]["variable"]) == ("cpu", 2, "table")
    assert "array data in `table`: float32[100, 262144]" in unwrapped(cli.in_process("show", "r.json").stdout)
    cli.in_process("report", "--out", "bug")
    assert "other arrays" in (cli.folder / "bug/report.html").read_text()


def test_without_explain_there_is_no_breakdown(cli):
    script = cli.write("train.py", TABLE)
    assert cli.json("watch", "--memory-limit", "1GiB", "--", sys.executable, script, 10)["peak_breakdown"] is None


def test_a_run_that_dies_in_its_first_step_is_oversized_at_its_line(cli):
    record = explain(cli, sys.executable, cli.write("train.py", FIRST_STEP), limit="400MiB", status=137)
    found = record["diagnosis"]
    assert (record["verdict"]["label"], found["cause"], found["line"]) == ("oversized", "too-large", 6)
    assert record["peak_breakdown"]["step"] == 1


@pytest.mark.parametrize("flags", [[], ["--explain"]])
def test_one_call_that_takes_its_memory_bit_by_bit_is_oversized(cli, flags):
    script = cli.write("job.py", ONE_LARGE_CALL)
    record = cli.json("watch", *flags, "--memory-limit", "300MiB", "--", sys.executable, script, status=137)
    assert (record["verdict"]["label"], record["diagnosis"]["line"]) == ("oversized", 4)


def test_one_step_that_is_far_larger_is_named_as_such(cli):
    record = explain(cli, sys.executable, cli.write("train.py", ONE_LARGE_STEP), limit="400MiB", status=137)
    assert (record["verdict"]["label"], record["diagnosis"]["line"]) == ("oversized", 4)
    assert record["peak_breakdown"]["asked_bytes"] == pytest.approx(9000 * 9000 * 8, rel=0.02)
    assert "was unlike the others" in " ".join(record["diagnosis"]["evidence"])


def test_loaded_data_can_be_mapped(cli):
    assert remedies(explain(cli, sys.executable, MODELS / "numpy_data.py"))[0] == "memory-map"


def test_compare_says_which_part_changed(cli):
    command = ["rows=100,20", "--explain", "--memory-limit", "1GiB", "--out", "c.json", "--"]
    cli("compare", *command, sys.executable, cli.write("train.py", TABLE), "{rows}")
    assert "other arrays" in unwrapped(cli.in_process("show", "c.json").stdout)


def test_a_sweep_can_fit_the_tensors_alone(cli):
    command = ["rows=10,20,40,60", "--tensors", "--memory-limit", "1GiB", "--"]
    sweep = cli.json("sweep", *command, sys.executable, cli.write("train.py", TABLE), "{rows}")
    assert [point["peak_bytes"] / MIB for point in sweep["points"]] == pytest.approx([10, 20, 40, 60], abs=1.5)
    assert all(point["rest_bytes"] > 10 * MIB for point in sweep["points"])


@pytest.mark.framework
@pytest.mark.parametrize("model", ["mlp", "conv", "transformer"])
def test_pytorch_agrees_with_memtracker(cli, model):
    reference = json.loads(subprocess.run([*TORCH, model, "--reference"], capture_output=True, check=True).stdout)
    record = explain(cli, *TORCH, model)
    found = record["peak_breakdown"]
    for part, size in reference.items():
        error = 0.1 if part == "activations" else 0.02
        assert found["parts"][part] == pytest.approx(size, rel=error, abs=MIB / 10), part
    assert found["phase"] in ("forward", "backward")
    assert (found["lines"][0]["part"], found["lines"][0]["code"]) == ("activations", "x = layer(x)")
    assert {"smaller-batch", "checkpointing"} <= set(remedies(record))
    assert not {"sparse-gradients", "no-grad", "donate-arguments", "memory-map"} & set(remedies(record))


@pytest.mark.framework
def test_a_dense_embedding_is_told_in_copies_of_its_table(cli):
    record = explain(cli, *TORCH, "embedding")
    copies = record["peak_breakdown"]["table_copies"]
    assert [copies[name] for name in ("parameters", "gradients", "optimizer:exp_avg", "optimizer:exp_avg_sq")] == [
        1
    ] * 4
    assert remedies(record)[0] == "smaller-optimizer"


@pytest.mark.framework
def test_an_evaluation_that_builds_a_graph_needs_no_grad(cli):
    record = explain(cli, *TORCH, "mlp", "--batch", 8, "--evaluate")
    assert (record["peak_breakdown"]["phase"], remedies(record)[0]) == ("evaluation", "no-grad")


@pytest.mark.framework
@pytest.mark.parametrize("options", [[], ["--compile"]], ids=["eager", "compiled"])
def test_the_losses_are_the_same_bit_for_bit(cli, options):
    command = [*TORCH, "transformer", "--batch", "4", "--steps", "6", *options]
    alone = subprocess.run(command, capture_output=True, check=True, text=True).stdout
    assert len(set(alone.split())) == 6
    assert cli("watch", "--explain", "--memory-limit", "3GiB", "--", *command).stdout.startswith(alone)


@pytest.mark.framework
@pytest.mark.parametrize(
    ("script", "argument", "columns"),
    [("jax_model.py", "", 1536), ("jax_model.py", "donate-arguments", 1536), ("keras_model.py", "", 1537)],
)
def test_parameters_and_adams_state_have_their_arithmetic_size(cli, script, argument, columns):
    # Each of XLA's threads would keep freed blocks in a heap of its own. In so short a run, that can look like a leak.
    env = {"MALLOC_MMAP_THRESHOLD_": str(MIB)}
    record = explain(cli, sys.executable, MODELS / script, argument, env=env)
    parts, size = record["peak_breakdown"]["parts"], 4 * 1536 * columns * 4
    assert (parts["parameters"], parts["optimizer"]) == pytest.approx((size, 2 * size), rel=0.02)
    assert ("donate-arguments" in remedies(record)) == ((script, argument) == ("jax_model.py", ""))
