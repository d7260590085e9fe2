"""Which GPUs are chosen and read, with a fake driver."""

import importlib.util
import json
import os
import sys

import pytest

from leakrepro.errors import CannotMeasureError
from leakrepro.runner.gpu import GpuMonitor
from leakrepro.units import MIB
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
    assert list(GpuMonitor({}).read({7})) == ["gpu_device"]


def test_a_gpu_that_may_not_be_read_leaves_the_others_usable(nvml, monkeypatch):
    monkeypatch.setenv("FAKE_NVML_FORBIDDEN", "0")
    assert GpuMonitor({}).pinning() == {"CUDA_VISIBLE_DEVICES": "GPU-bbbb-2222"}
    with pytest.raises(CannotMeasureError, match="refuses access"):
        GpuMonitor({"CUDA_VISIBLE_DEVICES": "0"})
