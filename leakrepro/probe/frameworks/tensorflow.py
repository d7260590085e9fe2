"""TensorFlow: its tensors and variables, its traces and its GPU memory."""

from __future__ import annotations

import functools
import sys
from typing import Any

from ..interpreter.objects import attributes_of
from .base import Arrays, Buffer, Framework


class EagerTensors(Arrays):
    class_name = ("tensorflow", "EagerTensor")

    def buffer_of(self, array: Any) -> Buffer:
        size = array._num_elements() * array.dtype.size
        return Buffer(0, size, size, 1, "GPU" in array.device)


class Variables(Arrays):
    class_name = ("tensorflow", "BaseResourceVariable")
    part = "parameters"

    def buffer_of(self, array: Any) -> Buffer:
        """The variable's value is not read, since that would run an operation."""
        attributes = attributes_of(array)
        size, handle = attributes["_shape"].num_elements() * attributes["_dtype"].size, attributes["_handle"]
        return Buffer(id(handle), size, size, 1, "GPU" in handle.device)


class TensorFlow(Framework):
    name = "TensorFlow"
    array_types = (EagerTensors(),)
    variable_types = (Variables(),)
    model_code = ("tensorflow/python/eager/",)
    compiler_code = ("/tensorflow/",)
    converted_prefixes = ("tf__",)  # AutoGraph's
    phase_code = (
        ("/tensorflow/python/framework/func_graph.py", "func_graph_from_py_func", "compiling"),
        ("/tensorflow/python/eager/imperative_grad.py", "", "backward"),
    )
    without_arrays = (
        "tensorflow.python.eager.",
        "tensorflow.python.framework.func_graph",
        "tensorflow.python.framework.ops",
    )
    clears_harmlessly = False  # Clearing resets the default graph and Keras's settings.

    def __init__(self, module: Any) -> None:
        super().__init__(module)
        self._counts: dict[str, float] = {}
        self._tracing = False
        self._gpus: dict[str, int] | None = None
        func_graph = self._internal("framework.func_graph")
        if hasattr(func_graph, "func_graph_from_py_func"):
            self._count_traces(func_graph)

    def _internal(self, name: str) -> Any:
        # 1.15 to 2.1 keep their code in tensorflow_core.
        return sys.modules.get("tensorflow.python." + name) or sys.modules.get("tensorflow_core.python." + name)

    def _count_traces(self, func_graph: Any) -> None:
        """TensorFlow counts traces for each function only, so count where they all pass."""
        trace = func_graph.func_graph_from_py_func
        self._counts["traces"] = 0

        @functools.wraps(trace)
        def counted(name: str, *args: Any, **kwargs: Any) -> Any:
            if self._tracing:  # This is a loop body or a nested function.
                return trace(name, *args, **kwargs)
            self._counts["traces"] += 1
            self.note_compiling("traces", name)
            self._tracing = True
            try:
                return trace(name, *args, **kwargs)
            finally:
                self._tracing = False

        func_graph.func_graph_from_py_func = counted

    def control(self, seed: int, threads: int) -> None:
        # Once seeded, eager TensorFlow keeps a new kernel for each call of a random op, which would be our own leak.
        if not self.module.executing_eagerly():
            self.module.compat.v1.set_random_seed(seed)

    def counters(self) -> dict[str, float]:
        return self._counts

    def has_gpu(self) -> bool:
        return bool(self.module.config.experimental.list_physical_devices("GPU"))

    def _started(self) -> bool:
        context = getattr(self._internal("eager.context"), "_context", None)
        return getattr(context, "_context_handle", None) is not None

    def gpu_readings(self) -> list[dict[str, int]]:
        config = self.module.config.experimental
        if self._gpus is None and self._started():
            is_in_use = config.list_logical_devices("GPU")
            if is_in_use and not hasattr(config, "get_memory_info"):
                raise RuntimeError("that takes release 2.5 or newer")
            self._gpus = self.allocator_limits("GPU") if is_in_use else {}
        infos = [(config.get_memory_info(name), limit) for name, limit in (self._gpus or {}).items()]
        return [
            {"gpu_allocated": info["current"], "gpu_peak": info["peak"], "gpu_limit": limit} for info, limit in infos
        ]

    def allocator_limits(self, kind: str) -> dict[str, int]:
        """Return each device's limit. The public way to list the devices would create them a second time."""
        eager, session = self._internal("pywrap_tfe"), self._internal("client._pywrap_tf_session")
        devices = eager.TFE_ContextListDevices(self._internal("eager.context")._context._context_handle)
        try:
            return {
                eager.TF_DeviceListName(devices, index): session.TF_DeviceListMemoryBytes(devices, index)
                for index in range(eager.TF_DeviceListCount(devices))
                if eager.TF_DeviceListType(devices, index) == kind
            }
        finally:
            eager.TF_DeleteDeviceList(devices)

    def has_caches(self) -> bool:
        return True

    def clear_caches(self) -> None:
        self.module.keras.backend.clear_session()
