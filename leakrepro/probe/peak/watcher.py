"""Look for the peak on a timer, take an inventory near it, and follow a few steps. It works in the probe's thread.

Each higher moment is sent at once, so that a program that is killed still leaves its last one.
"""

from __future__ import annotations

import traceback
from typing import Any

from ..budget import Budget, backoff_seconds
from ..channel import plain_text
from ..frameworks import torch_model
from ..interpreter import listeners
from ..interpreter.failure_hooks import uncaught_exception
from ..interpreter.stacks import stack_of
from ..interpreter.unpatched import _thread, time
from ..program import roots
from ..readings.sampler import Sampler
from ..scheduler import Pause, Task
from .account import Account, Moment, describe
from .inventory import take_inventory
from .meter import Meter
from .place import COMPILING, IMPORTING, Place, place_of
from .tracer import Step, StepTracer
from .training import Training

POLL_SECONDS, CALM_POLL_SECONDS = 0.004, 0.05
CALM_AFTER_SECONDS = 1.5  # Polling slows down after this long without a new peak.
STEPS_TO_FOLLOW = 3  # The first step makes the optimizer's state and fills caches.
WHOLE_PASS = 2  # Once a loop has been seen to advance this often, a whole pass has been followed.
LONGEST_STEP_SECONDS = 120
RETRIES = 2  # A call's result is not in any variable yet when the call returns, so an inventory is tried again.
REST = 20  # After an inventory, a small rise gets another only after this many times its length.
SMALL_RISE = 10  # A rise of fewer margins than this is small.
_MODEL_RUNS = ("forward", "evaluation")


class _Best:
    """The highest moment of one memory that the timer has found and sent."""

    def __init__(self) -> None:
        self.in_use = 0
        self.retries = 0
        self.replace_at = 0.0  # After this time, a moment that is as high takes its place.
        # The compiler and its steps are never paused, so a moment in them may wait for the next inventory.
        self.in_compiler: Moment | None = None


