"""The baseline: what each check measured when it passed, and how far a later run may differ from that."""

import re
import statistics
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from leakrepro.analysis.thresholds import IN_USE
from leakrepro.errors import BadInputError
from leakrepro.experiments.check.definition import Check, name_of
from leakrepro.experiments.check.rules import over_peak, over_rate
from leakrepro.files import write_atomically
from leakrepro.record.gate import Breach, Rule
from leakrepro.record.model import FORMAT, Count, KnobValue, Record, Verdict
from leakrepro.record.storage import read_document
from leakrepro.redaction.public import make_public, public_command
from leakrepro.redaction.review import Use
from leakrepro.redaction.stand_ins import REDACTED
from leakrepro.units import MIB, format_size

RUNS = 3
# The spread of three runs understates the spread of a hundred, so it is multiplied by this.
NOISE_FACTOR = 3
LEAST_PEAK_ALLOWANCE = 8 * MIB
UNCHANGED_SHARE = 0.01

_IMPORTED = re.compile(r"^\s*(?:from|import)\s+(\w+)", re.MULTILINE)


class Figure(Struct):
    bytes: Count
    noise: Count

    def allowed(self, tolerance: float, least: float) -> float:
        return self.bytes + max(tolerance * self.bytes, least) + NOISE_FACTOR * self.noise


class Entry(Struct, kw_only=True, omit_defaults=True):
    peak: Figure | None = None
    gpu_allocator_peak: Figure | None = None
    gpu_driver_peak: Figure | None = None
    gpu_peak: Figure | None = None  # Earlier releases saved either of those two here, so it is never compared.
    growth_per_step: Figure | None = None  # zero unless it leaks memory
    setup: dict[str, KnobValue]  # runs that differ in any of this are not compared
    versions: dict[str, str]  # These may differ between runs. Any that do are listed as suspects.


class _File(Struct, kw_only=True):
    format: int
    kind: Literal["baseline"]
    checks: dict[str, Entry]


def load_baseline(path: Path) -> dict[str, Entry]:
    try:
        return msgspec.convert(read_document(path), _File).checks
    except (BadInputError, msgspec.ValidationError) as error:
        raise BadInputError(
            f"{path} is not a baseline that this leakrepro can read. Restore it, or delete it and use "
            "--update-baseline.",
            str(error),
        ) from error


def entry_name(check: Check, record: Record | None = None) -> str:
    """Return the name of a check's entry, without secrets.

    A baseline gets committed, and a check with no name of its own is named after its whole command.
    """
    if not check.is_named_after_its_command:
        return check.name
    return name_of({"command": public_command(check.command, [record] if record else [], Use.COMPARED)})


def find_entry(entries: Mapping[str, Entry], check: Check) -> Entry | None:
    """Find a check's entry by its redacted name, or by its plain name as earlier releases saved it."""
    if check.name in entries or not entries:
        return entries.get(check.name)
    name = entry_name(check)
    if name in entries or not check.is_named_after_its_command:
        return entries.get(name)
    # Only a run shows which arguments the script takes as secrets. The entry's setup is compared after it.
    for saved, entry in entries.items():
        if re.fullmatch(re.escape(saved).replace(REDACTED, r"\S+"), name):
            return entry
    return None


def save_baseline(path: Path, check: Check, record: Record | None, entry: Entry) -> None:
    """Save one check's entry. The other entries stay, so that one check or one shard can be updated alone."""
    saved = load_baseline(path) if path.exists() else {}
    name = entry_name(check, record)
    if name != check.name:
        saved.pop(check.name, None)
    if name not in saved or not _same(saved[name], entry):
        saved[name] = entry
    document = _File(format=FORMAT, kind="baseline", checks=dict(sorted(saved.items())))
    write_atomically(path, msgspec.json.format(msgspec.json.encode(document)) + b"\n")


def _same(old: Entry, new: Entry) -> bool:
    """Return whether two entries differ only by noise, which should not change the committed file."""

    def close(before: Figure | None, after: Figure | None) -> bool:
        if before is None or after is None:
            return before is after
        return abs(before.bytes - after.bytes) <= max(before.noise, UNCHANGED_SHARE * before.bytes)

    names = ("peak", "gpu_allocator_peak", "gpu_driver_peak", "gpu_peak", "growth_per_step")
    figures = [(getattr(old, name), getattr(new, name)) for name in names]
    return (old.setup, old.versions) == (new.setup, new.versions) and all(close(*pair) for pair in figures)


def make_entry(sized: Sequence[Record], shaped: Sequence[Record]) -> Entry:
    """Make a baseline's entry.

    Its peaks come from `sized`, the runs of the check's own length. Its growth comes from `shaped`, the runs that were
    long enough for a verdict.
    """
    verdicts = [record.verdict for record in shaped]
    return Entry(
        peak=_figure([record.peak_bytes for record in sized]),
        gpu_allocator_peak=_figure([record.gpu_peak_bytes for record in sized]),
        gpu_driver_peak=_figure([record.gpu_driver_peak_bytes for record in sized]),
        growth_per_step=_figure([_leak_rate(verdict) for verdict in verdicts], max(map(_rate_noise, verdicts))),
        setup=_public_setup(sized[0]),
        versions=_versions(sized[0]),
    )


def _figure(readings: Sequence[float | None], least_noise: float = 0) -> Figure | None:
    values = [reading for reading in readings if reading is not None]
    if not values:
        return None
    return Figure(round(statistics.median(values)), round(max(max(values) - min(values), least_noise)))


