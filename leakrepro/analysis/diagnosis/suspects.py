"""Which of the paths that grew account for the growth that was measured?"""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from leakrepro.analysis import thresholds as th
from leakrepro.analysis.diagnosis import prefixes
from leakrepro.record.inspection import Holder, Snapshot
from leakrepro.record.model import Curve

_FEWEST_SNAPSHOTS = {"script": 2, "libraries": 1}  # a library's variables hold no temporaries of a step
# Bytes that the measured memory gained between two times.
Rise = Callable[[float, float], float]


class Suspect(NamedTuple):
    """A path that kept growing over the later snapshots."""

    pid: int
    sightings: list[Holder]
    since: float
    until: float
    measured: float  # what the memory gained meanwhile
    earlier: Sequence[Holder] = ()  # the path's sightings earlier in the growth, before `sightings`
    is_resident: bool = False  # `measured` is resident memory, which grows when an old array is first written to
    parts: Sequence[str] = ()  # the paths that snapshots reported, if this suspect is their sum

    @property
    def paths(self) -> Sequence[str]:
        """The paths whose lines were traced."""
        return self.parts or [self.holder.path]

    @property
    def holder(self) -> Holder:
        return self.sightings[-1]

    def gained(self, total: str) -> float:
        return float(getattr(self.holder.after, total) - getattr(self.sightings[0].before, total))

    def size(self, on_gpu: bool) -> float:
        return self.gained("gpu_bytes") if on_gpu else self.gained("bytes") + self.filled

    @property
    def filled(self) -> float:
        """The bytes that became resident as arrays that were allocated earlier were first written to."""
        return max(0.0, -self.gained("untouched")) if self.is_resident else 0.0

    def share(self, on_gpu: bool, total: str | None = None) -> float:
        """The suspect's share of the measured growth. With `total`, only that part of its size counts."""
        return min(self.size(on_gpu), self.gained(total or "size") + self.filled) / self.measured

    def retained_share(self, total: str = "size") -> float | None:
        """The share of the suspect's gain that nothing else keeps. None if that was not tested."""
        seen = self.sightings if any(holder.retained for holder in self.sightings) else [*self.earlier, *self.sightings]
        start = getattr(seen[0].before, total)
        tested = [(getattr(holder.after, total), getattr(holder.retained, total)) for holder in seen if holder.retained]
        if not tested or tested[-1][0] <= start:
            return None
        (first, first_kept), (last, last_kept) = tested[0], tested[-1]
        # What it shares from the start, such as the model, says nothing of the growth.
        between_tests = (last_kept - first_kept) / (last - first) if last - first >= th.SOME * (last - start) else 0
        # A function that is passing through can share it for a while, so the best of the later tests counts.
        later = [(size, kept) for size, kept in tested if size - start >= th.MOST * (last - start)]
        return float(max(0, between_tests, *(1 - (size - kept) / (size - start) for size, kept in later)))

    @property
    def is_tensorflow_graph(self) -> bool:
        return self.holder.kind == "Graph" or self.holder.entry_kind == "Operation"


