"""Turn tables into a record's stacks: the large ones whole, and the rest summed under the user's lines."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from leakrepro.collect.recorder.outliers import find_outliers
from leakrepro.collect.recorder.symbols import function_at
from leakrepro.collect.recorder.table import MAPPED, POOL, UNTOUCHED, Table
from leakrepro.probe.program.owners import Owners
from leakrepro.record.allocations import AllocationStack, Frame, Kind, NativeFrame
from leakrepro.source.files import Sources

MOST_WHOLE = 16  # This many stacks are kept whole for each of the three `Sizes`.
MOST_SUMMED = 24
MOST_WITH_NATIVE = 4  # Reading a large library's symbols takes a tenth of a second.
LARGE_BYTES = 32 << 20
LEAST_BYTES = 32 << 10  # This is what two samples stand for. A smaller stack is never kept whole.

_KINDS: dict[int, Kind] = {MAPPED: "mapping", POOL: "pool"}
_GAP = Frame(file="", line=0, function="...")
_OWNERS = ("python", "user", "probe", "importer", "library", "framework")
_PYTHON, _USER, _PROBE, _IMPORTER = range(4)  # indexes into _OWNERS


class Key(NamedTuple):
    frames: tuple[Frame, ...]
    kind: Kind
    in_native_thread: bool = False
    in_workers: bool = False


class Sizes(NamedTuple):
    """The three ways in which a stack can be large. Any of them makes it worth keeping."""

    at_peak: float
    highest: float
    late_rise: float  # over the second half of the run


@dataclass
class Sum:
    """The bytes of one or more stacks. `AllocationStack` explains the fields that are saved."""

    curves: Any  # a NumPy array with two rows: the resident bytes and the untouched ones
    peak: float = 0
    unwritten: float = 0
    dispersion: float = 0  # This is an average, weighted by `weight`.
    weight: float = 0
    native: Sequence[tuple[str, int]] = ()  # the library and offset of each native caller
    sampled_time: float = 0
    latest: float = 0  # the resident bytes when the table was read
    piece: float | None = None

    def plus(self, other: "Sum") -> "Sum":
        weight = self.weight + other.weight
        heavier, lighter = (self, other) if self.weight >= other.weight else (other, self)
        return Sum(
            curves=self.curves + other.curves,
            peak=self.peak + other.peak,
            unwritten=self.unwritten + other.unwritten,
            dispersion=(self.dispersion * self.weight + other.dispersion * other.weight) / (weight or 1),
            weight=weight,
            native=heavier.native or lighter.native,
            sampled_time=max(self.sampled_time, other.sampled_time),
            latest=self.latest + other.latest,
            piece=other.piece if self.piece is None else self.piece + (other.piece or 0),
        )

    def without_outliers(self) -> "Sum":
        outliers = find_outliers(self.curves[0], self.dispersion)
        if outliers is None:
            return self

        def less(size: Any, samples: Any) -> Any:
            """A size that is smaller than the samples is from before they were taken, or after they were freed."""
            return np.where(size >= samples, size - samples, size)

        curves = np.stack([less(self.curves[0], outliers.curve), self.curves[1]])
        peak, latest = (float(less(size, outliers.curve[-1])) for size in (self.peak, self.latest))
        return replace(self, curves=curves, peak=peak, latest=latest, dispersion=outliers.dispersion)

    @property
    def sizes(self) -> Sizes:
        highest_so_far = np.maximum.accumulate(self.curves.sum(axis=0))
        highest = highest_so_far[-1]
        return Sizes(self.peak + self.unwritten, highest, highest - highest_so_far[len(highest_so_far) // 2])

    @property
    def is_worth_naming(self) -> bool:
        """Whether to look up the names of its native callers."""
        at_peak, highest, late_rise = self.sizes
        return bool(self.native) and (max(at_peak, highest) >= LARGE_BYTES or late_rise >= 4 * LEAST_BYTES)


Sums = dict[Key, Sum]


def add_up(entries: Iterable[tuple[Key, Sum]]) -> Sums:
    sums: Sums = {}
    for key, amount in entries:
        sums[key] = sums[key].plus(amount) if key in sums else amount
    return sums


def sums_of(table: Table, whose: Owners) -> Sums:
    """Add up a table's stacks, leaving out what the probe allocated."""
    stacks = table.stacks
    # `sites` and `owners` have a row for each stack and a column for each frame, innermost first.
    sites = np.minimum(stacks["sites"], len(table.sites) - 1)
    files, file_numbers = np.unique(table.sites["file"], return_inverse=True)
    owners_of_files = [_OWNERS.index(file_owner(table.name(int(file)), whose)) for file in files]
    owners_of_sites = np.array(owners_of_files)[file_numbers]
    owners = np.where(np.arange(sites.shape[1]) < stacks["depth"][:, None], owners_of_sites[sites], _PYTHON)

    def innermost(matches: Any) -> Any:
        """Return each stack's first matching column, or one past the last column if none matches."""
        return np.where(matches.any(axis=1), matches.argmax(axis=1), sites.shape[1])

    user = innermost(owners == _USER)
    # A pool that an import reserves is filled by later work, so it does not count as the import's.
    is_import = (innermost(owners == _IMPORTER) < user) & (stacks["kind"] != POOL)
    # The probe allocated it if no frame of the user's or of a library's is further in than the probe's.
    is_probes = innermost(owners == _PROBE) < np.minimum(user, innermost(owners > _IMPORTER))
    frames: dict[int, Frame] = {0: _GAP}

    def frame_of(site: int) -> Frame:
        if site not in frames:
            file, function, line = map(int, table.sites[site])
            owner: Any = _OWNERS[owners_of_sites[site]]
            frames[site] = Frame(file=table.name(file), line=line, function=table.name(function), owner=owner)
        return frames[site]

    # Most stacks are of imports. Cut those at the user's line, and group equal stacks before building their frames.
    groups: dict[tuple[bytes, int, bool, bool], list[int]] = {}
    for row in np.flatnonzero(~is_probes).tolist():
        shown = slice(user[row] if is_import[row] else 0, stacks["depth"][row])
        path = sites[row, shown][(owners[row, shown] != _PROBE) & (owners[row, shown] != _IMPORTER)]
        key = path.tobytes(), stacks["kind"][row], is_import[row], stacks["in_native_thread"][row]
        groups.setdefault(key, []).append(row)

    def entry(path: bytes, kind: int, imports: bool, is_native: bool, rows: list[int]) -> tuple[Key, Sum]:
        shown = tuple(map(frame_of, np.frombuffer(path, sites.dtype).tolist()))
        key = Key(shown, "import") if imports else Key(shown, _KINDS.get(kind, "heap"), bool(is_native))
        return key, _sum_of(table, rows, kind == UNTOUCHED, with_native=not imports)

    return add_up(entry(*key, rows) for key, rows in groups.items())


