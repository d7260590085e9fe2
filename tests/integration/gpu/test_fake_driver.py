"""The GPU path against a fake driver. test_real_gpu.py has the tests for real hardware."""

import json
import os
import subprocess
import sys

import pytest

from leakrepro.runner import linux
from leakrepro.units import GIB, MIB
from tests.support import KEEPER, PROGRAMS, ROOT, unwrapped

FAKE = PROGRAMS / "fake_nvml"
NO_OTHER_GPU = pytest.mark.skipif(linux.has_other_gpu(), reason="this machine has a GPU that needs no NVML")

# Tells the fake driver that this process holds 8 MiB more at each step.
GROWS_ON_THE_GPU = """
    import json, os, time
    def run(probe, *, pid: int = 0):
        print(os.environ["CUDA_VISIBLE_DEVICES"], os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"])
        print(os.environ["TF_FORCE_GPU_ALLOW_GROWTH"])
        for step in probe.steps():
            with open("table.tmp", "w") as file:
                json.dump([[pid or os.getpid(), (500 + 8 * step) << 20], [1, 1 << 30]], file)
            os.replace("table.tmp", os.environ["FAKE_NVML_PROCESSES"])
            time.sleep(0.06)
"""

# Real PyTorch, with the calls that need a driver replaced.
TORCH_ON_A_FAKE_GPU = """
    import torch
    held = [0]
    torch.cuda.is_available = torch.cuda.is_initialized = lambda: True
    torch.cuda.device_count = lambda: 1
    torch.cuda.memory_stats = lambda device: {
        "allocated_bytes.all.current": held[0],
        "allocated_bytes.all.peak": held[0] + (5 << 20),
        "reserved_bytes.all.current": 2 * held[0],
    }
    def run(probe):
        for step in probe.steps():
            held[0] += 3 << 20
            if step == 50:
                raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 3.00 MiB")
"""

# Two GPUs: the first gains what the second loses. The script resets its peak after a spike in step 5.
TORCH_ON_TWO_FAKE_GPUS = """
    import torch
    held, spike = [0, 400 << 20], [0]
    torch.cuda.is_available = torch.cuda.is_initialized = lambda: True
    torch.cuda.device_count = lambda: 2
    torch.cuda.memory_stats = lambda device: {
        "allocated_bytes.all.current": held[device],
        "allocated_bytes.all.peak": held[device] + spike[0] * (device == 0),
        "reserved_bytes.all.current": 2 << 30,
    }
    def run(probe):
        for step in probe.steps():
            held[:] = held[0] + (3 << 20), held[1] - (3 << 20)
            spike[0] = (step == 5) << 30
"""


@pytest.fixture
def driver(tmp_path):
    return {"PYTHONPATH": str(FAKE), "FAKE_NVML_PROCESSES": str(tmp_path / "table"), "CUDA_VISIBLE_DEVICES": "0"}


@pytest.mark.framework
def test_each_gpu_is_judged_alone_and_a_reset_peak_is_kept(cli, driver):
    cli.write("two.py", TORCH_ON_TWO_FAKE_GPUS)
    record = cli.json("run", "two.py", "--device", "gpu", "--steps", 60, env=driver | {"CUDA_VISIBLE_DEVICES": "0,1"})
    verdict = record["verdict"]
    assert (verdict["label"], verdict["gpu"], verdict["bytes_per_step"]) == ("leak", 0, 3 * MIB)
    assert record["gpu_peak_bytes"] > GIB


@pytest.mark.framework
@pytest.mark.parametrize(
    ("program", "size"),
    [
        (
            "import jax, jax.numpy as jnp\n"
            "from jax.sharding import NamedSharding, PartitionSpec\n"
            "from leakrepro.probe.frameworks.jax import Jax as Framework\n"
            "array = jax.device_put(jnp.ones(1000), NamedSharding(jax.make_mesh((4,), ('x',)), PartitionSpec()))",
            4 * 4000,
        ),
        (
            "import torch\n"
            "from torch.distributed.tensor import DTensor, Shard, init_device_mesh\n"
            "from torch.testing._internal.distributed.fake_pg import FakeStore\n"
            "from leakrepro.probe.frameworks.torch import Torch as Framework\n"
            "torch.distributed.init_process_group('fake', store=FakeStore(), rank=0, world_size=4)\n"
            "array = DTensor.from_local(torch.ones(1000), init_device_mesh('cpu', (4,)), [Shard(0)])",
            4000,
        ),
    ],
    ids=["replicated in JAX", "DTensor"],
)
def test_an_array_over_four_devices_counts_what_this_process_holds(program, size):
    command = [sys.executable, "-c", f"{program}\nprint(Framework.array_types[0].buffer_of(array).size)"]
    variables = os.environ | {"XLA_FLAGS": "--xla_force_host_platform_device_count=4"}
    assert int(subprocess.check_output(command, env=variables, cwd=ROOT)) == size


