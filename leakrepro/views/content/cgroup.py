"""What there is to say of a run's cgroup."""

from leakrepro.record import layers
from leakrepro.record.model import Record
from leakrepro.units import format_duration, format_size


def throttling(record: Record) -> str:
    cgroup = record.cgroup
    if cgroup is None or not cgroup.throttled_seconds:
        return ""
    return (
        f"For {format_duration(cgroup.throttled_seconds)}, the kernel slowed it down, because its cgroup was at "
        f"memory.high, which is {format_size(cgroup.high_bytes or 0)}. Raise that limit, or make the job use less."
    )


def use(record: Record) -> str:
    """A cgroup with no limit is often a whole login session, which says nothing of the job."""
    cgroup = record.cgroup
    if cgroup is None or (cgroup.limit_bytes is None and cgroup.high_bytes is None):
        return ""
    limits = {"limit": cgroup.limit_bytes, "memory.high": cgroup.high_bytes}
    named = " and ".join(f"its {name} is {format_size(size)}" for name, size in limits.items() if size is not None)
    text = f"It held up to {format_size(cgroup.peak_bytes)} without cache, and {named}."
    whole, own = (record.timeline.layers.get(layer, []) for layer in (layers.CGROUP, layers.TREE))
    fullest, job = max(((size or 0, job or 0) for size, job in zip(whole, own, strict=False)), default=(0, 0))
    if fullest > job > 0:
        text += (
            f" Of that, {format_size(fullest - job)} was not the job's: leakrepro, the kernel and any other process."
        )
    if cgroup.kills:
        processes = "1 process" if cgroup.kills == 1 else f"{cgroup.kills:,} processes"
        text += f" The kernel killed {processes} in it for lack of memory."
    return text
