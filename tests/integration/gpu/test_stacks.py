"""The stacks of GPU memory: PyTorch's over a fake allocator, and JAX's from its real profile."""

import os
import subprocess
import sys

import pytest

from leakrepro.units import GIB, MIB
from tests.support import PROGRAMS, ROOT, unwrapped

pytestmark = pytest.mark.framework
FAKE = {"PYTHONPATH": str(PROGRAMS / "fake_nvml")}

RUNS_OUT = """
    import os, leakrepro, torch
    from fake_allocator import Allocator
    os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
    gpu = Allocator()
    def step(number):
        activations = gpu.allocate((900 if number == 40 else 20) << 20)
        if number == 40:
            raise torch.OutOfMemoryError(
                "CUDA out of memory. Tried to allocate 1.00 GiB. Of the allocated memory 1.00 GiB is allocated by "
                "PyTorch, and 5.00 GiB is reserved by PyTorch but unallocated."
            )
    weights = gpu.allocate(100 << 20)
    for number in range(50):
        leakrepro.step()
        step(number)
"""

# JAX's backend for the CPU plays the GPU. Only its name and its allocator's statistics are made up.
JAX_LEAKS = """
    import types, jax, leakrepro
    from jax._src import xla_bridge
    weights, double = jax.numpy.ones(1 << 20), jax.jit(lambda x: 2 * x)
    xla_bridge._backends["cuda"] = xla_bridge._backends["cpu"]
    def memory_stats():
        return dict.fromkeys(["bytes_in_use", "peak_bytes_in_use"], sum(array.nbytes for array in jax.live_arrays()))
    jax.local_devices = lambda: [types.SimpleNamespace(platform="gpu", memory_stats=memory_stats)]
    kept = []
    for step in range(60):
        kept.append(double(weights[: 1 << 16]))
        leakrepro.step()
"""


def watch(cli, source, **options):
    return cli.json("watch", "--out", "r.json", "--", sys.executable, cli.write("job.py", source), env=FAKE, **options)


def on_gpu(record):
    return [stack for stack in record["allocations"] if stack["device"] == "gpu"]


def code_of(stack):
    return next(frame["code"] for frame in stack["frames"] if frame.get("owner") == "user")


def test_what_filled_the_gpu_is_read_after_its_error(cli):
    record = watch(cli, RUNS_OUT, status=1)
    assert (record["exhausted"], record["verdict"]["label"]) == ("gpu", "oversized")
    fullest = max(on_gpu(record), key=lambda stack: stack["peak_bytes"])
    assert (code_of(fullest).split()[0], fullest["peak_bytes"]) == ("activations", 900 * MIB)
    assert record["diagnosis"]["allocated_line"] == fullest["frames"][0]["line"]
    assert "expandable_segments" not in record["diagnosis"]["fix"]
    assert "What filled the GPU" in unwrapped(cli.in_process("show", "r.json").stdout)
    # No NVML is here, as with ROCm.
    assert [gpu["total_bytes"] for gpu in record["machine"]["gpus"]] == [8 * GIB]
    assert any("Only the framework's allocator" in warning for warning in record["warnings"])


def test_a_leak_in_jax_has_the_stack_from_its_device_profile(cli):
    record = watch(cli, JAX_LEAKS)
    assert (record["gpu_verdict"]["label"], record["gpu_verdict"]["bytes_per_step"]) == ("leak", MIB / 4)
    grown = [stack for stack in on_gpu(record) if stack["growth_bytes"]]
    assert {code_of(stack) for stack in grown} == {"kept.append(double(weights[: 1 << 16]))"}
    assert record["diagnosis"]["allocated_line"] == grown[0]["frames"][-1]["line"]
    assert sum(stack["peak_bytes"] for stack in on_gpu(record)) == 19 * MIB


def test_the_history_yields_to_the_program_and_never_harms_it():
    """The cases share a process, since each would take seconds to import PyTorch. Each runs in a fork of it."""
    variables = os.environ | {"PYTHONPATH": os.pathsep.join([FAKE["PYTHONPATH"], str(ROOT)])}
    done = subprocess.run(
        [sys.executable, PROGRAMS / "gpu_histories.py"], env=variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("passed") == 11
