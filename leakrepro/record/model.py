"""What a record holds. New fields need defaults, so that older records still open."""

import os
import shlex
from collections.abc import Sequence, Sized
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from leakrepro.record import layers as layer_names
from leakrepro.record.accounts import Account
from leakrepro.record.allocations import AllocationStack, Recording
from leakrepro.record.cgroup import Cgroup
from leakrepro.record.commit import CommitRun
from leakrepro.record.diagnosis import Diagnosis
from leakrepro.record.environment import BuiltEnvironment
from leakrepro.record.inspection import Inspection, LibraryLine, Origin
from leakrepro.record.node import Node
from leakrepro.record.notebook import Cell, Trap
from leakrepro.record.packages import OwnModule, OwnPackage
from leakrepro.record.peak import PeakBreakdown, PeakSample
from leakrepro.record.server import Server
from leakrepro.record.shm import ShmShortage
from leakrepro.record.workload import WorkloadInfo
from leakrepro.units import format_size, plural

FORMAT = 1
LOG_LINES = 20

Outcome = Literal["completed", "out-of-memory", "timeout", "crashed", "interrupted"]
# Where a run ended before its first step: in the first pass of its loops, or even in one call of a PyTorch model.
FirstStep = Literal["first-pass", "first-call", "first-update"]
Label = Literal["leak", "plateau", "stable", "oversized", "inconclusive"]
Device = Literal["cpu", "gpu"]
StepSource = Literal["probe", "marked", "requests", "keras", "optimizer", "batches", "loop", "time"]
Role = Literal["main", "earlier", "later", "script", "worker"]  # of a part of a watched command
KnobValue = bool | int | float | str
Count = Annotated[int, Meta(ge=0, le=2**62)]

MEASURED_OUTCOMES: tuple[Outcome, ...] = ("completed", "out-of-memory")  # running out is a result too


class Curve(Struct, kw_only=True):
    """Columns of equal length, with null where a row lacks a reading.

    In a long run a row stands for `stride` readings: `layers` has the lowest of them and `highs` the highest.
    """

    step: list[Count] = []
    seconds: list[float] = []
    step_seconds: list[float | None] = []
    layers: dict[str, list[Count | None]] = {}
    highs: dict[str, list[Count | None]] = {}
    counters: dict[str, list[float | None]] = {}
    stride: int = 1

    def __post_init__(self) -> None:
        columns: list[Sized] = [self.seconds, self.step_seconds, *self.layers.values(), *self.highs.values()]
        if any(len(column) != len(self.step) for column in (*columns, *self.counters.values())):
            raise ValueError("columns differ in length")

    def readings(self, layer: str, *, highs: bool = False, by_time: bool = False) -> tuple[list[float], list[float]]:
        """Positions and values of the rows where `layer` was read."""
        column = (self.highs.get(layer) if highs else None) or self.layers.get(layer, [])
        return self._filled(column, by_time)

    def sizes(self, layer: str, *, highs: bool = False, by_time: bool = False) -> tuple[list[float], list[float]]:
        """Like `readings`, but always in bytes."""
        column, scale = layer_names.in_bytes(layer, self.layers)
        positions, values = self.readings(column, highs=highs, by_time=by_time)
        return positions, [value * scale for value in values]

    def counts(self, counter: str, *, by_time: bool = False) -> tuple[list[float], list[float]]:
        """Positions and values of the rows where `counter` was read."""
        return self._filled(self.counters.get(counter, []), by_time)

    def counter_rise(self, counter: str, span: tuple[float, float], *, by_time: bool = False) -> float | None:
        """How much the counter rose within `span`. None unless it was read there twice."""
        rows = zip(*self.counts(counter, by_time=by_time), strict=True)
        within = [count for at, count in rows if span[0] <= at <= span[1]]
        return within[-1] - within[0] if len(within) > 1 else None

    def only(self, rows: Sequence[int]) -> "Curve":
        return Curve(
            step=[self.step[row] for row in rows],
            seconds=[self.seconds[row] for row in rows],
            step_seconds=[self.step_seconds[row] for row in rows],
            layers={name: [column[row] for row in rows] for name, column in self.layers.items()},
            highs={name: [column[row] for row in rows] for name, column in self.highs.items()},
            counters={name: [column[row] for row in rows] for name, column in self.counters.items()},
            stride=self.stride,
        )

    def _filled(self, column: Sequence[float | None], by_time: bool) -> tuple[list[float], list[float]]:
        positions = self.seconds if by_time else self.step
        rows = [(at, value) for at, value in zip(positions, column, strict=False) if value is not None]
        return [at for at, _ in rows], [value for _, value in rows]


