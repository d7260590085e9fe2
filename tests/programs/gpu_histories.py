"""Cases of PyTorch's memory history under the probe. Each fails by raising."""

import multiprocessing
import sys
import types

import torch
from fake_allocator import Allocator

from leakrepro.probe.frameworks import torch_gpu
from leakrepro.probe.frameworks.torch import Torch
from leakrepro.probe.interpreter import patches
from leakrepro.probe.readings.sampler import Sampler

MIB = 1 << 20


class Probe:
    def __init__(self):
        self.events = []
        channel = types.SimpleNamespace(send=lambda event, **fields: self.events.append((event, fields)))
        self.sampler = Sampler(channel, 1, 1, wait=False)
        self.sampler.attach(Torch(torch))

    def read(self):
        layers, _ = self.sampler.read(everything=True)
        self.sampler.gpu.read(layers.get("gpu_allocated", 0), 0, is_last=True)
        return layers

    def sent(self, kind, field):
        return [fields[field] for event, fields in self.events if event == kind and field in fields]


def has_the_first_block_and_is_invisible():
    gpu, probe = Allocator(), Probe()
    assert "gpu_allocated" not in probe.read()
    assert not torch.cuda.is_initialized()
    _weights = gpu.allocate(MIB)
    probe.read()
    (((_, frames),),) = probe.sent("gpu-stacks", "new_stacks")
    assert frames[0]["function"] == "has_the_first_block_and_is_invisible"
    snapshot = torch.cuda.memory._snapshot()
    assert (snapshot["device_traces"], snapshot["segments"][0]["blocks"][0]["frames"]) == ([[]], [])
    assert (gpu.is_recording, gpu.trace.maxlen, torch._C._cuda_isHistoryEnabled()) == (True, 1, False)


def assert_is_the_programs(gpu, probe):
    snapshots, _kept = gpu.snapshots, [gpu.allocate(size) for size in (1, 2, 3)]
    probe.read()
    probe.sampler.gpu.stop()
    assert (gpu.is_recording, gpu.snapshots, torch._C._cuda_isHistoryEnabled()) == (True, snapshots, True)
    assert [event["size"] for event in torch.cuda.memory._snapshot()["device_traces"][0]] == [1, 2, 3]
    assert "its own memory history" in probe.sent("warning", "message")[-1]


def leaves_an_earlier_history_alone():
    gpu = Allocator()
    torch.cuda.memory._record_memory_history(max_entries=100)
    assert_is_the_programs(gpu, Probe())


def gives_way_to_a_later_history():
    gpu, probe = Allocator(), Probe()
    _weights = gpu.allocate(MIB)
    probe.read()
    torch.cuda.memory._record_memory_history(max_entries=100)
    assert_is_the_programs(gpu, probe)


def gives_way_to_native_code():
    gpu, probe = Allocator(), Probe()
    _kept = [gpu.allocate(MIB)]
    gpu.record("all", "all", "all", 100)
    _kept.append(gpu.allocate(MIB))
    probe.read()
    probe.sampler.gpu.stop()
    assert gpu.is_recording


def leaves_nothing_behind():
    gpu, changes = Allocator(), patches.Patches()
    with patches.recording(changes):
        probe = Probe()
    gpu.allocate(MIB)
    probe.sampler.gpu.stop()
    changes.undo()
    assert (gpu.is_recording, torch._C._cuda_record_memory_history) == (False, gpu.record)


def refuse(*_):
    raise RuntimeError("This allocator does not yet support that. If you need it, please file an issue.")


def survives_an_allocator_with_no_history():
    gpu = Allocator()
    torch._C._cuda_record_memory_history = refuse
    probe, _weights = Probe(), gpu.allocate(MIB)
    assert probe.read()["gpu_allocated"] == MIB
    assert "keeps no history" in probe.sent("warning", "message")[-1]


def switches_off_after_a_snapshot_that_it_cannot_read():
    gpu = Allocator()
    torch._C._cuda_memorySnapshot = lambda pool: {"segments": [{}]}
    probe, _weights = Probe(), gpu.allocate(MIB)
    assert (probe.read()["gpu_allocated"], gpu.is_recording) == (MIB, False)


def says_that_an_allocator_cannot_be_read():
    gpu, probe = Allocator(), Probe()
    torch._C._accelerator_getDeviceStats = refuse
    gpu.allocate(MIB)
    assert probe.sampler.gpu.in_use() == 0
    probe.read()
    assert "does not yet support" in probe.sent("gpus", "problem")[0]


def takes_no_snapshot_of_too_many_blocks():
    gpu, probe = Allocator(), Probe()
    torch_gpu.MOST_FRAMES = 1000
    kept = [gpu.allocate(512) for _ in range(200)]
    probe.read()
    assert gpu.snapshots == 0
    del kept[10:]
    probe.read()
    assert [size for ((_, size),) in probe.sent("gpu-stacks", "sizes")] == [10 * 512]


def reads_an_xpu_without_risking_a_history_that_it_cannot_see():
    gpu, probe = Allocator("xpu", devices=2), Probe()
    _weights = gpu.allocate(MIB, device=1)
    assert (probe.read()["gpu_allocated:1"], gpu.is_recording) == (MIB, False)


def has_an_xpus_stacks_if_it_saw_the_import():
    torch_gpu.is_importing = lambda frames: True
    gpu, probe = Allocator("xpu"), Probe()
    _weights = gpu.allocate(MIB)
    probe.read()
    assert [size for ((_, size),) in probe.sent("gpu-stacks", "sizes")] == [MIB]


for case in (
    has_the_first_block_and_is_invisible,
    leaves_an_earlier_history_alone,
    gives_way_to_a_later_history,
    gives_way_to_native_code,
    leaves_nothing_behind,
    survives_an_allocator_with_no_history,
    switches_off_after_a_snapshot_that_it_cannot_read,
    says_that_an_allocator_cannot_be_read,
    takes_no_snapshot_of_too_many_blocks,
    reads_an_xpu_without_risking_a_history_that_it_cannot_see,
    has_an_xpus_stacks_if_it_saw_the_import,
):
    child = multiprocessing.get_context("fork").Process(target=case)
    child.start()
    child.join()
    if child.exitcode:
        sys.exit(f"{case.__name__} failed")
    print(case.__name__, "passed", flush=True)
