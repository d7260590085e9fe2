"""GPU memory from outside, through NVML."""

import contextlib
from collections.abc import Collection, Mapping
from typing import Any

from leakrepro.errors import CannotMeasureError
from leakrepro.record import layers
from leakrepro.record.model import Gpu


class GpuMonitor:
    """The GPUs that a process with this environment can see. Refuses if there are none."""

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
            reason = f"CUDA_VISIBLE_DEVICES={visible!r} hides them all" if devices else "the driver lists none"
            reason = "the driver refuses access to them" if chosen else reason
            raise CannotMeasureError(f"No NVIDIA GPU can be used: {reason}. Make one visible, or use --device cpu.")

    def _handle(self, index: int) -> Any:
        """None for one that this user may not read, as where a scheduler gives each job only some."""
        with contextlib.suppress(self._nvml.NVMLError):
            return self._nvml.nvmlDeviceGetHandleByIndex(index)
        return None

    def _select(self, devices: list[Any], visible: str) -> list[Any]:
        """As CUDA does: up to the first entry that names no device."""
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
        readable = (device for device in devices if device is not None)
        return [device for device in readable if entry.startswith("GPU-") and self._uuid(device).startswith(entry)]

    def _uuid(self, handle: Any) -> str:
        return _text(self._nvml.nvmlDeviceGetUUID(handle))

    def _total(self, handle: Any) -> int | None:
        with contextlib.suppress(self._nvml.NVMLError):
            return int(self._nvml.nvmlDeviceGetMemoryInfo(handle).total)
        return None

    def pinning(self) -> dict[str, str]:
        """CUDA numbers devices in another order than NVML, so hand it the ones that are watched by UUID."""
        return {"CUDA_VISIBLE_DEVICES": ",".join(map(self._uuid, self._handles))}

    def read(self, pids: Collection[int]) -> dict[str, int]:
        in_all: list[int] = []
        own: list[int] = []
        for handle in self._handles:
            with contextlib.suppress(self._nvml.NVMLError):
                in_all.append(self._nvml.nvmlDeviceGetMemoryInfo(handle).used)
            with contextlib.suppress(self._nvml.NVMLError):
                # In a container NVML gives the host's PIDs, or ours with 0 or None. All three mean unknown.
                processes = self._nvml.nvmlDeviceGetComputeRunningProcesses(handle)
                own += [each.usedGpuMemory for each in processes if each.pid in pids and each.usedGpuMemory]
        return {layer: sum(sizes) for layer, sizes in ((layers.GPU_DEVICE, in_all), (layers.GPU_PROCESS, own)) if sizes}


def _text(value: str | bytes) -> str:
    return value.decode() if isinstance(value, bytes) else value
