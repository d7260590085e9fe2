"""Stands in for the NVIDIA driver: two GPUs, and a process table in the file that FAKE_NVML_PROCESSES names.

A row of the table has a process's id, its bytes, and perhaps its GPU. FAKE_NVML_KIND can be `mig` or `unified`.
"""

import json
import os
from types import SimpleNamespace

TOTAL = 16 * 2**30
_UUIDS = ["GPU-aaaa-1111", "GPU-bbbb-2222"]


NVML_ERROR_NOT_SUPPORTED, NVML_ERROR_NO_PERMISSION = 3, 4


class NVMLError(Exception):
    def __init__(self, message, value=None):
        super().__init__(message)
        self.value = value


def nvmlInit():
    if "FAKE_NVML_PROCESSES" not in os.environ:
        raise NVMLError("Driver Not Loaded")


def nvmlSystemGetDriverVersion():
    return "580.0"


def nvmlDeviceGetCount():
    return len(_UUIDS)


def nvmlDeviceGetHandleByIndex(index):
    if os.environ.get("FAKE_NVML_FORBIDDEN") == str(index):
        raise NVMLError("Insufficient Permissions")
    return _UUIDS[index]


def nvmlDeviceGetHandleByUUID(uuid):
    if uuid != "MIG-cccc":
        raise NVMLError("Not Found")
    return uuid


def nvmlDeviceGetUUID(handle):
    return handle


def nvmlDeviceGetName(handle):
    return f"Fake {handle[4]}"


def nvmlDeviceGetComputeRunningProcesses(handle):
    try:
        with open(os.environ["FAKE_NVML_PROCESSES"]) as file:
            rows = json.load(file)
    except FileNotFoundError:
        rows = []
    return [SimpleNamespace(pid=pid, usedGpuMemory=used) for pid, used, *gpu in rows if handle == _UUIDS[sum(gpu)]]


def nvmlDeviceGetMigMode(handle):
    if os.environ.get("FAKE_NVML_KIND") != "mig" or handle != _UUIDS[0]:
        raise NVMLError("Not Supported", NVML_ERROR_NOT_SUPPORTED)
    return [1, 1]


def nvmlDeviceIsMigDeviceHandle(handle):
    return int(handle.startswith("MIG-"))


def nvmlDeviceGetMaxMigDeviceCount(handle):
    return 7


def nvmlDeviceGetMigDeviceHandleByIndex(handle, index):
    return nvmlDeviceGetHandleByUUID("MIG-cccc" if index == 2 else "")


def nvmlDeviceGetMemoryInfo(handle):
    kind = os.environ.get("FAKE_NVML_KIND")
    if handle.startswith("MIG-"):
        return SimpleNamespace(total=TOTAL // 4, used=0)
    if kind == "mig":
        raise NVMLError("Insufficient Permissions", NVML_ERROR_NO_PERMISSION)
    if kind == "unified":
        raise NVMLError("Not Supported", NVML_ERROR_NOT_SUPPORTED)
    used = 2**30 + sum(process.usedGpuMemory or 0 for process in nvmlDeviceGetComputeRunningProcesses(handle))
    return SimpleNamespace(total=TOTAL, used=used)