class Phase(Struct, kw_only=True):
    name: str
    step: int
    started: float
    seconds: float | None = None  # null if the run ended inside it
    notes: dict[str, KnobValue] = {}


class Release(Struct, kw_only=True):
    """What one action at the end of the run gave back, by layer."""

    action: str
    freed: dict[str, int]
    partial: bool = False  # it is known to leave much behind, so freeing little rules nothing out


class Reference(Struct, kw_only=True):
    """A size that the scenario wants its peak compared with."""

    name: str
    bytes: int


class Settings(Struct, kw_only=True):
    steps: int | None
    device: Device
    seed: int | None
    threads: int | None
    memory_limit_bytes: int | None
    timeout_seconds: float | None = None
    python: str | None = None  # as given with --python
    env: dict[str, str] = {}  # as given with --env
    explain: bool = False
    moments: bool = False  # each part of the step was measured, for a sweep
    mine: list[str] = []  # as given with --mine


class Gpu(Struct, kw_only=True):
    name: str
    total_bytes: int | None
    driver: str  # empty if only a framework listed it
    unified: bool = False  # It has no memory of its own, so `total_bytes` is the system's.

    @property
    def label(self) -> str:
        size = self.total_bytes and format_size(self.total_bytes) + (" shared with the host" if self.unified else "")
        return ", ".join(filter(None, [self.name, size or "", self.driver and f"driver {self.driver}"]))


class Machine(Struct, kw_only=True):
    system: str
    architecture: str
    libc: str
    cpu: str
    cores: int
    memory_bytes: int
    gpus: list[Gpu] = []


class ProcessCurve(Struct, kw_only=True):
    pid: int
    name: str
    parent: int | None = None
    rank: int | None = None
    timeline: Curve = field(default_factory=Curve)


class MappingGrowth(Struct, kw_only=True):
    """Where a process's resident memory grew, since its mappings were last read."""

    pid: int
    seconds: float
    pooled: int  # bytes, in the pools of allocators such as mimalloc
    filled: int  # bytes, in other mappings that were already there
    unfilled: int  # bytes of those that are still not resident
    shared: int  # more mappings of shared memory


