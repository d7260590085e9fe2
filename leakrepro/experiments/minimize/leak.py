"""What makes a leak the same leak."""

import os
import re
from collections.abc import Iterable

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from leakrepro.analysis.trend.readings import bytes_by_step
from leakrepro.record import layers
from leakrepro.record.model import Record
from leakrepro.units import MIB

# A smaller or shorter leak would be found by one run and missed by the next.
LEAST_GROWTH = 4 * MIB
LEAST_STEPS = 30
# The share of its earlier rate that a leak still has at the end of a long run. Resident memory rises less evenly.
EXACT_SHARE, RESIDENT_SHARE = 0.75, 0.5
_ALLOCATED = (layers.LIVE, layers.OBJECTS)
_COUNTERS = {"recompilation": "compilations", "retracing": "traces"}  # by cause


class Leak(Struct, kw_only=True):
    cause: str
    holder: str | None
    library_file: str | None
    has_line: bool
    has_steps: bool
    least_growth: int
    least_steps: int
    place: str = ""  # the blamed line, as FILE:LINE without the folder
    compiled: str | None = None  # the function that is compiled or traced again, if that is the cause
    is_in_script: bool = False  # The holder is reached from the script's own variables.
    is_allocated: bool = False  # The leak was seen in allocated memory, and not only in resident memory.

    @classmethod
    def of(cls, record: Record, own_modules: Iterable[str]) -> "Leak":
        """A holder in one of `own_modules` has no module in its path once that has been brought into the script."""
        diagnosis, holder = record.diagnosis, record.diagnosis.holder
        assert diagnosis.cause
        snapshots = record.inspection.snapshots if record.inspection else []
        script = record.workload.script
        # A variable can have a module's name.
        measured = [found for snapshot in snapshots for found in snapshot.holders if found.path == holder]
        if holder and not any(found.function or found.file == script for found in measured):
            holder = _without_module(holder, own_modules)
        return cls(
            cause=diagnosis.cause,
            holder=holder,
            library_file=diagnosis.library_file,
            has_line=diagnosis.line is not None,
            has_steps=record.step_source != "time",
            least_growth=min(LEAST_GROWTH, (record.verdict.growth_bytes or 0) // 2),
            least_steps=min(LEAST_STEPS, record.steps * 3 // 4),
            place=f"{os.path.basename(diagnosis.file or '')}:{diagnosis.line}",
            compiled=_compiled(record),
            is_in_script=any(
                found.path == diagnosis.holder
                for snapshot in snapshots
                if snapshot.scope == "script"
                for found in snapshot.holders
            ),
            is_allocated=record.verdict.layer in _ALLOCATED,
        )

    def is_in(self, record: Record, is_at_its_line: bool) -> bool:
        """Whether the record shows this leak. Without a holder, only the line tells one leak from another."""
        diagnosis = record.diagnosis
        libraries = {self.library_file, diagnosis.library_file} - {None}
        if not record.settings.explain:
            is_same = _compiled(record) == self.compiled and (is_at_its_line or not self.has_line)
        elif self.holder is None:
            is_same = diagnosis.holder is None and (is_at_its_line or not self.has_line)
        else:
            is_same = _plain(diagnosis.holder) == _plain(self.holder)
        return record.verdict.label == "leak" and diagnosis.cause == self.cause and is_same and len(libraries) <= 1

    def is_in_excerpt(self, record: Record) -> bool:
        """An excerpt lacks the objects that led to the container, so only the holder's last name is the same."""
        names = [re.findall(r"[^\W\d]\w*", holder or "")[-1:] for holder in (self.holder, record.diagnosis.holder)]
        return names[0] == names[1] and replace(self, holder=record.diagnosis.holder).is_in(record, True)

    @property
    def needs_explaining(self) -> bool:
        """Whether trials need --explain. It is slowest for recompilation, where the framework names the function."""
        return self.compiled is None

    def shortfall(self, record: Record) -> float:
        """How many times longer the run would have to be, for the leak to be found every time. At most 1 if it is."""
        by_steps = self.least_steps / max(1, record.steps) if self.has_steps else 0
        return max(by_steps, self.least_growth / max(1, self._growth(record)))

    def levels_off_in(self, record: Record) -> bool:
        """Whether a long run's growth has slowed or stopped by its end, as that of a cache does."""
        verdict, counter = record.verdict, _COUNTERS.get(self.cause)
        if verdict.label in ("stable", "plateau"):
            return True
        if counter and record.samples.counts(counter)[0]:
            steps, values = record.samples.counts(counter)
        elif verdict.layer and not verdict.only_other_leak:
            steps, values = bytes_by_step(record, verdict.layer)
        else:
            return False
        if len(steps) < LEAST_STEPS:
            return False
        # The first quarter has the warm-up in it.
        _, start, middle, late, end = np.interp(np.linspace(steps[0], steps[-1], 5), steps, values)
        is_exact = counter or verdict.layer in _ALLOCATED
        return bool(end <= late or end - late < (EXACT_SHARE if is_exact else RESIDENT_SHARE) * (middle - start))

    def _growth(self, record: Record) -> float:
        """A forked trial copies each page that it touches, so its resident memory grows more than a fresh run's."""
        growth = record.verdict.growth_bytes or 0
        if not self.is_allocated or record.verdict.layer != layers.ANON:
            return growth
        curves = [record.samples.sizes(layer)[1] for layer in _ALLOCATED]
        return min(growth, sum(sizes[-1] - sizes[0] for sizes in curves if sizes))

    @property
    def label(self) -> str:
        return self.cause + (f", held by {self.holder}" if self.holder else "")


def _without_module(holder: str, modules: Iterable[str]) -> str:
    for module in sorted(modules, key=len, reverse=True):
        if holder.startswith(f"{module}."):
            return holder.removeprefix(f"{module}.")
    return holder


def _plain(holder: str | None) -> str | None:
    """A compiled function is `f` if a trace saw its call, and `jit(f)` if only JAX named it."""
    return holder and re.sub(r" \w*jit\((.*)\)$", r" \1", holder)


def _compiled(record: Record) -> str | None:
    """The function that is compiled or traced again and again, if that is the record's cause."""
    counter = _COUNTERS.get(record.diagnosis.cause or "")
    if counter is None:
        return None
    return record.counter_subjects.get(counter) or None
