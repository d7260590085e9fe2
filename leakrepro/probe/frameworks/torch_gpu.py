"""PyTorch's GPUs, of any make: what their allocator holds, and the history that gives each block its stack."""

from __future__ import annotations

import contextlib
import functools
import os
from typing import Any, Callable

from ..interpreter import patches
from ..interpreter.stacks import own_stack
from ..interpreter.unpatched import _thread
from ..program.files import is_importing
from .base import GpuStack, StacksUnavailableError

_STATISTICS = {
    "gpu_allocated": "allocated_bytes.all.current",
    "gpu_peak": "allocated_bytes.all.peak",
    "gpu_reserved": "reserved_bytes.all.current",
}
_SETTINGS = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_HIP_ALLOC_CONF", "PYTORCH_ALLOC_CONF")
# Every way to switch a history on or off ends in one of these functions of torch._C. ROCm builds call themselves cuda.
_SWITCHES = {
    "cuda": ("_cuda_record_memory_history", "_cuda_record_memory_history_legacy"),
    "xpu": ("_xpu_recordMemoryHistory",),
}
# A snapshot has a dict for each frame of each block. This many take about 60 MiB of the host's memory for a moment.
MOST_FRAMES = 200_000
_PROGRAMS_OWN = "the program records its own memory history"
_USUAL_DEPTH = 40.0  # until a snapshot has shown the real one
_LONGEST_WAIT_SECONDS = 5  # The program waits no longer than this for a snapshot of the probe's to end.


def _accelerator_kind(torch: Any) -> str | None:
    """Before 2.9, `torch.accelerator` has no statistics, and asking for its kind can start the driver."""
    accelerator: Any = getattr(torch, "accelerator", None)
    device = accelerator.current_accelerator() if hasattr(accelerator, "memory_stats") else None
    return device.type if device else None


def _backends(torch: Any) -> dict[str, Any]:
    kinds = filter(None, [_accelerator_kind(torch), "cuda", "xpu"])
    return {kind: vars(torch)[kind] for kind in kinds if kind in vars(torch)}


def _has_started(backend: Any) -> bool:
    """This is false in a forked child too, where the allocator's lock may be held for good."""
    return bool(backend.is_initialized() if hasattr(backend, "is_initialized") else vars(backend).get("_initialized"))


def is_available(torch: Any) -> bool:
    return any(backend.is_available() for backend in _backends(torch).values())


def started_backend(torch: Any) -> Any:
    """Return the module, such as `torch.cuda`, of the GPUs that the program has started to use. Else return None."""
    return next(filter(_has_started, _backends(torch).values()), None)


def _statistics(torch: Any) -> list[dict[str, int]]:
    backend = started_backend(torch)
    if backend is None:
        return []
    is_accelerator = backend is vars(torch).get(_accelerator_kind(torch) or "")
    found = []
    for device in range(backend.device_count()):
        # The common interface has nothing for an allocator that the program has plugged in. The backend then says why.
        common = torch.accelerator.memory_stats(device) if is_accelerator else None
        found.append(common or backend.memory_stats(device))
    return found


def read_allocators(torch: Any) -> list[dict[str, int]]:
    return [{layer: device.get(key, 0) for layer, key in _STATISTICS.items()} for device in _statistics(torch)]


def describe_devices(torch: Any) -> list[dict[str, Any]]:
    """The size is that of a MIG slice, or of the memory that an integrated GPU shares with the host."""
    backend = started_backend(torch)
    devices = [backend.get_device_properties(device) for device in range(backend.device_count())]
    return [
        {
            "name": str(device.name),
            "total_bytes": int(device.total_memory),
            "driver": "",
            "unified": bool(getattr(device, "is_integrated", False) or getattr(device, "is_integrated_gpu", False)),
        }
        for device in devices
    ]


def allocator_settings(torch: Any) -> str:
    """Return the variable's options, and then those of the latest call. A program can change either after it starts."""
    by_variable = next(filter(None, map(os.environ.get, _SETTINGS)), "")
    latest = getattr(torch._C, "_accelerator_getAllocatorSettings", str)()
    return ",".join(filter(None, dict.fromkeys([by_variable, latest])))


