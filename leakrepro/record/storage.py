"""Load and save records."""

import contextlib
import os
import re
import tempfile
import time
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from leakrepro.errors import BadInputError, CannotMeasureError
from leakrepro.files import decode_as_saved, read_limited, require_writable, state_dir, write_atomically
from leakrepro.record.migration import migrate
from leakrepro.record.model import FORMAT, MEASURED_OUTCOMES, Record
from leakrepro.units import MIB

MAX_RECORD_BYTES = 64 * MIB

Document = TypeVar("Document")


def load_record(path: Path) -> Record:
    document = read_document(path)
    if document.get("kind", "run") != "run":
        raise BadInputError(f"{path} holds a {document['kind']!r}, not the record of one run. Give a run's record.")
    return convert_document(document, Record, path)


def recall_record(path: Path) -> Record | None:
    """Load a measured run that an unfinished series left. A damaged file is removed, so that it can be run again."""
    try:
        record = load_record(path)
    except BadInputError:
        path.unlink(missing_ok=True)
        return None
    return record if record.outcome in MEASURED_OUTCOMES else None


def read_document(path: Path) -> dict[str, Any]:
    """Parse any saved result, and check that this release reads its format."""
    document = _read_json(path)
    if not isinstance(document, dict) or type(version := document.get("format")) is not int or version < 1:
        raise BadInputError(f"{path} is not a leakrepro record: it has no format number. Give a file saved by `run`.")
    if version > FORMAT:
        raise BadInputError(
            f"{path} is in record format {version}, and this leakrepro reads up to {FORMAT}. Upgrade leakrepro."
        )
    migrate(document)
    return document


def convert_document(document: dict[str, Any], saved_type: type[Document], path: Path) -> Document:
    try:
        return msgspec.convert(document, saved_type, str_keys=True)
    except msgspec.ValidationError as error:
        raise BadInputError(f"{path} is not a whole leakrepro record: {error}. Get a new copy.") from error


def _read_json(path: Path) -> object:
    content = read_limited(path, MAX_RECORD_BYTES, "It is not a record, so check the path.")
    try:
        return msgspec.json.decode(decode_as_saved(content))
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise BadInputError(
            f"{path} is cut short or is not JSON ({error}). Get a whole copy, or run it again."
        ) from error


def encode(document: object) -> bytes:
    return msgspec.json.encode(document) + b"\n"


def fresh_name(stem: str) -> str:
    safe_stem = re.sub(r"[^\w-]+", "-", stem, flags=re.ASCII)[:60]
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{safe_stem}-{os.urandom(2).hex()}"


def choose_destination(out: str | None, name: str) -> Path:
    """Choose the record's path, and check before the run that it is writable. Only a record may be overwritten."""
    if out is None:
        path = state_dir() / "runs" / f"{name}.json"
        require_writable(path, "Give --out PATH, or set LEAKREPRO_HOME to a writable folder.")
        return path
    path = Path(os.path.expanduser(out))
    if out.endswith(os.sep) or os.path.isdir(path):
        path /= f"{name}.json"
    require_writable(path, "Give --out a path in a writable folder.")
    if path.exists() and path.stat().st_size:
        try:
            read_document(path)
        except BadInputError as error:
            raise BadInputError(f"{path} exists and is not a record, so it stays. Give another --out.") from error
    return path


def choose_log(name: str) -> Path:
    """The log's path: beside the default records, or in the temporary folder if there is no writable home."""
    path = state_dir() / "runs" / f"{name}.log"
    try:
        require_writable(path, "")
    except BadInputError:
        return Path(tempfile.gettempdir()) / f"leakrepro-{name}.log"
    return path


class NotSavedError(CannotMeasureError):
    pass


def save_document(record: object, path: Path) -> None:
    """Save a result. If `path` can no longer be written, save it in the temporary folder and raise NotSavedError."""
    try:
        write_atomically(path, encode(record), private=True)
    except OSError as error:
        rescue = Path(tempfile.gettempdir()) / f"{fresh_name('leakrepro')}.json"
        try:
            write_atomically(rescue, encode(record), private=True)
            advice = f"The record is in {rescue} instead."
        except OSError:
            advice = "Free some space and run again."
        raise NotSavedError(f"Cannot write {path}: {error.strerror}. {advice}") from error
    note_latest(path)


def note_latest(path: Path) -> None:
    with contextlib.suppress(OSError):  # only a convenience
        state_dir().mkdir(parents=True, exist_ok=True)
        write_atomically(state_dir() / "latest", os.fsencode(path.absolute()))


def latest_document() -> Path:
    """The path of the result that was saved last."""
    try:
        return Path(os.fsdecode((state_dir() / "latest").read_bytes()))
    except OSError as error:
        raise BadInputError("Nothing has been run yet. Use `leakrepro run` first, or give a record's path.") from error
