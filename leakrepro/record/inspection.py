"""What the probe saw besides the curves, most of it with --explain. Times are seconds on the record's curves."""

from typing import Any, Literal, NamedTuple

from msgspec import Struct, field


class Site(Struct, kw_only=True, frozen=True):
    """A line of code: the user's, unless it is said to be a library's."""

    file: str
    line: int

    @property
    def label(self) -> str:
        return f"{self.file.rpartition('/')[2]}:{self.line}"


class LibraryLine(Struct, kw_only=True):
    at: Site
    package: str
    version: str | None
    code: str


class Origin(Struct, kw_only=True, omit_defaults=True):
    """Where threads were made, a function was compiled or steps were taken. Noted without --explain too."""

    at: Site | None
    library: Site | None  # the library's line under that
    name: str  # of the threads' class, of the function, or of the kind of step
    count: int  # of the threads that were running, or of the times since the last reading
    seconds: float = 0.0
    code: str = ""  # the text of `at`


class Contents(Struct, kw_only=True, omit_defaults=True):
    """What lies under a path. In a long collection these are estimated from a sample."""

    bytes: int = 0
    gpu_bytes: int = 0
    length: int = 0
    objects: int = 0
    arrays: int = 0
    buffers: int = 0  # bytes of arrays' data
    shown: int = 0  # how much of `buffers` the arrays use; a view uses only a part
    untouched: int = 0  # how much of `buffers` has never been written to
    graph_nodes: int = 0  # of autograd
    graph_bytes: int = 0
    opaque: int = 0  # objects of extension types, which may keep any amount out of sight
    descriptors: int = 0  # open files, sockets and shared tensors
    mapped: int = 0  # bytes of mmap objects, which are no part of `bytes`

    @property
    def size(self) -> int:
        return self.bytes + self.gpu_bytes


class Fill(Struct, kw_only=True):
    """How full a container is, if its type enforces a limit."""

    entries: int
    capacity: int


class Field(Struct, kw_only=True, omit_defaults=True):
    """One attribute, key or position that a collection's entries have, summed over all of them."""

    name: str  # without a dot, brackets or quotes: `scores`, `loss` or `0`
    path: str  # such as `outputs[*].scores`
    bytes: int
    shape: str | None = None  # of the commonest array in it, such as float32[8, 64]
    fields: "list[Field]" = []  # if it is a dict with string keys


class Maker(NamedTuple):
    """A standard function whose result keeps things by design, so the line to change is the one that calls it."""

    keeper: str | tuple[str, ...]  # as `Holder.keepers` has it
    calls: tuple[str, ...]  # the names by which source code calls it


CACHE = Maker("functools._lru_cache_wrapper", ("cache", "lru_cache"))
CYCLE = Maker("itertools.cycle", ("cycle",))
TEE = Maker("itertools._tee", ("tee",))
EXECUTOR_MAP = Maker("concurrent.futures._base.Executor.map", (".map",))
POOL_TASKS = Maker(
    ("multiprocessing.pool.Pool._inqueue", "multiprocessing.pool.Pool._taskqueue"),
    (".imap", ".imap_unordered", ".apply_async", ".map_async", ".starmap_async"),
)
MAKERS = (CACHE, CYCLE, TEE, EXECUTOR_MAP, POOL_TASKS)


class Holder(Struct, kw_only=True, omit_defaults=True):
    """A path that grew from one snapshot to the next."""

    path: str
    names: list[str]  # its last variable or attribute, and the last that is not a library's
    function: str | None = None  # the function whose variable begins the path; null for a module's variable
    file: str
    own_files: list[str] = []  # the user's files that define the objects along it
    kind: str
    entry_kind: str = ""
    link: str = ""  # if it heads a chain, the attribute that leads on
    owner: str = ""  # the class that has it, with its module
    is_foreign: bool = False  # it is inside a library's object or module
    in_extension: bool = False  # that object is of an extension type, and may keep more than Python can see
    keepers: list[str] = []  # libraries' classes and attributes along the path, the innermost first
    cached: str = ""  # the function whose cache it is
    fill: Fill | None = None
    fields: list[Field] = []  # of its entries, the largest first
    before: Contents
    after: Contents
    retained: Contents | None = None  # the part of `after` that nothing else keeps, if that was tested
    changed_at: list[Site] = []  # where the source adds to something of that name
    assigned_at: list[Site] = []
    called_at: Site | None = None  # if `function` is a library's, the user's line that led to it
    made_at: list[Site] = []  # where the source assigns the last of `names`, in the scope that it belongs to
    maker_at: list[Site] = []  # where it calls the maker, if one of MAKERS is among `keepers`

    @property
    def has_futures(self) -> bool:
        """Whether the holder is a collection of futures that does not get longer, while each gains its result."""
        is_whole = self.entry_kind == "Future" and self.after.length == self.before.length and not self.is_foreign
        return is_whole or self.keepers == ["concurrent.futures._base.Future._result"]

    @property
    def is_raised_again(self) -> bool:
        """Whether the holder is an exception whose traceback gets longer."""
        return self.link == "__traceback__"

    @property
    def maker(self) -> "Maker | None":
        return next((maker for name in self.keepers for maker in MAKERS if name.startswith(maker.keeper)), None)


