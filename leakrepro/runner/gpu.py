"""Read GPU memory from outside the job, through NVIDIA's management library (NVML)."""

import contextlib
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

from leakrepro.errors import CannotMeasureError
from leakrepro.record import layers
from leakrepro.record.model import Gpu


class GpuMonitor:
    """Reads the GPUs that a process with this environment can see. Raises CannotMeasureError if there are none."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        import pynvml

        self._nvml = pynvml
        try:
            pynvml.nvmlInit()
            devices = [self._handle(index) for index in range(pynvml.nvmlDeviceGetCount())]
            visible = environment.get("CUDA_VISIBLE_DEVICES")
            chosen = devices if visible is None else self._select(devices, visible)
            self._handles = [handle for handle in chosen if handle is not None]
            driver = _text(pynvml.nvmlSystemGetDriverVersion())
            self.gpus = [
                Gpu(name=_text(pynvml.nvmlDeviceGetName(handle)), total_bytes=self._total(handle), driver=driver)
                for handle in self._handles
            ]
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

    def _handle(self, index: int) -> Any:
        """Return None for a GPU that this user may not read, as when a scheduler gives each job only some."""
        with contextlib.suppress(self._nvml.NVMLError):
            return self._nvml.nvmlDeviceGetHandleByIndex(index)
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
            with contextlib.suppress(self._nvml.NVMLError):
                return [self._nvml.nvmlDeviceGetHandleByUUID(entry)]
        if not entry.startswith("GPU-"):
            return []
        return [device for device in devices if device is not None and self._uuid(device).startswith(entry)]

    def _uuid(self, handle: Any) -> str:
        return _text(self._nvml.nvmlDeviceGetUUID(handle))

    def _total(self, handle: Any) -> int | None:
        with contextlib.suppress(self._nvml.NVMLError):
            return int(self._nvml.nvmlDeviceGetMemoryInfo(handle).total)
        return None

    def pinning(self) -> dict[str, str]:
        """Return the variable that gives a job these GPUs. It has UUIDs, as CUDA and NVML number them differently."""
        return {"CUDA_VISIBLE_DEVICES": ",".join(map(self._uuid, self._handles))}

    def read(self, pids: Collection[int]) -> dict[str, int]:
        """Return the layers that could be read: all that is used on the GPUs, and what the processes `pids` use."""
        readings: Counter[str] = Counter()
        for handle in self._handles:
            with contextlib.suppress(self._nvml.NVMLError):
                readings[layers.GPU_DEVICE] += self._nvml.nvmlDeviceGetMemoryInfo(handle).used
            with contextlib.suppress(self._nvml.NVMLError):
                for process in self._nvml.nvmlDeviceGetComputeRunningProcesses(handle):
                    # In a container, NVML gives the host's ids, or our ids with 0 or None. All three mean "unknown".
                    if process.pid in pids and process.usedGpuMemory:
                        readings[layers.GPU_PROCESS] += process.usedGpuMemory
        return dict(readings)


def find_gpus(environment: Mapping[str, str], required: bool) -> GpuMonitor | None:
    try:
        return GpuMonitor(environment)
    except CannotMeasureError:
        if required:
            raise
        return None


def _text(value: str | bytes) -> str:
    return value.decode() if isinstance(value, bytes) else value
