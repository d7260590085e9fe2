"""How a command starts a Python program: as a script, as a module, or as a command that a package installed."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from leakrepro.record.workload import WorkloadInfo

_PYTHON = re.compile(r"python[\d.]*")
_HARMLESS_OPTIONS = ("-u", "-B")


class Start(NamedTuple):
    kind: Literal["script", "module", "command"]
    name: str  # as it was typed
    arguments: list[str]


def is_python(program: str) -> bool:
    return bool(_PYTHON.fullmatch(os.path.basename(program)))


def parse_start(argv: Sequence[str]) -> Start | None:
    """Return None if Python is given anything but a script or a module."""
    if argv and not is_python(argv[0]):
        return Start("command", argv[0], list(argv[1:]))
    words = list(argv[1:])
    while words[:1] and words[0] in _HARMLESS_OPTIONS:
        del words[0]
    if words[:1] == ["-m"] and words[1:]:
        return Start("module", words[1], words[2:])
    return Start("script", words[0], words[1:]) if words and not words[0].startswith("-") else None


def start_of(workload: WorkloadInfo) -> Start | None:
    """Return None if the measured script is not the one that the command names, as under a launcher or a shell."""
    start = parse_start(workload.argv)
    if start is None or workload.script is None:
        return None
    if start.kind == "module":
        return start if import_folder(start.name, workload.script) else None
    return start if os.path.basename(start.name) == os.path.basename(workload.script) else None


def path_in(argument: str, cwd: Path) -> tuple[str, Path] | None:
    """Split an argument that names something on the disk, such as `--config=a.yaml`, into the rest and the path."""
    option, equals, value = argument.rpartition("=")
    prefix = option + equals + ("@" if value.startswith("@") else "")  # argparse reads arguments from @FILE.
    path = Path(os.path.normpath(cwd / argument.removeprefix(prefix)))
    return (prefix, path) if argument != prefix and os.path.exists(path) else None


def import_folder(module: str, file: str) -> str | None:
    """The folder in which Python finds that file under that name. None if the two do not match."""
    found = re.fullmatch(rf"(.*)/{re.escape(module.replace('.', '/'))}(/__init__|/__main__)?\.[^/]+", file, re.DOTALL)
    return (found[1] or "/") if found else None