class PeakWatcher(Task):
    purpose = "looking for the peak"

    def __init__(self, sampler: Sampler, budget: Budget, is_dormant: bool) -> None:
        """A forked process `is_dormant`: it is left alone until it takes a step."""
        self._sampler, self._budget, self._is_dormant = sampler, budget, is_dormant
        self._thread = self._main_thread = _thread.get_ident()
        self._meter = Meter(sampler)
        self._trough = sampler.recorder.new_trough()
        self._accounts = {device: Account(device) for device in ("cpu", "gpu")}
        self._polled = {device: _Best() for device in self._accounts}
        self._followed = dict.fromkeys(self._accounts, 0)
        self._wants_inventory = self._has_new_period = self._has_run_model = self._has_just_read = False
        self._is_stale = False
        self._compiled_step: dict[str, int] = {}
        self._inventoried_step: dict[str, int] = {}  # the compiled step, as it was at the last inventory
        self._training = Training()
        self._levels: dict[str, list[Any]] = {}  # of the last step that was followed through its backward pass
        self._tracer: StepTracer | None = None
        self._steps_to_follow = STEPS_TO_FOLLOW
        self._model = torch_model.Model({}, [])
        self._place = self._inventoried_at = Place()
        self._furthest: dict[tuple[int, str], int] = {}
        self._progress, self._highest = 0.0, (0, 0)  # the resident memory, and the recorder's level
        self._began = self._peaked = self._rested = time.monotonic()

    def stop(self) -> None:
        if self._tracer:
            self._tracer.end()

    def note_progress(self, progress: float) -> None:
        self._has_new_period = self._has_new_period or progress != self._progress
        if self._tracer and progress != self._progress:
            self._tracer.passes += 1
        self._progress = progress

    def note_step(self) -> bool:
        self._thread, self._is_dormant, self._has_new_period = _thread.get_ident(), False, True
        is_followed = self._tracer is not None and not self._tracer.has_ended
        return is_followed or self._wants_to_follow() or self._wants_inventory

    def _wants_to_follow(self) -> bool:
        return self._steps_to_follow > 0 and self._budget.has_room() and torch_model.can_be_followed()

    def poll(self) -> float:
        if self._is_dormant:
            return 1.0
        tracer = self._tracer
        if tracer and (
            tracer.has_ended or tracer.passes >= WHOLE_PASS or time.monotonic() > tracer.began + LONGEST_STEP_SECONDS
        ):
            self._end_following(tracer)
        elif tracer:
            self._send_followed(tracer, only_if_higher=True)
        self._sampler.recorder.update_troughs()
        levels, margin = (self._meter.resident(), self._trough.latest.resident), self._accounts["cpu"].margin / 2
        is_higher = any(level > highest + margin for level, highest in zip(levels, self._highest))
        self._has_just_read = is_higher or self._meter.pacer.due(time.perf_counter(), 0)
        if self._has_just_read:
            self._highest = max(levels[0], self._highest[0]), max(levels[1], self._highest[1])
            for framework in self._sampler.frameworks:
                self._compiled_step.update(framework.compiled_step())
            self._read(self._thread)
            for device, account in self._accounts.items():
                self._consider(account, self._polled[device])
        calm_seconds = time.monotonic() - self._peaked
        is_calm = self._place.phase == IMPORTING or calm_seconds > CALM_AFTER_SECONDS
        return backoff_seconds(CALM_POLL_SECONDS, calm_seconds) if is_calm else POLL_SECONDS

    def wants_pause(self) -> bool:
        is_ready = self._place.phase not in (IMPORTING, COMPILING) and self._thread == self._main_thread
        begins_step = self._place.phase in _MODEL_RUNS and not self._tracer and self._wants_to_follow()
        return self._has_just_read and is_ready and (self._wants_inventory or begins_step)

    def would_join(self) -> bool:
        return self._is_stale

    def _read(self, thread: int, exactly: bool = False) -> None:
        readings = self._meter.read(exactly)
        stack = stack_of(thread)
        self._place = place = place_of(stack)
        self._training.note(stack)
        del stack  # Holding the frames would keep a returned function's variables alive.
        for depth, (file, line) in enumerate(place.outer_lines):
            if line > self._furthest.get((depth, file), 0):
                self._furthest[depth, file] = line
                self._has_new_period = self._has_new_period or not self._has_run_model
        self._has_run_model = self._has_run_model or (place.runs_model and place.phase in _MODEL_RUNS)
        # A forward pass has loops of its own, and what it has kept so far does not last.
        begins_period = self._has_new_period and place.phase != "forward"
        for device, reading in readings.items():
            if begins_period:
                self._accounts[device].begin_period()
            self._accounts[device].note(reading, place)
        self._has_new_period = self._has_new_period and not begins_period

    def _consider(self, account: Account, best: _Best, is_inventory: bool = False) -> None:
        """Send this moment if it is the highest, or a better view of the same peak."""
        now, in_use, margin = time.monotonic(), account.reading.in_use, account.margin
        is_higher, is_as_high = in_use > best.in_use + margin / 2, in_use and in_use >= best.in_use - margin / 2
        if is_higher:
            best.retries, self._peaked = RETRIES, now
            if self._followed[account.device] and in_use > self._followed[account.device] + 8 * margin:
                self._steps_to_follow = max(1, self._steps_to_follow)
        if is_higher or (is_as_high and (is_inventory or now >= best.replace_at)):
            best.in_use, best.replace_at = max(in_use, best.in_use), now + (now - self._began) / 4
            moment = account.moment()
            # The arrays that a compiled step takes and returns were there before it, though none may be listed yet.
            is_unlisted = bool(self._compiled_step.get("results")) and self._inventoried_step != self._compiled_step
            best.in_compiler = moment if moment.place.phase == COMPILING or is_unlisted else None
            self._send(account, "polled", moment)
        elif is_inventory and best.in_compiler:
            self._send(account, "polled", account.revised(best.in_compiler))
            best.in_compiler = None
        has_moved = self._place.line != self._inventoried_at.line and best.retries > 0
        is_unexplained = abs(in_use - account.at_inventory) > margin or (has_moved and account.activations() > margin)
        if is_inventory:
            best.retries -= 1
        elif (is_as_high and is_unexplained and best.retries > 0) or account.is_outdated or best.in_compiler:
            # A leak makes one new peak after another, and its own snapshots pause the program often enough.
            is_resting = self._budget.is_pressing or now < self._rested
            is_minor = is_resting and not best.in_compiler and 0 < in_use - account.at_inventory < SMALL_RISE * margin
            self._is_stale, self._wants_inventory = True, self._budget.has_room() and not is_minor

    def work(self, pause: Pause) -> bool:
        is_busy = place_of(stack_of(pause.thread)).phase in (IMPORTING, COMPILING)
        if self._is_dormant or (is_busy and not pause.is_last):
            return False
        if self._tracer and pause.is_at_step:
            self._end_following(self._tracer)
        self._take_inventory(pause)
        self._rested = time.monotonic() + REST * (time.thread_time() - pause.thread_time_at_start)
        is_in_step = pause.is_at_step or self._place.phase in _MODEL_RUNS
        if not is_in_step or pause.is_last or self._tracer or not self._wants_to_follow():
            return False
        if not (pause.may_follow and self._model.exists):
            self._steps_to_follow -= 1
            return False
        self._tracer = StepTracer(self._meter, self._accounts, self._model, pause.thread)
        self._tracer.place = self._place
        listeners.add(self._tracer)
        return True

    def _take_inventory(self, pause: Pause) -> None:
        error = uncaught_exception() if pause.is_last else None
        # An allocation that failed leaves its frames in the traceback, with all that they held.
        failed = [frame for frame, _ in traceback.walk_tb(error.__traceback__)] if error else []
        self._wants_inventory = self._is_stale = False
        self._read(pause.thread, exactly=True)
        has_threads = roots.has_user_threads(besides=pause.thread)
        try:
            found = take_inventory(failed or stack_of(pause.thread), lambda: has_threads and pause.is_ending())
        except (RuntimeError, TimeoutError):  # Another thread changed a collection while it was read, or soon could.
            return
        self._model, self._inventoried_at = found.model, self._place
        self._inventoried_step = dict(self._compiled_step)
        for account, inventory in zip(self._accounts.values(), (found.host, found.gpu)):
            if failed:
                account.note(account.reading, place_of(failed))
            account.take(inventory)
        self._training.update(found, failed or stack_of(pause.thread), list(self._accounts.values()))
        for account in self._accounts.values():
            self._consider(account, self._polled[account.device], is_inventory=True)

    def _end_following(self, tracer: StepTracer) -> None:
        tracer.end()
        self._tracer = None
        self._budget.spend(tracer.cost)
        if tracer.is_whole:
            self._steps_to_follow -= 1
        self._send_followed(tracer, only_if_higher=False)
        for account in self._accounts.values():
            account.counted = {}

    def _send_followed(self, tracer: StepTracer, only_if_higher: bool) -> None:
        """A later step that is as high is the better one, as the first also fills caches."""
        for device, step in tracer.steps.items():
            moment, margin = step.highest, step.account.margin
            least = self._followed[device] + (margin if only_if_higher else -margin)
            if moment and moment.reading.in_use >= least:
                self._followed[device] = max(self._followed[device], moment.reading.in_use)
                self._send(step.account, "followed", moment, tracer, step)

    def _send(
        self, account: Account, method: str, moment: Moment, tracer: StepTracer | None = None, step: Step | None = None
    ) -> None:
        names = self._model.names
        sample = describe(moment, names, dict(tracer.shapes) if tracer else {})
        if tracer and step:
            self._training.input_shape = tracer.input_shape or self._training.input_shape
            self._training.clips_gradients |= tracer.clips_gradients
            if step.profile.has_backward_pass:
                self._levels[account.device] = step.profile.as_sent()
            sample["levels"] = self._levels.get(account.device, [])
            sample["blocks"] = [
                {"name": plain_text(names[block], 200), "kept": step.kept[block], "input": tracer.inputs.get(block, 0)}
                for block in self._model.blocks
                if step.kept[block] > 0
            ]
        sample["traits"] = {**sample["traits"], **self._compiled_step}
        sample.update(self._training.fields(account))
        sample.update(device=account.device, method=method, between_operations=account.between_operations)
        self._sampler.channel.send("peak", sample=sample, when=moment.when)
