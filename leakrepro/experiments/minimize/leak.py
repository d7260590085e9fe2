"""What makes a leak the same leak."""

import re
from collections.abc import Iterable

from msgspec import Struct

from leakrepro.record.model import Record
from leakrepro.units import MIB

# A smaller or shorter leak would be found by one run and missed by the next.
LEAST_GROWTH = 4 * MIB
LEAST_STEPS = 30


class Leak(Struct, kw_only=True):
    cause: str
    holder: str | None
    library_file: str | None
    has_line: bool
    has_steps: bool
    least_growth: int
    least_steps: int

    @classmethod
    def of(cls, record: Record, own_modules: Iterable[str]) -> "Leak":
        """A holder in one of `own_modules` has no module in its path once that has been brought into the script."""
        diagnosis, holder = record.diagnosis, record.diagnosis.holder
        assert diagnosis.cause
        for module in sorted(own_modules, key=len, reverse=True):
            if holder and holder.startswith(f"{module}."):
                holder = holder.removeprefix(f"{module}.")
                break
        return cls(
            cause=diagnosis.cause,
            holder=holder,
            library_file=diagnosis.library_file,
            has_line=diagnosis.line is not None,
            has_steps=record.step_source != "time",
            least_growth=min(LEAST_GROWTH, (record.verdict.growth_bytes or 0) // 2),
            least_steps=min(LEAST_STEPS, record.steps * 3 // 4),
        )

    def is_in(self, record: Record, is_at_its_line: bool) -> bool:
        """Without a holder, it is the line that tells one leak from another."""
        diagnosis = record.diagnosis
        libraries = {self.library_file, diagnosis.library_file} - {None}
        return (
            record.verdict.label == "leak"
            and (diagnosis.cause, _plain(diagnosis.holder)) == (self.cause, _plain(self.holder))
            and (is_at_its_line or self.holder is not None or not self.has_line)
            and len(libraries) <= 1
        )

    def shortfall(self, record: Record) -> float:
        """How many times longer the run would have to be, for the leak to be found every time. At most 1 if it is."""
        by_steps = self.least_steps / max(1, record.steps) if self.has_steps else 0
        return max(by_steps, self.least_growth / max(1, record.verdict.growth_bytes or 0))

    @property
    def label(self) -> str:
        return self.cause + (f", held by {self.holder}" if self.holder else "")


def _plain(holder: str | None) -> str | None:
    """A compiled function is `f` if a trace saw its call, and `jit(f)` if only JAX named it."""
    return holder and re.sub(r" \w*jit\((.*)\)$", r" \1", holder)