class History:
    """Has the allocator keep the Python stack of each live block, and no log of events.

    A process has only one history, and the program's comes first. The probe never switches on over it. If the program
    uses a switch later, the probe's history is cleared first, and stays off. Until then the program sees none.
    """

    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._patches = patches.current()
        self._lock = _thread.allocate_lock()
        self._backend: Any = None  # This is set while the probe's history is on.
        self._reader: int | None = None  # the thread that is making a call of the probe's own
        self._watched: set[str] = set()
        self._is_wanted = True
        self._problem: str | None = None
        self._depth = _USUAL_DEPTH
        self._has_seen_all = is_importing(own_stack())  # As PyTorch is imported, the program cannot have used a switch.
        for kind in _SWITCHES:
            backend = vars(torch).get(kind)
            if backend is not None and not _has_started(backend) and self._watch(kind):
                # The first blocks, such as a model's parameters, are allocated long before the first reading.
                backend._lazy_call(functools.partial(self._start_quietly, kind, backend))

    def _watch(self, kind: str) -> bool:
        """Put the probe between the program and the history. Return False if this build has no history."""
        core = self._torch._C
        if kind in self._watched or not hasattr(core, _SWITCHES[kind][0]):
            return kind in self._watched
        wrappers = dict.fromkeys(_SWITCHES[kind], self._switch_for_program)
        wrappers[f"_{kind}_memorySnapshot"] = self._snapshot_for_program
        wrappers[f"_{kind}_isHistoryEnabled"] = self._is_enabled_for_program
        with patches.recording(self._patches):
            for name, wrapper in wrappers.items():
                if hasattr(core, name):
                    patches.replace(core, name, _wrapped(getattr(core, name), wrapper))
        self._watched.add(kind)
        return True

    def _is_programs_call(self) -> bool:
        return self._reader != _thread.get_ident()

    def _switch_for_program(self, call: Callable[[], Any]) -> Any:
        if self._is_programs_call():
            self._problem = _PROGRAMS_OWN
            self._switch_off()
        return call()

    def _snapshot_for_program(self, call: Callable[[], Any]) -> Any:
        snapshot = call()
        if self._backend is not None and self._is_programs_call():
            with contextlib.suppress(Exception):
                _remove_history(snapshot)
        return snapshot

    def _is_enabled_for_program(self, call: Callable[[], Any]) -> Any:
        return False if self._backend is not None and self._is_programs_call() else call()

    def _as_probe(self, work: Callable[[], Any], wait: bool) -> Any:
        """Do the work while the program cannot use a switch. Return None if another thread is in here."""
        if not (self._lock.acquire(True, _LONGEST_WAIT_SECONDS) if wait else self._lock.acquire(False)):
            return None
        try:
            self._reader = _thread.get_ident()
            return work()
        finally:
            self._reader = None
            self._lock.release()

    def _start_quietly(self, kind: str, backend: Any) -> None:
        """This may run while PyTorch starts the GPU, where an exception would end the program."""
        try:
            self._as_probe(lambda: self._start(kind, backend), wait=False)
        except Exception as error:
            self._problem = f"its allocator keeps no history ({error!r})"

    def _start(self, kind: str, backend: Any) -> None:
        if self._backend is not None or self._problem or not self._is_wanted:
            return
        is_enabled = getattr(self._torch._C, f"_{kind}_isHistoryEnabled", None)
        if is_enabled is None and not (self._has_seen_all and kind in self._watched):
            self._problem = "this release cannot say whether the program records its own memory history"
        elif is_enabled is not None and is_enabled():
            self._problem = _PROGRAMS_OWN
        elif not (self._watch(kind) and hasattr(backend.memory, "_record_memory_history")):
            self._problem = "this release keeps no history"
        else:
            backend.memory._record_memory_history("state", context="state", stacks="python", max_entries=1)
            self._backend = backend

    def _switch_off(self) -> None:
        def switch_off() -> None:
            backend, self._backend = self._backend, None
            if backend is not None:
                backend.memory._record_memory_history(None)

        with contextlib.suppress(Exception):
            self._as_probe(switch_off, wait=True)

    def stop(self) -> None:
        self._is_wanted = False
        self._switch_off()

    def after_fork(self) -> None:
        """A child cannot use a GPU that its parent has started, so the history is only forgotten."""
        self._lock, self._backend, self._reader = _thread.allocate_lock(), None, None

    def resume(self) -> None:
        self._is_wanted = True

    def read(self) -> list[GpuStack] | None:
        backend = started_backend(self._torch)
        if backend is None:
            return None
        if self._backend is None:
            kind = backend.__name__.rpartition(".")[2]
            if kind not in _SWITCHES:
                raise StacksUnavailableError(f"its history is not known for {kind}")
            self._start_quietly(kind, backend)
        if self._problem:
            raise StacksUnavailableError(self._problem)
        blocks = sum(device.get("active.all.current", 0) for device in _statistics(self._torch))
        if blocks * self._depth > MOST_FRAMES:
            raise StacksUnavailableError("so many blocks are alive that a snapshot would cost too much", for_now=True)
        stacks: list[GpuStack] | None = self._as_probe(self._read, wait=False)
        return stacks

    def _read(self) -> list[GpuStack] | None:
        if self._backend is None:
            return None
        snapshot = self._backend.memory._snapshot()
        if any(len(trace) > 1 for trace in snapshot.get("device_traces", [])):  # Native code has switched it on anew.
            self._backend, self._problem = None, _PROGRAMS_OWN
            return None
        stacks = []
        for segment in snapshot["segments"]:
            for block in segment["blocks"]:
                if block["state"] == "active_allocated":
                    frames = [(frame["filename"], frame["line"], frame["name"]) for frame in block.get("frames", ())]
                    stacks.append(GpuStack(tuple(frames), block["size"]))
        # Blocks from before the history have no frames, and say nothing of how deep the next ones will be.
        depths = [len(stack.frames) for stack in stacks if stack.frames]
        self._depth = sum(depths) / len(depths) if depths else self._depth
        return stacks


def _wrapped(function: Callable[..., Any], wrapper: Callable[[Callable[[], Any]], Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(functools.partial(function, *args, **kwargs))

    return wrapped


def _remove_history(snapshot: dict[str, Any]) -> None:
    """Leave the snapshot as it would be if no history were on."""
    for trace in snapshot.get("device_traces", []):
        trace.clear()
    for segment in snapshot["segments"]:
        for part in (segment, *segment["blocks"]):
            if "frames" in part:
                part["frames"] = []