class Measurement(Struct, kw_only=True):
    """What was measured. The analysis gets this alone, so it cannot know what was expected."""

    outcome: Outcome
    ending: str = ""  # why the run stopped, unless it completed
    unfinished: bool = False  # it was saved while the run went on
    running: bool | None = None  # of an unfinished record, whether its leakrepro was alive when the file was read
    exhausted: Device | None = None  # whose memory ran out
    exit_code: int | None = None  # negative for a signal
    steps: Count
    step_source: StepSource = "probe"
    step_site: str | None = None  # the loop that was followed, as FILE:LINE
    step_call: Origin | None = None  # if the loop was a library's, the user's line that called it
    loop_has_returned: bool = False  # the loop was a library's, such as fit(), and ended before the closing experiments
    ends_in_loop: bool = False  # the closing experiments came straight after a step, as in a scenario or at --steps
    first_step: FirstStep | None = None  # set if the run ended in its first step, so that no steps were counted
    planned_steps: Count | None = None  # about how many there will have been when its loop ends, if that is known
    most_steps: Count = 0  # of any one phase or process, which may be more than `steps`
    seconds: float
    probe_seconds: float | None = None  # what a watched process spent on being measured
    peak_bytes: Count | None
    gpu_peak_bytes: Count | None = None  # in use in the framework's allocator
    gpu_driver_peak_bytes: Count | None = None  # of the run's processes, with their contexts and allocators' reserves
    gpu_allocator_settings: str | None = None  # PyTorch's, as the process had them
    gpu_problem: str | None = None  # why an allocator that was in use could not be read
    available_bytes: Count | None = None  # what the machine or its cgroup had room for, when the run began
    cgroup: Cgroup | None = None
    node: Node | None = None  # under torchrun or srun
    settings: Settings
    machine: Machine
    environment: dict[str, str] = {}
    versions: dict[str, str] = {}
    packages: dict[str, str] = {}
    imported: list[str] = []  # those of `packages` that the run imported, itself or through a library
    own_packages: list[OwnPackage] = []
    own_modules: list[OwnModule] = []
    local_packages: list[str] = []  # those of `packages` that were installed from a folder, editable or not
    pid: int | None = None  # of the process that `samples` are from
    is_worker: bool = False  # that process was read on a timer, and its `samples` have the main process's steps
    samples: Curve = field(default_factory=Curve)
    timeline: Curve = field(default_factory=Curve)
    processes: list[ProcessCurve] = []  # if there were several
    counter_subjects: dict[str, str] = {}  # the function that a counter most often counted
    counter_limits: dict[str, float] = {}  # the most that a scenario's counter can reach
    origins: dict[str, list[Origin]] = {}  # by counter
    library_lines: list[LibraryLine] = []  # those that `origins` and `inspection` name
    mappings: list[MappingGrowth] = []
    recording: Recording | None = None
    gpu_recording: Recording | None = None
    recorder_problem: str | None = None  # why there are no allocations, or why they have no stacks
    allocations: list[AllocationStack] = []  # of both memories, so read `stacks_on`; in a record, most growth first
    phases: list[Phase] = []
    releases: list[Release] = []
    inspection: Inspection | None = None  # with --explain
    peak_samples: list[PeakSample] = []  # with --explain
    reference: Reference | None = None
    server: Server | None = None
    shm: ShmShortage | None = None  # if it failed for lack of room in /dev/shm
    cells: dict[str, Cell] = {}  # by the file names that the kernel gave them, which `inspection` uses
    traps: list[Trap] = []
    warnings: list[str] = []
    uncaught: list[str] = []  # exceptions that ended a thread or a process, though the command went on
    unmeasured: str | None = None  # why the job, or its end, was not seen, and what to run instead
    traceback: str = ""
    users_files: list[str] = []  # those in the traceback that are the user's code
    log_tail: str = ""

    def mappings_after(self, seconds: float) -> list[MappingGrowth]:
        """A pool that vanishes after the probe's last reading is left out, since the process was exiting."""
        end = max(self.samples.seconds, default=seconds)
        return [each for each in self.mappings if each.seconds > seconds and (each.seconds <= end or each.pooled >= 0)]

    def stacks_on(self, device: Device) -> list[AllocationStack]:
        return [stack for stack in self.allocations if stack.device == device]

    @property
    def ceiling_bytes(self) -> int | None:
        """Where host memory runs out: at the limit that was set, or at the real one if that is lower."""
        return min(filter(None, [self.settings.memory_limit_bytes, self.available_bytes]), default=None)

    @property
    def mapped_file_bytes(self) -> int:
        """The most that was resident of libraries' code and other files. The kernel can drop those pages."""
        resident, held = (self.timeline.readings(layer)[1] for layer in (layer_names.TREE_RESIDENT, layer_names.TREE))
        return int(max((whole - own for whole, own in zip(resident, held, strict=False)), default=0))

    @property
    def last_log_lines(self) -> str:
        """The end of the log, with as many lines as are shown beside a failure."""
        return "\n".join(self.log_tail.strip().splitlines()[-LOG_LINES:])


