"""The whole of `fix`: find the leak, try changes until one is proven, and write its patch."""

import logging
import tempfile
import time
from datetime import datetime, timezone
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from leakrepro import __version__
from leakrepro.errors import BadInputError, LeakreproError
from leakrepro.experiments.altered.original import LONGEST_FIRST_RUN, LeakShown, failure_of
from leakrepro.experiments.altered.program import AlteredProgram
from leakrepro.experiments.altered.resuming import digest_of, progress_path
from leakrepro.experiments.altered.scratch import Scratch
from leakrepro.experiments.altered.until import Until
from leakrepro.experiments.fix.baseline import Baseline, Unrepeatable, plan_for, run_original
from leakrepro.experiments.fix.change import Change
from leakrepro.experiments.fix.growth import keeps_growing
from leakrepro.experiments.fix.patch import apply_patch, make_patch
from leakrepro.experiments.fix.proof import Judge, Outcome, judge_smaller_job
from leakrepro.experiments.fix.search import Found, OutOfTime, fingerprint, search
from leakrepro.experiments.fix.trials.programs import Program
from leakrepro.experiments.fix.trials.runner import Interrupted, Plan, Trials
from leakrepro.files import require_writable, state_dir, write_atomically
from leakrepro.record.fix import Fix, Proof, Tried
from leakrepro.record.minimization import Stop
from leakrepro.record.model import FORMAT, Record
from leakrepro.record.storage import fresh_name
from leakrepro.runner import machine
from leakrepro.runner.processes.signals import catch_interrupts
from leakrepro.units import format_duration
from leakrepro.workload.options import Options

log = logging.getLogger(__name__)

WHOLE_RUN_SECONDS = 60  # A program that ends within this is run whole. A longer one is ended once its leak has shown.
# A changed program may take this many times as long as the original, or this many seconds.
SLOWEST_TRIAL = 5, 60
STEPS_THAT_FIT = 30  # A smaller job is run for this many steps, unless --steps is given.
_PATCH_STARTS = (b"--- ", b"diff ")


class Request(NamedTuple):
    program: Program
    options: Options
    out: Path
    trying: Path | None  # the patch that --try names
    budget: float  # seconds
    force: bool
    network: bool


class Progress(msgspec.Struct, kw_only=True):
    first: Record
    digest: str  # of the user's code as it was then
    baseline: Baseline | None = None
    outcomes: dict[str, tuple[Outcome, float]] = {}  # by fingerprint, each with its seconds


def fix(request: Request) -> Fix:
    machine.require_linux()
    began, program = time.monotonic(), request.program
    given = _given_change(request)
    python, built = program.interpreter(request.options)
    settings = program.settings(request.options)
    state = progress_path("fix", __version__, program.identity, python, replace(request.options, timeout=None))
    with (
        catch_interrupts() as signals,
        tempfile.TemporaryDirectory(prefix="leakrepro-", ignore_cleanup_errors=True) as root,
    ):
        scratch = Scratch(Path(root).resolve(), program.folders, request.network)
        trials = Trials(program, AlteredProgram(python, program.cwd, settings, scratch, signals), built)
        work = _Work(request, trials, state, began + request.budget)
        stop, found, reason = work.run(given)
    proof, patch = _deliver(found, request, trials) if found else (None, None)
    if stop == "finished":
        state.unlink(missing_ok=True)
    return Fix(
        format=FORMAT,
        leakrepro=__version__,
        created=datetime.now(timezone.utc).isoformat(timespec="seconds"),
        proven=proof is not None,
        patch=patch,
        tried=work.tried,
        reason=reason,
        stop=stop,
        seconds=round(time.monotonic() - began, 1),
        proof=proof,
        before=work.progress.first,
    )


def _given_change(request: Request) -> Change | None:
    """Read the patch that --try names, or else check that one can be written. Both come before any run."""
    if request.trying:
        return Change(f"Apply {request.trying}", apply_patch(request.trying, request.program.cwd))
    out = request.out
    require_writable(out, "Give --out a path in a writable folder.")
    if out.exists() and out.stat().st_size:
        with out.open("rb") as file:
            is_patch = file.readline(100).startswith(_PATCH_STARTS)
        if not is_patch:
            raise BadInputError(f"{out} exists and is not a patch, so it stays. Give another --out.")
        if not request.force:
            raise BadInputError(f"{out} exists. Give another --out, or --force to replace it.")
    return None


def _deliver(found: Found, request: Request, trials: Trials) -> tuple[Proof, str | None]:
    change, proof = found[0], found[1].proof
    assert proof
    if any(path.read_bytes() != content for path, content in trials.originals.items() if path in change.files):
        raise BadInputError("Your code was edited while fix ran, so the patch may not fit it. Run fix again.")
    diff, folder = make_patch(change.files, request.program.cwd) if change.files else (b"", request.program.cwd)
    then = [change.then] if change.then else []
    proof = replace(proof, diff=diff.decode(errors="replace"), folder=str(folder), then=then)
    if request.trying:
        if request.trying.is_file() and request.trying.read_bytes() == diff:
            return proof, str(request.trying)
        tidied = state_dir() / "runs" / f"{fresh_name('fix')}.patch"
        write_atomically(tidied, diff, private=True)
        return replace(proof, tidied=str(tidied)), str(request.trying)
    if diff:
        write_atomically(request.out, diff)
    return proof, str(request.out) if diff else None


