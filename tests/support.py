"""Drive the real command, and make records without running anything."""

import contextlib
import fcntl
import json
import os
import pty
import select
import socket
import subprocess
import sys
import tempfile
import termios
import textwrap
import time
from pathlib import Path

import pytest

from leakrepro.experiments.judging import make_record
from leakrepro.record.model import Curve, Machine, Measurement, ScenarioRun, Settings
from leakrepro.runner.sandbox import why_unavailable
from leakrepro.units import GIB, MIB

ROOT = Path(__file__).parent.parent
needs_sandbox = pytest.mark.skipif(bool(why_unavailable()), reason="this machine allows no overlay in a namespace")

# Needs no library. Keeps `kib` a step, on top of `base` MiB.
KEEPER = """
    def run(probe, *, kib: int = 256, base: int = 0):
        kept = [b"x" * (base << 20)]
        for _ in probe.steps():
            if kib:
                kept.append(b"x" * (kib << 10))
"""


class Cli:
    """Runs `leakrepro` from this checkout, in a scratch folder."""

    def __init__(self, folder):
        self.folder = folder

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        return path

    def start(self, *arguments, env=None, prelude="", **popen):
        """`prelude` is code that runs first in its process, to stand in for another machine."""
        # Through sys.path and not PYTHONPATH, which the measured interpreter would inherit.
        launch = f"import sys; sys.path[0] = {str(ROOT)!r}\n{prelude}\nfrom leakrepro.cli.app import main; main()"
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(
            [sys.executable, "-c", launch, *map(str, arguments)],
            **{"cwd": self.folder, "encoding": "utf-8", **streams, **popen},
            env=os.environ | (env or {}),
        )

    def __call__(self, *arguments, status=0, stdin=None, timeout=600, may_crash=False, **options):
        if stdin is not None:
            options["stdin"] = subprocess.PIPE
        with self.start(*arguments, **options) as process:
            try:
                stdout, stderr = process.communicate(stdin, timeout=timeout)
            finally:
                process.kill()
        assert process.returncode == status, f"exit {process.returncode}\n{stdout[-3000:]}\n{stderr[-3000:]}"
        assert may_crash or f'File "{ROOT / "leakrepro" / "cli"}' not in stderr, stderr
        return subprocess.CompletedProcess(arguments, status, stdout, stderr)

    def json(self, command, *arguments, **options):
        return json.loads(self(command, "--json", *arguments, **options).stdout)


def unwrapped(text):
    return " ".join(text.split())


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return result


@contextlib.contextmanager
def listening():
    """A Unix socket that stands for a local database. Its path has to be short."""
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as server:
        server.bind(f"{folder}/db.sock")
        server.listen(1000)
        yield server


def was_reached(server):
    return bool(select.select([server], [], [], 0)[0])


def old_python(version="3.7"):
    """The path of that interpreter, from the PATH or pyenv; None if there is none. "3.14t" is a free-threaded one."""
    # A free-threaded build may also be installed under the ordinary name.
    is_that_build = f"import sys; sys.exit(('t' in sys.abiflags) != {version.endswith('t')})"
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    folders = [*pyenv.glob(f"versions/{version}.*/bin"), *map(Path, os.get_exec_path())]
    for python in (folder / f"python{version}" for folder in folders):
        if python.exists() and subprocess.run([python, "-c", is_that_build], capture_output=True).returncode == 0:
            return python
    return None


def measurement_of(counters=None, outcome="completed", **changes):
    """From lists of readings, one a step, given as `live=[...]` and so on. Other keywords set fields."""
    layers = {
        name: [None if value is None else max(0, round(value)) for value in changes.pop(name)]
        for name in list(changes)
        if name not in Measurement.__struct_fields__
    }
    steps = len(next(iter(layers.values()), []))
    fields = {
        "outcome": outcome,
        "exhausted": "cpu" if outcome == "out-of-memory" else None,
        "steps": steps,
        "seconds": steps / 10,
        "peak_bytes": max((value or 0 for column in layers.values() for value in column), default=0) + 50 * MIB,
        "settings": Settings(steps=steps, device="cpu", seed=0, threads=1, memory_limit_bytes=4 * GIB),
        "machine": Machine(system="Linux", architecture="x86_64", libc="", cpu="test", cores=2, memory_bytes=8 * GIB),
        "versions": {"python": "3.11.7"},
        "samples": Curve(
            step=list(range(1, steps + 1)),
            seconds=[step / 10 for step in range(1, steps + 1)],
            step_seconds=[0.1] * steps,
            layers=layers,
            counters=counters or {},
        ),
    }
    return Measurement(**fields | changes)


def record_of(scenario=None, **readings):
    return make_record(measurement_of(**readings), scenario or ScenarioRun(name="made-up"))


def on_a_terminal(cli, *arguments, env=None, react=None, prelude=""):
    """All that the command writes to a terminal of its own. `react` is given that so far, and may return keys."""
    ours, theirs = pty.openpty()

    def take_terminal():
        os.setsid()
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)

    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    env = {"TERM": "xterm", "COLUMNS": "80", "LINES": "24", **(env or {})}
    screen = b""
    with (
        cli.start(*arguments, env=env, prelude=prelude, preexec_fn=take_terminal, **streams),
        open(ours, "r+b", 0) as terminal,
    ):
        os.close(theirs)
        with contextlib.suppress(OSError):  # how Linux says that the other end has closed
            while select.select([terminal], [], [], 120)[0]:
                screen += terminal.read(65536)
                terminal.write((react and react(screen)) or b"")
    return screen.decode()