@pytest.mark.framework
def test_the_self_test_passes_on_the_cpu_and_writes_its_report(cli):
    result = cli.json("selftest", "--device", "cpu", "--framework", "torch")
    assert [check["result"] for check in result["checks"]] == ["passed"] * 4
    assert "too large in a worker" in (cli.folder / "leakrepro-selftest.md").read_text()


@NO_OTHER_GPU
def test_the_self_test_refuses_at_once_without_a_gpu(cli):
    assert "No NVIDIA GPU" in cli("selftest", env={"PYTHONPATH": str(FAKE)}, status=3).stderr


@NO_OTHER_GPU
def test_without_a_driver_nothing_runs(cli):
    cli.write("marks.py", "def run(probe):\n    open('ran', 'w')\n")
    error = cli("run", "marks.py", "--device", "gpu", env={"PYTHONPATH": str(FAKE)}, status=3).stderr
    assert "No NVIDIA GPU can be used (Driver Not Loaded)" in error
    assert not (cli.folder / "ran").exists()


def test_the_gpu_gets_its_own_curve_and_verdict(cli, driver):
    cli.write("grows.py", GROWS_ON_THE_GPU)
    record = cli.json("run", "grows.py", "--device", "gpu", "--steps", 70, "--out", "r.json", env=driver)
    assert record["log_tail"].split() == ["GPU-aaaa-1111", "false", "true"]
    assert (record["host_verdict"]["label"], record["gpu_verdict"]["label"]) == ("stable", "leak")
    assert record["verdict"] == record["gpu_verdict"]
    assert record["verdict"]["bytes_per_step"] == pytest.approx(8 * MIB, rel=0.15)
    assert record["verdict"]["steps_to_limit"] == pytest.approx(13 * GIB / (8 * MIB), rel=0.2)
    assert record["gpu_peak_bytes"] is None
    assert record["gpu_driver_peak_bytes"] > 500 * MIB
    assert "GPU-aaaa" not in json.dumps(record["environment"])
    text = unwrapped(cli.in_process("show", "r.json").stdout)
    for words in ("GPU memory of the run (NVML)", "GPU LEAK:", "Host STABLE:", "fills the GPU"):
        assert words in text


def test_a_device_wide_figure_is_labelled_and_never_judged(cli, driver):
    cli.write("grows.py", GROWS_ON_THE_GPU)
    result = cli("run", "grows.py", "--device", "gpu", "--steps", 30, "--pid", 2, env=driver)
    assert "other programs included" in result.stdout
    assert "GPU INCONCLUSIVE" in result.stdout


@pytest.mark.framework
@pytest.mark.parametrize(
    ("pid", "label"), [(0, "leak"), (2**30, "inconclusive")], ids=["on the host", "in a container"]
)
def test_a_leak_outside_the_allocator_never_passes_on_two_gpus(cli, driver, pid, label):
    held = "\n    from fake_allocator import Allocator\n    weights = Allocator(devices=2).allocate(388 << 20)"
    cli.write("grows.py", held + GROWS_ON_THE_GPU)
    variables = driver | {"CUDA_VISIBLE_DEVICES": "0,1"}
    record = cli.json("run", "grows.py", "--device", "gpu", "--steps", 70, "--pid", pid, env=variables)
    assert (record["verdict"]["label"], record["gpu_peak_bytes"]) == (label, 388 * MIB)
    assert any("container" in warning for warning in record["warnings"]) == bool(pid)


def test_a_first_allocation_that_fails_in_a_container_is_the_gpus(cli, driver):
    cli.write("job.py", "raise RuntimeError('CUDA out of memory. Tried to allocate 20.00 GiB')")
    record = cli.json("watch", "--", sys.executable, "job.py", env=driver, status=1)
    assert (record["exhausted"], record["settings"]["device"], record["verdict"]["label"]) == (
        "gpu",
        "gpu",
        "oversized",
    )


def test_a_cpu_run_never_asks_the_driver(cli, driver):
    cli.write("keeper.py", KEEPER)
    record = cli.json("run", "keeper.py", env=driver)
    assert (record["gpu_verdict"], record["machine"]["gpus"]) == (None, [])


@pytest.mark.framework
def test_the_allocators_bytes_and_its_out_of_memory_error(cli, driver):
    cli.write("fills.py", TORCH_ON_A_FAKE_GPU)
    record = cli.json("run", "fills.py", "--device", "gpu", env=driver)
    assert (record["outcome"], record["exhausted"]) == ("out-of-memory", "gpu")
    assert (record["verdict"]["label"], record["verdict"]["layer"]) == ("leak", "gpu_allocated")
    assert (record["verdict"]["bytes_per_step"], record["gpu_peak_bytes"]) == (3 * MIB, 155 * MIB)


@pytest.mark.framework
@pytest.mark.parametrize("framework", ["torch", "jax", "tensorflow"])
def test_a_framework_that_cannot_see_the_gpu_never_falls_back(cli, driver, framework):
    cli.write("falls.py", f"import {framework}\ndef run(probe):\n    open('ran', 'w')\n")
    assert "cannot use it" in cli("run", "falls.py", "--device", "gpu", env=driver, status=3).stderr
    assert not (cli.folder / "ran").exists()
