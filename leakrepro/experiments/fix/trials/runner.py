"""Run the program with a change, marked so that it tells what it computes."""

import hashlib
import json
import math
import os
import re
import subprocess
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from leakrepro.experiments.altered.program import AlteredProgram
from leakrepro.experiments.altered.until import Until
from leakrepro.experiments.fix.change import Change
from leakrepro.experiments.fix.results.texts import Results
from leakrepro.experiments.fix.trials import phases
from leakrepro.experiments.fix.trials.gathering import Gatherer
from leakrepro.experiments.fix.trials.marks import Marks, marked, unmarked
from leakrepro.experiments.fix.trials.places import Place, moved_lines
from leakrepro.experiments.fix.trials.programs import Program, Start
from leakrepro.probe import witness
from leakrepro.record.environment import BuiltEnvironment
from leakrepro.record.model import Record
from leakrepro.runner.envs.build import Recipe, ensure_environment
from leakrepro.runner.envs.pythons import choose_python
from leakrepro.runner.processes.supervisor import interruption
from leakrepro.runner.sandbox import open_sandbox
from leakrepro.runner.variables import secret_values
from leakrepro.workload.environments import note_environment

NO_CHANGE = Change("", {})
ASKING_SECONDS = 120
# A library's loop cannot be ended early, so it is stopped at this share of the steps. The user's own loops end before.
STOP_SHARE = 1.25
# These make output and files the same from run to run. The user's own values win.
_STEADY = {"PYTHONHASHSEED": "0", "PYTHONUNBUFFERED": "1", "PYTHONWARNINGS": "ignore", "SOURCE_DATE_EPOCH": "315532800"}


class Interrupted(Exception):
    pass


class Plan(msgspec.Struct, kw_only=True):
    """How the original and every changed program are run, so that they can be compared."""

    steps: int | None = None  # None if the program runs to its own end
    step_source: str = ""
    loops: list[tuple[str, int]] = []  # Their lengths are noted, and they end after those steps.
    step_loop: tuple[str, int] | None = None
    reads: list[tuple[str, int]] = []  # the statements that read what the leak keeps
    phase: str = ""  # where the loop that grows is, as FILE:LINE, if there are several
    marks: bool = True  # False if the program fails with them


class Run(NamedTuple):
    record: Record
    results: Results
    is_of_phase: bool = True  # False if the loop that grew was too quick to be seen, and the record is of another


