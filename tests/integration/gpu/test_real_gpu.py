"""For a machine with an NVIDIA GPU and the frameworks' CUDA builds: `pytest -m gpu`."""

import os
import subprocess
import sys

import pytest

from leakrepro.errors import CannotMeasureError
from leakrepro.runner.gpu import GpuMonitor
from leakrepro.units import MIB

pytestmark = pytest.mark.gpu

# What to import, how to ask for a GPU, and how to put `size` bytes on it.
FRAMEWORKS = {
    "torch": ("import torch", "torch.cuda.is_available()", "torch.ones(size // 4, device='cuda')"),
    "jax": ("import jax", "jax.devices('gpu')", "jax.numpy.ones(size // 4).block_until_ready()"),
    "tensorflow": (
        "import tensorflow as tf",
        "tf.config.list_physical_devices('GPU')",
        "tf.random.normal([size // 4])",
    ),
}
SCENARIO = """
{imports}
def run(probe, *, size: int = 4 << 20, keep: bool = True):
    kept = []
    for _ in probe.steps():
        kept = kept[: len(kept) * keep] + [{allocate}]
"""


@pytest.fixture(params=FRAMEWORKS)
def scenario(request, cli):
    try:
        GpuMonitor(os.environ)
    except CannotMeasureError:
        pytest.skip("this machine has no NVIDIA GPU")
    imports, has_gpu, allocate = FRAMEWORKS[request.param]
    if subprocess.run([sys.executable, "-c", f"{imports}; assert {has_gpu}"], capture_output=True).returncode:
        pytest.skip(f"the CUDA build of {request.param} is not installed")
    return cli.write("on_gpu.py", SCENARIO.format(imports=imports, allocate=allocate))


def test_a_leak_is_seen_by_the_allocator(cli, scenario):
    record = cli.json("run", scenario, "--device", "gpu")
    assert (record["gpu_verdict"]["label"], record["gpu_verdict"]["layer"]) == ("leak", "gpu_allocated")
    assert record["gpu_verdict"]["bytes_per_step"] == pytest.approx(4 * MIB, rel=0.1)


def test_a_healthy_loop_is_stable_and_nothing_is_preallocated(cli, scenario):
    record = cli.json("run", scenario, "--device", "gpu", "--no-keep")
    assert record["gpu_verdict"]["label"] == "stable"
    assert 4 * MIB <= record["gpu_peak_bytes"] < record["machine"]["gpus"][0]["total_bytes"] / 2


def test_too_large_an_array_is_oversized(cli, scenario):
    record = cli.json("run", scenario, "--device", "gpu", "--size", 2**39)
    assert (record["outcome"], record["exhausted"], record["verdict"]["label"]) == ("out-of-memory", "gpu", "oversized")


def test_the_self_test_passes(cli, scenario, request):
    result = cli.json("selftest", "--framework", request.node.callspec.params["scenario"])
    assert "passed" in [check["result"] for check in result["checks"]]
