"""The account of one memory, the host's or the GPU's: its level, what is known to be in it, and its highest moments.

Activations and temporaries are what is left of the level once all that lasts is taken away. That finds the ones
that no variable reaches, such as those inside a compiled step.
"""

from __future__ import annotations

import math
from typing import Any, Mapping, NamedTuple, Sequence

from ..channel import plain_text
from ..interpreter.unpatched import time
from ..program.files import site_of
from .inventory import Inventory
from .place import COMPILING, IMPORTING, Place

CLOSE = 0.03  # Two levels within this share of each other are the same peak.
LEAST_CHANGE = 32 << 10
LEAST_RISE = 1 << 20
MOST_ALLOCATIONS = 40


class Reading(NamedTuple):
    live: int  # given out by malloc, or by the GPU's allocator
    objects: int = 0  # in Python's small objects
    resident: int = 0
    free: int = 0  # in malloc's heap

    @property
    def in_use(self) -> int:
        """This leaves out what was allocated and never written to."""
        return min(self.live + self.objects, self.resident or math.inf)  # type: ignore[return-value]


class Moment(NamedTuple):
    when: float
    reading: Reading
    place: Place
    parts: Mapping[str, int]
    details: Mapping[str, int]
    inventory: Inventory
    taken: Mapping[Place, int]  # In a step that is followed, this is the net change of the level at each place.
    last_rise: int


class Account:
    def __init__(self, device: str) -> None:
        self.device = device
        self.inventory = Inventory()
        # In a step that is followed, these parts have been counted since the inventory.
        self.counted: dict[str, int] = {}
        self.reading, self._place = Reading(0), Place()
        self._booked = 0
        self._last_rise = 0
        self._imported, self._compiled = Reading(0), Reading(0)
        # The base is what lasts and is no array, such as a library's caches. These are its size at the last inventory,
        # and its least size in each of the last two periods.
        self.base, self._least_bases = 0, [math.inf, math.inf]
        # These are the bytes in use at the last inventory, and the most at any.
        self.at_inventory = self.between_operations = 0
        self.most_in_forward = 0  # of the activations

    def note(self, reading: Reading, place: Place) -> None:
        before, earlier, self.reading, self._place = self.reading, self._place, reading, place
        is_starting = not before.live and self.device == "cpu"
        if is_starting or place.phase == earlier.phase == IMPORTING:
            self._imported = Reading(*(had + now - then for had, now, then in zip(self._imported, reading, before)))
        elif place.phase == earlier.phase == COMPILING:
            self._compiled = Reading(*(had + now - then for had, now, then in zip(self._compiled, reading, before)))
        change = self._level - self._booked
        if abs(change) >= LEAST_CHANGE:
            self._booked, self._last_rise = self._level, max(0, change)
        elif place.line != earlier.line:
            self._last_rise = 0
        self._least_bases[-1] = min(self._least_bases[-1], self._level - self._lasting(gradients=False))
        if place.phase == "forward" and self.inventory.parts:
            self.most_in_forward = max(self.most_in_forward, self.activations())

    @property
    def _level(self) -> int:
        return self.reading.live - self._imported.live - self._compiled.live

    def _lasting(self, gradients: bool = True) -> int:
        parts = {**self.inventory.parts, **self.counted}
        passing = parts.get("activations", 0) + (0 if gradients else parts.get("gradients", 0))
        return sum(parts.values()) - passing + self.inventory.untouched

    def take(self, inventory: Inventory) -> None:
        """Use this inventory, which must be of the moment that was last noted."""
        # Parameters that the last inventory did not have were taken for activations since.
        missed = inventory.parts.get("parameters", 0) - self.inventory.parts.get("parameters", 0)
        self.most_in_forward = max(0, self.most_in_forward - max(0, missed))
        self.inventory, self.at_inventory = inventory, self.reading.in_use
        # A followed backward pass adds each gradient to its count as it goes, so that count must go on.
        is_counting = self._place.phase == "backward" and "gradients" in self.counted
        self.counted = {"gradients": self.counted["gradients"]} if is_counting else {}
        self.between_operations = max(self.between_operations, self.at_inventory)
        base = self._level - sum(inventory.parts.values()) - inventory.untouched
        # Keras, for example, makes an optimizer's variables while it compiles.
        made_by_compiler = min(max(0, -base), max(0, self._compiled.live))
        self._compiled = self._compiled._replace(live=self._compiled.live - made_by_compiler)
        self._booked += made_by_compiler
        self.base = base + made_by_compiler
        self._least_bases[-1] = min(self._least_bases[-1], self.base)

    def begin_period(self) -> None:
        """A step has ended, or the script has gone on to other work.

        What outlives two such periods counts as lasting.
        """
        self._least_bases = [self._least_bases[-1], self._level - self._lasting(gradients=False)]

    @property
    def margin(self) -> float:
        return max(LEAST_RISE, CLOSE * (self.reading.in_use - self._imported.in_use))

    @property
    def is_outdated(self) -> bool:
        """Whether arrays of the last inventory must have been freed."""
        return self._level < self._lasting(gradients=False) + min(0, self.base) - self.margin

    def activations(self, base: float | None = None) -> int:
        """`base` is exact in a step that is followed. Without it, the least base of the last two periods is used."""
        if base is None:
            base = max(min(0, self.base), min(self._least_bases))
            if abs(self.reading.in_use - self.at_inventory) <= self.margin:  # The inventory saw what this level holds.
                base = min(base, self.base)
        return int(max(0, self._level - base - self._lasting()))

    def moment(self, base: float | None = None, taken: Mapping[Place, int] | None = None) -> Moment:
        reading, imported, compiled = self.reading, self._imported, self._compiled
        parts = {**self.inventory.parts, **self.counted, "activations": self.activations(base)}
        parts["python"] = parts.get("python", 0) + max(0, reading.objects - imported.objects - compiled.objects)
        details = {"imports": imported.resident, "compiling": compiled.live + compiled.objects, "free": reading.free}
        details["libraries"] = self._level - self._lasting() - parts["activations"]
        details["mapped"] = min(-self.base, parts.get("parameters", 0))  # Parameters from a file are not malloc's.
        taken = dict(taken or {})
        return Moment(time.monotonic(), reading, self._place, parts, details, self.inventory, taken, self._last_rise)

    def revised(self, moment: Moment) -> Moment:
        """Return an earlier moment with the lasting arrays of the newest inventory, as far as it has room for them."""
        parts, details = dict(moment.parts), dict(moment.details)
        for part in ("parameters", "optimizer", "arrays"):
            for sizes, name in ((details, "libraries"), (parts, "activations"), (details, "compiling")):
                moved = max(0, min(sizes[name], self.inventory.parts[part] - parts.get(part, 0)))
                sizes[name], parts[part] = sizes[name] - moved, parts.get(part, 0) + moved
        return moment._replace(parts=parts, details=details, inventory=self.inventory)


