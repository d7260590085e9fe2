"""What a peak is made of: as the probe saw it, and as it is reported."""

from typing import Literal, get_args

from msgspec import Struct

from leakrepro.record.inspection import Site

Part = Literal["parameters", "gradients", "optimizer", "activations", "arrays", "python", "other"]
PARTS: tuple[str, ...] = get_args(Part)
StepPart = Literal["loading", "compiling", "forward", "backward", "optimizer", "evaluation"]
# How a step's activations are known: it was seen whole, its rest was worked out from the model, or its rest is unknown.
Basis = Literal["measured", "estimated", "partial"]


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
    """One moment of a step. All but the phase are bytes."""

    phase: StepPart | None
    activations: int  # with the temporaries
    gradients: int
    fixed: int = 0  # the activations that no batch size changes, such as a gradient that is not stored yet
    recomputable: int = 0  # the activations that checkpointing would not keep
    halvable: int = 0  # the activations that autocast would save
    casts: int = 0  # the copies of weights that autocast would add
    tables: int = 0  # what sparse gradients would save


class Training(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """How the job trains. Sizes are bytes in one memory, and zero or null where they are not known."""

    trainer: Literal["", "transformers", "lightning", "keras"] = ""  # the library whose loop it is
    batch: int = 0  # as the trainer or a DataLoader was told
    evaluation_batch: int = 0
    rows: int = 0  # the first axis of the model's input
    accumulation: int = 1
    has_checkpointing_option: bool = False  # the trainer can checkpoint this model
    has_checkpointing_method: bool = False  # the model can checkpoint itself
    has_state: bool = False  # Keras has built the optimizer
    has_frozen: bool = False
    has_batch_norm: bool = False
    clips_gradients: bool = False
    trainable: int = 0  # the parameters that get a dense gradient
    largest: int = 0  # of those
    tied: int = 0  # the largest that several modules share
    optimizer: str = ""
    parameter_groups: int = 0
    state: int | None = None  # the optimizer's, once all of it is made
    update: int | None = None  # the optimizer's temporaries
    adafactor_state: int | None = None  # These two are what Adafactor would need instead.
    adafactor_update: int = 0
    sample_outputs: int = 0  # of all of a Keras model's layers, for one sample


class Forward(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """How far a forward pass had got when it was last seen. The head is a last layer with a very wide output."""

    phase: StepPart | None = None
    share: float = 0.0  # of the layers before the head; zero if that cannot be told
    seen: int = 0  # the activations of those layers
    head: int = 0  # the bytes of its output
    share_in_blocks: float = 0.0  # of the layers, for those that are repeated and not checkpointed yet
    block_input: int = 0
    blocks: int = 0
    most: int = 0  # the most activations in any forward pass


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
    training: Training = Training()
    forward: Forward = Forward()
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
    choice: int | str | None = None  # the number that the batch is divided by, the optimizer, or a remedy that it needs
    advice: str = ""
    cost: str = ""


class Plan(Struct, kw_only=True):
    """The changes that should bring a job that ran out of memory under its limit. It is an estimate."""

    limit_bytes: int
    needed_bytes: int  # by the job as it is
    floor_bytes: int  # by the job as it is, before any batch
    no_batch_fits: bool
    planned_bytes: int  # after the changes; if none are enough, after all that apply
    changes: list[Remedy]  # Each one's saving is on top of those before it. It is empty if none are enough.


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
    to_come: dict[str, int] = {}  # the parts that a job which ran out of memory had yet to make
    training: Training | None = None
    layers: str | None = None  # what holds the model's repeated layers
    basis: Basis = "measured"  # of the remedies
    may_fragment: bool = False  # malloc may keep what a remedy frees
    remedies: list[Remedy] = []  # the largest saving first
    plan: Plan | None = None

    @property
    def tensor_bytes(self) -> int:
        """The bytes of all arrays that were alive at the peak."""
        return sum(size for part, size in self.parts.items() if part not in ("python", "other"))