class Follows(Struct, kw_only=True):
    """A counter that rose with the memory."""

    counter: str
    per_step: float  # per second, where there are no steps
    bytes_each: float


class DescriptorLeak(Struct, kw_only=True):
    """Open file descriptors that were still piling up at the end."""

    open: Count
    limit: Count
    rate: Annotated[float, Meta(gt=0)]
    unit: Literal["step", "second"] = "step"  # of the rate

    @property
    def left(self) -> float:
        """The steps or seconds that are left until the limit."""
        return max(0, self.limit - self.open) / self.rate

    @property
    def pace(self) -> str:
        return f"{plural(float(f'{self.rate:.2g}'), 'descriptor')} a {self.unit}"


class ThreadLeak(Struct, kw_only=True):
    """Threads that were still piling up at the end."""

    running: Count
    rate: Annotated[float, Meta(gt=0)]
    unit: Literal["step", "second"] = "step"  # of the rate

    @property
    def pace(self) -> str:
        return f"{plural(float(f'{self.rate:.2g}'), 'thread')} a {self.unit}"


class Verdict(Struct, kw_only=True):
    label: Label
    reason: str
    bytes_per_step: float | None = None
    bytes_per_second: float | None = None  # in place of `bytes_per_step`, where there are no steps
    interval: tuple[float, float] | None = None  # 95%, for whichever rate is set
    layer: str | None = None
    warmup_steps: int | None = None
    growth_steps: tuple[int, int] | None = None
    growth_seconds: tuple[float, float] | None = None  # in place of `growth_steps`, where there are no steps
    growth_bytes: int | None = None
    steps_to_limit: int | None = None
    seconds_to_limit: float | None = None
    follows: list[Follows] = []
    suggested_steps: int | None = None
    descriptors: DescriptorLeak | None = None
    threads: ThreadLeak | None = None
    bound_bytes: int | None = None  # the process's memory once the growth has stopped, if its end is known
    limit_bytes: int | None = None  # the memory that there is, if that bound is above it
    gpu: int | None = None  # which of several GPUs it is about, by the framework's number or else the driver's

    @property
    def other_leak(self) -> ThreadLeak | DescriptorLeak | None:
        """A leak of something other than memory: threads or file descriptors."""
        return self.threads or self.descriptors

    @property
    def only_other_leak(self) -> ThreadLeak | DescriptorLeak | None:
        """The leak of threads or descriptors, if memory does not grow as well."""
        return self.other_leak if self.growth_bytes is None else None

    @property
    def leaks_memory(self) -> bool:
        """Whether memory leaks. If it does not, the rate in bytes is only a slope, and may be noise."""
        return self.label == "leak" and not self.only_other_leak

    @property
    def pace(self) -> str:
        """The rate as text, with its unit, which is not always a step."""
        if self.only_other_leak:
            return self.only_other_leak.pace
        if self.bytes_per_second is not None:
            return f"{format_size(self.bytes_per_second)} a second"
        return "" if self.bytes_per_step is None else f"{format_size(self.bytes_per_step)} a step"


class PartVerdict(Struct, kw_only=True):
    """A phase, a script or a worker of a watched command."""

    role: Role
    where: str  # FILE:LINE, or a script's name; empty for a worker
    pid: int | None
    steps: Count
    verdict: Verdict
    loads: str | None = None  # the container that it fills for later code to use, so that its growth does not count
    decides: bool = False  # its verdict is the record's
    serves: bool = False  # it is a server's worker, whose steps are requests
    diagnosis: Diagnosis | None = None  # of such a worker, if it leaks


def negated(switch: str) -> str:
    """The name of the flag that turns a switch off."""
    return switch.removeprefix("no-") if switch.startswith("no-") else f"no-{switch}"


