"""PyTorch: its steps, its compilations and its GPU memory, and how the probe stays out of its sight."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import types
import weakref
from typing import Any, Callable, ContextManager, Iterator

from ..interpreter.imports import when_imported
from ..interpreter.objects import attributes_of
from ..program.files import is_probe_file
from . import torch_gpu
from .base import Framework, GpuStack, Tick
from .torch_tensors import TENSORS

# After this many passes in which only other optimizers step, the one that was being counted is taken to have retired.
_HANDOVER = 10
_FLIGHT_RECORDER_ENTRIES = 2000  # by default


def _current_pass() -> object:
    """Return a value that changes once the model has run again.

    With an optimizer for each parameter, many optimizers step in one pass.
    """
    core: Any = sys.modules["torch._C"]
    backward = core._current_graph_task_id() if hasattr(core, "_current_graph_task_id") else -1
    count_nodes = getattr(core._autograd, "_get_sequence_nr", object)  # since 2.1
    return ("backward", backward) if backward >= 0 else count_nodes()


def _hook_optimizers(module: Any, tick: Tick) -> None:
    """Count one optimizer only, so that a GAN's step is one step and is always read at the same point."""
    if not hasattr(module, "register_optimizer_step_post_hook"):  # since 2.0
        return
    # This is a weak reference to the counted optimizer. At first it returns None.
    leader: Callable[[], Any] = type(None)
    passed_over: list[object] = []

    def after_step(optimizer: Any, *_: Any) -> None:
        nonlocal leader
        compiler = sys.modules.get("torch.compiler")
        if compiler is not None and hasattr(compiler, "is_compiling") and compiler.is_compiling():
            return
        if leader() is not optimizer:
            current = _current_pass()
            if current not in passed_over:
                passed_over.append(current)
            if leader() is not None and len(passed_over) < _HANDOVER:
                return
            leader = weakref.ref(optimizer)
        passed_over.clear()
        tick("optimizer")

    module.register_optimizer_step_post_hook(after_step)


def _hook_data_loaders(module: Any, tick: Tick) -> None:
    iterator = module._BaseDataLoaderIter
    fetch = iterator.__next__

    @functools.wraps(fetch)
    def fetch_next(self: Any) -> Any:
        if getattr(self, "_num_yielded", 0):  # Asking for a batch ends the step on the one before.
            tick("batches")
        return fetch(self)

    iterator.__next__ = fetch_next


