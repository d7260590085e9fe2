"""The sandbox for experiments. It redirects a command's writes to an overlay, or else refuses as many as it can."""

import contextlib
import functools
import os
import re
import stat
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from leakrepro.collect.endings import Ending
from leakrepro.errors import CannotMeasureError
from leakrepro.files import state_dir
from leakrepro.runner import linux
from leakrepro.runner.scratch import scratch_folder

PREFIX = "leakrepro-sandbox-"
_CACHES = ("MPLCONFIGDIR", "NUMBA_CACHE_DIR", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "CUDA_CACHE_PATH")
# What a program prints when it tries one of the few writes that an overlay cannot take.
_OVERLAY_REFUSALS = ("Value too large for", "Read-only file system", "Invalid cross-device link", "resource busy")


class Written(NamedTuple):
    """A file that a command wrote in its sandbox."""

    name: str  # its path from the top of its file system, or from $TMPDIR
    path: Path  # where it can be read, until the sandbox is closed
    is_temporary: bool


class Rules(NamedTuple):
    shared: tuple[Path, ...] = ()  # folders of leakrepro's own, in which the program's writes are real
    is_trusted: bool = True  # False for code that leakrepro has altered
    network: bool = True  # whether it may reach the network, and the local sockets of other programs
    on_written: Callable[[Written], None] | None = None  # It is shown each file, before those are thrown away.

    def sharing(self, *folders: Path) -> "Rules":
        return self._replace(shared=(*self.shared, *folders))


class InPlace:
    """No sandbox: the command's writes are real. This also defines the interface of `Sandbox`."""

    def wrap(self, argv: Sequence[str], cwd: Path, variables: Mapping[str, str]) -> tuple[list[str], dict[str, str]]:
        """Return the command and the variables to start in `cwd`."""
        return list(argv), dict(variables)

    def start_error(self) -> str | None:
        """Once the command has ended, return why it could not start. Raise if the sandbox itself could not be made."""
        return None

    def explain_ending(self, ending: Ending, log: str) -> Ending:
        """Add a note to the ending if the sandbox may have caused the failure."""
        return ending

    def changes(self) -> set[tuple[str, int]]:
        """Return a fingerprint of what has been written outside the shared folders, to compare with an earlier one."""
        return set()


class Sandbox(InPlace):
    """The sandbox of one command. What the command wrote is thrown away with `folder`."""

    def __init__(self, rules: Rules, folder: Path, has_overlay: bool) -> None:
        self._rules, self._folder, self._has_overlay = rules, folder, has_overlay
        self._temporary = folder / "temporary"
        self._caches = self._temporary / ".cache"
        self._caches.mkdir(parents=True)
        self._opened = self._caches.stat().st_mtime_ns

    def wrap(self, argv: Sequence[str], cwd: Path, variables: Mapping[str, str]) -> tuple[list[str], dict[str, str]]:
        rules, variables = self._rules, {**variables, **self._variables()}
        shared = [os.path.realpath(folder) for folder in (*rules.shared, self._temporary)]
        if not self._has_overlay:
            return linux.restricted_command(argv, shared, network=rules.network), variables
        places = _likely_places(argv, cwd, variables)
        command = linux.overlay_command(
            argv, self._folder, shared, places, network=rules.network, is_trusted=rules.is_trusted
        )
        return command, variables

    def _variables(self) -> dict[str, str]:
        if self._has_overlay and self._rules.is_trusted:  # The user's own program keeps its usual caches.
            return {}
        variables = dict.fromkeys(_CACHES, str(self._caches))
        variables |= {"TMPDIR": str(self._temporary), "PYTHONDONTWRITEBYTECODE": "1"}
        if not self._rules.network:
            variables["HF_HUB_OFFLINE"] = "1"  # Otherwise Hugging Face's libraries retry for minutes.
        return variables

    def explain_ending(self, ending: Ending, log: str) -> Ending:
        refusals = _OVERLAY_REFUSALS if self._has_overlay else ("Permission denied",)
        if ending.outcome != "crashed" or not any(refusal in log for refusal in refusals):
            return ending
        advice = "To let it write to your real files, add --in-place."
        if not self._rules.is_trusted:
            advice = "Point its output at a new folder in the project, or at $TMPDIR."
        failure = ending.sentence.rstrip(".")
        return ending._replace(sentence=f"{failure}. The sandbox may have refused that write. {advice}")

    def start_error(self) -> str | None:
        errors = linux.overlay_errors(self._folder)
        if errors.setup is not None:
            raise CannotMeasureError(f"The sandbox could not be made ({errors.setup}), so nothing was run.")
        return errors.start

    def changes(self) -> set[tuple[str, int]]:
        found = set()
        for parent, folders, files in os.walk(linux.overlay_changes_folder(self._folder)):
            for path in (os.path.join(parent, name) for name in (*folders, *files)):
                with contextlib.suppress(OSError):
                    found.add((path, os.lstat(path).st_ctime_ns))
        return found

    def written(self) -> Iterator[Written]:
        """The overlay also has copies of files that were never written to. Those have kept their earlier times."""
        for top in (self._temporary, *Path(linux.overlay_changes_folder(self._folder)).glob("*")):
            for parent, _, files in os.walk(top):
                for path in (Path(parent, name) for name in files):
                    if (found := path.lstat()).st_mtime_ns >= self._opened and stat.S_ISREG(found.st_mode):
                        yield Written(str(path.relative_to(top)), path, top == self._temporary)


