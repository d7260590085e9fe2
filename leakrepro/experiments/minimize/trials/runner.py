"""Run a script in the scratch folder, as `watch --explain` would: in a fresh process, or forked from a warm one."""

import contextlib
import json
import os
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from leakrepro.collect.endings import Ending
from leakrepro.experiments.altered.program import AlteredProgram
from leakrepro.experiments.altered.target import Target
from leakrepro.experiments.altered.until import Until
from leakrepro.experiments.judging import gravest_record
from leakrepro.experiments.minimize.script.places import MARK
from leakrepro.experiments.minimize.trials.fork_server import ForkServer
from leakrepro.record.model import CommandRun, Record, Settings
from leakrepro.runner.processes.channel import EventChannel
from leakrepro.runner.processes.supervisor import Supervisor
from leakrepro.runner.results.assembly import EndedRun
from leakrepro.runner.results.phases import split_run
from leakrepro.runner.variables import THREAD_VARIABLES

TRIAL_NAME = "leakrepro_trial.py"


class Interrupted(Exception):
    """The user has pressed Ctrl-C, or sent another signal that ends the command."""


class Trials:
    def __init__(self, target: Target, program: AlteredProgram) -> None:
        self.scratch = program.scratch
        self.count = 0
        # Whether forked trials search the libraries for a holder, which takes longer than most trials do.
        self.search_libraries = True
        self._target, self._program, self._signals = target, program, program.signals
        self._script = target.folder / TRIAL_NAME
        self._own_modules: set[str] = set()
        self._server: ForkServer | None = None
        self._preloaded: dict[str, Any] | None = None

    def close(self) -> None:
        if self._server:
            self._server.close()
        self._server = None

    def include(self, original: Record) -> None:
        self._program.include(original)
        self._own_modules = {own.name.partition(".")[0] for own in original.own_modules}

    def run_original(self, seconds: float, until: Until) -> Record:
        target = self._target
        if target.is_notebook and target.script:
            script = target.script.with_suffix(".py")
            return self._counted(self._program.run([script.name], {script: target.source}, seconds, until))
        return self._counted(self._program.run(target.arguments, {}, seconds, until))

    def run_fresh(self, source: str, seconds: float, until: Until | None = None) -> Record:
        """Run it in a new process."""
        arguments = [os.path.relpath(self._script, self._target.cwd)]
        return self._counted(self._program.run(arguments, self._as_script(source), seconds, until))

    def run_apart(self, script: Path, fill: Callable[[Path], None], seconds: float, until: Until) -> Record:
        return self._counted(self._program.run_apart(script, fill, seconds, until))

    def run_forked(self, source: str, seconds: float, explain: bool = True) -> Record | None:
        """None if the script crashed, since that is not worth the time of a verdict."""
        script = self._write(source, {})
        run = self._fork(script, replace(self._limited(seconds), explain=explain), None)
        if run.ending.outcome == "crashed":
            return None
        return gravest_record(split_run(run, CommandRun(argv=["python", str(script)], script=str(script))))

    def survey(
        self, source: str, seconds: float, leak: int | None, is_first: bool, modules: Mapping[Path, str]
    ) -> bytes | None:
        """What the recorder saved of an instrumented script, or of instrumented `modules`. None if that failed."""
        script, path = self._write(source, modules), self.scratch.root / "survey.json"
        path.unlink(missing_ok=True)
        request = {"script": str(script), "path": str(path), "seconds": seconds, "leak": leak, "is_first": is_first}
        run = self._fork(script, self._limited(seconds + 10), request)
        return path.read_bytes() if run.ending.outcome == "completed" and path.exists() else None

    def preload(self, modules: list[str], variables: dict[str, str], seconds: float) -> None:
        """Import these in the fork server. That is safe, as they have been imported under the memory limit once."""
        earlier = self._preloaded["modules"] if self._preloaded else []
        server = self._warm_server()
        # The user's own modules may read the arguments or files as they are imported, so each trial imports them.
        libraries = [name for name in modules if name.partition(".")[0] not in self._own_modules]
        self._preloaded = {"modules": [*earlier, *libraries], "variables": variables, "seconds": seconds}
        self._load(server)

    def forget_preloaded(self) -> None:
        """Let each trial import the libraries itself, since some do not survive a fork."""
        self._preloaded = None
        self.close()

    def _warm_server(self) -> ForkServer:
        if self._server is None or not (self._server.is_alive and self._server.is_clean):
            self.close()
            # A pool of threads does not survive a fork, and is very slow on a busy machine.
            variables = {**dict.fromkeys(THREAD_VARIABLES, "1"), **os.environ, **self._program.settings.env}
            variables |= self._program.variables
            self._server = ForkServer(self._program.python, self.scratch, self._target.cwd, variables)
            self._load(self._server)
        return self._server

    def _load(self, server: ForkServer) -> None:
        if self._preloaded:
            server.request(**self._preloaded)
            deadline = time.monotonic() + self._preloaded["seconds"]
            while server.running() and time.monotonic() < deadline and not self._signals:
                server.wait(0.1)
            if server.running() or not server.is_alive:
                server.is_alive, self._preloaded = False, None
            server.note_files()

    def _fork(self, script: Path, settings: Settings, survey: dict[str, Any] | None) -> EndedRun:
        server, job = self._warm_server(), self.scratch.root / "job.json"
        (self.scratch.root / "events").unlink(missing_ok=True)
        with contextlib.closing(EventChannel(self.scratch.root)) as channel:
            options = {
                "channel": str(channel.path),
                "steps": None,
                "explain": settings.explain,
                "peak": False,
                "mine": settings.mine,
                "search_libraries": self.search_libraries,
                "memory_limit": settings.memory_limit_bytes,
            }
            self.scratch.write(job, json.dumps(options))
            supervisor = Supervisor(server, channel, settings, None)
            server.request(
                script=str(script), cwd=str(self._cwd), log=str(self._program.log), job=str(job), survey=survey
            )
            stopped, exit_status = supervisor.supervise(self._signals, None)
        self.check_signals()
        self.count += 1
        ending = stopped or Ending("completed" if exit_status.exit_code == 0 else "crashed")
        return EndedRun(supervisor, settings, {}, ending, exit_status)

    @property
    def _cwd(self) -> Path:
        return self.scratch.place(self._target.cwd)

    def _limited(self, seconds: float) -> Settings:
        return replace(self._program.settings, timeout_seconds=seconds)

    def _as_script(self, source: str) -> dict[Path, str]:
        return {self._script: source.replace(f"{MARK}/", f"{self.scratch.copy}/")}

    def _write(self, source: str, modules: Mapping[Path, str]) -> Path:
        self._program.alter({**modules, **self._as_script(source)})
        return self.scratch.place(self._script)

    def check_signals(self) -> None:
        if self._signals:
            raise Interrupted

    def _counted(self, record: Record) -> Record:
        self.check_signals()
        self.count += 1
        return record
