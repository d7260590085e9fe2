"""What a run's measurement says of its GPUs, besides their curves."""

from collections.abc import Iterator

from leakrepro.collect.streams import Reporter
from leakrepro.record import layers
from leakrepro.record.model import Curve, Device, Gpu
from leakrepro.runner.gpu import GpuMonitor
from leakrepro.units import format_size

MOSTLY_TAKEN = 0.5  # of a GPU, by other programs


def driver_peak(timeline: Curve) -> int | None:
    return int(max(timeline.readings(layers.GPU_PROCESS, highs=True)[1], default=0)) or None


def gpus_of(monitor: GpuMonitor | None, reporter: Reporter) -> list[Gpu]:
    """Return the driver's list, or else the framework's. That also has the sizes which the driver would not give."""
    if monitor is None:
        return reporter.gpus
    return reporter.gpus if reporter.gpus and not any(gpu.total_bytes for gpu in monitor.gpus) else monitor.gpus


def gpu_warnings(
    monitor: GpuMonitor | None, reporter: Reporter, timeline: Curve, exhausted: Device | None
) -> Iterator[str]:
    if reporter.gpu_peak and layers.GPU_PROCESS not in timeline.layers:
        if layers.GPU_DEVICE in timeline.layers:
            yield (
                "The driver did not say how much GPU memory is the run's, as is usual in a container. Memory outside "
                "the framework's allocator was checked only against the whole device."
            )
        else:
            yield "Only the framework's allocator was read on the GPU, so a leak outside it would not be seen."
    if exhausted == "gpu" and monitor and (at_start := monitor.least_taken_at_start):
        taken, size = at_start
        if taken >= MOSTLY_TAKEN * size:
            yield f"{format_size(taken)} of the GPU's {format_size(size)} was in use before the measuring began."


def without_gpu_ids(controlled: dict[str, str]) -> dict[str, str]:
    """A GPU's UUID identifies the machine, so a record has plain numbers in its place."""
    visible = controlled.get("CUDA_VISIBLE_DEVICES", "")
    if "GPU-" not in visible and "MIG-" not in visible:
        return controlled
    return controlled | {"CUDA_VISIBLE_DEVICES": ",".join(map(str, range(len(visible.split(",")))))}
