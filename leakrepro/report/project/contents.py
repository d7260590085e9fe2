"""Which files may be shared, and their text. Code and configuration may be. Data and files of secrets never are."""

import contextlib
import os
import re
from collections.abc import Iterable
from pathlib import Path

from leakrepro.probe.program.distributions import Installed, canonical
from leakrepro.record.model import Record
from leakrepro.record.project import ProjectFile
from leakrepro.report.project.layout import Layout
from leakrepro.source.files import read_or_empty
from leakrepro.units import KIB

LARGEST_FILE = 256 * KIB  # of anything but code
MANIFEST = ".leakrepro"  # In a folder that leakrepro has filled, this lists what it wrote there.
_CONFIGURATION = (".yaml", ".yml", ".toml", ".ini", ".cfg", ".conf", ".gin", ".jsonnet")
# Files with these suffixes are as often data, so the path has to say what they are.
_EITHER = (".json", ".txt", ".args", "")
_SAYS_SETTINGS = re.compile(
    r"conf|cfg|setting|param|option|default|(?<![a-z])args|argument|flags|version", re.IGNORECASE
)
# Redaction knows a secret by its label or its form. In such a file, a value with neither is a secret too.
_SAYS_SECRETS = re.compile(
    r"secret|credential|passw|^\.env|^\.\w+$|(?<![a-z])(tokens?|(api)?keys?|auth)(\.\w+)?$", re.IGNORECASE
)
_CODING = re.compile(r"\A((?:.*\n)??[ \t]*#.*coding[:=][ \t]*)[\w.-]+")


def attachable_text(path: Path, layout: Layout) -> str | None:
    """Return None if the file is not to be shared, or cannot be read."""
    if not os.path.isfile(path):
        return None
    if path.suffix == ".py":
        text = read_or_empty(str(path))
        return _CODING.sub(r"\1utf-8", text) if text or not path.stat().st_size else None
    option = layout.options.get(path, "")
    is_called_settings = option == "@" or _SAYS_SETTINGS.search(f"{option} {layout.place(path) or path.name}")
    is_settings = path.suffix in _CONFIGURATION or (path.suffix in _EITHER and is_called_settings)
    # What was installed with the code is a part of it, such as a template or a table.
    return (
        small_text(path) if (is_settings or layout.is_installed(path)) and not may_hold_secrets(path, layout) else None
    )


def may_hold_secrets(path: Path, layout: Layout) -> bool:
    """Tools keep their logins in hidden folders, such as ~/.kube. The folders that the project is in do not count."""
    homes = [layout.cwd, *layout.import_folders]
    around = {above for home in homes for above in (home, *home.parents, home.resolve(), *home.resolve().parents)}
    parts = {path, *path.parents, path.resolve(), *path.resolve().parents} - around
    return any(_SAYS_SECRETS.search(part.name) for part in parts)


def small_text(path: Path) -> str | None:
    with contextlib.suppress(OSError, UnicodeDecodeError):
        if path.stat().st_size <= LARGEST_FILE and "\0" not in (text := path.read_bytes().decode()):
            return text
    return None


def read_files(paths: Iterable[Path], layout: Layout) -> tuple[dict[Path, ProjectFile], list[Path]]:
    """Return the files that may be shared, and the paths of the others."""
    paths = list(dict.fromkeys(paths))
    layout.include(path for path in paths if attachable_text(path, layout) is not None)
    files, others = {}, []
    for path in paths:
        text, place = attachable_text(path, layout), layout.place(path)
        if text is None or place is None:
            others.append(path)
        else:
            files[path] = ProjectFile(place, text, path.suffix == ".py")
    return files, others


def metadata_files(record: Record, layout: Layout, files: Iterable[ProjectFile]) -> list[ProjectFile]:
    """Stand in for the metadata of the attached packages, from which programs read their version and their plug-ins."""
    code = [file for file in files if file.is_code]
    names = {canonical(part.removesuffix(".py")) for file in code for part in file.relative_path.split("/")}
    versions = {name: record.packages.get(name, "0") for name in record.local_packages if name in names}
    entry_points, installed = {}, Installed()
    for own in record.own_packages:
        versions[own.name] = own.version
        for found in installed.distributions(own.folder):
            if found.name == own.name:
                entry_points[own.name] = installed.disk.text(f"{found.metadata}/entry_points.txt")
    made = []
    for name, version in versions.items():
        stem = re.sub(r"[^\w.+!]", "_", name) + "-" + re.sub(r"[^\w.+!]", "_", version)
        folder = Path(*layout.relative_import_folders[:1], f"{stem}.dist-info")
        made.append(ProjectFile(f"{folder}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"))
        if entry_points.get(name):
            made.append(ProjectFile(f"{folder}/entry_points.txt", entry_points[name]))
    return made


def listed_in(folder: Path) -> list[Path]:
    """What leakrepro wrote in that folder, by its manifest."""
    names = (small_text(folder / MANIFEST) or "").splitlines()
    return [folder / name for name in names if name and not name.startswith("/") and ".." not in name.split("/")]