def describe(moment: Moment, modules: Mapping[int, str], shapes: Mapping[Any, Sequence[str]]) -> dict[str, Any]:
    """Return the fields of a sample. `modules` has the modules' names, and `shapes` what was saved at each place."""
    taken = [(place, size) for place, size in moment.taken.items() if size >= LEAST_CHANGE]
    taken.sort(key=lambda pair: -pair[1])

    def fields(place: Place) -> dict[str, Any]:
        phase = "loading" if place.phase == IMPORTING else place.phase
        return {"at": site_of(place.line), "phase": phase, "module": plain_text(modules.get(place.module, ""), 200)}

    # A model has hundreds of modules on a few lines, so each line keeps only the one that takes most.
    by_line: dict[Any, dict[str, Any]] = {}
    for place, size in taken:
        first = {**fields(place), "bytes": 0, "shapes": list(shapes.get((place.line, place.module), ()))}
        by_line.setdefault((place.line, place.phase), first)["bytes"] += size
    return {
        **fields(moment.place),
        "in_use": moment.reading.in_use,
        "resident": moment.reading.resident,
        "parts": moment.parts,
        "details": {name: size for name, size in moment.details.items() if size > 0},
        "last_rise": moment.last_rise,
        "groups": moment.inventory.groups,
        "traits": {**moment.inventory.traits, "runs_model": int(moment.place.runs_model)},
        "allocations": list(by_line.values())[:MOST_ALLOCATIONS],
    }
