from __future__ import annotations

import functools
import sys
from typing import Any

from .base import Buffer, Framework


class TensorFlow(Framework):
    name = "TensorFlow"
    array_type = ("tensorflow", "EagerTensor")
    model_code = ("tensorflow/python/eager/",)
    compiler_code = ("/tensorflow/",)
    clears_harmlessly = False  # it resets the default graph and Keras's settings

    def __init__(self, module: Any) -> None:
        super().__init__(module)
        self._counts: dict[str, float] = {}
        self._tracing = False
        self._gpus: list[str] | None = None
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
            if self._tracing:  # a loop body or a nested function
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

    def gpu_layers(self) -> dict[str, int]:
        if self._gpus == [] or not self._started():
            return {}
        config = self.module.config.experimental
        if self._gpus is None:
            readable = hasattr(config, "get_memory_info")  # since 2.5
            self._gpus = [device.name for device in config.list_logical_devices("GPU")] if readable else []
        infos = [config.get_memory_info(name) for name in self._gpus]
        keys = {"gpu_allocated": "current", "gpu_peak": "peak"}
        return {layer: sum(info[key] for info in infos) for layer, key in keys.items() if infos}

    def has_caches(self) -> bool:
        return True

    def clear_caches(self) -> None:
        self.module.keras.backend.clear_session()

    @staticmethod
    def buffer_of(array: Any) -> Buffer:
        size = array._num_elements() * array.dtype.size
        return Buffer(0, size, size, 1, "GPU" in array.device)
