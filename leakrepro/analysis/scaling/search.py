"""Choose the sizes to run under a budget, until one has fitted and one a little larger has not.

Only runs decide. A prediction is a first guess, which saves runs when it is right.
"""

import math
import statistics
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from leakrepro.analysis.scaling.budget import Span, rounded_down
from leakrepro.analysis.spread import t95
from leakrepro.record.sweep import LimitedBy, Number, Trial
from leakrepro.units import MIB

NEAR = 0.9  # The size that is named is at least this share of the largest that fits.
AIM = 0.96  # of a guess, so that a small error either way still lands in that last tenth
LONGEST_JUMP = 4  # times the largest size that ran, where nothing says how memory rises
MOST_RUNS = 20
CLOSING_RUNS = 6  # The last of those runs try no larger size, but only confirm one.
MOST_MISSES = 2  # After this many guesses in a row were too large, guessing gives way to bisection.
MOST_FAILURES = 3  # for other reasons than memory; more would only repeat the error
# Runs that happen to agree still leave this much of the budget free.
LEAST_ROOM, LEAST_ROOM_SHARE = MIB, 0.005
REPEATS = 4  # This many show how much runs differ. Two runs of a heap that fragments can agree by chance.
NEIGHBOURS = 1.5  # Within this factor of a size, memory is taken to follow a straight line.
# A heap that creeps up gains about as much with each doubling of the run. This leaves room for 16 times the steps.
LATER_RISES = 4
FLAT_RATIO = 1.5  # Two sizes that differ by this much, and need the same memory, show that the knob has no effect.

State = Literal["fits", "unsure", "unsteady", "over", "failed"]


class Answer(NamedTuple):
    largest: Number | None
    limited_by: LimitedBy | None
    too_large: Number | None  # the smallest size above it that did not fit
    room_bytes: int = 0  # what was left free for the spread between runs


