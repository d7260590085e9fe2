"""Whether a failure is put down to /dev/shm, and the verdict and diagnosis that follow."""

import signal

import pytest

from leakrepro.collect.shm import ShmUse, find_shortage
from leakrepro.record.inspection import Site
from leakrepro.record.shm import ShmRequest, ShmShortage
from leakrepro.units import MIB
from tests.support.records import measurement_of, record_of

TORCH = "RuntimeError: unable to allocate shared memory(shm) for file </torch_1_2_0>: No space left on device (28)"
OLD_TORCH = "RuntimeError: DataLoader worker (pid 7) is killed by signal: Bus error."
NCCL = "Error while creating shared memory segment /dev/shm/nccl-vzIpS6 (size 9637888)"
NO_SPACE = "OSError: [Errno 28] No space left on device"


def shortage(used=0, request=None, outcome="crashed", **ending):
    use = ShmUse(64 * MIB, earlier=0, lately=used * MIB)
    return find_shortage(measurement_of(outcome=outcome, **ending), use, request and ShmRequest(how=request), None)


@pytest.mark.parametrize(
    "case",
    [
        {"traceback": TORCH},
        {"traceback": NCCL},
        {"log_tail": NCCL},
        {"traceback": f"{NO_SPACE}: '/dev/shm/shard'"},
        {"traceback": OLD_TORCH, "used": 40},
        {"traceback": NO_SPACE, "used": 63},
        {"exit_code": -signal.SIGBUS, "used": 63},
        {"exit_code": -signal.SIGBUS, "request": "promised"},
        {"outcome": "interrupted", "traceback": "KeyboardInterrupt", "request": "dropped"},
        {"traceback": "RuntimeError: DataLoader timed out after 5 seconds", "request": "dropped"},
    ],
)
def test_a_full_shm_is_recognized(case):
    assert shortage(**case).size_bytes == 64 * MIB


@pytest.mark.parametrize(
    "case",
    [
        {"traceback": NO_SPACE, "used": 20},
        {"traceback": f"{NO_SPACE}: '/data/model.pt'", "used": 63},
        {"traceback": OLD_TORCH, "used": 1},
        {"traceback": f"{NCCL}, error: Permission denied (13)"},
        {"traceback": "KeyError: 'x'", "used": 63, "request": "promised"},
        {"traceback": "KeyError: 'x'", "request": "raised"},
        {"outcome": "completed", "traceback": TORCH, "used": 63, "request": "raised"},
    ],
)
def test_other_failures_are_not_put_down_to_it(case):
    assert shortage(**case) is None


def test_nccl_says_how_much_it_asked_for():
    assert shortage(traceback=NCCL).request.size == 9637888


def loader(batch_mib, steps, descriptors_a_step=0):
    request = ShmRequest(how="raised", size=batch_mib * MIB, at=Site(file="a.py", line=8), workers=2, prefetch_factor=2)
    return record_of(
        live=[100 * MIB] * steps,
        counters={"open descriptors": [20 + descriptors_a_step * step for step in range(steps)]},
        outcome="crashed",
        shm=ShmShortage(size_bytes=64 * MIB, earlier_bytes=0, most_bytes=60 * MIB, request=request),
    )


@pytest.mark.parametrize("steps", [0, 3, 200])
def test_a_loader_that_needs_more_is_oversized_with_its_figures(steps):
    record = loader(20, steps)
    found = record.diagnosis
    assert (record.verdict.label, found.cause, found.line) == ("oversized", "shm-full", 8)
    assert "120 MiB" in " ".join(found.evidence)
    assert all(advice in found.fix for advice in ("--shm-size=1g", "--ipc=host", "emptyDir", "prefetch_factor"))


def test_kept_batches_are_a_leak():
    record = loader(4, 13, descriptors_a_step=1)
    assert record.verdict.label == "leak"
    assert "--shm-size" not in record.diagnosis.fix


def test_a_loader_that_should_have_fitted_is_neither():
    assert loader(4, 13).verdict.label == "inconclusive"
