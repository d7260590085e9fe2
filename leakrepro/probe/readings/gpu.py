"""Report the GPUs that the frameworks use, and now and then what each stack holds on them.

No fault in here may end the session. It only means that less is measured.
"""

from __future__ import annotations

import contextlib
import os
from typing import Any

from ..budget import LEAST_DENSITY, Pacer
from ..channel import Channel, plain_text
from ..frameworks.base import Framework, GpuFrame, GpuStack, StacksUnavailableError
from ..interpreter.collector import pause_collector, resume_collector
from ..interpreter.unpatched import time
from ..program import files
from ..program.failure import is_from_signal_handler

SWITCH = "LEAKREPRO_GPU_STACKS"  # With this set to 0, the frameworks are never asked for stacks.
TIME_SHARE = 0.0025
LEAST_COST_SECONDS = 0.001  # Even a cheap reading is charged this much, since the supervisor has to keep it.
NEW_HIGH = 1.1  # A reading is always due once the memory in use is this many times that at any earlier one.
MOST_STACKS = 1000  # After this many, a new stack is reduced to the user's line. After twice as many, to nothing.
MOST_INNER_FRAMES = 24  # Further out, only the user's frames are kept, and at most as many again.


class GpuReporter:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._frameworks: list[Framework] = []
        self._with_stacks: list[Framework] = []
        self._pacer = Pacer(TIME_SHARE, 0, LEAST_DENSITY**2)
        self._highest = 0
        self._known: set[int] = set()  # The supervisor has the frames of these stacks.
        self._described: dict[str, str | None] = {}  # the allocator's settings as last sent, by framework
        self._warned: set[str] = set()
        self._is_stopped = False

    def attach(self, framework: Framework) -> None:
        self._frameworks.append(framework)
        if os.environ.get(SWITCH) != "0" and not self._is_stopped:
            self._with_stacks.append(framework)
            self._start(framework)

    def _start(self, framework: Framework) -> None:
        try:
            framework.start_gpu_stacks()
        except Exception as error:
            self._note_failure(framework, error)

    def note_unreadable(self, framework: Framework, error: Exception) -> None:
        """Say that an allocator cannot be read, if its GPU is in use. The run must then not pass as a CPU's."""
        with contextlib.suppress(Exception):
            if framework.uses_gpu():
                reason = plain_text(str(error).partition("\n")[0][:200].rstrip(".") or repr(error), 200)
                self._channel.send("gpus", problem=f"{framework.name}'s allocator could not be read ({reason})")

    def in_use(self) -> int:
        """Return the bytes that the allocators have given out, or zero if one cannot be read."""
        try:
            gpus = [gpu for framework in self._frameworks for gpu in framework.gpu_readings()]
        except Exception as error:
            if is_from_signal_handler(error):
                raise
            return 0
        return sum(gpu.get("gpu_allocated", 0) for gpu in gpus)

    def read(self, in_use: int, progress: float, is_last: bool = False) -> None:
        """`in_use` is the bytes that the allocators have given out."""
        if self._is_stopped or not (in_use or (is_last and self._frameworks)):
            return
        now, began = time.perf_counter(), time.thread_time()
        if not (is_last or self._pacer.due(now, progress) or in_use > NEW_HIGH * self._highest):
            return
        self._highest = max(self._highest, in_use)
        pause_collector()  # A snapshot has many objects, and would set off the program's finalizers.
        try:
            self._describe()
            self._send_stacks()
        finally:
            resume_collector()
        self._pacer.charge(now, progress, max(LEAST_COST_SECONDS, time.thread_time() - began))

    def _describe(self) -> None:
        for framework in self._frameworks:
            try:
                settings = framework.gpu_settings()
                if settings is not None and settings != self._described.get(framework.name):
                    self._described[framework.name] = settings
                    self._channel.send("gpus", settings=plain_text(settings, 1000))
                    self._channel.send("gpus", devices=framework.gpu_devices())
            except Exception as error:
                if is_from_signal_handler(error):
                    raise

    def _send_stacks(self) -> None:
        stacks: list[GpuStack] = []
        for framework in tuple(self._with_stacks):
            try:
                stacks += framework.gpu_stacks() or []
            except Exception as error:
                if is_from_signal_handler(error):
                    raise
                if self._note_failure(framework, error):
                    return  # A reading without this framework's stacks would show them as freed.
        sizes: dict[int, int] = {}
        new: list[tuple[int, list[dict[str, Any]]]] = []
        for frames, size in _added_up(stacks).items():
            stack = self._id_of(frames, new)
            sizes[stack] = sizes.get(stack, 0) + size
        if sizes:
            self._channel.send("gpu-stacks", sizes=list(sizes.items()), new_stacks=new)

    def _note_failure(self, framework: Framework, error: Exception) -> bool:
        """Return whether the framework may give its stacks again."""
        is_known = isinstance(error, StacksUnavailableError)
        is_for_now = isinstance(error, StacksUnavailableError) and error.for_now
        what = "Skipped some readings of" if is_for_now else "Stopped reading"
        message = f"{what} the stacks of {framework.name}'s GPU memory: {error if is_known else repr(error)}."
        if message not in self._warned:
            self._warned.add(message)
            self._channel.send("warning", message=plain_text(message, 1000))
        if not is_for_now:
            self._with_stacks.remove(framework)
            with contextlib.suppress(Exception):
                framework.stop_gpu_stacks()
        return is_for_now

    def _id_of(self, frames: tuple[GpuFrame, ...], new: list[tuple[int, list[dict[str, Any]]]]) -> int:
        """Return the stack's id, and add its frames to `new` if they have not been sent."""
        if hash(frames) not in self._known and len(self._known) >= MOST_STACKS:
            frames = tuple(frame for frame in frames if files.is_user_file(frame[0]))[:1]
        if hash(frames) not in self._known and len(self._known) >= 2 * MOST_STACKS:
            frames = ()
        stack = hash(frames)
        if stack not in self._known:
            self._known.add(stack)
            new.append((stack, _as_fields(frames)))
        return stack

    def stop(self) -> None:
        self._is_stopped = True
        for framework in self._with_stacks:
            with contextlib.suppress(Exception):
                framework.stop_gpu_stacks()

    def after_fork(self) -> None:
        """Call this before `stop`, which must not touch the parent's GPU."""
        self._known, self._described, self._highest = set(), {}, 0
        for framework in self._frameworks:
            framework.after_fork()

    def resume(self) -> None:
        self._is_stopped = False
        for framework in tuple(self._with_stacks):
            self._start(framework)


def _added_up(stacks: list[GpuStack]) -> dict[tuple[GpuFrame, ...], int]:
    sizes: dict[tuple[GpuFrame, ...], int] = {}
    for frames, size in stacks:
        sizes[frames] = sizes.get(frames, 0) + size
    return sizes


def _as_fields(frames: tuple[GpuFrame, ...]) -> list[dict[str, Any]]:
    fields: list[dict[str, Any]] = []
    for file, line, function in frames:
        owner = files.owner(file)
        if owner != "probe" and len(fields) < MOST_INNER_FRAMES * (2 if owner == "user" else 1):
            line = line if 0 <= line < 2**31 else 0  # An instruction with no line has -1, as an unsigned number.
            fields.append(
                {"file": plain_text(file, 1000), "line": line, "function": plain_text(function, 200), "owner": owner}
            )
    return fields
