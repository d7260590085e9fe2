"""Judge one change: has the leak gone, is the peak no higher, and does the program compute the same?"""

import math
import statistics
from collections.abc import Callable
from pathlib import Path

from msgspec import Struct

from leakrepro.analysis import comparison
from leakrepro.analysis.diagnosis import causes
from leakrepro.analysis.thresholds import CLEAR_GROWTH, FAINT_RATES, IN_USE
from leakrepro.experiments.fix.baseline import Baseline, parsed
from leakrepro.experiments.fix.blind_spots import blind_spot, unrun_reads
from leakrepro.experiments.fix.change import Change
from leakrepro.experiments.fix.growth import keeps_growing, levels, share_left
from leakrepro.experiments.fix.kinds import DROPPING_UNREAD
from leakrepro.experiments.fix.proposing import proposed
from leakrepro.experiments.fix.results.expectation import Expectation
from leakrepro.experiments.fix.trials import places
from leakrepro.experiments.fix.trials.runner import Run, Trials
from leakrepro.record import layers
from leakrepro.record.fix import Proof, Result
from leakrepro.record.model import Record
from leakrepro.units import MIB, format_size, plural

# Each of these is a share of the original's growth.
GONE = 0.05  # A level curve shows this much by chance.
LESS = 0.75  # A change that leaves less has fixed one of several leaks.
RESULTS = 0.25  # What is left may be this large, if it is data that the program goes on to read.
TRICKLE = 0.02  # Or this large, if it was there before, and is as slow as a framework's small caches.
PEAK_NOISE = 0.05, 2 * MIB  # a share of the peak, and its least size
TIME_NOISE = 0.2  # of one run against another


class Outcome(Struct, kw_only=True):
    result: Result
    reason: str
    proof: Proof | None = None  # without the patch, which is made last
    explained: Record | None = None  # what is left, if it leaks less


class Rejected(Exception):
    def __init__(self, result: Result, reason: str, explained: Record | None = None) -> None:
        self.outcome = Outcome(result=result, reason=reason, explained=explained)


