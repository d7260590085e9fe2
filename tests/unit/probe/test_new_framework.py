"""A framework needs only a name and a type of array. No process is started, and the framework is made up."""

import sys
import types

import pytest

from leakrepro.probe import frameworks
from leakrepro.probe.frameworks.base import Arrays, Buffer, Framework
from leakrepro.probe.heap import arrays
from leakrepro.probe.heap.census import Census
from leakrepro.probe.heap.nodes import ARRAYS, GPU_BYTES

MIB = 1 << 20


class Array:
    __module__ = "madeup.core"
    dtype, shape, nbytes = "float32", (512, 512), MIB


class MadeUpArrays(Arrays):
    class_name = ("madeup", "Array")

    def buffer_of(self, array):
        return Buffer(address=0, size=array.nbytes, shown=array.nbytes, sharers=1, on_gpu=True)


class MadeUp(Framework):
    name = "MadeUp"
    array_types = (MadeUpArrays(),)


@pytest.fixture
def module(monkeypatch):
    module = types.ModuleType("madeup")
    monkeypatch.setitem(sys.modules, "madeup", module)
    monkeypatch.setattr(frameworks, "FRAMEWORKS", {"madeup": MadeUp})
    return module


def test_it_is_attached_once_its_module_is_loaded(module):
    attached, warnings = [], []
    frameworks.attach_frameworks(attached.append, warnings.append)
    assert [(type(framework), framework.module) for framework in attached] == [(MadeUp, module)]
    assert warnings == []


def test_what_it_leaves_out_is_not_measured_and_raises_nothing(module):
    framework = MadeUp(module)
    framework.control(seed=0, threads=1)
    assert framework.counters() == framework.buffers() == framework.arrays(wait=True) == framework.gpu_layers() == {}
    assert not framework.uses_gpu()
    assert not framework.has_caches()


def test_its_gpu_readings_are_summed_over_the_devices(module):
    framework = MadeUp(module)
    framework.gpu_readings = lambda: [{"gpu_allocated": MIB, "gpu_peak": MIB}, {"gpu_allocated": 0, "gpu_peak": 0}]
    assert framework.gpu_layers() == {"gpu_allocated": MIB, "gpu_peak": MIB, "gpu_allocated:0": MIB}


def test_a_walk_of_the_heap_counts_the_data_of_its_arrays(monkeypatch):
    (family,) = MadeUp.array_types
    monkeypatch.setitem(arrays._FAMILIES, family.class_name, family)  # The registry fills this as it is imported.
    totals = Census(is_late=lambda: False, modules=[], is_large=False).total([[Array(), Array(), Array()]])
    assert (totals[ARRAYS], totals[GPU_BYTES]) == (3, 3 * MIB)
    assert arrays.shape_of(Array(), family) == "float32[512, 512]"