class Trials:
    def __init__(self, program: Program, copy: AlteredProgram, built: BuiltEnvironment | None) -> None:
        self.program, self._copy, self._built = program, copy, built
        self._python = copy.python
        self.originals: dict[Path, bytes] = {}  # the user's files, the script first
        self._answers: dict[str, str] = {}

    def diagnose(self, seconds: float, until: Until) -> Record:
        """Run the program as it is, with --explain."""
        given = self._copy.settings
        self._copy.settings, self._copy.choose = replace(given, explain=True), phases.most_collected
        try:
            record = self.program.run(self._copy, Start({}, None, seconds, until))
        finally:
            self._copy.settings = given
        self._check_signals()
        return note_environment(record, self._built)

    def include(self, first: Record) -> None:
        if not self.program.is_scenario:
            self._copy.include(first)
        self.originals = {path: path.read_bytes() for path in self.program.files(first) if path.is_file()}

    def run(self, change: Change, plan: Plan, seconds: float, explain: bool = False) -> Run:
        if not change.requirements:
            return self._run(change, plan, seconds, explain, self._python, self._built)
        # An upgrade leaves the other packages as they are, unless the new release cannot run with them.
        recipe = Recipe(choose_python(self._python), list(change.requirements), layered=True)
        for alone in (True, False):
            python, built = ensure_environment(recipe._replace(alone=alone))
            run = self._run(change, plan, seconds, explain, python or self._python, built)
            if run.record.outcome != "crashed":
                break
        return run

    def _run(
        self, change: Change, plan: Plan, seconds: float, explain: bool, python: str, built: BuiltEnvironment | None
    ) -> Run:
        self._check_signals()
        copy, files = self._copy, {**self.originals, **change.files}
        given = copy.settings
        gatherer = Gatherer(copy.scratch, self.program.cwd, secret_values(given.env))
        variables = {**_STEADY, **given.env, witness.VARIABLE: self._write_job(plan, gatherer)}
        copy.settings = replace(given, explain=explain, steps=self._last_step(plan), env=variables)
        places = self._places_of(plan.phase, files)
        copy.choose = partial(phases.at_one_of, places)
        copy.python, copy.scratch.rules = python, copy.scratch.rules._replace(on_written=gatherer.add_outside)
        try:
            record = self.program.run(copy, Start(self._marked(files, plan), change.arguments, seconds))
        finally:
            copy.settings, copy.python = given, self._python
        self._check_signals()
        results = gatherer.results(copy.log)
        is_of_phase = not places or phases.deciding_place(record) in places or record.verdict.label == "leak"
        return Run(note_environment(self._as_unmarked(record, given.env), built), results, is_of_phase)

    def _places_of(self, place: str, files: Mapping[Path, bytes]) -> set[str]:
        """Where a FILE:LINE of the original is in the changed files."""
        name, _, line = place.rpartition(":")
        paths = [path for path in self.originals if line.isdecimal() and str(path).endswith(f"/{name}")]
        moved = (number for path in paths for number in moved_lines(self.originals[path], files[path], [int(line)]))
        return {f"{name}:{number}" for number in moved}

    def _last_step(self, plan: Plan) -> int | None:
        if self.program.is_scenario:
            return plan.steps or self._copy.settings.steps
        if plan.steps is None or (plan.step_loop and plan.marks):
            return None
        return math.ceil(plan.steps * STOP_SHARE) if plan.loops and plan.marks else plan.steps

    def _write_job(self, plan: Plan, gatherer: Gatherer) -> str:
        job = {
            "output": str(gatherer.output),
            "notes": str(gatherer.notes),
            "steps": plan.steps,
            "step_source": plan.step_source,
        }
        path = self._copy.scratch.root / "witness.json"
        path.unlink(missing_ok=True)  # An earlier run could have left a link here.
        path.write_text(json.dumps(job))
        return str(path)

    def _marked(self, files: Mapping[Path, bytes], plan: Plan) -> dict[Path, bytes]:
        def lines(path: Path, places: list[tuple[str, int]]) -> set[int]:
            here = [line for file, line in places if file == str(path)]
            return moved_lines(self.originals[path], files[path], here) if here else set()

        found = dict(files)
        for path in self.originals if plan.marks else ():
            counted = lines(path, [plan.step_loop] if plan.step_loop else [])
            heads = (line for line in counted if re.match(rb"\s*(for|while)\b", files[path].splitlines()[line - 1]))
            marks = Marks(
                values=self.program.is_scenario,
                loops=lines(path, plan.loops),
                step_loop=min(heads, default=None),
                reads=lines(path, plan.reads) if files == self.originals else (),
            )
            found[path] = marked(files[path], self.name_of(path), marks)
        return found

    def name_of(self, path: Path) -> str:
        """A file's name in notes and messages."""
        is_shared = sum(other.name == path.name for other in self.originals) > 1
        return re.sub(r"[^\w./-]", "_", "/".join(path.parts[-3:]) if is_shared else path.name)

    def place_name(self, place: Place) -> str:
        return f"{self.name_of(place[0])}:{place[1]}"

    def _as_unmarked(self, record: Record, variables: dict[str, str]) -> Record:
        """Make the record read as a run of the changed program, with nothing of the trial's own."""
        record = msgspec.json.decode(unmarked(msgspec.json.encode(record).decode()), type=Record)
        if saved := record.command or record.scenario:
            saved.source_sha256 = hashlib.sha256(saved.source.encode()).hexdigest()
        record.settings.env = {name: value for name, value in record.settings.env.items() if name in variables}
        record.environment.pop(witness.VARIABLE, None)
        return record

    def ask(self, code: str) -> str:
        if code not in self._answers:
            self._answers[code] = self._ask(code)
            self._check_signals()
        return self._answers[code]

    def _ask(self, code: str) -> str:
        copy = self._copy
        copy.alter({})
        cwd, variables = (
            copy.scratch.place(self.program.folders[-1]),
            {**os.environ, **copy.settings.env, **copy.variables},
        )
        with open_sandbox(copy.scratch.rules._replace(on_written=None)) as sandbox:
            command, variables = sandbox.wrap([self._python, "-c", code], cwd, variables)
            try:
                answer = subprocess.run(
                    command, cwd=cwd, env=variables, input=b"", capture_output=True, timeout=ASKING_SECONDS, check=True
                )
            except subprocess.SubprocessError:
                return ""
        return answer.stdout.decode(errors="replace")

    def _check_signals(self) -> None:
        if interruption(self._copy.signals):
            raise Interrupted