class Judge:
    def __init__(self, first: Record, baseline: Baseline, trials: Trials) -> None:
        self._first, self._baseline, self._trials = first, baseline, trials
        self._originals = [run.record for run in baseline.runs]
        self._layer = first.verdict.layer or layers.TREE
        one, other = (run.results for run in baseline.runs)
        self._expectation = Expectation(one, other, list(parsed(trials.originals).values()), trials.program.arguments)

    @property
    def obstacle(self) -> str:
        """Why no change could be proven, whatever it did."""
        if any(map(keeps_growing, self._originals)) or self._grows_again():
            return ""
        return (
            "The original did not leak when it was run again, so a run without the leak would show nothing. Give it "
            "more steps or a higher --memory-limit."
        )

    def _grows_again(self) -> bool:
        return all((share_left(self._first, record, self._layer) or 0) > RESULTS for record in self._originals)

    def judge(self, change: Change, run_it: Callable[[bool], Run]) -> Outcome:
        """`run_it` runs the changed program, with --explain or without."""
        try:
            run = run_it(False)
            proof = self._prove(change, run, run_it)
            if self._layer in layers.RESIDENT_LAYERS:  # Fragmentation spares some runs by chance.
                self._prove(change, run_it(False), run_it)
        except Rejected as rejected:
            return rejected.outcome
        return Outcome(result="proven", reason="The leak is gone, and the results are the same.", proof=proof)

    def _prove(self, change: Change, run: Run, run_it: Callable[[bool], Run]) -> Proof:
        after = run.record
        if after.outcome == "out-of-memory":
            raise Rejected("still-leaks" if after.verdict.label == "leak" else "higher-peak", after.ending)
        if after.outcome != "completed":
            raise Rejected("failed", after.ending)
        share = self._share_left(run)
        memory = "The leak is gone" if share <= GONE else "It leaks less" if share <= LESS else "It still leaks"
        verdict = self._expectation.judge(run.results, change.keeps_values)
        if difference := verdict.difference or (run.is_of_phase and self._other_steps(after)):
            raise Rejected("changes-results", f"{memory}, but the results differ: {difference}")
        if share > LESS:
            pace = f", by {after.verdict.pace}" if after.verdict.label == "leak" else ""
            raise Rejected("still-leaks", f"Memory still grows{pace}.")
        notes = self._what_is_left(change, after, share, run_it)
        self._require_no_higher_peak(after)
        if run.is_of_phase and not change.requirements:  # A newer release may be larger from the start.
            self._require_lower_level(after)
        if shortfall := verdict.shortfall or blind_spot(change, self._baseline, self._trials):
            raise Rejected("too-little-to-compare", f"{memory}, but too little can be compared: {shortfall}")
        if after.verdict.label == "inconclusive":
            notes.append(f"Its run is too short or uneven for a verdict, but has {share:.0%} of the original's growth.")
        if not verdict.is_exact:
            notes.append("Some numbers differ in their last digits, by rounding.")
        ratio, noise = self._time(after)
        return Proof(
            change=change.description,
            diff="",
            folder="",
            compared=list(verdict.compared),
            not_compared=list(verdict.not_compared),
            notes=notes + self._limits(change),
            time_ratio=ratio,
            time_noise=noise,
            after=after,
        )

    def _share_left(self, run: Run) -> float:
        after = run.record
        if old := self._first.verdict.other_leak:
            if new := after.verdict.other_leak:
                return new.rate / old.rate
            if self._first.verdict.only_other_leak or not keeps_growing(after):
                return float(keeps_growing(after))
        shares = [share_left(original, after, self._layer) for original in self._originals if run.is_of_phase]
        if measured := [share for share in shares if share is not None]:
            return statistics.fmean(measured)
        # The fix made it too quick to be read often. Its peak still says what it kept.
        saved = min(record.peak_bytes or 0 for record in self._originals) - (after.peak_bytes or 0)
        growth = min(record.verdict.growth_bytes or 0 for record in self._originals)
        if after.peak_bytes and growth and saved >= (1 - GONE) * growth:
            return 0
        if after.verdict.label in ("stable", "leak") and run.is_of_phase:
            return float(after.verdict.label == "leak")
        raise Rejected("inconclusive", "Its loop ended too soon to be measured, and its peak fell too little to tell.")

    def _other_steps(self, after: Record) -> str:
        """A loop's passes are counted on a timer, which can miss some. So the witness compares its length instead."""
        one, other = self._originals
        is_exact = one.step_source == after.step_source not in ("loop", "time") and one.steps == other.steps
        if is_exact and after.steps != one.steps:
            return f"it takes {plural(after.steps, 'step')}, and the original {one.steps:,}."
        return ""

    def _what_is_left(self, change: Change, after: Record, share: float, run_it: Callable[[bool], Run]) -> list[str]:
        """Return notes on any growth that may stay, or reject the change for it."""
        if share <= GONE and after.verdict.label != "leak":
            return []
        explained = run_it(True).record
        diagnosis, first = explained.diagnosis, self._first.diagnosis
        pace = after.verdict.pace if keeps_growing(after) else f"{share:.0%} of the growth"
        if share <= RESULTS and (holder := self._holder_of_results(change, explained)):
            return [f"It still keeps {pace}, in `{holder}`. The program goes on to read that."]
        is_same = (diagnosis.cause, diagnosis.holder) == (first.cause, first.holder)
        where = f", in `{diagnosis.holder}`" if diagnosis.holder else ""
        is_new = not is_same and self._is_from(change, explained)
        is_faint = share <= TRICKLE and (after.verdict.bytes_per_step or math.inf) <= FAINT_RATES * IN_USE.rate
        if is_faint and not (is_same or is_new or after.verdict.other_leak):
            return [f"A far smaller growth is left, which this change has no part in: {pace}{where}."]
        if is_new and diagnosis.holder != first.holder:
            raise Rejected("other-leak", f"Another leak takes its place: {pace}{where}.")
        can_go_on = keeps_growing(explained)
        raise Rejected("leaks-less", f"It still leaks {pace}{where}.", explained if can_go_on else None)

    def _holder_of_results(self, change: Change, explained: Record) -> str | None:
        """What keeps the growth that is left, if that is data which the program needs, and so no leak."""
        names, diagnosis = places.holder_names(explained), explained.diagnosis
        if any(proposed(DROPPING_UNREAD, explained, change, self._trials)):
            return None
        if explained.verdict.label != "leak":
            return next((account.holder for account in explained.accounts if account.kind == "collected"), None)
        # A verdict excuses collected data only in some places. Elsewhere, a line must have been seen to read it all.
        reads = places.reads_of(names, parsed(self._trials.originals), whole=True)
        is_read = any(self._trials.place_name(read) in self._baseline.runs[0].results.ran for read in reads)
        is_data = diagnosis.cause in (causes.RETAINED_ARRAYS.name, causes.PYTHON_OBJECTS.name) and not diagnosis.library
        return diagnosis.holder if is_read and is_data and diagnosis.holder == self._first.diagnosis.holder else None

    def _is_from(self, change: Change, explained: Record) -> bool:
        """Whether the growth is at a line that the change wrote."""
        path, line = Path(explained.diagnosis.file or ""), explained.diagnosis.line
        if not line or path not in change.files:
            return False
        old_lines = {text.strip() for text in self._trials.originals.get(path, b"").splitlines()}
        return b"".join(change.files[path].splitlines()[line - 1 : line]).strip() not in old_lines

    def _require_no_higher_peak(self, after: Record) -> None:
        for peak_of in (_host_peak, lambda record: record.gpu_peak_bytes or 0):
            peaks, peak = [peak_of(record) for record in self._originals], peak_of(after)
            if all(peaks) and peak > max(peaks) + max(PEAK_NOISE[0] * max(peaks), PEAK_NOISE[1]):
                reason = f"The leak is gone, but the peak rises from {format_size(max(peaks))} to {format_size(peak)}."
                raise Rejected("higher-peak", reason)

    def _require_lower_level(self, after: Record) -> None:
        """A curve is level too if all the memory is taken at the start."""
        original = self._originals[0]
        old, new, growth = levels(original, self._layer), levels(after, self._layer), original.verdict.growth_bytes
        if old and new and growth and growth >= CLEAR_GROWTH and old[1] - new[1] < (1 - LESS) * growth:
            raise Rejected("still-leaks", "Memory no longer grows, but as much is taken at the start.")

    def _limits(self, change: Change) -> list[str]:
        plan = self._baseline.plan
        unrun = unrun_reads(self._baseline, self._trials) if plan.marks else []
        notes = []
        if plan.steps:
            how = "stopped" if self._originals[0].ending else "had their loops ended"
            notes.append(f"Both versions {how} after {plural(self._originals[0].steps or plan.steps, 'step')}.")
        if unrun and not change.keeps_values:
            notes.append(f"{unrun[0]} reads what the leak kept, but this command never runs it. Check it yourself.")
        return notes

    def _time(self, after: Record) -> tuple[float | None, float]:
        """A step's time is used where every run has one, since start-up would hide a cost."""
        records = [*self._originals, after]
        times = [comparison.seconds_per_step(record) for record in records]
        if not all(times) or len({(record.step_source, record.steps) for record in records}) > 1:
            times = [record.seconds for record in records]
        one, other, changed = (time or 0 for time in times)
        if not (one and other):
            return None, TIME_NOISE
        return round(2 * changed / (one + other), 3), round(max(TIME_NOISE, abs(one - other) / min(one, other)), 3)


