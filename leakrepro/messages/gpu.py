"""Why a GPU has no verdict."""

from leakrepro.record.model import Measurement, Verdict
from leakrepro.units import format_size

_TO_READ_THE_DRIVER = "outside a container, or in one that shares the host's process ids (docker run --pid=host)"


def unread(measurement: Measurement) -> str:
    if measurement.exhausted == "gpu":
        lead = "It ran out of GPU memory, but what it held there could not be read"
    else:
        lead = "Its GPU memory could not be read"
    inside = measurement.gpu_problem or "no framework's allocator showed any"
    advice = f"run it {_TO_READ_THE_DRIVER}"
    if not measurement.machine.gpus or not measurement.machine.gpus[0].driver:
        advice = "use the default allocator of PyTorch, JAX or TensorFlow"
    return f"{lead}: {inside}, and the driver did not say how much is the run's; {advice}."


def shared_growth(whole: Verdict) -> str:
    return (
        f"The memory of the whole GPU grew by {format_size(whole.growth_bytes or 0)}, which no allocator shows, and "
        f"the driver did not say whether that is this run's or another program's; run it {_TO_READ_THE_DRIVER}."
    )
