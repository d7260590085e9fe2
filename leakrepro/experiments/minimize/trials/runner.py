"""Run a script in the scratch folder, as `watch --explain` would: in a fresh process, or forked from a warm one."""

import contextlib
import json
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from leakrepro.collect.endings import Ending
from leakrepro.experiments.judging import gravest_record
from leakrepro.experiments.minimize.target import Target
from leakrepro.experiments.minimize.trials.fork_server import ForkServer
from leakrepro.experiments.minimize.trials.scratch import Scratch
from leakrepro.record.model import CommandRun, Record, Settings
from leakrepro.runner.command import Launch, measure_command
from leakrepro.runner.processes.channel import EventChannel
from leakrepro.runner.processes.supervisor import Supervisor
from leakrepro.runner.results.assembly import EndedRun
from leakrepro.runner.results.phases import split_run
from leakrepro.runner.variables import THREAD_VARIABLES

TRIAL_NAME = "leakrepro_trial.py"


class Interrupted(Exception):
    """The user has pressed Ctrl-C, or sent another signal that ends the command."""


class Trials:
    def __init__(self, target: Target, python: str, settings: Settings, scratch: Scratch, signals: list[int]) -> None:
        self.settings = settings
        self.count = 0
        # Whether forked trials search the libraries for a holder, which takes longer than most trials do.
        self.search_libraries = True
        self._target, self._python, self._scratch, self._signals = target, python, scratch, signals
        self._log = scratch.root / "trial.log"
        self._script: Path | None = None
        self._server: ForkServer | None = None
        self._preloaded: dict[str, Any] | None = None

    def close(self) -> None:
        if self._server:
            self._server.close()
        self._server = None

    def run_original(self, seconds: float) -> Record:
        self._reset()
        return self._run_fresh(list(map(self._scratch.relocate, self._target.arguments)), self._cwd, seconds)

    def run_fresh(self, source: str, seconds: float, as_path: Path | None = None, alone: bool = False) -> Record:
        """Run it in a new process. `as_path` is where the user will have it. `alone` hides the project's files."""
        script = self._write(source, as_path, alone)
        cwd = self._scratch.place(self._target.cwd, alone)
        cwd.mkdir(parents=True, exist_ok=True)
        return self._run_fresh([os.path.relpath(script, cwd)], cwd, seconds)

    def _run_fresh(self, arguments: Sequence[str], cwd: Path, seconds: float) -> Record:
        launch = Launch([self._python, *arguments], cwd, "log", False, None, sandbox=self._scratch.rules)
        record = gravest_record(measure_command(launch, self._limited(seconds), self._log, self._signals, None))
        self._count()
        assert record.command
        record.command.argv = ["python", *arguments]
        return msgspec.json.decode(self._scratch.restore(msgspec.json.encode(record).decode()), type=Record)

    def run_forked(self, source: str, seconds: float, explain: bool = True) -> Record | None:
        """None if the script crashed, since that is not worth the time of a verdict."""
        script = self._write(source)
        run = self._fork(script, replace(self._limited(seconds), explain=explain), None)
        if run.ending.outcome == "crashed":
            return None
        return gravest_record(split_run(run, CommandRun(argv=["python", str(script)], script=str(script))))

    def survey(self, source: str, seconds: float, leak: int | None, is_first: bool) -> bytes | None:
        """What the recorder saved of an instrumented script. None if that failed."""
        script, path = self._write(source), self._scratch.root / "survey.json"
        path.unlink(missing_ok=True)
        request = {"script": str(script), "path": str(path), "seconds": seconds, "leak": leak, "is_first": is_first}
        run = self._fork(script, self._limited(seconds + 10), request)
        return path.read_bytes() if run.ending.outcome == "completed" and path.exists() else None

    def preload(self, modules: list[str], variables: dict[str, str], seconds: float) -> None:
        """Import these in the fork server. That is safe, as they have been imported under the memory limit once."""
        earlier = self._preloaded["modules"] if self._preloaded else []
        server = self._warm_server()
        self._preloaded = {"modules": [*earlier, *modules], "variables": variables, "seconds": seconds}
        self._load(server)

    def forget_preloaded(self) -> None:
        """Let each trial import the libraries itself, since some do not survive a fork."""
        self._preloaded = None
        self.close()

    def _warm_server(self) -> ForkServer:
        if self._server is None or not (self._server.is_alive and self._server.is_clean):
            self.close()
            # A pool of threads does not survive a fork, and is very slow on a busy machine.
            variables = {**dict.fromkeys(THREAD_VARIABLES, "1"), **os.environ, **self.settings.env}
            self._server = ForkServer(self._python, self._scratch, self._target.cwd, variables)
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
        server, job = self._warm_server(), self._scratch.root / "job.json"
        (self._scratch.root / "events").unlink(missing_ok=True)
        with contextlib.closing(EventChannel(self._scratch.root)) as channel:
            options = {
                "channel": str(channel.path),
                "steps": None,
                "explain": settings.explain,
                "peak": False,
                "search_libraries": self.search_libraries,
                "memory_limit": settings.memory_limit_bytes,
            }
            self._scratch.write(job, json.dumps(options))
            supervisor = Supervisor(server, channel, settings, None)
            server.request(script=str(script), cwd=str(self._cwd), log=str(self._log), job=str(job), survey=survey)
            stopped, exit_status = supervisor.supervise(self._signals, None)
        self._count()
        ending = stopped or Ending("completed" if exit_status.exit_code == 0 else "crashed")
        return EndedRun(supervisor, settings, {}, ending, exit_status)

    @property
    def _cwd(self) -> Path:
        return self._scratch.place(self._target.cwd)

    def _limited(self, seconds: float) -> Settings:
        return replace(self.settings, timeout_seconds=seconds)

    def _reset(self) -> None:
        self._scratch.reset(self._script)
        self._log.unlink(missing_ok=True)  # A trial could have left a link here.

    def _write(self, source: str, as_path: Path | None = None, alone: bool = False) -> Path:
        self._reset()
        self._script = self._scratch.place(as_path or self._target.script.with_name(TRIAL_NAME), alone)
        self._scratch.write(self._script, source)
        return self._script

    def check_signals(self) -> None:
        if self._signals:
            raise Interrupted

    def _count(self) -> None:
        self.check_signals()
        self.count += 1
