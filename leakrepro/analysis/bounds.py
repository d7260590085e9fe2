"""Growth whose end is known: a container with a limit, or an array that was allocated up front, that is filling."""

from typing import NamedTuple

import numpy as np

from leakrepro.analysis import thresholds as th
from leakrepro.analysis.diagnosis.evidence import Evidence
from leakrepro.analysis.diagnosis.suspects import Suspect
from leakrepro.analysis.trend.readings import LayerTrend
from leakrepro.analysis.trend.shape import Trend
from leakrepro.analysis.trend.verdict import Assessment, Ground, set_bound
from leakrepro.record import layers
from leakrepro.record.model import Measurement


class _Buffer(NamedTuple):
    suspect: Suspect
    room: float  # bytes that it had yet to gain, when it was last seen


def apply_bounds(found: Assessment, measurement: Measurement) -> None:
    """Turn the verdict into a plateau with a known bound, if buffers that are filling explain the growth.

    The curve cannot tell such a buffer from a leak, so this needs the snapshots of --explain.
    """
    verdict = found.verdict
    if not verdict.growth_bytes or verdict.other_leak or verdict.label == "oversized":
        return
    evidence = Evidence(measurement, verdict, any_label=True)
    if _bound_flight_recorder(found, evidence) or measurement.inspection is None:
        return
    rooms = [(suspect, room_in(suspect, evidence.on_gpu)) for suspect in evidence.suspects]
    buffers = [_Buffer(suspect, room) for suspect, room in rooms if room is not None]
    rest = 1 - sum(buffer.suspect.share(evidence.on_gpu) for buffer in buffers)
    # A larger share is excused only if it is too little to count as growth by itself.
    is_explained = rest <= th.ESTIMATE_ERROR or (rest <= 1 - th.NEARLY_ALL and rest * evidence.size < th.IN_USE.jump)
    elsewhere = 0.0
    if any(map(_is_tree_growing, found.trends)):
        elsewhere = evidence.rise(layers.TREE) - evidence.rise(layers.ANON)
    has_leak = elsewhere >= th.CLEAR_GROWTH or any(_leaks(evidence, suspect) for suspect, room in rooms if room is None)
    if has_leak or not is_explained:
        return
    seconds, sizes = measurement.samples.readings(
        layers.GPU_ALLOCATED if evidence.on_gpu else layers.ANON, by_time=True
    )
    if seconds:
        level = float(np.interp(max(buffer.suspect.until for buffer in buffers), seconds, sizes))
        set_bound(found, max(level + sum(buffer.room for buffer in buffers), sizes[-1]))
        if verdict.label == "plateau" and found.is_still_growing:
            found.ground = Ground.FILLING


def _bound_flight_recorder(found: Assessment, evidence: Evidence) -> bool:
    """Set a bound if PyTorch's log of its latest collectives can explain the growth, and return whether it can."""
    samples = evidence.measurement.samples
    steps, entries = samples.counts(layers.FLIGHT_RECORDER)
    sizes = samples.readings(layers.ANON)[1]
    if not entries or not sizes or evidence.layer != layers.LIVE or not found.is_still_growing:
        return False
    first, last = np.interp(evidence.steps, steps, entries)
    is_alone = all(trend.layer == layers.LIVE or trend.shape.trend is not Trend.GROWING for trend in found.trends)
    if evidence.size > th.FLIGHT_RECORDER_ENTRY * (last - first) or not is_alone:
        return False
    if any(_leaks(evidence, suspect) for suspect in evidence.suspects):
        return False
    left = samples.counts(layers.FLIGHT_RECORDER_LIMIT)[1][-1] - entries[-1]
    set_bound(found, sizes[-1] + left * evidence.size / (last - first))
    found.ground = Ground.FLIGHT_RECORDER
    return True


def _is_tree_growing(trend: LayerTrend) -> bool:
    return trend.layer == layers.TREE and trend.shape.trend is not Trend.FLAT


def room_in(suspect: Suspect, on_gpu: bool) -> float | None:
    """The bytes that the suspect can still gain, or None unless all that it gains is bounded."""
    first, last, gained = suspect.sightings[0], suspect.holder, suspect.size(on_gpu)
    if gained > 0 and suspect.filled >= th.NEARLY_ALL * gained and suspect.gained("arrays") <= 0:
        return float(last.after.untouched)
    # A container's limit does not free entries that something else keeps too.
    is_alone = (suspect.retained_share() or 0) >= th.MOST
    if last.fill is None or first.fill is None or last.fill.entries == 0 or not is_alone:
        return None
    # Entries that grow inside would keep growing once the container is full.
    entry_size, earlier_entry_size = last.after.size / last.fill.entries, first.after.size / max(1, first.fill.entries)
    if entry_size <= th.OVERLAP * earlier_entry_size:
        return entry_size * (last.fill.capacity - last.fill.entries)
    return None


def _leaks(evidence: Evidence, suspect: Suspect) -> bool:
    """Whether the suspect's growth would be called a leak if nothing else grew."""
    size, least = suspect.size(evidence.on_gpu), th.GPU_IN_USE if evidence.on_gpu else th.IN_USE
    return size >= least.sustained / 2 and evidence.pace(suspect, size) >= least.rate
