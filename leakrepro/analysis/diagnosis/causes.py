"""The causes, and what a rule can say about one."""

from enum import IntEnum, auto
from typing import Literal, NamedTuple

from leakrepro.analysis import allocator
from leakrepro.record.diagnosis import Content
from leakrepro.record.inspection import Field, Holder, Site
from leakrepro.record.server import Route


class Cause(NamedTuple):
    name: str
    fix: str = ""  # the usual one; a finding may have its own


# Where nothing else tells two findings apart, the cause that is listed first wins.
RETAINED_ARRAYS = Cause("retained-arrays", "Keep numbers, not arrays: convert with float() or .item() before storing.")
PYTHON_OBJECTS = Cause("python-objects", "Find the container that grows, and limit its size.")
RETAINED_GRAPH = Cause(
    "retained-graph", "Call .item() or .detach() before you store the result, or compute it under no_grad()."
)
PINNED_VIEWS = Cause("pinned-views", "Copy the slice before keeping it: .clone() or .copy().")
GROWING_GRAPH = Cause(
    "growing-graph", "Build every operation once, before the loop; graph.finalize() makes a later one an error."
)
GARBAGE_CYCLES = Cause("garbage-cycles", "Break the reference cycle, or call gc.collect() every few steps.")
NATIVE_CYCLE = Cause(
    "native-cycle", "Break the cycle: let the hook refer to its object weakly, or remove the hook after use."
)
RECOMPILATION = Cause("recompilation", "Compile the whole step once, and pad or bucket inputs so that shapes repeat.")
RETRACING = Cause(
    "retracing", "Pass tensors, not Python numbers, and give the function an input signature or fixed shapes."
)
FRAMEWORK_CACHE = Cause("framework-cache", "Make shapes repeat, or clear the framework's caches now and then.")
FRAGMENTATION = Cause(
    "fragmentation", f"Avoid keeping small allocations between large ones, or try {allocator.AS_TYPED}."
)
OUTSIDE_MALLOC = Cause("outside-malloc", "Look for a library that maps memory or has an allocator of its own.")
NATIVE_MEMORY = Cause(
    "native-memory", "It may be a cache, so make input shapes repeat. If not, free it, or try another release."
)
OTHER_PROCESSES = Cause("other-processes", "Look at the worker processes, and at what they share with the main one.")
COPY_ON_WRITE = Cause(
    "copy-on-write", "Store the data in a few large arrays, such as NumPy's or Arrow's, not as many Python objects."
)
OPEN_DESCRIPTORS = Cause(
    "open-descriptors", "Close each file or socket. Copy a tensor from a DataLoader worker before keeping it."
)
THREADS = Cause("threads", "Close or shut down whatever starts them, or create it once, before the loop.")
SHARED_MAPPINGS = Cause("shared-mappings", "Close each mapping or block of shared memory once it has been used.")
TMPFS_FILES = Cause(
    "tmpfs-files", "Remove each file once it has been used, or write it to a disk. For SharedMemory, call unlink()."
)
FILLING_BUFFER = Cause(
    "filling-buffer", "None is needed if that fits. If not, make the buffer smaller; --explain names it."
)
NOTEBOOK_STATE = Cause("notebook-state", "Restart the kernel, or free what its earlier cells have left.")
SHM_FULL = Cause("shm-full", "Give it a larger /dev/shm, as with docker run --shm-size.")
TOO_LARGE = Cause("too-large", "Make the model, batch or sequence smaller, or give it more memory.")
CAUSES = {cause.name: cause for cause in list(globals().values()) if isinstance(cause, Cause)}
UNKNOWN = Cause("")


class Fact:
    """One thing that was seen. `kind` names its sentence, and `values` fill that in."""

    def __init__(self, kind: str, **values: object) -> None:
        self.kind, self.values = kind, values