def _host_peak(record: Record) -> float:
    """The peak of several processes has their shares of libraries' files, which other programs on the machine move."""
    held = record.timeline.readings(layers.TREE, highs=True)[1]
    return max(held) if held and len(record.processes) > 1 else record.peak_bytes or 0


def judge_smaller_job(change: Change, after: Record) -> Outcome:
    """A job that is too big dies before it has results, so only a change that is meant to alter them can be offered."""
    if after.outcome == "out-of-memory":
        return Outcome(result="still-too-big", reason=after.ending)
    if after.outcome != "completed":
        return Outcome(result="failed", reason=after.ending)
    if after.verdict.label == "leak":
        return Outcome(result="other-leak", reason=f"It fits at first, but then leaks {after.verdict.pace}.")
    fits = f"It fits, with a peak of {format_size(after.gpu_peak_bytes or after.peak_bytes or 0)}"
    if not change.alters_results:
        reason = f"{fits}. But the original runs out of memory first, so there are no results to compare with."
        return Outcome(result="too-little-to-compare", reason=reason)
    notes = [f"It was stopped after {plural(after.steps, 'step')}."] if after.ending else []
    proof = Proof(change=change.description, diff="", folder="", alters_results=True, notes=notes, after=after)
    return Outcome(result="proven", reason=f"{fits}. It is meant to alter the results.", proof=proof)
