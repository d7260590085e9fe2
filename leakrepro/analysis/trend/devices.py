"""Split a run's GPU memory into what is judged apart, since it is one device that runs out.

A framework and the driver may number the GPUs differently, so their readings of several GPUs are never paired.
"""

from collections.abc import Collection

from msgspec.structs import replace

from leakrepro.record import layers
from leakrepro.record.model import Curve, Measurement

_OF_ALLOCATOR = (layers.GPU_ALLOCATED, layers.GPU_RESERVED, layers.GPU_LIMIT)
_OF_DRIVER = (layers.GPU_PROCESS, layers.GPU_DEVICE)


def has_allocator_readings(measurement: Measurement) -> bool:
    """An allocator that was never used shows nothing of a GPU that another library uses."""
    sizes = measurement.samples.readings(layers.GPU_ALLOCATED, highs=True)[1]
    return any(sizes) or bool(sizes and measurement.gpu_peak_bytes)


def has_driver_readings(measurement: Measurement) -> bool:
    return layers.GPU_PROCESS in measurement.timeline.layers


def is_on_several(measurement: Measurement) -> bool:
    return bool(_numbers(measurement.samples) or _numbers(measurement.timeline))


def each_allocator(measurement: Measurement) -> dict[int | None, Measurement]:
    """One measurement for each GPU, by the framework's number, or by None if the framework sees only one."""
    if not has_allocator_readings(measurement):
        return {}
    numbers: list[int | None] = [*_numbers(measurement.samples)] or [None]
    curves = {number: _only(measurement.samples, number, _OF_ALLOCATOR) for number in numbers}
    peaks = {number: _highest(curve, layers.GPU_ALLOCATED) for number, curve in curves.items()}
    sizes = {gpu.total_bytes for gpu in measurement.machine.gpus}
    machine = replace(measurement.machine, gpus=measurement.machine.gpus[:1] if len(sizes) == 1 else [])
    return {
        number: replace(
            measurement,
            samples=curve,
            timeline=_only(measurement.timeline, None, ()),
            machine=machine,  # The size of one is known only if all are alike.
            gpu_peak_bytes=measurement.gpu_peak_bytes if len(curves) == 1 else peaks[number],
            exhausted=measurement.exhausted if peaks[number] == max(peaks.values()) else None,
        )
        for number, curve in curves.items()
    }


def each_device(measurement: Measurement) -> dict[int | None, Measurement]:
    """One measurement for each of several GPUs on which the driver showed the run's memory, by the driver's number."""
    timeline = measurement.timeline
    curves = {number: _only(timeline, number, _OF_DRIVER) for number in _numbers(timeline)}
    return _from_outside(measurement, {n: curve for n, curve in curves.items() if layers.GPU_PROCESS in curve.layers})


def each_shared_device(measurement: Measurement) -> dict[int | None, Measurement]:
    """The same for each GPU on which the run's share is not known. All that is in use there stands in for it."""
    timeline = measurement.timeline
    numbers: list[int | None] = [*_numbers(timeline)] or [None]
    curves = {}
    for number in numbers:
        curve = _only(timeline, number, _OF_DRIVER)
        if layers.GPU_DEVICE in curve.layers and layers.GPU_PROCESS not in curve.layers:
            for columns in filter(None, (curve.layers, curve.highs)):
                columns[layers.GPU_PROCESS] = columns[layers.GPU_DEVICE]
            curves[number] = curve
    return _from_outside(measurement, curves)


def _from_outside(measurement: Measurement, timelines: dict[int | None, Curve]) -> dict[int | None, Measurement]:
    gpus = measurement.machine.gpus
    peaks = {number: _highest(timeline, layers.GPU_PROCESS) for number, timeline in timelines.items()}
    return {
        number: replace(
            measurement,
            samples=_only(measurement.samples, None, ()),
            timeline=timeline,
            machine=replace(measurement.machine, gpus=gpus if number is None else gpus[number : number + 1]),
            gpu_peak_bytes=None,
            gpu_driver_peak_bytes=peaks[number],
            exhausted=measurement.exhausted if peaks[number] == max(peaks.values()) else None,
        )
        for number, timeline in timelines.items()
    }


def _numbers(curve: Curve) -> list[int]:
    return sorted({number for _, number in map(layers.split_gpu, curve.layers) if number is not None})


def _highest(curve: Curve, layer: str) -> int:
    return int(max(curve.readings(layer, highs=True)[1], default=0))


def _only(curve: Curve, number: int | None, wanted: Collection[str]) -> Curve:
    """The curve with the host's layers, and with the `wanted` layers of one GPU under their plain names."""

    def of_device(columns: dict[str, list[int | None]]) -> dict[str, list[int | None]]:
        named = ((*layers.split_gpu(name), column) for name, column in columns.items())
        return {
            layer: column
            for layer, own, column in named
            if not layer.startswith("gpu_") or (own == number and layer in wanted)
        }

    return replace(curve, layers=of_device(curve.layers), highs=of_device(curve.highs))