class Ground(IntEnum):
    """Why a line is blamed, the best reason first."""

    DRAINS = auto()  # It was seen to take from a holder that a library's own thread feeds.
    FILLS = auto()  # It was seen to put the bulk into the holder's entries.
    RUNS = auto()  # It was running each time that the holder or the counter rose.
    KEEPS = auto()  # It was seen to add references that outlast the user's variables.
    AGREES = auto()  # It adds to the holder in the source, and a measurement points to it too.
    CALLS = auto()  # It called the running function that has the holder.
    KEEPER_ALLOCATES = auto()  # The library that has the holder allocates the growth during it.
    CREATES = auto()  # It makes an object that was seen to be the holder, and that keeps things by design.
    CLOSES = auto()  # It is the only line to assign a reference that was seen in the cycle.
    ALLOCATES = auto()  # It allocates the growth, which has no holder.
    AT_PEAK = auto()  # It held most at the peak, or asked for more.
    SURROUNDS = auto()  # All of the growth happens during it.
    # From here on, they are guesses.
    IN_SOURCE = auto()
    MENTIONS = auto()  # It names the holder, and was running when code that was not followed may have added to that.
    ONLY_ALLOCATES = auto()  # Some other line may be the one that gives the memory to the holder.
    TOUCHES = auto()  # It is the first to write to a pool's new pages.


class Blame(NamedTuple):
    site: Site
    ground: Ground = Ground.RUNS
    caller: Site | None = None
    library: Site | None = None  # the library's line under `site`

    @property
    def is_guess(self) -> bool:
        return self.ground >= Ground.IN_SOURCE


class GuiltyRoute(NamedTuple):
    route: Route | None  # None if the evidence picks none
    basis: Literal["weighed", "handler", "only", "unknown"]
    bytes_each: float = 0  # the growth for each request to that route


class Basis(IntEnum):
    """What a finding rests on, the most direct first. A finding gets only the bytes that more direct ones leave."""

    LIMIT = auto()  # Something other than the growth of memory ends the run first.
    OBJECTS = auto()  # Objects were seen to pile up during the growth.
    THREADS = auto()  # Threads were seen to pile up, each with some memory that cannot be measured.
    INFERENCE = auto()  # It is inferred from a counter, a line's allocations, or an experiment at the end.
    LAYER = auto()  # Only the kind of memory that grew is known.


class Finding(NamedTuple):
    cause: Cause
    bytes: float  # the part of the growth that this finding accounts for
    basis: Basis
    facts: tuple[Fact, ...] = ()
    holder: str | Fact | None = None  # a path, or a description
    blame: Blame | None = None
    confirmed: bool = False
    fix: Fact | None = None  # in place of the cause's usual one
    kept_by: Holder | None = None  # what was seen of the holder
    is_brief: bool = False  # seen during only a small part of the growth, so too little to be a second cause
    created: Site | None = None  # where the holder, or the garbage, is made
    allocated: Site | None = None  # the allocating line, if it is not that of the stacks that grew most
    cell: int | None = None  # of a notebook, where there is no line
    contents: tuple[Content, ...] = ()
    main_field: Field | None = None  # the field that is nearly all of each entry
    is_wrapper: bool = False  # the holder's entries are small, and keep native memory
    route: GuiltyRoute | None = None  # only for a server


class RuledOut(NamedTuple):
    """An explanation that a measurement speaks against. What was not measured is never ruled out."""

    fact: Fact
    cause: Cause | None = None  # The sentence is left out if other evidence shows this cause after all.
    is_about_holders: bool = False  # It says that the search for a holder found nothing.


class Doubt(NamedTuple):
    """Why no holder could be named."""

    fact: Fact
    holder: str = ""  # the path that the doubt is about; the doubt is left out if that path is named after all


class Aside(NamedTuple):
    """Something about a holder that is worth saying, with its own fix, whether or not that holder is the cause."""

    holder: str
    fact: Fact
    fix: Fact


Result = Finding | RuledOut | Doubt | Aside
