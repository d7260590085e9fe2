"""What the recorder saw: the live bytes of each call stack. Times are seconds on the record's curves."""

from typing import Literal

from msgspec import Struct

from leakrepro.record.inspection import Site

# `pool` is a mapping made by a library's own allocator. Its frames show who mapped it, and not who filled it.
# `import` and `other` have no frames below the user's line. `other` is the sum of the small stacks under one line.
Kind = Literal["heap", "mapping", "pool", "import", "other"]


class Frame(Struct, kw_only=True, frozen=True, omit_defaults=True):
    file: str
    line: int
    function: str
    owner: Literal["user", "library", "framework", "python"] = "python"
    code: str = ""

    @property
    def site(self) -> Site:
        return Site(file=self.file, line=self.line)

    def is_in_module(self, module: str) -> bool:
        """Whether it is a library's frame in that module or package."""
        inside, path = "/" + self.file.rpartition("-packages/")[2], module.replace(".", "/")
        return self.owner in ("library", "framework") and (inside.endswith(f"/{path}.py") or f"/{path}/" in inside)


class NativeFrame(Struct, kw_only=True, frozen=True):
    library: str  # its file's name
    function: str | None  # null if the library has been stripped of that name


class AllocationStack(Struct, kw_only=True):
    frames: list[Frame]  # the innermost first
    # A GPU's stack comes from the framework's allocator. Its `curve` has its bytes at each of `gpu_recording`'s times.
    device: Literal["cpu", "gpu"] = "cpu"
    growth_bytes: int | None = None
    peak_bytes: int  # the bytes that were resident at the process's peak
    error_bytes: int | None = None  # the standard error of the growth, from sampling
    native: list[NativeFrame] = []  # under the innermost frame, the innermost first
    kind: Kind = "heap"
    in_native_thread: bool = False  # The frames are then those of the Python thread that it worked beside.
    in_workers: bool = False  # It is summed over worker processes.
    # The fewest bytes that the stack held in each interval between the recording's times.
    curve: list[int] = []
    untouched: list[int] = []  # The same for the part of large blocks that was never written to, if there was any.
    final_bytes: int | None = None  # the bytes that were resident when the program ended, if it ended normally
    unwritten_bytes: int = 0  # the bytes not yet written to at the end, if this stack made the last large allocation
    # The part of `peak_bytes` allocated while no loop around these frames went round. It is measured in a run that was
    # cut short, and for what a run with no steps had freed by its end.
    piece_bytes: int | None = None
    extended_seconds: float | None = None  # of a pool: when this stack last mapped more
    # The pool was not extended here during the growth, so this line may be blameless.
    is_reserved_earlier: bool = False
    dispersion: int = 0  # An estimate of N bytes has a variance of N times this.

    @property
    def user_frame(self) -> Frame | None:
        return next((frame for frame in self.frames if frame.owner == "user"), None)

    @property
    def under_user(self) -> list[Frame]:
        """The frames that the user's innermost line led to."""
        user = self.user_frame
        return self.frames[: self.frames.index(user)] if user else self.frames

    @property
    def library_frame(self) -> Frame | None:
        """The innermost library frame under the user's line. A framework's counts only if there is no other."""
        frames = self.under_user
        return next((frame for owner in ("library", "framework") for frame in frames if frame.owner == owner), None)


class Moment(Struct, kw_only=True):
    """A part of the step: the most that was held just before blocks of one stack and size were freed."""

    stack: str  # a digest that is the same in every run of the program; empty for native threads
    line: str  # the user's innermost one, as FILE:LINE; empty if there is none
    size: int  # of each block; 0 stands for any
    own_bytes: int = 0  # what the stack itself held
    block_bytes: int = 0  # all the process's mappings and blocks of 32 KiB or more, as far as they were resident
    used_bytes: int = 0  # its anonymous memory, without the free space in malloc's heap
    anonymous_bytes: int = 0


class Recording(Struct, kw_only=True):
    seconds: list[float]  # the times of the stacks' curves
    peak_seconds: float
    moments: list[Moment] = []  # only in the runs of a sweep
