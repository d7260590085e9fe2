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
    share: float  # of the series

    def gained(self, total: str) -> float:
        return float(getattr(self.last.after, total) - getattr(self.first.before, total))

    @property
    def entries_added(self) -> int:
        """Not those that it had when it was first seen, which may have come at once."""
        start = self.first.before if self.first.before.objects else self.first.after
        return self.last.after.length - start.length if self.last.before.objects else 0

    @property
    def is_plain(self) -> bool:
        """A container or an array of the user's own. Calling a method of any other object may read none of it."""
        return self.last.kind in _PLAIN and len(self.last.names) == 1 and not self.last.is_foreign

    @property
    def has_objects(self) -> bool:
        """Its entries are neither arrays nor built-in values, but such things as fitted models."""
        return bool(self.last.entry_kind) and self.last.entry_kind not in _PLAIN

    @property
    def keeps_more_than_it_shows(self) -> bool:
        """Through autograd's graph, or through views of larger arrays."""
        size, buffers = self.gained("bytes"), self.gained("buffers")
        has_views = buffers >= th.MOST * size and self.gained("shown") < th.MOST * buffers
        return self.gained("graph_bytes") >= th.SOME * size > 0 or has_views

    @property
    def is_shared(self) -> bool:
        retained = self.last.retained
        return retained is not None and retained.size < th.MOST * self.last.after.size

    @property
    def is_limited(self) -> bool:
        """Its type limits its entries, they do not grow inside, and nothing else keeps them."""
        first, last = self.first, self.last
        if not (first.fill and first.fill.entries and last.fill and last.fill.entries):
            return False
        each, earlier = last.after.size / last.fill.entries, first.after.size / first.fill.entries
        return each <= th.OVERLAP * earlier and not self.is_shared


@dataclass
class _Measured:
    sightings: list[Sighting] = field(default_factory=list)
    claimed: list[tuple[Rise, float]] = field(default_factory=list)  # by earlier series, with their shares

    def match(self, rise: Rise) -> Match | None:
        seen = [each for each in self.sightings if rise.between(each.since, each.until) > 0]
        needed = sum(rise.between(each.since, each.until) for each in seen)
        if needed < th.LITTLE * rise.bytes or not seen:
            return None
        taken = sum(share * other.between(each.since, each.until) for other, share in self.claimed for each in seen)
        share = (sum(each.gain for each in seen) - taken) / needed
        return Match(seen[0].holder, seen[-1].holder, min(1.0, max(0.0, share)))


class Holders:
    """Of one process. A holder's bytes go to one series only."""

    def __init__(self, measurement: Measurement) -> None:
        self._measured: dict[tuple[str, str | None], _Measured] = {}
        for snapshot in measurement.inspection.snapshots if measurement.inspection else []:
            for holder in snapshot.holders if snapshot.pid == measurement.pid and snapshot.since is not None else []:
                measured = self._measured.setdefault((holder.path, holder.function), _Measured())
                measured.sightings.append(Sighting(snapshot.since or 0.0, snapshot.seconds, holder))

    def named(self, rise: Rise, names: Collection[str]) -> list[Match]:
        """Those with one of the names that the source gives, however little they have."""
        found = (each for each in self._measured.values() if set(names) & set(each.sightings[0].holder.names))
        return self._claim(rise, list(found), least=0)

    def by_size(self, rise: Rise) -> list[Match]:
        """The one that gained as much at the same time, if there is one."""
        piling_up = [each for each in self._measured.values() if any(s.holder.before.objects for s in each.sightings)]
        shares = [(match.share, index) for index, each in enumerate(piling_up) if (match := each.match(rise))]
        return self._claim(rise, [piling_up[max(shares)[1]]], least=th.MOST) if shares else []

    def _claim(self, rise: Rise, candidates: list[_Measured], least: float) -> list[Match]:
        matches: list[Match] = []
        for measured in candidates:
            if (match := measured.match(rise)) and match.share >= least:
                measured.claimed.append((rise, match.share))
                matches.append(match)
        return sorted(matches, key=lambda match: -match.share)
