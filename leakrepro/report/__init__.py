"""The files to attach to a bug report. They are public, so all of them are made from a redacted result."""

import contextlib
import os
import zipfile
from pathlib import Path

from leakrepro.errors import BadInputError
from leakrepro.files import require_writable, write_atomically
from leakrepro.report.build import ARCHIVE, Attachment, build_attachment
from leakrepro.report.fix import PATCH
from leakrepro.report.project.contents import MANIFEST
from leakrepro.report.project.folder import fill_folder
from leakrepro.report.project.gather import FOLDER
from leakrepro.report.repro import SIGNATURE
from leakrepro.views.content.result import Result

__all__ = ["build_attachment", "save_attachment", "write_attachment"]


def write_attachment(result: Result, folder: Path, *, force: bool = False) -> list[Path]:
    """Write the attachment of a failed check. It has no test_leak.py, which the project's own pytest would collect."""
    return save_attachment(build_attachment(result, with_test=False), folder, force=force)


def save_attachment(attachment: Attachment, folder: Path, *, force: bool = False) -> list[Path]:
    """Write the attachment's files. Nothing is written unless all of them may be."""
    inside = f"{FOLDER}/"
    project = {name.removeprefix(inside): text for name, text in attachment.files.items() if name.startswith(inside)}
    paths = [folder / name for name in attachment.files if not name.startswith(inside)]
    taken = [path.name for path in paths if os.path.lexists(path)]
    if project and os.path.lexists(folder / FOLDER):
        if not (folder / FOLDER / MANIFEST).is_file():  # It may be the user's real project.
            raise BadInputError(f"{folder} has a {FOLDER!r} that is not an earlier report's. Give another --out.")
        taken.append(FOLDER)
    if PATCH in taken and not _has_earlier_patch(folder):  # It may be the real one, which is not redacted.
        raise BadInputError(f"{folder} has a {PATCH} that is not an earlier report's. Give another --out.")
    if taken and not force:
        raise BadInputError(f"{folder} already has {', '.join(taken)}. Give another --out, or --force to replace.")
    for path in paths:
        require_writable(path, "Give --out a writable folder.")
    if PATCH not in attachment.files and _has_earlier_patch(folder):
        (folder / PATCH).unlink()
    for path in paths:
        write_atomically(path, attachment.files[path.name])
    if project or force:
        fill_folder(folder / FOLDER, project)
    # Remove an earlier report's scripts, which would be mistaken for this report's.
    for script in (folder / "repro.py", folder / "test_leak.py"):
        if force and script not in paths and script.is_file() and SIGNATURE.encode() in script.read_bytes():
            script.unlink()
    return [*paths, folder / FOLDER] if project else paths


def _has_earlier_patch(folder: Path) -> bool:
    with contextlib.suppress(OSError, KeyError, zipfile.BadZipFile), zipfile.ZipFile(folder / ARCHIVE) as archive:
        return archive.read(PATCH) == (folder / PATCH).read_bytes()
    return False