class _Work:
    def __init__(self, request: Request, trials: Trials, state: Path, deadline: float) -> None:
        self._request, self._trials, self._state, self._deadline = request, trials, state, deadline
        self.tried: list[Tried] = []
        self._judge: Judge | None = None
        self._has_run = False
        self.progress = self._resume() or self._begin()

    def _resume(self) -> Progress | None:
        try:
            progress = msgspec.json.decode(self._state.read_bytes(), type=Progress)
        except (OSError, ValueError):
            return None
        files = self._request.program.files(progress.first)
        if digest_of([path.read_bytes() for path in files if path.is_file()]) != progress.digest:
            return None
        self._trials.include(progress.first)
        log.info("Resuming. The runs that were finished are not repeated.")
        return progress

    def _begin(self) -> Progress:
        request = self._request
        log.info("Running %s once, to find its leak.", request.program.name)
        seconds = request.options.timeout or max(request.budget, LONGEST_FIRST_RUN)
        try:
            first = self._trials.diagnose(seconds, Until(LeakShown(), WHOLE_RUN_SECONDS))
        except Interrupted:
            raise KeyboardInterrupt from None  # Nothing is new, so there is nothing to save.
        if first.outcome == "crashed" and not (first.verdict.label == "leak" and first.verdict.other_leak):
            raise failure_of(first, request.network)
        self._trials.include(first)
        self._has_run = True
        return Progress(first=first, digest=digest_of(list(self._trials.originals.values())))

    def run(self, given: Change | None) -> tuple[Stop, Found | None, str]:
        """The last of the three says why nothing is proven."""
        first = self.progress.first
        if not keeps_growing(first) and first.verdict.label != "oversized":
            return "finished", None, _why_nothing_to_fix(first)
        if first.diagnosis.cause:
            held = f", held by {first.diagnosis.holder}" if first.diagnosis.holder else ""
            log.info("Found: %s%s.", first.diagnosis.cause.replace("-", " "), held)
        try:
            self._save()
            if given:
                outcome = self._attempt(given)
                found = (given, outcome) if outcome.result == "proven" else None
            else:
                found = search(first, self._trials, self._attempt)
        except Unrepeatable as error:
            return "finished", None, str(error)
        except OutOfTime:
            return "out-of-time", None, "The time budget ran out."
        except Interrupted:
            return "interrupted", None, "It was interrupted."
        return "finished", found, "" if found else self._why_none(given)

    def _why_none(self, given: Change | None) -> str:
        if given:
            return self.tried[-1].reason
        advice = "Write a patch yourself, and prove it with --try."
        if not self.tried:
            return f"None of the changes that fix knows applies to this program. {advice}"
        nearest = [tried for tried in self.tried if tried.result == "too-little-to-compare"]
        return nearest[0].reason if nearest else f"No change passed. {advice}"

    def _attempt(self, change: Change) -> Outcome:
        key = fingerprint(change)
        if key not in self.progress.outcomes:
            judge = self._prepared_judge() if keeps_growing(self.progress.first) else None
            self._check_time()
            log.info("Trying: %s.", change.description)
            began = time.monotonic()
            outcome = self._outcome_of(change, judge)
            log.info("  %s", outcome.reason)
            self.progress.outcomes[key] = outcome, round(time.monotonic() - began, 1)
            self._save()
        outcome, seconds = self.progress.outcomes[key]
        self.tried.append(
            Tried(change=change.description, result=outcome.result, reason=outcome.reason, seconds=seconds)
        )
        return outcome

    def _outcome_of(self, change: Change, judge: Judge | None) -> Outcome:
        baseline, options = self.progress.baseline, self._request.options
        try:
            if judge and baseline:
                seconds = _trial_seconds(max(run.record.seconds for run in baseline.runs))
                return judge.judge(change, lambda explain: self._trials.run(change, baseline.plan, seconds, explain))
            steps = options.steps or (None if self._request.program.is_scenario else STEPS_THAT_FIT)
            run = self._trials.run(change, Plan(steps=steps, marks=False), options.timeout or LONGEST_FIRST_RUN)
            return judge_smaller_job(change, run.record)
        except LeakreproError as error:  # A release cannot be installed, or a changed scenario does not load.
            return Outcome(result="failed", reason=str(error))

    def _prepared_judge(self) -> Judge:
        """The original is run again only once there is a change to compare it with."""
        progress = self.progress
        if self._judge is None:
            progress.baseline = progress.baseline or Baseline(plan=plan_for(progress.first, self._trials))
            while len(progress.baseline.runs) < 2:
                self._check_time()
                run_original(progress.baseline, self._trials, _trial_seconds(progress.first.seconds))
                self._save()
            self._judge = Judge(progress.first, progress.baseline, self._trials)
            if obstacle := self._judge.obstacle:
                raise Unrepeatable(obstacle)
        return self._judge

    def _check_time(self) -> None:
        """Called before each run. The first is always made, so that even a small budget gets somewhere."""
        if self._has_run and time.monotonic() >= self._deadline:
            raise OutOfTime
        self._has_run = True

    def _save(self) -> None:
        write_atomically(self._state, msgspec.json.encode(self.progress), private=True)


def _why_nothing_to_fix(first: Record) -> str:
    verdict = first.verdict
    seen = f" in its first {format_duration(first.seconds)}" if first.outcome == "timeout" else ""
    lead = "No leak could be seen" if verdict.label == "inconclusive" else "There is nothing to fix"
    return f"{lead}: the verdict{seen} is {verdict.label}. {verdict.reason}"


def _trial_seconds(original: float) -> float:
    return max(SLOWEST_TRIAL[0] * original, SLOWEST_TRIAL[1])