class Search:
    def __init__(
        self,
        name: str,
        budget: int,
        span: Span,
        points: Sequence[Trial],
        guess: Callable[[float], Number | None],
        first: Number | None = None,
    ) -> None:
        """`points` are the sweep's own runs. They can rule a size out, but are too short to show that it fits.

        `guess` says at which value the memory is expected to reach a size. `first` is a size that may fit although
        smaller ones do not.
        """
        self._name, self._budget, self._span = name, budget, span
        self._guess, self._first = guess, first
        self._kind = type(span.start)
        self._least_room = max(LEAST_ROOM, LEAST_ROOM_SHARE * budget)
        self._points = {self._value(trial): trial for trial in points}
        self._runs: dict[Number, list[Trial]] = {}
        self._cap: Number | None = None  # above this, the program makes nothing of the knob
        self.trials: list[Trial] = []

    def _value(self, trial: Trial) -> Number:
        return trial.point.knobs[self._name]

    def add(self, trial: Trial) -> None:
        self.trials.append(trial)
        self._runs.setdefault(self._value(trial), []).append(trial)
        if self._cap is None:
            self._cap = self._find_cap()

    def _needs(self, value: Number) -> list[int]:
        return [trial.point.needed_bytes for trial in self._runs[value] if trial.result == "ran"]

    def _at_least(self, value: Number) -> list[int]:
        """What each run needed, of a size that has run. One that was stopped needed the budget or more."""
        needs = self._needs(value)
        stopped = [run for run in self._runs[value] if needs and run.result == "over"]
        return needs + [max(self._budget, run.point.needed_bytes) for run in stopped]

    def _spread(self) -> tuple[float, int]:
        """The standard deviation between runs of one size, as a share of their mean, and its degrees of freedom."""
        squares, freedom = 0.0, 0
        for needs in map(self._at_least, self._runs):
            if len(needs) > 1:
                squares += (len(needs) - 1) * statistics.variance(needs) / max(1, statistics.fmean(needs)) ** 2
                freedom += len(needs) - 1
        return math.sqrt(squares / freedom) if freedom else 0.0, freedom

    def _room(self, runs: int, need: float) -> float:
        """How far above the mean of that many runs the next may be."""
        deviation, freedom = self._spread()
        usual = t95(max(1, freedom)) * deviation * need * math.sqrt(1 + 1 / runs)
        return max(self._least_room, usual, self._largest_jump())

    def _highest(self, value: Number) -> float:
        """The most that another run of this size may need. Its neighbours' runs tell that better than its own few."""
        needs = self._needs(value)
        mean = statistics.fmean(needs)
        by_itself = mean + self._room(len(needs), mean)
        near = [size for size in self._runs if value / NEIGHBOURS <= size <= value * NEIGHBOURS and self._needs(size)]
        runs = [(size, need) for size in near for need in self._at_least(size)]
        if len(near) < 2 or len(runs) < REPEATS + 2:
            return by_itself
        return min(by_itself, max(_above_the_line(runs, value), mean + max(self._least_room, self._largest_jump())))

    def _largest_jump(self) -> float:
        """A size that passed the budget between two that did not shows how far a peak can jump by chance."""
        ran = {value: min(needs) for value in sorted(self._runs) if (needs := self._needs(value))}
        over = [self._value(trial) for trial in self.trials if trial.result == "over"]
        between = [value for value in over if ran and min(ran) < value < max(ran)]
        expected = [float(np.interp(value, list(ran), list(ran.values()))) for value in between]
        return self._budget - min(expected, default=self._budget)

    def _state(self, value: Number) -> State:
        runs, needs = self._runs[value], self._needs(value)
        if any(run.result == "failed" for run in runs):
            return "failed"
        if len(needs) < len(runs):
            return "unsteady" if needs else "over"
        budget = self._budget - LATER_RISES * max(run.point.rising_bytes for run in runs)
        mean, (deviation, freedom) = statistics.fmean(needs), self._spread()
        if max(needs) + self._least_room > budget:
            return "over"
        if self._highest(value) > budget:
            return "unsure" if freedom < REPEATS and mean * (1 + deviation) <= budget else "unsteady"
        # The heap's free space is what can differ most, so room for as much again needs no more runs.
        free = max(run.point.heap_free_bytes or 0 for run in (*runs, *self._points.values()))
        is_known = freedom >= REPEATS or max(needs) + free <= budget
        return "fits" if is_known and len(needs) > 1 else "unsure"

    def _too_large(self) -> Number | None:
        tried = [value for value in self._runs if self._state(value) not in ("fits", "unsure")]
        swept = [value for value, trial in self._points.items() if trial.result == "over"]
        return min([*tried, *swept], default=None)

    def _best(self, *states: State) -> Number | None:
        too_large = self._too_large()
        values = [value for value in self._runs if value <= self._end() and self._state(value) in states]
        return max((value for value in values if too_large is None or value < too_large), default=None)

    def _end(self) -> Number:
        return self._span.end if self._cap is None else self._cap

    def _below(self, value: Number) -> Number:
        return value - 1 if self._kind is int else value

    def _is_near(self, best: Number, too_large: Number | None) -> bool:
        if too_large is None or too_large > self._end():
            return best >= self._end()
        return best >= self._below(too_large) - (1 - NEAR) * abs(self._below(too_large))

    def next_value(self) -> Number | None:
        """The size to run next, or None if the search is over."""
        best, too_large = self._best("fits", "unsure"), self._too_large()
        failures = sum(trial.result == "failed" for trial in self.trials)
        if len(self.trials) >= MOST_RUNS or (too_large is not None and too_large <= self._span.start):
            return None
        is_closing = len(self.trials) >= MOST_RUNS - CLOSING_RUNS or failures >= MOST_FAILURES
        if best is not None and (is_closing or self._is_near(best, too_large)):
            return best if self._state(best) == "unsure" else None
        value = self._new_value(best, too_large, is_closing)
        if value in self._runs:  # No value is left between the two.
            return best if best is not None and self._state(best) == "unsure" else None
        return None if failures > MOST_FAILURES else value

    def _new_value(self, best: Number | None, too_large: Number | None, is_closing: bool) -> Number:
        ran = self._ran_below(too_large)
        if not ran:
            return self._span.start  # That shows at once whether anything fits.
        if self._cap is not None and (too_large is None or too_large > self._cap):
            return self._cap
        has_run = any(map(self._needs, self._runs))
        if best is None and (is_closing or (len(self.trials) >= MOST_MISSES and not has_run)):
            return max(ran)
        value = self._aim(ran) if best is None else max(self._aim(ran), self._next_up(best))
        if self._first is not None and not self.trials:
            value = max(value, self._first)
        if too_large is not None:
            is_far_off = value >= too_large / NEAR or (value >= too_large and best is not None)
            if is_far_off or self._is_creeping():
                value = _middle(max(ran), too_large)
            value = min(value, self._next_down(too_large))
        value = rounded_down(min(value, self._end()), self._kind)
        return max(value, best + 1 if best is not None and self._kind is int else self._span.start)

    def _is_creeping(self) -> bool:
        """Whether the latest guesses all fell on the same side."""
        values = list(self._runs)
        missed = [not self._needs(value) for value in values[-MOST_MISSES:]]
        passed = [self._state(value) in ("fits", "unsure") for value in values[-MOST_MISSES - 1 :]]
        return sum(missed) == MOST_MISSES or sum(passed) > MOST_MISSES

    def _next_down(self, too_large: Number) -> float:
        """The smallest size that ends the search by fitting. A float gets a little more, as it is rounded down."""
        least = self._below(too_large) - (1 - NEAR) * abs(self._below(too_large))
        return math.ceil(least) if self._kind is int else least + 0.01 * abs(least)

    def _next_up(self, best: Number) -> float:
        """The largest size that ends the search by not fitting."""
        most = best / NEAR if best > 0 else best * NEAR
        return math.floor(most) + 1 if self._kind is int else most

    def _ran_below(self, too_large: Number | None) -> dict[Number, float]:
        """What each size needed, of those that ran and are not known to be too large."""
        swept = {value: trial.point for value, trial in self._points.items() if trial.result == "ran"}
        # If a point is too large in a longer run, the points have missed the peak.
        is_refuted = any(self._state(value) == "over" for value in swept.keys() & self._runs.keys())
        needs = {} if is_refuted else {value: float(point.needed_bytes) for value, point in swept.items()}
        needs |= {value: statistics.fmean(found) for value in self._runs if (found := self._needs(value))}
        return {value: need for value, need in sorted(needs.items()) if too_large is None or value < too_large}

    def _aim(self, ran: dict[Number, float]) -> float:
        # Two runs leave the room so uncertain that it would send the search to the smallest size.
        room = min(self._room(2, self._budget), self._least_room + t95(REPEATS) * self._spread()[0] * self._budget)
        target = self._budget - max(room, self._largest_jump())
        measured = {value: statistics.fmean(found) for value in self._runs if (found := self._measured(value))}
        guess: float | None = None if measured else self._guess(target)
        if guess is None:
            known = measured if len(measured) > 1 else ran | measured
            nearest = sorted(known, key=lambda value: (abs(known[value] - target), -value))[:2]
            guess = _crossing({value: known[value] for value in nearest}, target)
            if max(nearest) < FLAT_RATIO * min(nearest) < guess:  # Two close sizes can look flat by chance.
                ends = ran | measured
                guess = _crossing({value: ends[value] for value in (min(ends), max(ends))}, target)
            guess = min(guess, LONGEST_JUMP * max(abs(max(known)), 1) / AIM)
        return guess - (1 - AIM) * abs(guess)

    def _measured(self, value: Number) -> list[int]:
        """Runs that finished above the budget count here too."""
        return [run.point.needed_bytes for run in self._runs[value] if run.point.measured and run.result != "failed"]

    def _find_cap(self) -> Number | None:
        """Where memory stops following the knob, as it does when a batch is larger than the data set."""
        ran = self._ran_below(self._too_large())
        top = max(ran, default=None)
        if top is None or top not in self._runs:
            return None
        level = [value for value, need in ran.items() if need >= ran[top] - self._least_room]
        if top < FLAT_RATIO * min(level) or min(level) <= 0:
            return None
        if len(level) == len(ran):  # A flat start may still hide a part that grows.
            return max(self._points.keys() & ran.keys(), default=min(level)) if top >= self._span.end else None
        if not any(value in self._runs for value in level if top >= FLAT_RATIO * value):
            return None
        reached = self._guess(ran[min(level)])
        last_rising = max(ran.keys() - set(level))
        return min(level) if reached is None else min(max(reached, last_rising), min(level))

    def answer(self) -> Answer:
        best, too_large = self._best("fits"), self._too_large()
        reason: LimitedBy | None = "evidence"
        if best is None:
            reason = None
        elif too_large is None or too_large > self._end():
            if best >= self._end():
                reason = "program" if self._cap is not None else "knob" if self._span.is_declared else "evidence"
        elif (state := self._state(too_large) if too_large in self._runs else "over") == "failed":
            reason = "failure"
        elif self._is_near(best, too_large):
            reason = "spread" if state == "unsteady" or self._largest_jump() else "budget"
        return Answer(best, reason, too_large, round(self._room(2, self._budget)))


def _above_the_line(runs: list[tuple[Number, int]], value: Number) -> float:
    """The top of the prediction interval at that value, for a line through the runs' sizes and needs."""
    sizes, needs = np.array(runs, dtype=float).T
    line, freedom = np.polyfit(sizes, needs, 1), len(runs) - 2
    deviation = math.sqrt(np.square(needs - np.polyval(line, sizes)).sum() / freedom)
    leverage = 1 / len(runs) + (value - sizes.mean()) ** 2 / np.square(sizes - sizes.mean()).sum()
    return float(np.polyval(line, value) + t95(freedom) * deviation * math.sqrt(1 + leverage))


def _crossing(needs: dict[Number, float], target: float) -> float:
    """Where the line through two sizes reaches the target. It is infinite unless the line rises."""
    if len(needs) < 2:
        return math.inf
    (first, first_need), (second, second_need) = needs.items()
    slope = (second_need - first_need) / (second - first)
    return first + (target - first_need) / slope if slope > 0 else math.inf


def _middle(low: float, high: float) -> float:
    return math.sqrt(low * high) if low > 0 else (low + high) / 2
