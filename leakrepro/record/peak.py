"""What a peak is made of: as the probe saw it, and as it is reported."""

from typing import Literal, get_args

from msgspec import Struct

from leakrepro.record.inspection import Site

Part = Literal["parameters", "gradients", "optimizer", "activations", "arrays", "python", "other"]
PARTS: tuple[str, ...] = get_args(Part)
StepPart = Literal["loading", "compiling", "forward", "backward", "optimizer", "evaluation"]


class ArrayGroup(Struct, kw_only=True, omit_defaults=True):
    """Arrays of one part that one variable reaches."""

    part: Part
    bytes: int
    count: int = 1
    name: str  # of the variable
    file: str = ""  # the file that has the variable, if that is the user's
    function: str = ""
    made_at: Site | None = None  # where the source assigns it
    shapes: dict[str, int] = {}  # bytes by shape, for the largest few
    slots: dict[str, int] = {}  # of an optimizer, the bytes of each kind of state
    is_numpy: bool = False


class Allocation(Struct, kw_only=True, omit_defaults=True):
    """Memory that one line took, and had not given back by the peak."""

    at: Site | None
    bytes: int
    phase: StepPart | None = None
    module: str = ""
    shapes: list[str] = []


class Level(Struct, array_like=True):
    """One reading in a step that was followed."""

    phase: StepPart | None
    activations: int
    gradients: int


class Block(Struct, kw_only=True):
    """One of a model's repeated layers."""

    name: str
    kept: int  # bytes, for the backward pass
    input: int


class PeakSample(Struct, kw_only=True, omit_defaults=True):
    """The highest moment that one method of measuring saw, on one device."""

    device: Literal["cpu", "gpu"]
    method: Literal["followed", "polled"]
    seconds: float = 0.0
    in_use: int
    parts: dict[str, int]  # all but `other`
    details: dict[str, int] = {}  # what is known of `other`
    resident: int = 0  # on the host
    between_operations: int = 0  # the most that was ever in use while no operation was running
    earlier: list[tuple[float, int, StepPart | None]] = []  # each high before it: the time, the bytes and the phase
    last_rise: int = 0  # the last rise in bytes, on the line that was running
    at: Site | None = None
    phase: StepPart | None = None
    module: str = ""
    groups: list[ArrayGroup] = []
    allocations: list[Allocation] = []
    levels: list[Level] = []
    blocks: list[Block] = []
    traits: dict[str, int | str] = {}  # what the remedies depend on, such as the optimizer's class
    code: dict[str, dict[int, str]] = {}  # the text of each site, by file and line


class PeakLine(Struct, kw_only=True):
    file: str
    line: int
    bytes: int
    code: str = ""
    part: Part  # the part that most of its bytes belong to
    is_mixed: bool = False  # it holds much of another part too
    variable: str | None = None
    arrays: int | None = None  # how many that variable has
    module: str | None = None
    shapes: list[str] = []


class Remedy(Struct, kw_only=True):
    name: str
    bytes: int  # an estimate of what the change would save in this run
    advice: str = ""


class PeakBreakdown(Struct, kw_only=True):
    bytes: int
    device: Literal["cpu", "gpu"]
    step: int | None = None  # counted from 1; null if no step was found
    phase: StepPart | None = None
    at: Site | None = None  # the user's line that was running
    parts: dict[str, int]  # they add up to `bytes`
    other: dict[str, int] = {}  # what the part `other` is made of
    lines: list[PeakLine] = []  # the largest first
    asked_bytes: int | None = None  # by the allocation that did not fit
    usual_bytes: int | None = None  # the most before this step, if it was unlike the others
    table: str | None = None  # the shape of a parameter that is most of the model
    table_copies: dict[str, float] = {}  # the size of each part of the peak, as a multiple of that parameter
    remedies: list[Remedy] = []  # the largest saving first

    @property
    def tensor_bytes(self) -> int:
        """The bytes of all arrays that were alive at the peak."""
        return sum(size for part, size in self.parts.items() if part not in ("python", "other"))