def _leak_rate(verdict: Verdict) -> float | None:
    if verdict.bytes_per_step is None:
        return None
    return max(0, verdict.bytes_per_step) if verdict.leaks_memory else 0


def _rate_noise(verdict: Verdict) -> float:
    return (verdict.interval[1] - verdict.interval[0]) / 2 if _leak_rate(verdict) and verdict.interval else 0


def _public_setup(record: Record) -> dict[str, KnobValue]:
    scenario, command, settings = make_public(
        (record.scenario, record.command, record.settings), [record], Use.COMPARED
    )
    if scenario and record.scenario:
        scenario.source_sha256 = record.scenario.source_sha256  # any edit to the file is a change of setup
    return _setup(msgspec.structs.replace(record, scenario=scenario, command=command, settings=settings))


def _setup(record: Record) -> dict[str, KnobValue]:
    settings, machine = record.settings, record.machine
    setup: dict[str, KnobValue | None] = {}
    workload = record.workload
    if workload.is_command:
        setup["command"] = workload.label
    else:
        setup |= {"scenario": workload.name, "scenario source": workload.source_sha256[:12]}
        setup |= {f"knob {name}": value for name, value in sorted(workload.knobs.items())}
    setup |= {"steps": settings.steps, "device": settings.device, "seed": settings.seed, "threads": settings.threads}
    setup |= {f"env {name}": value for name, value in sorted(settings.env.items())}
    setup["platform"] = " ".join([*machine.system.split()[:1], machine.architecture, *machine.libc.split()[:1]])
    setup["gpu"] = ", ".join(gpu.name for gpu in machine.gpus) or None
    return {key: value for key, value in setup.items() if value is not None}


def _versions(record: Record) -> dict[str, str]:
    """Return the versions of the frameworks and of what the workload imports.

    Listing every installed package would swamp the file.
    """
    imported = {name.lower().replace("_", "-") for name in _IMPORTED.findall(record.workload.source)}
    versions = {name: version for name, version in record.packages.items() if name in imported} | record.versions
    if record.machine.libc:
        versions["libc"] = record.machine.libc
    if record.machine.gpus and record.machine.gpus[0].driver:
        versions["GPU driver"] = record.machine.gpus[0].driver
    return dict(sorted(versions.items()))


def setup_changes(entry: Entry, record: Record) -> list[str]:
    """Describe how the run's setup differs from the entry's.

    A value matches in its redacted form, or in the plain form that earlier releases saved.
    """
    unchanged = {key: value for key, value in _setup(record).items() if entry.setup.get(key) == value}
    return _changes(entry.setup, _public_setup(record) | unchanged)


def version_changes(entry: Entry, record: Record) -> list[str]:
    return _changes(entry.versions, _versions(record))


def _changes(old: Mapping[str, KnobValue], new: Mapping[str, KnobValue]) -> list[str]:
    def shown(value: KnobValue | None) -> str:
        if value is None:
            return "absent"
        return str(value).lower() if isinstance(value, bool) else str(value)

    keys = [key for key in {**old, **new} if old.get(key) != new.get(key)]
    return [f"{key} was {shown(old.get(key))}, now {shown(new.get(key))}" for key in keys]


def peak_breaches(entry: Entry, tolerance: float, record: Record) -> Iterator[Breach]:
    peaks: list[tuple[Rule, Figure | None, int | None]] = [
        ("baseline-peak", entry.peak, record.peak_bytes),
        ("baseline-gpu-peak", entry.gpu_allocator_peak, record.gpu_peak_bytes),
        ("baseline-gpu-driver-peak", entry.gpu_driver_peak, record.gpu_driver_peak_bytes),
    ]
    for rule, figure, peak in peaks:
        if figure:
            yield from over_peak(rule, peak, figure.allowed(tolerance, LEAST_PEAK_ALLOWANCE), _why(figure))


def gpu_peak_problem(entry: Entry, record: Record) -> str | None:
    """Say why the entry's GPU peak could not be held against the run. Such a check cannot pass."""
    if entry.gpu_peak:
        return (
            "Its baseline's GPU peak is from a release that did not say whether it is the allocator's or the driver's, "
            "so it was not compared. Use --update-baseline."
        )
    if entry.gpu_allocator_peak and record.gpu_peak_bytes is None:
        return "Its baseline has the peak of the GPU's allocator, which this run did not show. See `leakrepro doctor`."
    if not entry.gpu_allocator_peak and lacks_driver_peak(entry, record):
        return (
            "Its baseline has only the GPU driver's peak, which this run did not show, as is usual in a container. "
            "Run it where the baseline was made, or use --update-baseline."
        )
    return None


def lacks_driver_peak(entry: Entry, record: Record) -> bool:
    return entry.gpu_driver_peak is not None and record.gpu_driver_peak_bytes is None


def curve_breaches(entry: Entry, tolerance: float, record: Record) -> Iterator[Breach]:
    figure, verdict = entry.growth_per_step, record.verdict
    if figure and verdict.leaks_memory:
        allowed = figure.allowed(tolerance, IN_USE.rate) + _rate_noise(verdict)
        yield from over_rate("baseline-growth", verdict, allowed, _why(figure))


def _why(figure: Figure) -> str:
    return f" (the baseline's {format_size(figure.bytes)}, plus tolerance and noise)"
