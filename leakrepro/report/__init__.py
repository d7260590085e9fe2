"""The files to attach to a bug report. They are public, so all of them are made from a redacted result."""

import os
from pathlib import Path

from leakrepro.errors import BadInputError
from leakrepro.files import require_writable, write_atomically
from leakrepro.record.model import Record
from leakrepro.report.build import Attachment, build_attachment
from leakrepro.report.repro import SIGNATURE
from leakrepro.views.content.digest import Digest

__all__ = ["build_attachment", "save_attachment", "write_attachment"]


def write_attachment(document: object, result: Record | Digest, folder: Path, *, force: bool = False) -> list[Path]:
    """`document` is what was saved and `result` what to draw of it. For one run, the record is both.

    It has no test_leak.py: this is for a failed check, whose project's own pytest would collect that file.
    """
    return save_attachment(build_attachment(document, result, with_test=False), folder, force=force)


def save_attachment(attachment: Attachment, folder: Path, *, force: bool = False) -> list[Path]:
    """Nothing is written unless everything may be."""
    paths = [folder / name for name in attachment.files]
    taken = [path.name for path in paths if os.path.lexists(path)]
    if taken and not force:
        raise BadInputError(f"{folder} already has {', '.join(taken)}. Give another --out, or --force to replace.")
    for path in paths:
        require_writable(path, "Give --out a writable folder.")
    for path in paths:
        write_atomically(path, attachment.files[path.name])
    # An earlier report's script would pass for this one's.
    for script in (folder / "repro.py", folder / "test_leak.py"):
        if force and script not in paths and script.is_file() and SIGNATURE.encode() in script.read_bytes():
            script.unlink()
    return paths
