"""Read GPU memory from outside the job, through NVIDIA's management library (NVML)."""

import contextlib
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import psutil

from leakrepro.errors import CannotMeasureError
from leakrepro.record import layers
from leakrepro.record.model import Gpu
from leakrepro.runner import linux
from leakrepro.units import MIB

LEAST_CONTEXT_BYTES = 64 * MIB  # A process that uses a GPU takes more than this for its CUDA context alone.


class _Usage(NamedTuple):
    """One reading of one device."""

    whole: int | None
    own: int  # what the run's processes are known to use
    neighbours: int  # what is known to belong to other processes
    may_be_own: bool  # The driver could not say whether the run uses it, or how much.


class GpuMonitor:
    """Reads the GPUs that a process with this environment can see. Raises CannotMeasureError if there are none."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        import pynvml

        self._nvml = pynvml
        try:
            pynvml.nvmlInit()
            # A GPU that this user may not read has no handle, as when a scheduler gives each job only some.
            devices = [self._ask("GetHandleByIndex", index) for index in range(pynvml.nvmlDeviceGetCount())]
            visible = environment.get("CUDA_VISIBLE_DEVICES")
            chosen = devices if visible is None else self._select(devices, visible)
            self._handles = [part for handle in chosen if handle is not None for part in self._slices_of(handle)]
            driver = _text(pynvml.nvmlSystemGetDriverVersion())
            self.gpus = [self._describe(handle, driver) for handle in self._handles]
        except pynvml.NVMLError as error:
            raise CannotMeasureError(
                f"No NVIDIA GPU can be used ({error}). Check the driver with nvidia-smi, or use --device cpu."
            ) from error
        if not self._handles:
            if chosen:
                reason = "the driver refuses access to them"
            elif devices:
                reason = f"CUDA_VISIBLE_DEVICES={visible!r} hides them all"
            else:
                reason = "the driver lists none"
            raise CannotMeasureError(f"No NVIDIA GPU can be used: {reason}. Make one visible, or use --device cpu.")
        self.is_in_use = False  # The run has been seen to use a GPU, whether or not its share could be read.
        self._knows_own = False  # The driver has named one of the run's processes, which it cannot in a container.
        self._at_start = self._usages(())

    def _ask(self, question: str, *arguments: Any) -> Any:
        """Return None if the device, the driver or an old `pynvml` cannot answer."""
        with contextlib.suppress(self._nvml.NVMLError, AttributeError):
            return getattr(self._nvml, f"nvmlDevice{question}")(*arguments)
        return None

    def _select(self, devices: list[Any], visible: str) -> list[Any]:
        """Read CUDA_VISIBLE_DEVICES as CUDA does, which stops at the first entry that names no device."""
        chosen = []
        for entry in (part.strip() for part in visible.split(",")):
            matches = devices[int(entry) : int(entry) + 1] if entry.isdecimal() else self._by_uuid(devices, entry)
            if len(matches) != 1:
                break
            chosen += matches
        return chosen

    def _by_uuid(self, devices: list[Any], entry: str) -> list[Any]:
        if entry.startswith("MIG-"):
            handle = self._ask("GetHandleByUUID", entry)
            return [] if handle is None else [handle]
        if not entry.startswith("GPU-"):
            return []
        return [device for device in devices if device is not None and self._uuid(device).startswith(entry)]

    def _uuid(self, handle: Any) -> str:
        return _text(self._nvml.nvmlDeviceGetUUID(handle))

    def _slices_of(self, handle: Any) -> list[Any]:
        """A program gets only a slice of a GPU that is in MIG mode, though a container lists the whole GPU."""
        is_divided, _ = self._ask("GetMigMode", handle) or (False, False)
        if not is_divided or self._ask("IsMigDeviceHandle", handle):
            return [handle]
        places = range(self._ask("GetMaxMigDeviceCount", handle) or 0)
        slices = (self._ask("GetMigDeviceHandleByIndex", handle, place) for place in places)
        return [found for found in slices if found is not None]

    def _describe(self, handle: Any, driver: str) -> Gpu:
        name = _text(self._ask("GetName", handle) or "NVIDIA GPU")
        memory = self._ask("GetMemoryInfo", handle)
        if memory and memory.total:
            return Gpu(name=name, total_bytes=int(memory.total), driver=driver)
        if self._ask("IsMigDeviceHandle", handle):
            attributes = self._ask("GetAttributes", handle)
            return Gpu(name=name, total_bytes=attributes.memorySizeMB * MIB if attributes else None, driver=driver)
        if self._has_no_memory_of_its_own(handle):
            return Gpu(name=name, total_bytes=psutil.virtual_memory().total, driver=driver, unified=True)
        return Gpu(name=name, total_bytes=None, driver=driver)

    def _has_no_memory_of_its_own(self, handle: Any) -> bool:
        try:
            return not self._nvml.nvmlDeviceGetMemoryInfo(handle).total
        except self._nvml.NVMLError as error:
            return bool(error.value == self._nvml.NVML_ERROR_NOT_SUPPORTED)

    def pinning(self) -> dict[str, str]:
        """Return the variable that gives a job these GPUs. It has UUIDs, as CUDA and NVML number them differently."""
        return {"CUDA_VISIBLE_DEVICES": ",".join(map(self._uuid, self._handles))}

    def _usages(self, pids: Collection[int]) -> list[_Usage]:
        return [self._usage(handle, gpu, pids) for handle, gpu in zip(self._handles, self.gpus, strict=True)]

    def _usage(self, handle: Any, gpu: Gpu, pids: Collection[int]) -> _Usage:
        whole: int | None
        if gpu.unified:
            system = psutil.virtual_memory()
            whole = system.total - system.available
        else:
            memory = self._ask("GetMemoryInfo", handle)
            whole = int(memory.used) if memory else None
        processes = self._ask("GetComputeRunningProcesses", handle)
        own = neighbours = 0
        may_be_own = processes is None
        # In a container, NVML gives the host's ids, or our ids with 0 or None. All three mean "unknown".
        for process in processes or []:
            if process.pid in pids:
                own += process.usedGpuMemory or 0
                may_be_own = may_be_own or not process.usedGpuMemory
            elif linux.process_exists(process.pid):
                neighbours += process.usedGpuMemory or 0
        return _Usage(whole, own, neighbours, may_be_own)

    def read(self, pids: Collection[int]) -> dict[str, int]:
        """Return the layers that could be read: all that is used on the GPUs, and what the processes `pids` use.

        With several GPUs, each one that the run may be using also has its own columns, by its place in `gpus`.
        """
        usages = self._usages(pids)
        self._knows_own = self._knows_own or any(usage.own for usage in usages)
        self.is_in_use = self.is_in_use or self._knows_own or self._is_used_unseen(usages, pids)
        readings: Counter[str] = Counter()
        for number, usage in enumerate(usages):
            sizes = {layers.GPU_DEVICE: usage.whole, layers.GPU_PROCESS: usage.own or None}
            known = {layer: size for layer, size in sizes.items() if size is not None}
            readings.update(known)
            if len(usages) > 1 and (usage.own or usage.may_be_own or not self._knows_own):
                readings.update({f"{layer}:{number}": size for layer, size in known.items()})
        return dict(readings)

    def _is_used_unseen(self, usages: list[_Usage], pids: Collection[int]) -> bool:
        """Whether the run has a GPU open, and memory has gone to no process that can be named.

        An open device alone proves nothing, since a program opens it just to ask whether there is one.
        """
        for gpu, now, before in zip(self.gpus, usages, self._at_start, strict=True):
            if now.whole is None or before.whole is None or gpu.unified:  # Unified memory rises with the host's too.
                continue
            if (now.whole - now.neighbours) - (before.whole - before.neighbours) >= LEAST_CONTEXT_BYTES:
                return any(map(linux.has_gpu_open, pids))
        return False

    @property
    def least_taken_at_start(self) -> tuple[int, int] | None:
        """The bytes that were in use before the run on the GPU with the most room, and that GPU's size."""
        pairs = zip(self._at_start, self.gpus, strict=True)
        known = [(usage.whole, gpu.total_bytes) for usage, gpu in pairs if usage.whole is not None and gpu.total_bytes]
        return max(known, key=lambda pair: pair[1] - pair[0], default=None)


def find_gpus(environment: Mapping[str, str], required: bool) -> GpuMonitor | None:
    """Return None for a GPU of AMD's or Intel's too, which only a framework's allocator shows."""
    try:
        return GpuMonitor(environment)
    except CannotMeasureError:
        if required and not linux.has_other_gpu():
            raise
        return None


def _text(value: str | bytes) -> str:
    return value.decode() if isinstance(value, bytes) else value
