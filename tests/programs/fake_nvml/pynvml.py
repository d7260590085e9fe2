"""Stands in for the NVIDIA driver: two GPUs, and a process table in the file that FAKE_NVML_PROCESSES names."""

import json
import os
from types import SimpleNamespace

TOTAL = 16 * 2**30
_UUIDS = ["GPU-aaaa-1111", "GPU-bbbb-2222"]


class NVMLError(Exception):
    pass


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
    return [SimpleNamespace(pid=pid, usedGpuMemory=used) for pid, used in rows if handle == _UUIDS[0]]


def nvmlDeviceGetMemoryInfo(handle):
    used = 2**30 + sum(process.usedGpuMemory or 0 for process in nvmlDeviceGetComputeRunningProcesses(handle))
    return SimpleNamespace(total=TOTAL, used=used)
