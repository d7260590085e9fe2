"""The causes, and what a rule can say about one. Their sentences and fixes are in messages/diagnosis.py."""

from enum import IntEnum, auto
from typing import Literal, NamedTuple

from leakrepro.record.inspection import Holder, Site


class Cause(NamedTuple):
    name: str


RETAINED_ARRAYS = Cause("retained-arrays")
PYTHON_OBJECTS = Cause("python-objects")
RETAINED_GRAPH = Cause("retained-graph")
PINNED_VIEWS = Cause("pinned-views")
GROWING_GRAPH = Cause("growing-graph")
GARBAGE_CYCLES = Cause("garbage-cycles")
NATIVE_CYCLE = Cause("native-cycle")
RECOMPILATION = Cause("recompilation")
RETRACING = Cause("retracing")
FRAMEWORK_CACHE = Cause("framework-cache")
FRAGMENTATION = Cause("fragmentation")
OUTSIDE_MALLOC = Cause("outside-malloc")
NATIVE_MEMORY = Cause("native-memory")
OTHER_PROCESSES = Cause("other-processes")
COPY_ON_WRITE = Cause("copy-on-write")
OPEN_DESCRIPTORS = Cause("open-descriptors")
THREADS = Cause("threads")
SHARED_MAPPINGS = Cause("shared-mappings")
FILLING_BUFFER = Cause("filling-buffer")
NOTEBOOK_STATE = Cause("notebook-state")
TOO_LARGE = Cause("too-large")
CAUSES = {cause.name: cause for cause in list(globals().values()) if isinstance(cause, Cause)}


class Fact:
    """One thing that was seen. `kind` names its sentence, and `values` fill that in."""

    def __init__(self, kind: str, **values: object) -> None:
        self.kind, self.values = kind, values


class Blame(NamedTuple):
    site: Site
    caller: Site | None = None
    seen: bool = True  # as it ran, and not only in the source
    library: Site | None = None  # the library's line under `site`
    # What it does to the holder. It drains one that a library's own thread feeds.
    action: Literal["feeds", "drains", "creates", "allocates", "surrounds", "touches"] = "feeds"


class Basis(IntEnum):
    """What a finding rests on, the most direct first. It accounts only for bytes that more direct ones leave."""

    OBJECTS = auto()  # that were seen to pile up during the growth
    INFERENCE = auto()  # from a counter, a line's allocations, or an experiment at the end
    LAYER = auto()  # only the kind of memory that grew


class Finding(NamedTuple):
    cause: Cause
    bytes: float  # of the growth, that it accounts for
    basis: Basis
    facts: tuple[Fact, ...] = ()
    holder: str | Fact | None = None  # a path, or a description
    blame: Blame | None = None
    confirmed: bool = False
    fix: Fact | None = None  # in place of the cause's usual one
    kept_by: Holder | None = None  # what was seen of the holder
    is_brief: bool = False  # seen during only a small part of the growth, so too little to be a second cause


class RuledOut(NamedTuple):
    fact: Fact


class Doubt(NamedTuple):
    """Why no holder could be named."""

    fact: Fact


Result = Finding | RuledOut | Doubt
