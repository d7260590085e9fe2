"""Where the memory was allocated, as a few entries that any format can list."""

import math
import re
from typing import NamedTuple

import numpy as np

from leakrepro.analysis import thresholds as th
from leakrepro.analysis.allocations import AllocatingLine, growing_lines, growth_span, is_in_main_process, peak_lines
from leakrepro.record.allocations import AllocationStack, Frame
from leakrepro.record.model import Device, Record, Verdict
from leakrepro.units import format_size

MOST_ENTRIES = 4
MOST_FRAMES = 4  # between the user's line and the allocation
MOST_NATIVE = 3
CURVE_POINTS = 10
_EXTENSION = re.compile(r"\.(cpython-[\w-]+|abi3)(?=\.so)")
# These libraries say how the memory was allocated, but not for whom, so their frames are left out.
_WRAPPERS = ("libc.so", "libstdc++", "libffi")


class Entry(NamedTuple):
    size: str
    place: str
    details: list[str]
    curve: list[float]  # from 0 to 1; empty for the peak


class Section(NamedTuple):
    heading: str
    entries: list[Entry]


def section(record: Record) -> Section | None:
    """List the lines that allocated the growth, or those of the peak if memory ran out without growth."""
    device = device_to_show(record)
    verdict, where = verdict_on(record, device), " on the GPU" if device == "gpu" else ""
    if verdict.growth_bytes and verdict.label != "oversized":
        lines = [line for line in growing_lines(record.stacks_on(device)) if _is_worth_showing(record, line)]
        if is_in_main_process(record, verdict):
            lines.sort(key=lambda line: line.largest.in_workers)
        entries = [_entry(record, line, _curve(record, line)) for line in lines[:MOST_ENTRIES]]
        if entries:
            return Section(f"What grew{where}, by the line that allocated it", entries)
    lines = peak_lines(record, device) if record.exhausted == device else []
    entries = [_entry(record, line, []) for line in lines[:MOST_ENTRIES] if line.bytes >= th.PEAK_PART * lines[0].bytes]
    memory = "GPU" if device == "gpu" else "memory"
    return Section(f"What filled the {memory}, by the line that allocated it", entries) if entries else None


def device_to_show(record: Record) -> Device:
    """Return the GPU if the verdict is about it and it has stacks. Stacks of two memories are never shown together."""
    gpu = record.gpu_verdict
    is_about_gpu = record.exhausted == "gpu" or (gpu is not None and gpu == record.verdict and gpu.growth_bytes)
    return "gpu" if is_about_gpu and record.stacks_on("gpu") else "cpu"


def verdict_on(record: Record, device: Device) -> Verdict:
    return (record.gpu_verdict if device == "gpu" else record.host_verdict) or record.verdict


