"""JAX: its arrays, its compilations and its GPU memory."""

from __future__ import annotations

import contextlib
import functools
import operator
import sys
import types
from typing import Any

from .base import Arrays, Buffer, Framework, GpuStack
from .jax_profile import stacks_in

_COUNTED_EVENTS = {
    "/jax/core/compile/backend_compile_duration": "compilations",
    "/jax/core/compile/jaxpr_trace_duration": "traces",
}
_MOST_ARRAYS = 5000  # JAX lists the newest first.
_MOST_EXECUTABLES = 32  # at one time, since reading one takes time in proportion to its code
_GPU_STATISTICS = {
    "gpu_allocated": "bytes_in_use",
    "gpu_peak": "peak_bytes_in_use",
    "gpu_reserved": "pool_bytes",
    "gpu_limit": "bytes_limit",
}


def size_of(array: Any) -> int:
    """Return its bytes on this process's devices. A replicated array has a copy on each."""
    sharding = getattr(array, "sharding", None)
    if sharding is None or len(sharding.device_set) == 1:
        return int(array.nbytes)
    shard = functools.reduce(operator.mul, sharding.shard_shape(array.shape), array.dtype.itemsize)
    return int(shard * len(sharding.addressable_devices))


def _whole_buffer(array: Any) -> Buffer:
    size = size_of(array)
    return Buffer(0, size, size, 1, any(device.platform != "cpu" for device in array.sharding.device_set))


def _backends(*platforms: str) -> list[Any]:
    """Return the started backends, of any platform by default. JAX's public functions would start them."""
    started = getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", None) or {}
    return [backend for platform, backend in list(started.items()) if platform in platforms or not platforms]


def _has_started() -> bool:
    return bool(_backends())


class JaxArrays(Arrays):
    class_name = ("jaxlib", "ArrayImpl")
    is_listed = True

    def buffer_of(self, array: Any) -> Buffer:
        return Buffer(0, 0, 0, 1, False) if array.is_deleted() else _whole_buffer(array)

    def donated_buffer(self, array: Any) -> Buffer | None:
        return _whole_buffer(array) if array.is_deleted() else None

    def live_buffers(self) -> list[Buffer]:
        live: list[Any] = getattr(sys.modules.get("jax"), "live_arrays", list)() if _has_started() else []
        return [_whole_buffer(array) for array in live[:_MOST_ARRAYS] if not array.is_deleted() and array.is_ready()]


class Jax(Framework):
    name = "JAX"
    array_types = (JaxArrays(),)
    model_code = ("jax/_src/", "flax/")
    compiler_code = ("/jax/", "/flax/")
    phase_code = (
        ("/jax/_src/compiler.py", "", "compiling"),
        ("/jax/_src/interpreters/mlir.py", "", "compiling"),
        ("/jax/_src/interpreters/partial_eval.py", "trace_to_jaxpr", "compiling"),
        ("/jax/_src/interpreters/partial_eval.py", "trace_to_jaxpr_dynamic", "compiling"),
    )
    roles = types.MappingProxyType(
        {
            ("optax", ""): "optimizer",
            ("flax", "Optimizer"): "optimizer",
            ("jax", "OptimizerState"): "optimizer",
            ("flax", "Param"): "parameters",
            ("equinox", "Module"): "parameters",
        }
    )
    without_arrays = ("jax.", "jaxlib.")

    def __init__(self, module: Any) -> None:
        super().__init__(module)
        self._counts: dict[str, float] = {}
        self._examined = 0  # The executables of this many compilations have been read.
        self._step_arguments = 0
        self._step: dict[str, int] = {}
        self._has_parents_backends = False
        monitoring = sys.modules.get("jax._src.monitoring")  # since 0.4.0
        if hasattr(monitoring, "register_event_duration_secs_listener"):
            self._counts = dict.fromkeys(_COUNTED_EVENTS.values(), 0)
            monitoring.register_event_duration_secs_listener(self._count)  # type: ignore[union-attr]

    def _count(self, event: str, duration: float, **details: Any) -> None:
        counter = _COUNTED_EVENTS.get(event)
        if counter:
            self._counts[counter] += 1
            if counter == "compilations":
                self.note_compiling(counter, details.get("fun_name", ""))
            elif "fun_name" in details:
                self.subjects[counter] = details["fun_name"]

    def counters(self) -> dict[str, float]:
        return self._counts if _has_started() or any(self._counts.values()) else {}

    def arrays(self, wait: bool) -> dict[str, float]:
        if not _has_started() or not hasattr(self.module, "live_arrays"):
            return {}
        count = size = 0
        for array in self.module.live_arrays():
            if not array.is_deleted():
                if wait:
                    array.block_until_ready()  # Otherwise the reading would catch a computation's scratch space.
                count += 1
                size += size_of(array)
        return {"live arrays": count, "live array bytes": size}

    def compiled_step(self) -> dict[str, int]:
        """XLA knows which results reuse an argument. The step is the executable with the largest arguments."""
        new = min(_MOST_EXECUTABLES, self.compiled - self._examined)
        self._examined = self.compiled
        for backend in _backends() if new else []:
            with contextlib.suppress(AttributeError, RuntimeError):  # Older releases and some backends cannot tell.
                for executable in reversed(backend.live_executables()[:new]):
                    sizes = executable.get_compiled_memory_stats()
                    if sizes.argument_size_in_bytes >= self._step_arguments:
                        self._step_arguments = sizes.argument_size_in_bytes
                        reusable = min(sizes.argument_size_in_bytes, sizes.output_size_in_bytes)
                        self._step = {
                            "temporaries": sizes.temp_size_in_bytes,
                            "results": reusable,
                            "undonated": reusable - sizes.alias_size_in_bytes,
                        }
        return self._step

    def has_gpu(self) -> bool:
        try:
            return bool(self.module.devices("gpu"))
        except (RuntimeError, AssertionError):  # AssertionError comes when JAX_PLATFORMS names no working backend.
            return False

    def gpu_readings(self) -> list[dict[str, int]]:
        devices = self.module.local_devices() if _has_started() else []
        stats = [device.memory_stats() for device in devices if device.platform != "cpu"]
        if not all(stats):
            raise RuntimeError("it keeps no statistics, as with XLA_PYTHON_CLIENT_ALLOCATOR=platform")
        return [{layer: device[key] for layer, key in _GPU_STATISTICS.items() if key in device} for device in stats]

    def gpu_stacks(self) -> list[GpuStack] | None:
        """This is what jax.profiler.device_memory_profile() compresses. JAX always keeps the stacks."""
        backends = [] if self._has_parents_backends else _backends("cuda", "rocm", "gpu")
        return [stack for backend in backends for stack in stacks_in(backend.heap_profile())]

    def after_fork(self) -> None:
        self._has_parents_backends = _has_started()  # Their threads are gone, and may have left locks held.

    def has_caches(self) -> bool:
        return _has_started() and hasattr(self.module, "clear_caches")  # since 0.4.9

    def clear_caches(self) -> None:
        self.module.clear_caches()
