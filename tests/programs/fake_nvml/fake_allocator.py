"""Stands in for the C++ of PyTorch's GPU allocator. All of PyTorch's Python above it is real."""

import collections
import sys
import traceback
import types
import weakref

import torch


class Block:
    """Like a tensor on the GPU, it has its memory for as long as it is alive."""

    def __init__(self, size, device, frames):
        self.size, self.device, self.frames = size, device, frames


class Allocator:
    def __init__(self, kind="cuda", devices=1):
        self.backend, self.blocks, self.peaks = getattr(torch, kind), weakref.WeakSet(), [0] * devices
        self.is_recording, self.trace, self.snapshots = False, collections.deque(), 0
        core = torch._C
        core._accelerator_getAccelerator = lambda: torch.device(kind)
        core._accelerator_isAllocatorInitialized = self.backend.is_initialized
        core._accelerator_getDeviceStats = self.statistics
        setattr(core, f"_{kind}_init", lambda: None)
        setattr(core, f"_{kind}_emptyCache", lambda: None)
        setattr(core, f"_{kind}_getDeviceCount", lambda: devices)
        setattr(core, f"_{kind}_memorySnapshot", self.snapshot)
        if kind == "cuda":
            core._cuda_record_memory_history = self.record
            core._cuda_isHistoryEnabled = lambda: self.is_recording
            self.backend._cudart = object()
        else:
            core._xpu_recordMemoryHistory = self.record
            self.backend._is_compiled = lambda: True
        self.backend._queued_calls.clear()
        self.backend._lazy_seed_tracker.get_calls = list
        self.backend.manual_seed_all = lambda seed: None
        self.backend.is_available, self.backend.device_count = lambda: True, lambda: devices
        self.backend._get_device_properties = lambda _: types.SimpleNamespace(name="Fake", total_memory=8 << 30)

    def in_use(self, device):
        return sum(block.size for block in list(self.blocks) if block.device == device)

    def allocate(self, size, device=0):
        self.backend.init()
        stack = traceback.walk_stack(sys._getframe(1)) if self.is_recording else []
        frames = [{"filename": at.f_code.co_filename, "line": line, "name": at.f_code.co_name} for at, line in stack]
        block = Block(size, device, frames)
        self.blocks.add(block)
        self.peaks[device] = max(self.peaks[device], self.in_use(device))
        if self.is_recording:
            self.trace.append({"action": "alloc", "size": size})
        return block

    def statistics(self, device):
        return {
            "allocated_bytes": {"all": {"current": self.in_use(device), "peak": self.peaks[device]}},
            "reserved_bytes": {"all": {"current": self.peaks[device]}},
            "active": {"all": {"current": sum(block.device == device for block in list(self.blocks))}},
        }

    def record(self, enabled, context, stacks, max_entries, *options):
        self.is_recording = enabled is not None
        self.trace = collections.deque(self.trace if enabled else (), max_entries if enabled == "all" else 1)

    def snapshot(self, pool):
        self.snapshots += 1
        trace = list(self.trace)
        if self.is_recording:
            self.trace.append({"action": "snapshot"})
        blocks = [{"state": "active_allocated", "size": one.size, "frames": one.frames} for one in list(self.blocks)]
        return {"segments": [{"blocks": [*blocks, {"state": "inactive", "size": 1 << 30}]}], "device_traces": [trace]}
