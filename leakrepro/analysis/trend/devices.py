"""Judge each GPU on its own, since it is one device that runs out."""

from msgspec.structs import replace

from leakrepro.record import layers
from leakrepro.record.model import Curve, Measurement


def each_gpu(measurement: Measurement) -> dict[int, Measurement]:
    """One measurement for each GPU, by the framework's number. Empty unless the allocator was read on several."""
    samples = measurement.samples
    numbers = sorted({number for _, number in map(layers.split_gpu, samples.layers) if number is not None})
    curves = {number: _only(samples, number) for number in numbers}
    peaks = {
        number: max(curve.readings(layers.GPU_ALLOCATED, highs=True)[1], default=0) for number, curve in curves.items()
    }
    sizes = {gpu.total_bytes for gpu in measurement.machine.gpus}
    # NVML numbers devices in another order, so its size for one is known only if all are alike.
    machine = replace(measurement.machine, gpus=measurement.machine.gpus[:1] if len(sizes) == 1 else [])
    return {
        number: replace(
            measurement,
            samples=curve,
            timeline=_only(measurement.timeline, number),
            machine=machine,
            gpu_peak_bytes=int(peaks[number]),
            exhausted=measurement.exhausted if peaks[number] == max(peaks.values()) else None,
        )
        for number, curve in curves.items()
    }


def _only(curve: Curve, number: int) -> Curve:
    def of_device(columns: dict[str, list[int | None]]) -> dict[str, list[int | None]]:
        named = ((*layers.split_gpu(name), column) for name, column in columns.items())
        return {layer: column for layer, own, column in named if own == number or not layer.startswith("gpu_")}

    return replace(curve, layers=of_device(curve.layers), highs=of_device(curve.highs))
