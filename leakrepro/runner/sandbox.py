"""The sandbox for experiments: an overlay where the machine allows one, or else as much as Landlock can do."""

import contextlib
import functools
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from leakrepro.collect.endings import Ending
from leakrepro.errors import CannotMeasureError
from leakrepro.files import state_dir
from leakrepro.runner.linux import landlock, overlay
from leakrepro.runner.scratch import scratch_folder

PREFIX = "leakrepro-sandbox-"
_CACHES = ("MPLCONFIGDIR", "NUMBA_CACHE_DIR", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "CUDA_CACHE_PATH")
# What a program prints when it tries one of the few writes that an overlay cannot take.
_OVERLAY_REFUSALS = ("Value too large for", "Read-only file system", "Invalid cross-device link", "resource busy")


class Rules(NamedTuple):
    shared: tuple[Path, ...] = ()  # folders of leakrepro's own, in which the program's writes are real
    is_trusted: bool = True  # False for code that leakrepro has altered
    network: bool = True  # and the sockets of other programs

    def sharing(self, *folders: Path) -> "Rules":
        return self._replace(shared=(*self.shared, *folders))


class InPlace:
    """Stands for no sandbox."""

    def wrap(self, argv: Sequence[str], cwd: Path, variables: Mapping[str, str]) -> tuple[list[str], dict[str, str]]:
        """The command and the variables to start in `cwd`."""
        return list(argv), dict(variables)

    def start_error(self) -> str | None:
        """Why the command could not start, once it has ended. Raises if the sandbox itself could not be made."""
        return None

    def explained(self, ending: Ending, log: str) -> Ending:
        """With a word on the sandbox, if that may have caused the failure."""
        return ending

    def changes(self) -> set[tuple[str, int]]:
        """What has been written outside the shared folders, to be compared with an earlier answer."""
        return set()


class Sandbox(InPlace):
    """For one command. What it wrote is thrown away with `folder`."""

    def __init__(self, rules: Rules, folder: Path, has_overlay: bool) -> None:
        self._rules, self._folder, self._has_overlay = rules, folder, has_overlay
        self._temporary = folder / "temporary"
        self._temporary.mkdir()

    def wrap(self, argv: Sequence[str], cwd: Path, variables: Mapping[str, str]) -> tuple[list[str], dict[str, str]]:
        rules, variables = self._rules, {**variables, **self._variables()}
        shared = [os.path.realpath(folder) for folder in (*rules.shared, self._temporary)]
        if not self._has_overlay:
            return _launch(landlock, {"folders": shared, "network": rules.network}, argv), variables
        places = _likely_places(argv, cwd, variables)
        plan = overlay.Plan(str(self._folder), shared, places, rules.network, rules.is_trusted)
        if not rules.is_trusted:  # Landlock keeps it from sending signals to the user's processes.
            argv = _launch(landlock, {"folders": None, "network": True}, argv)
        return _launch(overlay, plan._asdict(), argv), variables

    def _variables(self) -> dict[str, str]:
        if self._has_overlay and self._rules.is_trusted:  # The user's own program keeps its usual caches.
            return {}
        variables = dict.fromkeys(("TMPDIR", *_CACHES), str(self._temporary)) | {"PYTHONDONTWRITEBYTECODE": "1"}
        return variables | ({} if self._rules.network else {"HF_HUB_OFFLINE": "1"})  # or it retries for minutes

    def explained(self, ending: Ending, log: str) -> Ending:
        refusals = _OVERLAY_REFUSALS if self._has_overlay else ("Permission denied",)
        if ending.outcome != "crashed" or not any(refusal in log for refusal in refusals):
            return ending
        advice = "To let it write to your real files, add --in-place."
        if not self._rules.is_trusted:
            advice = "Point its output at a new folder in the project, or at $TMPDIR."
        failure = ending.sentence.rstrip(".")
        return ending._replace(sentence=f"{failure}. The sandbox may have refused that write. {advice}")

    def start_error(self) -> str | None:
        setup, start = self._folder / overlay.SETUP_ERROR, self._folder / overlay.START_ERROR
        if setup.exists():
            raise CannotMeasureError(f"The sandbox could not be made ({setup.read_text()}), so nothing was run.")
        return start.read_text() if start.exists() else None

    def changes(self) -> set[tuple[str, int]]:
        found = set()
        for parent, folders, files in os.walk(self._folder / overlay.CHANGES):
            for path in (os.path.join(parent, name) for name in (*folders, *files)):
                with contextlib.suppress(OSError):
                    found.add((path, os.lstat(path).st_ctime_ns))
        return found


def _launch(script: ModuleType, settings: Mapping[str, object], argv: Sequence[str]) -> list[str]:
    return [sys.executable, "-I", "-S", str(script.__file__), json.dumps(settings), *argv]


def _likely_places(argv: Sequence[str], cwd: Path, variables: Mapping[str, str]) -> list[str]:
    """Looking at a path also makes an automounter mount it, which it cannot do inside the sandbox."""
    words = [part for word in argv[1:] for part in (word, *re.split(r"[\s=,:'\"]+", word))]
    words += [value for value in variables.values() if value.startswith("/")]
    places = []
    for path in (cwd, *(cwd / word for word in words), cwd / "..", Path.home(), Path("/var/tmp")):
        existing = next(each for each in (path, *path.parents) if os.path.exists(each))
        places.append(os.path.realpath(existing))
    return [place for place in dict.fromkeys(places) if place != "/" and not overlay.is_inside(place, "/proc")]


@contextlib.contextmanager
def open_sandbox(rules: Rules | None) -> Iterator[InPlace]:
    """Whoever gives rules where `why_unavailable` has a reason must have the user's consent."""
    if rules is None:
        yield InPlace()
        return
    place = _find_place()
    parent = place if isinstance(place, Path) else Path(tempfile.gettempdir())
    with scratch_folder(parent, PREFIX) as folder:
        yield Sandbox(rules, folder, has_overlay=isinstance(place, Path))


def why_unavailable() -> str | None:
    """A sentence, if it is."""
    place = _find_place()
    return None if isinstance(place, Path) else f"This machine allows no sandbox ({place})."


def has_landlock() -> bool:
    return landlock.landlock_version() > 0


@functools.cache
def _find_place() -> Path | str:
    """A folder that can hold an overlay's writes, or why there is none. One on a disk is best: it takes no memory."""
    mounts = overlay.list_mounts()

    def is_in_memory(folder: Path) -> bool:
        around = [mount for mount in reversed(mounts) if overlay.is_inside(str(folder), mount.path)]
        return bool(around) and max(around, key=lambda mount: len(mount.path)).kind == "tmpfs"

    folders = [folder.resolve() for folder in (Path(tempfile.gettempdir()), Path("/var/tmp"), state_dir())]
    reasons = []
    for folder in sorted(folders, key=is_in_memory):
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
        if (folder / overlay.SETUP_ERROR).exists():
            raise CannotMeasureError((folder / overlay.SETUP_ERROR).read_text())
        if status != 0 or (project / "made").exists():
            raise CannotMeasureError(f"an overlay does not work in {parent}")
