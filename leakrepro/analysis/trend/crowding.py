"""Tell whether it was the job that filled its cgroup, or something else in there."""

import numpy as np

from leakrepro.analysis import thresholds as th
from leakrepro.record import layers
from leakrepro.record.model import Measurement


def taken_by_others(measurement: Measurement) -> int | None:
    """Return what the rest of the cgroup gained at the end, if the job was killed while it needed no more than before.

    The end is the time in which the cgroup took the last quarter of all that it gained.
    """
    cgroup, timeline = measurement.cgroup, measurement.timeline
    if not (cgroup and cgroup.killed_job and cgroup.limit_bytes):
        return None
    at, whole = map(np.asarray, timeline.readings(layers.CGROUP, highs=True, by_time=True))
    own_at, own = timeline.readings(layers.TREE, highs=True, by_time=True)
    if not len(whole) or not own or whole.max() < th.MOST * cgroup.limit_bytes:  # Then it was the machine that ran out.
        return None
    # A job that is killed gives its memory back, so rows after the peak say nothing.
    end = int(whole.argmax()) + 1
    whole, own_sizes = whole[:end], np.interp(at[:end], own_at, own)
    lower = np.flatnonzero(whole <= whole[-1] - th.SOME * (whole[-1] - whole[0]))
    began = int(lower.max())
    others = whole - own_sizes
    gained, own_gain = others[-1] - others[began], own_sizes[began:].max() - own_sizes[: began + 1].max()
    if gained < th.FATAL_SHARE * cgroup.limit_bytes or own_gain > th.FATAL_SHARE * gained:
        return None
    return int(others[-1] - others.min())
