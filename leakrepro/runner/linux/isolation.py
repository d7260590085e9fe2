"""The supervisor's side of the two ways to isolate a command: `overlay.py` redirects writes, `landlock.py` refuses."""

import json
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from leakrepro.runner.linux import landlock, overlay


class OverlayErrors(NamedTuple):
    setup: str | None  # why the overlay could not be made
    start: str | None  # why the command could not start in it


def overlay_command(
    argv: Sequence[str], scratch: Path, shared: list[str], places: list[str], *, network: bool, is_trusted: bool
) -> list[str]:
    """Wrap a command so that its writes go to `scratch`. The arguments are the fields of `overlay.Plan`."""
    places = [place for place in places if place != "/" and not overlay.is_inside(place, "/proc")]
    plan = overlay.Plan(str(scratch), shared, places, network, is_trusted)
    if not is_trusted:  # Landlock keeps the command from sending signals to the user's processes.
        argv = _through_script(landlock, {"folders": None, "network": True}, argv)
    return _through_script(overlay, plan._asdict(), argv)


def overlay_errors(scratch: Path) -> OverlayErrors:
    """Call this once the wrapped command has ended."""
    setup, start = scratch / overlay.SETUP_ERROR, scratch / overlay.START_ERROR
    return OverlayErrors(
        setup=setup.read_text() if setup.exists() else None,
        start=start.read_text() if start.exists() else None,
    )


def overlay_changes_folder(scratch: Path) -> Path:
    """Return the folder that holds what the wrapped command has written."""
    return scratch / overlay.CHANGES


def is_in_memory(folder: Path) -> bool:
    """Whether files in `folder` are kept in memory, and not on a disk."""
    # Of two mounts at the same path, the later one hides the earlier.
    around = [mount for mount in reversed(overlay.list_mounts()) if overlay.is_inside(str(folder), mount.path)]
    nearest = max(around, key=lambda mount: len(mount.path), default=None)
    return nearest is not None and nearest.kind == "tmpfs"


def restricted_command(argv: Sequence[str], writable: list[str], *, network: bool) -> list[str]:
    """Wrap a command so that it can write only in the folders `writable`, as far as this kernel can enforce that."""
    return _through_script(landlock, {"folders": writable, "network": network}, argv)


def can_restrict_writes() -> bool:
    """Whether `restricted_command` has any effect here."""
    return landlock.landlock_version() > 0


def _through_script(script: ModuleType, settings: Mapping[str, object], argv: Sequence[str]) -> list[str]:
    return [sys.executable, "-I", "-S", str(script.__file__), json.dumps(settings), *argv]
