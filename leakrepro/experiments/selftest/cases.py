"""What each run of the subject must show."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from leakrepro.experiments.selftest import subject
from leakrepro.record import layers
from leakrepro.record.model import Device, Record
from leakrepro.units import format_size

FRAMEWORKS = ("torch", "jax", "tensorflow")
RATE_ERROR, PART_ERROR = 0.1, 0.02


class Reading(NamedTuple):
    what: str
    expected: str
    found: str
    is_right: bool


class Case(NamedTuple):
    name: str  # of the subject's function
    read: Callable[[Record, Device], Iterator[Reading]]
    frameworks: tuple[str, ...] = FRAMEWORKS
    needs_gpu: bool = False
    preallocates: bool = True  # as the framework does under a plain `watch`


def _equal(what: str, expected: object, found: object) -> Reading:
    return Reading(what, str(expected), str(found), expected == found)


def _between(what: str, low: float, high: float, found: float | None) -> Reading:
    shown = "not measured" if found is None else format_size(found)
    return Reading(what, f"{format_size(low)} to {format_size(high)}", shown, low <= (found or 0) <= high)


def _near(what: str, size: float, error: float, found: float | None) -> Reading:
    return _between(what, size * (1 - error), size * (1 + error), found)


def _leak(record: Record, device: Device) -> Iterator[Reading]:
    verdict, kept = record.verdict, subject.STEPS * subject.PIECE
    yield _equal("verdict", "leak", verdict.label)
    yield _near("growth a step", subject.PIECE, RATE_ERROR, verdict.bytes_per_step)
    yield _equal("line", "kept.append(framework.array(PIECE))", record.diagnosis.code)
    yield _equal("time left is known", True, verdict.steps_to_limit is not None)
    if device == "gpu":
        yield _equal("layer", layers.GPU_ALLOCATED, verdict.layer)
        yield _between("the allocator's peak", kept * (1 - RATE_ERROR), 2 * kept, record.gpu_peak_bytes)
        if "tensorflow" not in record.versions:  # Its allocator keeps no stacks.
            grown = sum(stack.growth_bytes or 0 for stack in record.stacks_on("gpu") if stack.user_frame)
            yield _between("growth with a stack", kept / 2, kept * (1 + RATE_ERROR), grown or None)


def _training(record: Record, device: Device) -> Iterator[Reading]:
    found, size = record.peak_breakdown, subject.PARAMETER_BYTES
    verdict = record.gpu_verdict if device == "gpu" else record.verdict
    yield _equal("healthy", True, verdict is not None and verdict.label in ("stable", "plateau"))
    yield _equal("memory that is broken down", device, found and found.device)
    yield _near("parameters", size, PART_ERROR, found.parts["parameters"] if found else None)
    yield _near("optimizer state", 2 * size, PART_ERROR, found.parts["optimizer"] if found else None)
    if device == "gpu" and record.gpu_driver_peak_bytes:  # not in a container
        whole = record.machine.gpus[0].total_bytes or 0
        least = record.gpu_peak_bytes or size
        yield _between("the driver's peak, with preallocation off", least, whole / 2, record.gpu_driver_peak_bytes)


def _too_large(record: Record, device: Device) -> Iterator[Reading]:
    yield _equal("verdict", "oversized", record.verdict.label)
    yield _equal("memory that ran out", device, record.exhausted)


def _reset_statistics(record: Record, device: Device) -> Iterator[Reading]:
    yield _near("the allocator's peak", subject.SPIKE, RATE_ERROR, record.gpu_peak_bytes)


def _pinned(record: Record, device: Device) -> Iterator[Reading]:
    most = max(record.samples.readings(layers.PINNED)[1], default=None)
    yield _near("pinned memory", subject.STEPS * subject.PIECE, RATE_ERROR, most)


def _outside_the_allocator(record: Record, device: Device) -> Iterator[Reading]:
    if record.gpu_driver_peak_bytes is None:  # In a container, the driver does not say whose memory it is.
        yield _equal("verdict", "inconclusive", record.verdict.label)
        return
    yield _equal("verdict", "leak", record.verdict.label)
    yield _equal("layer", layers.GPU_PROCESS, record.verdict.layer)


def _own_history(record: Record, device: Device) -> Iterator[Reading]:
    yield _equal("outcome", "completed", record.outcome)


def _second_gpu(record: Record, device: Device) -> Iterator[Reading]:
    yield _equal("verdict", "leak", record.verdict.label)
    yield _equal("GPU", 1, record.verdict.gpu)


CASES = (
    Case("leak", _leak),
    Case("training", _training, preallocates=False),
    Case("too_large", _too_large),
    Case("too_large_in_a_worker", _too_large, ("torch",)),
    Case("reset_statistics", _reset_statistics, ("torch",), needs_gpu=True),
    Case("pinned", _pinned, ("torch",), needs_gpu=True),
    Case("outside_the_allocator", _outside_the_allocator, ("torch",), needs_gpu=True),
    Case("own_history", _own_history, ("torch",), needs_gpu=True),
    Case("second_gpu", _second_gpu, ("torch",), needs_gpu=True),
)
