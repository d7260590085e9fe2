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
from leakrepro.runner.attach.injector import CANNOT_CALL, NO_ANSWER
from leakrepro.runner.environment import OLDEST_PYTHON, printable
from leakrepro.runner.processes.helpers import module_command

PROBE = Path(__file__).parents[2] / "probe"
ANSWER_SECONDS = 20
OLDEST_MEMRAY = "1.18"
_PYTHON_FILE = re.compile(r"/(?:lib)?python(\d)\.(\d+)[a-z]*(?:\.so[\d.]*)?(?: \(deleted\))?$", re.MULTILINE)
_REMOTE_EXEC = "import sys; sys.remote_exec(int(sys.argv[1]), sys.argv[2])"
_YAMA = {
    "1": "Linux's Yama module lets a user attach only to a debugger's own children (ptrace_scope is 1). Run leakrepro "
    "with sudo, or allow it with `sudo sysctl kernel.yama.ptrace_scope=0`.",
    "2": "Linux's Yama module lets only root attach (ptrace_scope is 2). Run leakrepro with sudo.",
    "3": "Linux's Yama module forbids all attaching until the next boot (ptrace_scope is 3).",
}
_NEEDS_CAPABILITY = (
    "the system does not let this process trace it. That needs the capability CAP_SYS_PTRACE: run leakrepro with "
    "sudo, or start the container with --cap-add SYS_PTRACE."
)


class Injection:
    """Making one checks all that can be checked without touching the job."""

    def __init__(self, pid: int) -> None:
        self._pid, self._process = pid, psutil.Process(pid)
        self.owner = self._process.uids().effective
        self._check_permission()
        self._check_state()
        version = self._python_version()
        program = Path(self._process.exe())
        is_plain_python = program.name.startswith("python") and program.exists()
        # sys.remote_exec has to be called from the job's own release, and another user's program is not ours to run.
        self._is_remote = version >= (3, 14) and is_plain_python and self.owner == os.geteuid()
        if not self._is_remote:
            self._check_tools(version)

    def _refusal(self, reason: str, detail: str = "") -> CannotMeasureError:
        outside = f"`leakrepro watch --pid {self._pid}` needs none of that, and gives a verdict from outside."
        return CannotMeasureError(f"Cannot attach to process {self._pid}: {reason} {outside}", detail)

    def _check_permission(self) -> None:
        if os.geteuid() not in (0, self.owner):
            raise self._refusal(f"it belongs to {self._process.username()}. Run leakrepro as that user, or with sudo.")
        try:
            os.close(os.open(f"/proc/{self._pid}/mem", os.O_RDONLY))  # the kernel checks this as it checks ptrace
        except PermissionError as error:
            raise self._refusal(why_forbidden()) from error

    def _check_state(self) -> None:
        if self._process.status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP):
            raise self._refusal("it is stopped. Let it go on, and try again.")
        if tracer := re.search(rb"TracerPid:\s*([1-9]\d*)", Path(f"/proc/{self._pid}/status").read_bytes()):
            raise self._refusal(f"process {int(tracer[1])} is tracing it already. Try again once that has let go.")
        for kind in ("mnt", "net"):
            if os.readlink(f"/proc/{self._pid}/ns/{kind}") != os.readlink(f"/proc/self/ns/{kind}"):
                raise self._refusal("it is in another container, or has private mounts. Run leakrepro in there.")

    def _python_version(self) -> tuple[int, int]:
        version = python_version_of(self._pid)
        if version is None:
            inside = [child.pid for child in self._process.children(recursive=True) if python_version_of(child.pid)]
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

    def run(self, job: Path, lease: Path, signals: list[int]) -> None:
        """Returns once the job has begun the script, which shows by its removing the file."""
        descriptor, script = tempfile.mkstemp(prefix="leakrepro-", suffix=".py")
        with open(descriptor, "w", encoding="utf-8") as file:
            call = f"enter({str(PROBE)!a}, {str(job)!a}, {str(lease)!a}, {script!a})"
            file.write(f"{(PROBE / 'entry' / 'loader.py').read_text(encoding='utf-8')}\n{call}\n")
        os.chown(script, self.owner, -1)
        try:
            self._through_python(script) if self._is_remote else self._through_gdb(script, signals)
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
            said = done.stderr.strip().rpartition("\n")[2]
            if "not enabled" in said:
                raise self._refusal("it was started with remote debugging off (PYTHON_DISABLE_REMOTE_DEBUG).")
            raise self._refusal(why_forbidden() if "Permission" in said else "sys.remote_exec failed.", said)

    def _through_gdb(self, script: str, signals: list[int]) -> None:
        with tempfile.TemporaryFile("w+", errors="replace") as output:
            injector = subprocess.Popen(
                [*module_command("leakrepro.runner.attach.injector"), str(self._pid), script],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=os.environ | {"DEBUGINFOD_URLS": "", "PYTHONWARNINGS": "ignore"},  # gdb must download no symbols
                start_new_session=True,  # out of the reach of Ctrl-C
            )
            while injector.poll() is None:
                if signals:  # gdb is left to finish, and the job then finds that nobody awaits the probe
                    raise KeyboardInterrupt
                time.sleep(0.01)
            output.seek(0)
            said = output.read().strip()[-2000:]
        if said == NO_ANSWER:
            raise self._refusal("none of its threads did any work. Try again while it is busy.")
        if said.startswith(CANNOT_CALL):
            reason = "gdb failed a trial here, so the job was not touched. A processor with AMX needs gdb 14 or newer."
            raise self._refusal(reason, said)
        if "permission" in said:
            raise self._refusal(why_forbidden())
        if said:
            raise self._refusal("memray's injector failed.", said)


def _has_memray() -> bool:
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        return Version(importlib.metadata.version("memray")) >= Version(OLDEST_MEMRAY)
    return False


def why_forbidden(scope_file: Path = Path("/proc/sys/kernel/yama/ptrace_scope")) -> str:
    scope = scope_file.read_text().strip() if scope_file.exists() else "0"
    return _YAMA[scope] if scope in _YAMA and (os.geteuid() or scope == "3") else _NEEDS_CAPABILITY


def python_version_of(pid: int) -> tuple[int, int] | None:
    """From the name of its program or of its libpython."""
    try:
        found = _PYTHON_FILE.search(Path(f"/proc/{pid}/maps").read_text(errors="replace"))
    except OSError:
        return None
    return (int(found[1]), int(found[2])) if found else None
