"""Get the probe into a job that is already running, or say why that cannot be done."""

import contextlib
import importlib.metadata
import os
import re
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import psutil
from packaging.version import Version

from leakrepro.errors import BadInputError, CannotMeasureError
from leakrepro.files import printable
from leakrepro.runner import linux
from leakrepro.runner.attach.injector import CANNOT_CALL, NO_ANSWER
from leakrepro.runner.interpreter import OLDEST_PYTHON
from leakrepro.runner.own_modules import module_command

PROBE = Path(__file__).parents[2] / "probe"
ANSWER_SECONDS = 20
OLDEST_MEMRAY = "1.18"
_PYTHON_FILE = re.compile(r"/(?:lib)?python(\d)\.(\d+)[a-z]*(?:\.so[\d.]*)?$")
_REMOTE_EXEC = "import sys; sys.remote_exec(int(sys.argv[1]), sys.argv[2])"


class Injection:
    """The constructor checks all that can be checked without touching the job. `run` then loads the probe."""

    def __init__(self, pid: int) -> None:
        self._pid, self._process = pid, psutil.Process(pid)
        self.owner = self._process.uids().effective
        self._check_permission()
        self._check_state()
        version = self._python_version()
        program = Path(self._process.exe())
        is_plain_python = program.name.startswith("python") and program.exists()
        # sys.remote_exec has to be called from the job's own release, and another user's program is not ours to run.
        self._uses_remote_exec = version >= (3, 14) and is_plain_python and self.owner == os.geteuid()
        if not self._uses_remote_exec:
            self._check_tools(version)

    def _refusal(self, reason: str, detail: str = "") -> CannotMeasureError:
        outside = f"`leakrepro watch --pid {self._pid}` needs none of that, and gives a verdict from outside."
        return CannotMeasureError(f"Cannot attach to process {self._pid}: {reason} {outside}", detail)

    def _check_permission(self) -> None:
        if os.geteuid() not in (0, self.owner):
            raise self._refusal(f"it belongs to {self._process.username()}. Run leakrepro as that user, or with sudo.")
        if not linux.may_trace(self._pid):
            raise self._refusal(linux.why_tracing_is_forbidden())

    def _check_state(self) -> None:
        if self._process.status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP):
            raise self._refusal("it is stopped. Let it go on, and try again.")
        if tracer := linux.tracer_of(self._pid):
            raise self._refusal(f"process {tracer} is tracing it already. Try again once that has let go.")
        if not linux.is_in_same_container(self._pid):
            raise self._refusal("it is in another container, or has private mounts. Run leakrepro in there.")

    def _python_version(self) -> tuple[int, int]:
        version = _python_version_of(self._pid)
        if version is None:
            inside = [child.pid for child in self._process.children(recursive=True) if _python_version_of(child.pid)]
            advice = f"Under it, these are: {', '.join(map(str, inside[:8]))}." if inside else "Check the number."
            raise BadInputError(f"Process {self._pid} ({printable(self._process.name())}) is not Python. {advice}")
        if version < OLDEST_PYTHON:
            raise self._refusal(f"it runs Python {version[0]}.{version[1]}, and the probe needs 3.7 or newer.")
        return version

    def _check_tools(self, version: tuple[int, int]) -> None:
        missing = [] if shutil.which("gdb") else ["gdb (`apt install gdb`)"]
        if not _has_memray():
            missing.append(f"memray (`pip install 'memray>={OLDEST_MEMRAY}'`)")
        if missing:
            needs = " and ".join(missing)
            raise self._refusal(f"for Python {version[0]}.{version[1]}, leakrepro needs {needs}. The job does not.")

    def run(self, job: Path, keep_alive: Path, signals: list[int]) -> None:
        """Have the job run the probe's loader. Return once it has begun, which it shows by removing the script."""
        descriptor, script = tempfile.mkstemp(prefix="leakrepro-", suffix=".py")
        with open(descriptor, "w", encoding="utf-8") as file:
            call = f"enter({str(PROBE)!a}, {str(job)!a}, {str(keep_alive)!a}, {script!a})"
            file.write(f"{(PROBE / 'entry' / 'loader.py').read_text(encoding='utf-8')}\n{call}\n")
        os.chown(script, self.owner, -1)
        try:
            if self._uses_remote_exec:
                self._through_python(script)
            else:
                self._through_gdb(script, signals)
        except (CannotMeasureError, KeyboardInterrupt):
            Path(script).unlink(missing_ok=True)
            raise
        deadline = time.monotonic() + ANSWER_SECONDS
        while os.path.exists(script):
            if not self._process.is_running():
                Path(script).unlink(missing_ok=True)
                raise CannotMeasureError(f"Process {self._pid} ended before it could be measured.")
            if signals:
                raise KeyboardInterrupt
            # The script stays, since Python would print an error in the job if it woke and found none.
            if time.monotonic() > deadline:
                raise self._refusal(
                    f"its main thread ran no Python code for {ANSWER_SECONDS} s. Try again while that is at work."
                )
            time.sleep(0.01)

    def _through_python(self, script: str) -> None:
        command = [self._process.exe(), "-I", "-S", "-c", _REMOTE_EXEC, str(self._pid), script]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
        if done.returncode:
            message = done.stderr.strip().rpartition("\n")[2]
            if "not enabled" in message:
                raise self._refusal("it was started with remote debugging off (PYTHON_DISABLE_REMOTE_DEBUG).")
            if "Permission" in message:
                raise self._refusal(linux.why_tracing_is_forbidden(), message)
            raise self._refusal("sys.remote_exec failed.", message)

    def _through_gdb(self, script: str, signals: list[int]) -> None:
        with tempfile.TemporaryFile("w+", errors="replace") as output:
            injector = subprocess.Popen(
                [*module_command("leakrepro.runner.attach.injector"), str(self._pid), script],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=os.environ | {"DEBUGINFOD_URLS": "", "PYTHONWARNINGS": "ignore"},  # gdb must not download symbols.
                start_new_session=True,  # Ctrl-C must not reach gdb.
            )
            while injector.poll() is None:
                if signals:  # gdb is left to finish. The job then finds no supervisor, and loads no probe.
                    raise KeyboardInterrupt
                time.sleep(0.01)
            output.seek(0)
            message = output.read().strip()[-2000:]
        if message == NO_ANSWER:
            raise self._refusal("none of its threads did any work. Try again while it is busy.")
        if message.startswith(CANNOT_CALL):
            reason = "gdb failed a trial here, so the job was not touched. A processor with AMX needs gdb 14 or newer."
            raise self._refusal(reason, message)
        if "permission" in message:
            raise self._refusal(linux.why_tracing_is_forbidden())
        if message:
            raise self._refusal("memray's injector failed.", message)


def _has_memray() -> bool:
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        return Version(importlib.metadata.version("memray")) >= Version(OLDEST_MEMRAY)
    return False


def _python_version_of(pid: int) -> tuple[int, int] | None:
    """Read the version from the name of the process's program, or of its libpython."""
    for path in linux.mapped_files(pid):
        if found := _PYTHON_FILE.search(path):
            return int(found[1]), int(found[2])
    return None
