"""Which of the holders that snapshots measured has the bytes of a series?"""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from leakrepro.analysis import thresholds as th
from leakrepro.analysis.accounts.rises import Rise
from leakrepro.record.inspection import Holder
from leakrepro.record.model import Measurement

_PLAIN = {
    "list", "tuple", "dict", "defaultdict", "OrderedDict", "Counter", "set", "deque", "str", "bytes", "bytearray",
    "ndarray", "Tensor", "ArrayImpl", "EagerTensor", "DataFrame", "BytesIO", "StringIO",
}  # fmt: skip


class Sighting(NamedTuple):
    since: float
    until: float
    holder: Holder

    @property
    def gain(self) -> float:
        before, after = self.holder.before, self.holder.after
        return after.bytes - before.bytes


class Match(NamedTuple):
    first: Holder
    last: Holder
    share: float  # the part of the series that this holder has

    def gained(self, total: str) -> float:
        return float(getattr(self.last.after, total) - getattr(self.first.before, total))

    @property
    def entries_added(self) -> int:
        """The entries that the holder gained after it was first seen. Earlier ones may have come all at once."""
        start = self.first.before if self.first.before.objects else self.first.after
        return self.last.after.length - start.length if self.last.before.objects else 0

    @property
    def is_plain(self) -> bool:
        """Whether the holder is the user's own container or array. A method of another object may read none of it."""
        return self.last.kind in _PLAIN and len(self.last.names) == 1 and not self.last.is_foreign

    @property
    def has_objects(self) -> bool:
        """Whether the entries are objects such as fitted models, and not arrays or built-in values."""
        return bool(self.last.entry_kind) and self.last.entry_kind not in _PLAIN

    @property
    def keeps_more_than_it_shows(self) -> bool:
        """Whether the entries keep extra memory alive, through autograd's graph or as views of larger arrays."""
        size, buffers = self.gained("bytes"), self.gained("buffers")
        has_views = buffers >= th.MOST * size and self.gained("shown") < th.MOST * buffers
        return self.gained("graph_bytes") >= th.SOME * size > 0 or has_views

    @property
    def is_shared(self) -> bool:
        retained = self.last.retained
        return retained is not None and retained.size < th.MOST * self.last.after.size

    @property
    def is_limited(self) -> bool:
        """Whether the holder is bounded: its type limits its entries, which do not grow and are not shared."""
        first, last = self.first, self.last
        if not (first.fill and first.fill.entries and last.fill and last.fill.entries):
            return False
        entry_size, earlier_entry_size = last.after.size / last.fill.entries, first.after.size / first.fill.entries
        return entry_size <= th.OVERLAP * earlier_entry_size and not self.is_shared


@dataclass
class _Measured:
    sightings: list[Sighting] = field(default_factory=list)
    # the rises of earlier series that claimed it, with their shares
    claimed: list[tuple[Rise, float]] = field(default_factory=list)

    def match(self, rise: Rise) -> Match | None:
        seen = [sighting for sighting in self.sightings if rise.between(sighting.since, sighting.until) > 0]
        needed = sum(rise.between(sighting.since, sighting.until) for sighting in seen)
        if needed < th.LITTLE * rise.bytes or not seen:
            return None
        taken = sum(
            share * other.between(sighting.since, sighting.until) for other, share in self.claimed for sighting in seen
        )
        share = (sum(sighting.gain for sighting in seen) - taken) / needed
        return Match(seen[0].holder, seen[-1].holder, min(1.0, max(0.0, share)))


class Holders:
    """The measured holders of one process. A holder's bytes go to one series only."""

    def __init__(self, measurement: Measurement) -> None:
        self._measured: dict[tuple[str, str | None], _Measured] = {}
        snapshots = measurement.inspection.snapshots if measurement.inspection else []
        for snapshot in snapshots:
            if snapshot.pid != measurement.pid or snapshot.since is None:
                continue
            for holder in snapshot.holders:
                measured = self._measured.setdefault((holder.path, holder.function), _Measured())
                measured.sightings.append(Sighting(snapshot.since or 0.0, snapshot.seconds, holder))

    def named(self, rise: Rise, names: Collection[str]) -> list[Match]:
        """Claim the holders that have one of these names from the source, however few bytes they have."""
        found = (
            measured for measured in self._measured.values() if set(names) & set(measured.sightings[0].holder.names)
        )
        return self._claim(rise, list(found), least=0)

    def by_size(self, rise: Rise) -> list[Match]:
        """Claim the holder that gained about as much as the series at the same time, if there is one."""
        piling_up = [
            measured
            for measured in self._measured.values()
            if any(sighting.holder.before.objects for sighting in measured.sightings)
        ]
        shares = [(match.share, index) for index, measured in enumerate(piling_up) if (match := measured.match(rise))]
        return self._claim(rise, [piling_up[max(shares)[1]]], least=th.MOST) if shares else []

    def _claim(self, rise: Rise, candidates: list[_Measured], least: float) -> list[Match]:
        matches: list[Match] = []
        for measured in candidates:
            if (match := measured.match(rise)) and match.share >= least:
                measured.claimed.append((rise, match.share))
                matches.append(match)
        return sorted(matches, key=lambda match: -match.share)
