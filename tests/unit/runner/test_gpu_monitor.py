"""Which GPUs are chosen and read, with a fake driver."""

import importlib.util
import json
import os
import sys

import psutil
import pytest

from leakrepro.errors import CannotMeasureError
from leakrepro.runner import linux
from leakrepro.runner.gpu import GpuMonitor, find_gpus
from leakrepro.units import GIB, MIB
from tests.support import PROGRAMS

FAKE = PROGRAMS / "fake_nvml"


@pytest.fixture
def nvml(tmp_path, monkeypatch):
    spec = importlib.util.spec_from_file_location("pynvml", FAKE / "pynvml.py")
    fake = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(fake)
    monkeypatch.setitem(sys.modules, "pynvml", fake)
    monkeypatch.setenv("FAKE_NVML_PROCESSES", str(tmp_path / "table"))
    return fake


def test_the_fake_offers_nothing_that_the_real_binding_lacks():
    import pynvml

    names = [line[4:].partition("(")[0] for line in (FAKE / "pynvml.py").read_text().splitlines() if line[:4] == "def "]
    assert len(names) > 5
    assert [name for name in names if not hasattr(pynvml, name)] == []


@pytest.mark.parametrize(
    ("visible", "uuids"),
    [
        (None, "GPU-aaaa-1111,GPU-bbbb-2222"),
        ("1,0", "GPU-bbbb-2222,GPU-aaaa-1111"),
        ("GPU-b", "GPU-bbbb-2222"),
        ("MIG-cccc", "MIG-cccc"),
        ("1,7,0", "GPU-bbbb-2222"),
    ],
)
def test_visible_devices_are_chosen_as_cuda_does(nvml, visible, uuids):
    monitor = GpuMonitor({} if visible is None else {"CUDA_VISIBLE_DEVICES": visible})
    assert monitor.pinning() == {"CUDA_VISIBLE_DEVICES": uuids}


@pytest.mark.parametrize("visible", ["", "-1", "2", "GPU-", "MIG-none"])
def test_hidden_devices_are_refused(nvml, visible):
    with pytest.raises(CannotMeasureError, match="hides them all"):
        GpuMonitor({"CUDA_VISIBLE_DEVICES": visible})


@pytest.mark.parametrize("row", [[7, None], [7, 0], [99, MIB]])
def test_an_unknown_process_figure_is_absent_not_zero(nvml, row):
    with open(os.environ["FAKE_NVML_PROCESSES"], "w") as file:
        json.dump([row], file)
    assert list(GpuMonitor({"CUDA_VISIBLE_DEVICES": "0"}).read({7})) == ["gpu_device"]


def test_a_gpu_that_may_not_be_read_leaves_the_others_usable(nvml, monkeypatch):
    monkeypatch.setenv("FAKE_NVML_FORBIDDEN", "0")
    assert GpuMonitor({}).pinning() == {"CUDA_VISIBLE_DEVICES": "GPU-bbbb-2222"}
    with pytest.raises(CannotMeasureError, match="refuses access"):
        GpuMonitor({"CUDA_VISIBLE_DEVICES": "0"})


def use(*rows):
    with open(os.environ["FAKE_NVML_PROCESSES"], "w") as file:
        json.dump(rows, file)


def test_each_gpu_that_the_run_uses_has_its_own_columns(nvml):
    use([7, 5 * MIB, 1], [8, 9 * MIB, 0])
    assert GpuMonitor({}).read({7}) == {
        "gpu_device": 2 * GIB + 14 * MIB,
        "gpu_process": 5 * MIB,
        "gpu_device:1": GIB + 5 * MIB,
        "gpu_process:1": 5 * MIB,
    }


@pytest.mark.parametrize(
    ("is_open", "pid", "is_in_use"),
    [(True, 2**30, True), (False, 2**30, False), (True, os.getpid(), False)],
    ids=["open", "closed", "another program's"],
)
def test_in_a_container_use_shows_by_an_open_device_and_memory_with_no_owner(
    nvml, monkeypatch, is_open, pid, is_in_use
):
    monkeypatch.setattr(linux, "has_gpu_open", lambda pid: is_open)
    monitor = GpuMonitor({})
    monitor.read({7})
    assert not monitor.is_in_use
    use([pid, 400 * MIB])
    monitor.read({7})
    assert monitor.is_in_use == is_in_use


@pytest.mark.parametrize("visible", ["0", "GPU-aaaa", "MIG-cccc"])
def test_a_divided_gpu_has_the_size_of_its_slice(nvml, monkeypatch, visible):
    monkeypatch.setenv("FAKE_NVML_KIND", "mig")
    monitor = GpuMonitor({"CUDA_VISIBLE_DEVICES": visible})
    assert [(gpu.total_bytes, gpu.unified) for gpu in monitor.gpus] == [(4 * GIB, False)]
    assert monitor.pinning() == {"CUDA_VISIBLE_DEVICES": "MIG-cccc"}


def test_unified_memory_is_the_systems(nvml, monkeypatch):
    monkeypatch.setenv("FAKE_NVML_KIND", "unified")
    monitor, size = GpuMonitor({"CUDA_VISIBLE_DEVICES": "0"}), psutil.virtual_memory().total
    assert [(gpu.total_bytes, gpu.unified) for gpu in monitor.gpus] == [(size, True)]
    assert 0 < monitor.read({7})["gpu_device"] < size


@pytest.mark.parametrize(("vendor", "is_usable"), [("0x8086", True), ("0x1a03", False)])
def test_another_makers_gpu_is_enough_where_one_is_required(nvml, tmp_path, monkeypatch, vendor, is_usable):
    (tmp_path / "dev/dri/renderD128").mkdir(parents=True)
    (tmp_path / "sys/class/drm/renderD128/device").mkdir(parents=True)
    (tmp_path / "sys/class/drm/renderD128/device/vendor").write_text(f"{vendor}\n")
    monkeypatch.delenv("FAKE_NVML_PROCESSES")
    monkeypatch.setattr(linux, "has_other_gpu", lambda find=linux.has_other_gpu: find(tmp_path))
    if is_usable:
        assert find_gpus({}, required=True) is None
    else:
        with pytest.raises(CannotMeasureError):
            find_gpus({}, required=True)