def rise_of(curve: Curve, layer: str, until: float) -> Rise:
    """A function that gives the layer's rise between two times, without the temporaries that many readings catch."""
    seconds, values = map(np.asarray, curve.sizes(layer, by_time=True))
    steps = np.asarray(curve.sizes(layer)[0])[seconds <= until]
    seconds, values = seconds[seconds <= until], values[seconds <= until]
    floor = np.minimum.accumulate(values[::-1])[::-1]

    def rise(start: float, end: float) -> float:
        rows = np.flatnonzero((start <= seconds) & (seconds <= end))
        by_floor = float(np.diff(np.interp([start, end], seconds, floor))[0]) if len(floor) else 0.0
        if len(rows) < th.SLOPE_READINGS[0] or seconds[rows[0]] == seconds[rows[-1]]:
            return by_floor
        rows = rows[:: len(rows) // th.SLOPE_READINGS[1] + 1]
        # Memory follows the work, whose pace changes on a busy machine. So time is the axis only where steps are few.
        axis = steps if (np.diff(steps[rows]) > 0).all() else seconds
        gaps, gains = np.subtract.outer(axis[rows], axis[rows]), np.subtract.outer(values[rows], values[rows])
        # Use pairs that are far apart, since memory that grows in steps is level between near ones.
        far = gaps >= gaps.max() / 2
        by_slope = float(np.median(gains[far] / gaps[far]) * np.diff(np.interp([start, end], seconds, axis))[0])
        # Temporaries can lift the floor's last stretch, and steepen the slope if they grow too.
        return min(by_floor, by_slope) if by_floor > 0 else by_slope

    return rise


def find_suspects(snapshots: Sequence[Snapshot], span: tuple[float, float], rise: Rise) -> list[Suspect]:
    """The paths that kept growing during the span, in one process's snapshots."""
    suspects: list[Suspect] = []
    for scope in ("script", "libraries"):
        during = [snapshot for snapshot in snapshots if snapshot.scope == scope and overlaps(snapshot, span)]
        # A snapshot after the end finds a function's variables gone, so it only counts if there are too few before.
        inside = [snapshot for snapshot in during if snapshot.seconds <= span[1]]
        covered = rise(inside[0].since or 0, inside[-1].seconds) if len(inside) >= _FEWEST_SNAPSHOTS[scope] else 0
        found = _steady(inside, rise) if covered >= th.LITTLE * rise(*span) else []
        for more in (found, _steady(during, rise), list(_intermittent(during, span, rise))):
            known = {path for suspect in suspects for path in (suspect.holder.path, *suspect.parts)}
            suspects += [suspect for suspect in more if known.isdisjoint([suspect.holder.path, *suspect.parts])]
    suspects = _one_for_each_generator(suspects, [seen for seen in snapshots if overlaps(seen, span)], span, rise)
    # A path that gained far more than the memory did was built before the growth, between the same two snapshots.
    return [
        suspect for suspect in suspects if suspect.gained("bytes") <= th.DWARFS * max(suspect.measured, th.CLEAR_GROWTH)
    ]


def _one_for_each_generator(
    suspects: list[Suspect], snapshots: list[Snapshot], span: tuple[float, float], rise: Rise
) -> list[Suspect]:
    """Join the sightings of each variable of a generator that only its loop refers to.

    Its path, and the scope of the snapshots that find it, depend on whether it was running or waiting at the time.
    """
    sightings: dict[tuple[str | None, str], dict[float, Holder]] = {}
    for snapshot in sorted(snapshots, key=lambda snapshot: snapshot.seconds):
        for holder in snapshot.holders:
            sightings.setdefault(prefixes.identity_of(holder), {})[snapshot.seconds] = holder
    for identity, by_time in sightings.items():
        holders = list(by_time.values())
        same = [suspect for suspect in suspects if prefixes.identity_of(suspect.holder) == identity]
        if len(same) == 1 or not any(map(prefixes.in_generator, holders)):
            continue
        joined = _from_first_to_last(snapshots[0].pid, list(by_time.items()), span, rise)
        if joined:
            joined = joined._replace(earlier=holders[:-1], parts=sorted({holder.path for holder in holders}))
        best = joined or max(same, key=lambda suspect: suspect.gained("size"), default=None)
        suspects = [suspect for suspect in suspects if not any(suspect is other for other in same)]
        suspects += [best] if best else []
    return suspects


def _intermittent(snapshots: list[Snapshot], span: tuple[float, float], rise: Rise) -> Iterator[Suspect]:
    """Find paths that keep getting longer, but that some snapshots miss, as when an object is briefly put aside."""
    sightings: dict[tuple[str, str | None], list[tuple[float, Holder]]] = {}
    for snapshot in snapshots:
        for holder in snapshot.holders:
            sightings.setdefault((holder.path, holder.function), []).append((snapshot.seconds, holder))
    for seen in sightings.values():
        is_missed = seen[-1][1].before.objects == 0
        if is_missed and (suspect := _from_first_to_last(snapshots[0].pid, seen, span, rise)):
            yield suspect


def _from_first_to_last(
    pid: int, seen: list[tuple[float, Holder]], span: tuple[float, float], rise: Rise
) -> Suspect | None:
    """A suspect for sightings with gaps between them, if each is longer and together they have most of the growth."""
    (since, first), (until, last) = seen[0], seen[-1]
    measured, lengths = rise(since, until), [holder.after.length for _, holder in seen]
    if len(seen) < 2 or lengths != sorted(set(lengths)):
        return None
    if not last.after.size - first.after.size >= th.MOST * measured >= th.MOST * th.LITTLE * rise(*span) > 0:
        return None
    return Suspect(pid, [replace(last, before=first.after)], since, until, measured)


def leading(suspects: Sequence[Suspect], on_gpu: bool, total: str | None = None) -> list[Suspect]:
    """The suspects with a share that is worth counting, the largest first."""
    large = (suspect for suspect in suspects if suspect.share(on_gpu, total) >= th.COUNTED_SHARE)
    return sorted(large, key=lambda suspect: -suspect.share(on_gpu, total))


def overlaps(snapshot: Snapshot, span: tuple[float, float]) -> bool:
    return snapshot.since is not None and snapshot.seconds > span[0] and snapshot.since < span[1]


def _steady(snapshots: list[Snapshot], rise: Rise) -> list[Suspect]:
    """The paths that grew steadily in the later half, so that a buffer which filled early is not blamed."""
    if not snapshots:
        return []
    until, whole = snapshots[-1].seconds, rise(snapshots[0].since or 0, snapshots[-1].seconds)
    halves = (
        first for first in range(len(snapshots) - 2, -1, -1) if rise(snapshots[first].since or 0, until) >= whole / 2
    )
    later = snapshots[next(halves, 0) :]
    since = later[0].since or 0
    measured = rise(since, until)
    sightings: dict[tuple[str, str | None], list[Holder]] = {}
    for snapshot in later:
        for holder in snapshot.holders:
            sightings.setdefault((holder.path, holder.function), []).append(holder)
    before = [holder for snapshot in snapshots[: -len(later)] for holder in snapshot.holders]
    steady = []
    for seen in sightings.values():
        if measured > 0 and _keeps_growing(seen, snapshots, measured):
            earlier = [holder for holder in before if holder.path == seen[0].path]
            steady.append(Suspect(snapshots[0].pid, seen, since, until, measured, earlier))
    growing_variables = _by_variable(later, measured) if measured > 0 else []
    for by_snapshot in growing_variables:
        paths = sorted({holder.path for holders in by_snapshot for holder in holders})
        tops = [prefixes.outermost(holders) for holders in by_snapshot]
        if len(paths) > 1 and (prefix := prefixes.common_prefix(paths)):
            summed = Suspect(
                snapshots[0].pid, prefixes.summed_sightings(tops, prefix), since, until, measured, parts=paths
            )
            steady = _whole_or_parts(summed, steady)
    return steady


def _by_variable(snapshots: list[Snapshot], measured: float) -> list[list[list[Holder]]]:
    """For each variable that keeps gaining a fair part of the growth, the paths that did so in each snapshot."""
    rate = measured / (snapshots[-1].seconds - (snapshots[0].since or 0))
    found: dict[prefixes.Variable, dict[int, list[Holder]]] = {}
    for index, snapshot in enumerate(snapshots):
        least = th.LITTLE * rate * (snapshot.seconds - (snapshot.since or 0))
        for holder in snapshot.holders:
            if prefixes.gain_of(holder) >= least and _has_gained_contents(holder):
                found.setdefault(prefixes.variable_of(holder), {}).setdefault(index, []).append(holder)
    by_variable = [list(by_index.values()) for by_index in found.values() if len(by_index) >= min(2, len(snapshots))]
    return [by_snapshot for by_snapshot in by_variable if _never_shrinks(by_snapshot)]


def _never_shrinks(by_snapshot: list[list[Holder]]) -> bool:
    sizes: dict[str, int] = {}
    for holders in by_snapshot:
        if any(holder.before.size < th.STAYS * sizes.get(holder.path, 0) for holder in holders):
            return False
        sizes.update({holder.path: holder.after.size for holder in holders})
    return True


def _whole_or_parts(whole: Suspect, suspects: list[Suspect]) -> list[Suspect]:
    """Keep either the sum or its innermost paths, so that no byte is counted twice.

    The innermost paths are the more precise answer, if they have nearly all of the sum.
    """
    variable = prefixes.variable_of(whole.holder)
    parts = [
        suspect
        for suspect in suspects
        if suspect.holder.path in whole.parts and prefixes.variable_of(suspect.holder) == variable
    ]
    others = [suspect for suspect in suspects if not any(suspect is part for part in parts)]
    paths = [part.holder.path for part in parts]
    innermost = [part for part in parts if not any(prefixes.is_inside(path, part.holder.path) for path in paths)]
    if sum(part.gained("size") for part in innermost) >= th.NEARLY_ALL * whole.gained("size"):
        return [*innermost, *others]
    return [whole, *others]


def _keeps_growing(seen: list[Holder], snapshots: list[Snapshot], measured: float) -> bool:
    """Whether the path really grows. A variable with one step's result comes and goes, or is larger by chance."""
    ever = [holder for snapshot in snapshots for holder in snapshot.holders if holder.path == seen[0].path]
    latest = seen if len(seen) > 1 else ever[-2:]
    if any(later.before.size < th.STAYS * earlier.after.size for earlier, later in pairwise(latest)):
        return False
    if sum(map(_has_gained_contents, ever)) >= min(2, len(snapshots)) and _has_gained_contents(seen[-1]):
        return True
    # A collection's entries can fill up while their number stays or falls, as those of a list of futures do.
    gains = [prefixes.gain_of(holder) for holder in ever if holder.before.length > 1]
    if (
        sum(gain >= th.LITTLE * measured for gain in gains) >= 2
        and sum(map(prefixes.gain_of, seen)) >= th.MOST * measured
    ):
        return True
    recent = snapshots[-th.RECENT_SNAPSHOTS :]
    return len(recent) >= th.REPEATS and all(
        any(holder.path == seen[0].path for holder in snapshot.holders) for snapshot in recent
    )


def _has_gained_contents(holder: Holder) -> bool:
    before, after = holder.before, holder.after
    more = after.length > before.length or after.objects > before.objects or after.graph_nodes > before.graph_nodes
    return (more or after.untouched < before.untouched) and before.objects > 0
