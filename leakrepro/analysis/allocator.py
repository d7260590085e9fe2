"""The malloc setting that tests for fragmentation, by keeping large blocks out of the heap."""

from leakrepro.record import layers
from leakrepro.record.model import Measurement

VARIABLE, VALUE = "MALLOC_MMAP_THRESHOLD_", "65536"
SETTING = {VARIABLE: VALUE}
ALWAYS_MAPPED = 32 << 20  # Without the setting, glibc raises its threshold by itself, up to this size.
AS_TYPED = f"{VARIABLE}={VALUE}"


def can_be_tried(measurement: Measurement) -> bool:
    """Whether the run used glibc's malloc, and did not have the setting already."""
    return layers.HEAP_FREE in measurement.samples.layers and VARIABLE not in measurement.environment