def _is_worth_showing(record: Record, line: AllocatingLine) -> bool:
    """Return whether the line is a fair part of the growth, or a small leak beside it that rises all the way."""
    if line.bytes >= th.LITTLE * (verdict_on(record, line.largest.device).growth_bytes or 0):
        return True
    thirds = np.diff(_curve(record, line)[:: CURVE_POINTS // 3])
    return bool(line.largest.frames) and line.bytes >= th.IN_USE.sustained and thirds.min() >= th.LITTLE


def _curve(record: Record, line: AllocatingLine) -> list[float]:
    """Return the line's curve from the start of the growth to the last reading, scaled from 0 to 1."""
    device = line.largest.device
    recording = record.gpu_recording if device == "gpu" else record.recording
    span, times = growth_span(record, verdict_on(record, device)), recording.seconds  # type: ignore[union-attr]
    start, end = (span or times)[0], max(record.samples.seconds, default=times[-1])
    cells = max(1, int(np.searchsorted(times, end)) - 1)  # The last one lasts until the process ends.
    floor = np.minimum.accumulate(line.curve[:cells][::-1])[::-1]
    levels = np.interp(np.linspace(start, end, CURVE_POINTS), times[:cells], floor)
    levels = levels if np.ptp(levels) else np.interp(np.linspace(start, end, CURVE_POINTS), times, line.curve)
    return list((levels - levels.min()) / (np.ptp(levels) or 1))


def _entry(record: Record, line: AllocatingLine, curve: list[float]) -> Entry:
    stack = line.largest
    first = stack.user_frame or stack.library_frame or next(iter(stack.frames), None)
    place = with_code(record, first) if first else "Code with no Python stack, or in many small ones"
    details = [*_callers(record, stack), *_frames_under(record, stack), *_native(stack), *_notes(line)]
    return Entry(format_size(_rounded(line.bytes, line.error if curve else 0)), place, details, curve)


def _rounded(size: float, error: float) -> float:
    """Round the size to the digits that the sampling error leaves meaningful."""
    if error < size / 100:
        return size
    noisy_digits = max(0, int(math.log10(max(1, error / 1024))))
    return round(size / 1024, -noisy_digits) * 1024


def place_of(record: Record, frame: Frame) -> str:
    if frame.file.startswith("cell "):
        return f"{frame.file}, line {frame.line}"
    if frame.owner == "user":
        return f"{record.workload.short_path(frame.file)}:{frame.line}"
    name = frame.file.rpartition("-packages/")[2] if frame.owner != "python" else frame.file.rpartition("/")[2]
    return f"{name}:{frame.line}" if frame.file else "frames left out"


def short_place_of(record: Record, frame: Frame) -> str:
    """Return the frame's place, without the folder if its file lies outside the working folder."""
    place = place_of(record, frame)
    return place.rpartition("/")[2] if place.startswith(("/", "~")) else place


def with_code(record: Record, frame: Frame) -> str:
    return place_of(record, frame) + (f": {frame.code}" if frame.code else "")


def _callers(record: Record, stack: AllocationStack) -> list[str]:
    places = dict.fromkeys(short_place_of(record, frame) for frame in stack.frames if frame.owner == "user")
    callers = list(places)[1:3]
    return [f"called from {', from '.join(callers)}"] if callers else []


def _frames_under(record: Record, stack: AllocationStack) -> list[str]:
    """List the frames from the user's line inwards. A long list is shortened, but always has the library's line."""
    frames = stack.under_user[::-1] if stack.user_frame else []
    main = stack.library_frame or (frames[-1] if frames else None)
    shown = frames if len(frames) <= MOST_FRAMES else [frames[0], main, frames[-1]]
    lines, skipped = [], 0
    for frame in frames:
        if frame not in shown:
            skipped += 1
            continue
        if skipped:
            lines.append(f"... {skipped} more")
        text = with_code(record, frame) if frame == main else f"{place_of(record, frame)} in {frame.function}"
        lines.append(f"> {text}")
        shown = [other for other in shown if other != frame]
        skipped = 0
    return lines


def _native(stack: AllocationStack) -> list[str]:
    frames = [frame for frame in stack.native if not frame.library.startswith(_WRAPPERS)]
    frames = [frame for frame in frames if not frame.library.startswith("_ctypes")] or stack.native[:1]
    names = list(dict.fromkeys(frame.function for frame in frames if frame.function))[:MOST_NATIVE]
    libraries = list(
        dict.fromkeys(_EXTENSION.sub("", frame.library) for frame in frames if frame.function in names or not names)
    )
    if not libraries:
        return []
    return [f"> native: {', from '.join(names)}{' in ' if names else ''}{', '.join(libraries[:2])}"]


def _notes(line: AllocatingLine) -> list[str]:
    stack, notes = line.largest, []
    if stack.in_native_thread and stack.frames:
        notes.append("A native thread allocated it while Python was at this line.")
    if stack.is_reserved_earlier:
        notes.append("This line only reserved the pool of a library's allocator. Which lines fill it is not known.")
    elif stack.kind == "pool":
        notes.append("The pool of a library's allocator was extended here. Other lines may fill it too.")
    if stack.in_workers:
        notes.append("It is in worker processes.")
    return notes