def _likely_places(argv: Sequence[str], cwd: Path, variables: Mapping[str, str]) -> list[str]:
    """Guess where the command will write, from its arguments and variables, so that the overlay can prepare there.

    Checking a path also makes an automounter mount it, which could not happen later, inside the sandbox.
    """
    words = [part for word in argv[1:] for part in (word, *re.split(r"[\s=,:'\"]+", word))]
    words += [value for value in variables.values() if value.startswith("/")]
    places = []
    for path in (cwd, *(cwd / word for word in words), cwd / "..", Path.home(), Path("/var/tmp")):
        existing = next(candidate for candidate in (path, *path.parents) if os.path.exists(candidate))
        places.append(os.path.realpath(existing))
    return list(dict.fromkeys(places))


@contextlib.contextmanager
def open_sandbox(rules: Rules | None) -> Iterator[InPlace]:
    """With no rules there is no sandbox. If `why_unavailable` gives a reason, get the user's consent first."""
    if rules is None:
        yield InPlace()
        return
    place = _find_place()
    parent = place if isinstance(place, Path) else Path(tempfile.gettempdir())
    with scratch_folder(parent, PREFIX) as folder:
        sandbox = Sandbox(rules, folder, has_overlay=isinstance(place, Path))
        yield sandbox
        if rules.on_written:
            for written in sandbox.written():
                rules.on_written(written)


def why_unavailable() -> str | None:
    """Return a sentence that says why this machine allows no overlay, or None if it allows one."""
    place = _find_place()
    return None if isinstance(place, Path) else f"This machine allows no sandbox ({place})."


def has_landlock() -> bool:
    return linux.can_restrict_writes()


@functools.cache
def _find_place() -> Path | str:
    """Return a folder that can hold an overlay's writes, or why there is none. A disk is best: it takes no memory."""

    folders = [folder.resolve() for folder in (Path(tempfile.gettempdir()), Path("/var/tmp"), state_dir())]
    reasons = []
    for folder in sorted(folders, key=linux.is_in_memory):
        try:
            _try_a_write(folder)
        except (OSError, CannotMeasureError) as error:
            reasons.append(getattr(error, "strerror", None) or str(error))
        else:
            return folder
    return reasons[0]


def _try_a_write(parent: Path) -> None:
    with scratch_folder(parent, PREFIX) as folder, scratch_folder(parent, PREFIX) as project:
        command, _ = Sandbox(Rules(network=False), folder, has_overlay=True).wrap(["mkdir", "made"], project, {})
        status = subprocess.run(command, cwd=project, stdin=subprocess.DEVNULL, capture_output=True).returncode
        if (setup_error := linux.overlay_errors(folder).setup) is not None:
            raise CannotMeasureError(setup_error)
        if status != 0 or (project / "made").exists():
            raise CannotMeasureError(f"an overlay does not work in {parent}")
