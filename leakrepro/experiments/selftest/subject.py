"""The program that `selftest` watches: subject.py FRAMEWORK DEVICE CASE. It runs from a copy, as a user's would."""

from __future__ import annotations

import ctypes
import sys
import time
from collections.abc import Callable
from typing import Any

CANNOT_RUN = 77  # The exit status for a case that cannot run here. The last line of output says why.
PIECE = 4 << 20  # bytes kept at each step
SPIKE = 256 << 20
TOO_LARGE = 1 << 42
WIDTH, LAYERS, BATCH = 1024, 4, 16
PARAMETER_BYTES = LAYERS * WIDTH * WIDTH * 4
STEPS, STEP_SECONDS = 100, 0.04


def give_up(why: str) -> None:
    print(why)
    sys.exit(CANNOT_RUN)


class Torch:
    def __init__(self, device: str) -> None:
        import torch

        kind = "xpu" if hasattr(torch, "xpu") and torch.xpu.is_available() else "cuda"  # ROCm calls itself cuda.
        self.torch, self.gpu, self.device = torch, getattr(torch, kind), kind if device == "gpu" else "cpu"
        if device == "gpu" and not self.gpu.is_available():
            give_up("It cannot use the GPU. Install its GPU build.")

    def array(self, size: int) -> Any:
        return self.torch.ones(size // 4, device=self.device)

    def trainer(self) -> Callable[[], None]:
        torch = self.torch
        model = torch.nn.Sequential(*[torch.nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(LAYERS)]).to(self.device)
        optimizer, batch = torch.optim.Adam(model.parameters()), torch.ones(BATCH, WIDTH, device=self.device)

        def step() -> None:
            optimizer.zero_grad()
            model(batch).square().mean().backward()
            optimizer.step()

        return step


class Jax:
    def __init__(self, device: str) -> None:
        import jax

        if device == "gpu" and jax.default_backend() != "gpu":
            give_up("It cannot use the GPU. Install its CUDA build.")
        self.jax = jax

    def array(self, size: int) -> Any:
        return self.jax.numpy.ones((size >> 12, 1024)).block_until_ready()

    def trainer(self) -> Callable[[], None]:
        jax, numpy = self.jax, self.jax.numpy
        params = [numpy.eye(WIDTH) for _ in range(LAYERS)]
        moments = [numpy.zeros((2, WIDTH, WIDTH)) for _ in range(LAYERS)]

        def update(layers: Any, earlier: Any) -> Any:
            def loss(weights: Any) -> Any:
                return numpy.linalg.multi_dot([numpy.ones((BATCH, WIDTH)), *weights]).mean()

            slopes = jax.grad(loss)(layers)
            later = [0.9 * old + numpy.stack([slope, slope**2]) for old, slope in zip(earlier, slopes)]  # noqa: B905
            return [layer - 1e-3 * moment[0] for layer, moment in zip(layers, later)], later  # noqa: B905

        compiled = jax.jit(update)

        def step() -> None:
            nonlocal params, moments
            params, moments = jax.block_until_ready(compiled(params, moments))

        return step


class TensorFlow:
    def __init__(self, device: str) -> None:
        import tensorflow as tf

        if device == "gpu" and not tf.config.list_physical_devices("GPU"):
            give_up("It cannot use the GPU. Install its CUDA build.")
        self.tf = tf

    def array(self, size: int) -> Any:
        return self.tf.ones([size >> 12, 1024])

    def trainer(self) -> Callable[[], None]:
        keras, batch = self.tf.keras, self.tf.ones([BATCH, WIDTH])
        model = keras.Sequential([keras.layers.Dense(WIDTH, use_bias=False) for _ in range(LAYERS)])
        model.compile(optimizer="adam", loss="mse")

        def step() -> None:
            model.train_on_batch(batch, batch)

        return step


def leak(framework: Any) -> None:
    kept = []
    for _step in range(STEPS):
        kept.append(framework.array(PIECE))
        time.sleep(STEP_SECONDS)


def training(framework: Any) -> None:
    step = framework.trainer()
    for _step in range(STEPS):
        step()
        time.sleep(STEP_SECONDS)


def too_large(framework: Any) -> None:
    framework.array(TOO_LARGE)


def too_large_in_a_worker(framework: Torch) -> None:
    framework.torch.multiprocessing.spawn(_worker)


def _worker(rank: int) -> None:
    too_large(Torch(sys.argv[2]))


def reset_statistics(framework: Torch) -> None:
    for step in range(STEPS):
        framework.array(SPIKE if step == 10 else PIECE)
        time.sleep(STEP_SECONDS)
        if step > 20:
            framework.gpu.reset_peak_memory_stats()


def pinned(framework: Torch) -> None:
    kept = [framework.array(PIECE)]
    for _step in range(STEPS):
        kept.append(framework.torch.ones(PIECE // 4).pin_memory())
        time.sleep(STEP_SECONDS)


def outside_the_allocator(framework: Torch) -> None:
    if not framework.torch.version.cuda:
        give_up("Only NVIDIA's driver is read.")
    steady, driver = framework.array(PIECE), ctypes.CDLL("libcuda.so.1")
    for _step in range(STEPS):
        if driver.cuMemAlloc_v2(ctypes.byref(ctypes.c_uint64()), ctypes.c_size_t(PIECE)):
            raise RuntimeError("The driver refused an allocation.")
        time.sleep(STEP_SECONDS)
    del steady


def own_history(framework: Torch) -> None:
    """This begins while leakrepro has a history on. Its own must then have its own allocations, and no others."""
    memory, kept = framework.gpu.memory, []
    if not hasattr(memory, "_record_memory_history"):
        give_up("This release keeps no history.")
    for step in range(STEPS):
        if step == STEPS // 2:
            memory._record_memory_history(stacks="python", max_entries=100 * STEPS)
        kept.append(framework.array(PIECE))
        time.sleep(STEP_SECONDS)
    actions = [event["action"] for trace in memory._snapshot()["device_traces"] for event in trace]
    if actions.count("alloc") != STEPS // 2 or actions.count("snapshot") > 1:
        raise RuntimeError(
            f"Its history has {actions.count('alloc')} blocks and {actions.count('snapshot')} snapshots."
        )


def second_gpu(framework: Torch) -> None:
    if framework.gpu.device_count() < 2:
        give_up("There is only one GPU.")
    steady = framework.array(4 * SPIKE)
    framework.device += ":1"
    leak(framework)
    del steady


if __name__ == "__main__":
    name, device, case = sys.argv[1:]
    try:
        chosen = {"torch": Torch, "jax": Jax, "tensorflow": TensorFlow}[name](device)
    except ModuleNotFoundError as error:
        give_up(f"{error.name} is not installed.")
    globals()[case](chosen)
