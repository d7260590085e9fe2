"""Flame graphs of the recorder's stacks, as trees of boxes."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from leakrepro.analysis.allocations import at_peak, growing_lines
from leakrepro.record.allocations import AllocationStack, Frame
from leakrepro.record.model import Device, Record
from leakrepro.units import format_size
from leakrepro.views.content.allocations import device_to_show, short_place_of, verdict_on

SMALLEST_SHARE = 0.004  # A narrower box could not be pointed at.
LONGEST_RUN = 5  # A run of more library frames than this is shown only by its ends.
MOST_NATIVE = 4


@dataclass
class Box:
    place: str
    text: str  # the line's source, or else its function
    kind: str  # a frame's owner, or `native` or `note`
    bytes: int = 0
    children: dict[tuple[str, str], "Box"] = field(default_factory=dict)

    @property
    def size(self) -> str:
        return format_size(self.bytes)


class Flame(NamedTuple):
    title: str
    root: Box


def flames_of(record: Record) -> list[Flame]:
    """Return the flame graphs, starting with the one that explains the verdict."""
    on_host, on_gpu = _flames_on(record, "cpu"), _flames_on(record, "gpu")
    flames = [*on_gpu, *on_host] if device_to_show(record) == "gpu" else [*on_host, *on_gpu]
    return [flame for flame in flames if flame.root.bytes]


def _flames_on(record: Record, device: Device) -> list[Flame]:
    verdict, stacks = verdict_on(record, device), record.stacks_on(device)
    has_grown = verdict.growth_bytes and verdict.label != "oversized"
    grown = [stack for line in growing_lines(stacks) for stack in line.stacks] if has_grown else []
    titles = "What grew", "What was there at the peak"
    if device == "gpu":
        titles = "What grew on the GPU", "What was on the GPU at its fullest reading"
    return [
        Flame(titles[0], _tree(record, grown, lambda stack: stack.growth_bytes or 0)),
        Flame(titles[1], _tree(record, stacks, lambda stack: at_peak(record, stack))),
    ]


def _tree(record: Record, stacks: list[AllocationStack], size: Callable[[AllocationStack], int]) -> Box:
    root = Box("all", "", "note")
    for stack in sorted((stack for stack in stacks if size(stack) > 0), key=lambda stack: -size(stack)):
        box = root
        box.bytes += size(stack)
        for step in _path(record, stack):
            box = box.children.setdefault((step.place, step.text), step)
            box.bytes += size(stack)
    _prune(root, SMALLEST_SHARE * root.bytes)
    return root


def _prune(box: Box, least: float) -> None:
    kept = [(key, child) for key, child in box.children.items() if child.bytes >= least]
    box.children = dict(sorted(kept, key=lambda item: -item[1].bytes))
    for child in box.children.values():
        _prune(child, least)


def _path(record: Record, stack: AllocationStack) -> list[Box]:
    """Return a stack's boxes, the outermost first.

    Imports are set apart, so that they do not hide the program's own work.
    """
    boxes = [Box(note, "", "note") for note, applies in _groups(stack) if applies]
    run: list[Frame] = []
    for frame in (*reversed(stack.frames), None):
        if frame and frame.owner != "user":
            run.append(frame)
            continue
        if len(run) > LONGEST_RUN:
            inner = [outside for outside in run[1:-2] if outside == stack.library_frame][:1]
            gap = Box("...", f"{len(run) - 3 - len(inner)} more frames", "python")
            boxes += [_box(record, run[0]), gap, *(_box(record, outside) for outside in (*inner, *run[-2:]))]
        else:
            boxes += [_box(record, outside) for outside in run]
        if frame:
            boxes.append(_box(record, frame))
        run = []
    boxes += [Box(frame.library, frame.function or "", "native") for frame in reversed(stack.native[:MOST_NATIVE])]
    if stack.kind == "other":
        boxes.append(Box("small stacks", "", "python"))
    return boxes


def _groups(stack: AllocationStack) -> list[tuple[str, bool]]:
    return [("worker processes", stack.in_workers), ("imports", stack.kind == "import")]


def _box(record: Record, frame: Frame) -> Box:
    return Box(short_place_of(record, frame), frame.code or frame.function, frame.owner)