class Link(Struct, kw_only=True):
    """One reference of a cycle."""

    owner: str
    name: str
    file: str  # empty for a library's
    assigned_at: list[Site] = []


class MainGarbage(Struct, kw_only=True):
    """The objects whose cycles keep most of the garbage."""

    kind: str  # a function's ends in ()
    is_own: bool  # the user defines it
    count: int
    bytes: int
    built_at: list[Site] = []  # where the source calls something of that name


class Garbage(Struct, kw_only=True):
    bytes: int
    objects: int
    cycle: list[Link]  # the cycle that `main` is in
    main: MainGarbage | None = None


class Anchored(Struct, kw_only=True):
    """Live objects of one kind that no variable was seen to reach. Their number is `contents.length`."""

    kind: str  # a function's ends in ()
    file: str  # empty for a library's
    contents: Contents
    length_before: int = 0  # their number at the search before, which may not have listed them
    shapes: list[str] = []  # the commonest among the arrays that they keep
    passed_at: list[Site] = []  # where the source gives something of that name to a call


class Snapshot(Struct, kw_only=True, omit_defaults=True):
    """One search of the heap.

    The scope `script` covers what the user's modules and the running functions reach. `libraries` covers the rest.
    """

    pid: int = 0
    since: float | None = None  # the time of the snapshot that this one is compared with
    seconds: float = 0.0
    scope: Literal["script", "libraries"]
    resident: int = 0  # the process's anonymous memory, shared pages included
    holders: list[Holder] = []
    garbage: Garbage | None = None
    anchored: list[Anchored] = []
    extensions: dict[str, str] = {}  # the user's variables that are of an extension type, and that type
    largest: Holder | None = None  # the collection with the most objects, if workers were forked


class LineGain(Struct, kw_only=True, omit_defaults=True):
    what: str  # a holder's path, a counter or a layer
    at: Site
    caller: Site | None = None
    gain: float
    rises: int
    falls: int | None = None
    replacements: int


class LibraryGain(Struct, kw_only=True):
    what: str
    at: Site | None  # the user's line that led there; null in a thread that runs none of the user's code
    library: Site
    gain: float
    rises: int


class Call(Struct, kw_only=True):
    """A framework tracing one of the user's functions."""

    at: Site
    function: str
    arguments: dict[str, str]


class Escape(Struct, kw_only=True):
    """Objects that gained a reference on one line, and still had it when the user's variables had let go of them."""

    at: Site
    kind: str  # of the largest
    count: int
    bytes: int
    seconds: float  # how long references were counted for


class Trace(Struct, kw_only=True):
    """A stretch that was followed line by line."""

    pid: int = 0
    since: float = 0.0
    seconds: float = 0.0
    lines: list[LineGain]
    library_lines: list[LibraryGain] = []
    calls: list[Call]
    threads: bool  # other threads were running the user's code, so a change may not be this thread's
    in_all_threads: bool = False  # those other threads were followed too
    is_narrow: bool = False  # only the user's functions that name a likely holder were followed
    escapes: list[Escape] = []
    outlasting: list[str] = []  # holders that were still there once their variable had been assigned anew


class SecondRun(Struct, kw_only=True):
    """The test of fragmentation: the same run, with another setting of malloc's."""

    outcome: Literal["offered", "unfinished", "stopped", "completed"]
    ending: str = ""  # if it is unfinished
    growth_before: float = 0  # of resident memory, in the first run
    growth_after: float = 0


class Inspection(Struct, kw_only=True):
    snapshots: list[Snapshot] = field(default_factory=list, name="looks")  # Format 1 saves them under that key.
    traces: list[Trace] = []
    code: dict[str, dict[int, str]] = {}  # the text of each site, by file and line
    inputs: dict[str, dict[int, list[int]]] = {}  # for a line that adds to a holder, the lines that make its values
    second_run: SecondRun | None = None
    paused_seconds: float = 0.0  # left out of the curves' times
    longest_pause_seconds: float | None = None
    retired: dict[str, Any] = {}  # Measurements of an earlier release that nothing reads. See migration.py.