class Torch(Framework):
    name = "PyTorch"
    array_types = (TENSORS,)
    model_code = ("torch/nn/", "torch/autograd/")
    optimizer_code = ("/torch/optim/",)  # It loops over the step hooks.
    phase_code = (
        ("/torch/_dynamo/convert_frame.py", "", "compiling"),
        ("/torch/_inductor/compile_fx.py", "", "compiling"),
        ("/torch/autograd/__init__.py", "backward", "backward"),
        ("/torch/autograd/__init__.py", "grad", "backward"),
        ("/torch/optim/", "", "optimizer"),
        ("/torch/nn/modules/module.py", "_call_impl", "forward"),
        ("/torch/utils/data/", "", "loading"),
        ("/torch/serialization.py", "load", "loading"),
    )
    roles = types.MappingProxyType({("torch", "Optimizer"): "optimizer"})
    without_arrays = ("torch.fx.", "torch._inductor.", "torch._guards")
    step_hooks = types.MappingProxyType(
        {"torch.optim.optimizer": _hook_optimizers, "torch.utils.data.dataloader": _hook_data_loaders}
    )
    clears_everything = False

    def __init__(self, module: Any) -> None:
        super().__init__(module)
        self._history: torch_gpu.History | None = None
        when_imported("torch._dynamo.eval_frame", _hide_probe_from_dynamo)

    def control(self, seed: int, threads: int) -> None:
        self.module.manual_seed(seed)
        self.module.set_num_threads(threads)

    def counters(self) -> dict[str, float]:
        counters = getattr(sys.modules.get("torch._dynamo.utils"), "counters", {})
        graphs = counters.get("stats", {}).get("unique_graphs")
        return {"compilations": graphs} if graphs else {}

    def buffers(self) -> dict[str, float]:
        """The flight recorder gets an entry for each collective, so a process group's count of those is its fill."""
        world = getattr(sys.modules.get("torch.distributed.distributed_c10d"), "_world", None)
        groups = list(getattr(world, "pg_map", ()))
        setting = os.environ.get("TORCH_FR_BUFFER_SIZE") or os.environ.get("TORCH_NCCL_TRACE_BUFFER_SIZE", "")
        limit = int(setting) if setting.isdecimal() else _FLIGHT_RECORDER_ENTRIES
        try:
            collectives = sum(group._get_sequence_number_for_group() for group in groups)
        except (AttributeError, RuntimeError):  # Some backends keep no count.
            return {}
        return {"flight recorder entries": min(collectives, limit), "flight recorder limit": limit} if groups else {}

    def has_gpu(self) -> bool:
        return torch_gpu.is_available(self.module)

    def uses_gpu(self) -> bool:
        return torch_gpu.started_backend(self.module) is not None

    def gpu_readings(self) -> list[dict[str, int]]:
        return torch_gpu.read_allocators(self.module)

    def gpu_settings(self) -> str | None:
        return torch_gpu.allocator_settings(self.module) if self.uses_gpu() else None

    def gpu_devices(self) -> list[dict[str, Any]]:
        return torch_gpu.describe_devices(self.module)

    def start_gpu_stacks(self) -> None:
        self._history = self._history or torch_gpu.History(self.module)
        self._history.resume()

    def gpu_stacks(self) -> list[GpuStack] | None:
        return self._history.read() if self._history else None

    def stop_gpu_stacks(self) -> None:
        if self._history:
            self._history.stop()

    def after_fork(self) -> None:
        if self._history:
            self._history.after_fork()

    def gpu_layers(self) -> dict[str, int]:
        layers = super().gpu_layers()
        if layers and hasattr(self.module._C, "_cuda_hostMemoryStats"):  # since 2.7
            stats = self.module.cuda.host_memory_stats()
            # This includes cached blocks, which earlier releases call reserved.
            layers["pinned"] = max(stats.get("allocated_bytes.current", 0), stats.get("reserved_bytes.current", 0))
        return layers

    def has_caches(self) -> bool:
        return bool(self.counters()) or self.uses_gpu()

    def clear_caches(self) -> None:
        if self.counters():
            sys.modules["torch._dynamo"].reset()
        if self.uses_gpu():
            torch_gpu.started_backend(self.module).empty_cache()


def undisturbed() -> ContextManager[Any]:
    """Return a context in which PyTorch's tensor subclasses and modes do not see the probe's reads."""
    guard = getattr(sys.modules.get("torch._C"), "DisableTorchFunction", contextlib.nullcontext)
    return guard()


def _hide_probe_from_dynamo(eval_frame: Any) -> None:
    """Inside a function under torch.compile, PyTorch tries to compile every Python frame, the probe's too."""
    with contextlib.suppress(Exception):
        for variables in map(attributes_of, list(sys.modules.values())):
            if is_probe_file(str(variables.get("__file__"))):
                for code in _code_in(list(variables.values()), variables["__name__"]):
                    eval_frame.skip_code(code)


def _code_in(things: Any, module: str) -> Iterator[types.CodeType]:
    for thing in things:
        if not (callable(thing) or isinstance(thing, (property, staticmethod, types.CodeType))):
            continue  # A ctypes library would look the names below up as symbols.
        inner = getattr(thing, "__wrapped__", None) or getattr(thing, "fget", None) or thing
        code = getattr(getattr(inner, "__func__", inner), "__code__", inner)
        if type(code) is types.CodeType and is_probe_file(code.co_filename):
            yield code
            yield from _code_in(code.co_consts, module)
        elif isinstance(thing, type) and thing.__module__ == module:
            yield from _code_in(vars(thing).values(), module)


class WithoutDynamo:
    """Keeps torch.compile away from other people's code that the probe calls.

    It is not made with contextlib, whose own frames the compiler would see.
    """

    def __enter__(self) -> None:
        self._switch = getattr(sys.modules.get("torch._C._dynamo.eval_frame"), "set_eval_frame", None)
        self._previous = self._switch(None) if self._switch else None

    def __exit__(self, *_: object) -> None:
        if self._switch:
            self._switch(self._previous)