class ScenarioRun(Struct, kw_only=True):
    """Which scenario ran, with the source that was measured."""

    name: str
    title: str = ""
    path: str | None = None  # null for a built-in
    link: str | None = None
    dependencies: list[str] = []
    variant: str | None = None  # null if the settings match none
    knobs: dict[str, KnobValue] = {}
    changed_knobs: list[str] = []  # those not at their default
    expect: Label | None = None
    expect_reported: Label | None = None
    reported_versions: dict[str, str] = {}
    note: str = ""
    source: str = ""
    source_sha256: str = ""

    @property
    def flags(self) -> list[str]:
        """The arguments that set the changed knobs."""
        flags = []
        for name, value in self.knobs.items():
            if name in self.changed_knobs:
                if isinstance(value, bool):
                    flags.append(f"--{name if value else negated(name)}")
                else:
                    flags.append(f"--{name}={value}")
        return flags

    @property
    def label(self) -> str:
        if self.variant and self.variant != "default":
            return f"{self.name} ({self.variant})"
        return " ".join([self.name, *self.flags])

    @property
    def info(self) -> WorkloadInfo:
        return WorkloadInfo(
            name=self.name,
            label=self.label,
            source=self.source,
            source_sha256=self.source_sha256,
            arguments=self.flags,
            folder=os.path.dirname(self.path or ""),
            is_builtin=self.path is None,
            link=self.link,
            knobs=self.knobs,
            dependencies=self.dependencies,
        )


class CommandRun(Struct, kw_only=True):
    """Which command was watched, with the source of its script if that was found."""

    argv: list[str]
    cwd: str = ""
    attached: bool = False  # it was already running
    script: str | None = None
    cell: int | None = None  # the execution count of the cell that called `measure()`
    script_argv: list[str] = []  # the script's own arguments
    source: str = ""
    source_sha256: str = ""

    @property
    def label(self) -> str:
        return f"Cell {self.cell}" if self.cell else shlex.join(self.argv)

    @property
    def runs_pytest(self) -> bool:
        return any(word.rpartition("/")[2] in ("pytest", "py.test") for word in self.argv)

    @property
    def info(self) -> WorkloadInfo:
        return WorkloadInfo(
            name=shlex.join(self.argv),
            label=self.label,
            source=self.source,
            source_sha256=self.source_sha256,
            arguments=self.script_argv,
            folder=self.cwd,
            is_command=True,
            is_attached=self.attached,
            argv=self.argv,
            script=self.script,
        )


class Record(Measurement, kw_only=True):
    format: int
    kind: Literal["run"] = "run"
    leakrepro: str
    created: str
    # One of these two is saved. Read `workload`, unless you need something that only one of them has.
    scenario: ScenarioRun | None = None
    command: CommandRun | None = None
    built_environment: BuiltEnvironment | None = None
    commit: CommitRun | None = None  # with --commits
    verdict: Verdict  # on a GPU, the worse of `host_verdict` and `gpu_verdict`
    host_verdict: Verdict | None = None
    gpu_verdict: Verdict | None = None  # with several GPUs, the worst
    process_verdicts: dict[int, Verdict] = {}
    process_gpu_verdicts: dict[int, Verdict] = {}  # of each process's own allocator, if several did the main work
    parts: list[PartVerdict] = []  # if there were several
    accounts: list[Account] = []  # the largest first
    diagnosis: Diagnosis
    peak_breakdown: PeakBreakdown | None = None  # with --explain

    @property
    def workload(self) -> WorkloadInfo:
        saved = self.scenario or self.command
        return saved.info if saved else WorkloadInfo(name="", label="run")

    @property
    def seconds_left(self) -> float | None:
        """The seconds until memory runs out.

        It is None if that is not expected, or if the loop, --steps or --timeout will end the run first.
        """
        verdict, settings = self.verdict, self.settings
        left = verdict.seconds_to_limit
        if left is None or not (verdict.leaks_memory or verdict.limit_bytes):
            return None
        if settings.timeout_seconds is not None and self.seconds + left > settings.timeout_seconds:
            return None
        last_step = min(filter(None, [settings.steps, self.planned_steps]), default=None)
        return None if last_step and self.steps + (verdict.steps_to_limit or 0) > last_step else left