def last_sampled(table: Table, whose: Owners) -> dict[tuple[str, int], float]:
    """Return when each of the user's lines last allocated anything, itself or through what it called."""
    times, lines = table.sampled_times(), {}
    for file in np.unique(table.sites["file"]).tolist():
        if file_owner(path := table.name(file), whose) == "user":
            for site in np.flatnonzero((table.sites["file"] == file) & (times > 0)).tolist():
                lines[path, int(table.sites["line"][site])] = float(times[site])
    return lines


def file_owner(path: str, whose: Owners) -> str:
    return "importer" if path.startswith("<frozen importlib") else whose.of(path)


def _sum_of(table: Table, rows: list[int], is_untouched: bool, with_native: bool) -> Sum:
    stacks, lows = table.stacks[rows], table.lows[rows]
    curve = lows.sum(axis=0, dtype=float)
    if is_untouched:
        unwritten = float(stacks["bytes"][table.is_newest[rows]].sum())
        return Sum(curves=np.stack([np.zeros_like(curve), curve]), unwritten=unwritten)
    weights = np.maximum(lows.max(axis=1), 1)
    dispersion = float(np.average(stacks["dispersion"].clip(0), weights=weights))
    largest = stacks[weights.argmax()]
    # The latest block that was unwound may have been a temporary, so it cannot stand for a stack that keeps memory.
    is_growing = curve[-1] > curve[len(curve) // 2]
    native = largest["lasting"] if largest["lasting"].any() or is_growing else largest["latest"]
    callers = [(table.name(int(library)), int(offset)) for library, offset in native if library and with_native]
    return Sum(
        curves=np.stack([curve, np.zeros_like(curve)]),
        peak=float(table.at_peak[rows].sum()),
        dispersion=dispersion,
        weight=float(weights.sum()),
        native=callers,
        sampled_time=float(stacks["sampled_time"].max()),
        latest=float(stacks["bytes"].clip(0).sum()),
    )


def _largest(sums: Sums, most: int) -> set[Key]:
    """Return the `most` largest stacks by each of the three sizes."""
    keys = list(sums)
    sizes = np.array([amount.sizes for amount in sums.values()]).reshape(-1, len(Sizes._fields))
    largest = set()
    for column in sizes.T:
        for row in np.argsort(-column, kind="stable")[:most]:
            if column[row] > LEAST_BYTES:
                largest.add(keys[row])
    return largest


def _users_line(key: Key) -> Key:
    """Reduce a stack to the user's innermost frame."""
    user = next((index for index, frame in enumerate(key.frames) if frame.owner == "user"), len(key.frames))
    kind: Literal["import", "other"] = "import" if key.kind == "import" else "other"
    return Key(key.frames[user : user + 1], kind, in_workers=key.in_workers)


def condensed(sums: Sums) -> Sums:
    """Reduce the stacks to few enough to save, with the same totals.

    The largest stay whole. The rest are added up under the user's line, and the smaller of those lines under no frame.
    """
    whole = _largest(sums, MOST_WHOLE)
    lines = add_up((_users_line(key), amount) for key, amount in sums.items() if key not in whole)
    kept = _largest(lines, MOST_SUMMED)
    rest = ((key if key in kept else key._replace(frames=()), amount) for key, amount in lines.items())
    return add_up([*((key, amount) for key, amount in sums.items() if key in whole), *rest])


def describe(sums: Sums, sources: Sources, started: float, has_ended: bool) -> list[AllocationStack]:
    sums = {key: amount.without_outliers() for key, amount in sums.items()}
    with_native = _largest({key: amount for key, amount in sums.items() if amount.is_worth_naming}, MOST_WITH_NATIVE)
    return [
        AllocationStack(
            frames=[_with_code(frame, sources) for frame in key.frames],
            peak_bytes=round(amount.peak),
            native=_named(amount.native) if key in with_native and key.kind != "other" else [],
            kind=key.kind,
            in_native_thread=key.in_native_thread,
            in_workers=key.in_workers,
            curve=_whole_bytes(amount.curves[0]),
            untouched=_whole_bytes(amount.curves[1]),
            final_bytes=round(amount.latest) if has_ended and not key.in_workers else None,
            unwritten_bytes=round(amount.unwritten),
            piece_bytes=None if amount.piece is None else round(min(amount.piece, amount.peak)),
            extended_seconds=round(amount.sampled_time - started, 4) if key.kind == "pool" else None,
            dispersion=round(amount.dispersion),
        )
        for key, amount in sums.items()
        if any(amount.sizes)
    ]


def _whole_bytes(curve: Any) -> list[int]:
    return list(map(round, curve.tolist())) if curve.any() else []


def _with_code(frame: Frame, sources: Sources) -> Frame:
    code = sources(frame.file).text(frame.line)
    return Frame(file=frame.file, line=frame.line, function=frame.function, owner=frame.owner, code=code)


def _named(callers: Sequence[tuple[str, int]]) -> list[NativeFrame]:
    return [NativeFrame(library=os.path.basename(path), function=function_at(path, at)) for path, at in callers]
