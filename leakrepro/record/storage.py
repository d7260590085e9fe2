"""Load and save records."""

import contextlib
import logging
import os
import re
import tempfile
import time
from pathlib import Path
from typing import Any, TypeVar, cast

import msgspec

from leakrepro.errors import BadInputError, CannotMeasureError
from leakrepro.files import decode_as_saved, read_limited, require_writable, state_dir, write_atomically
from leakrepro.record import running
from leakrepro.record.heartbeat import Heartbeat, IfKilled, after_kill, while_running
from leakrepro.record.migration import migrate
from leakrepro.record.model import FORMAT, MEASURED_OUTCOMES, Record
from leakrepro.units import MIB

_log = logging.getLogger(__name__)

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
    if path.is_dir():
        raise BadInputError(f"{path} is a folder. Give one of its records. `leakrepro show {path}` says which differs.")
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
    """An unfinished record is given the ending that its heartbeat shows."""
    try:
        converted = msgspec.convert(document, saved_type, str_keys=True)
        if isinstance(converted, Record) and "heartbeat" in document:
            return cast(Document, _with_ending(converted, document, path))
        return converted
    except msgspec.ValidationError as error:
        raise BadInputError(f"{path} is not a whole leakrepro record: {error}. Get a new copy.") from error


def _with_ending(record: Record, document: dict[str, Any], path: Path) -> Record:
    beat = msgspec.convert(document["heartbeat"], Heartbeat)
    writer = running.writer_of(path, beat)
    if writer != "gone":
        return while_running(record, beat, is_certain=writer == "running")
    return after_kill(record, beat, msgspec.convert(document.get("if_killed"), IfKilled | None, str_keys=True))


def _read_json(path: Path) -> object:
    advice = "It is not a record, so check the path."
    content = read_limited(path, MAX_RECORD_BYTES, advice)
    if content.startswith(running.HEAD) and path.is_file():
        with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            return msgspec.json.decode(content)
        content = read_limited(path, MAX_RECORD_BYTES, advice)  # Its heartbeat was being written during the read.
    try:
        return msgspec.json.decode(decode_as_saved(content))
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise BadInputError(
            f"{path} is cut short or is not JSON ({error}). Get a whole copy, or run it again."
        ) from error


def encode(document: object) -> bytes:
    return msgspec.json.encode(document) + b"\n"


def fresh_name(stem: str) -> str:
    """Thousands of ranks can start in one second, and in containers they share a host name and a process id."""
    safe_stem = re.sub(r"[^\w-]+", "-", stem, flags=re.ASCII)[:60]
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{safe_stem}-{os.urandom(6).hex()}"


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


def claim_destination(path: Path) -> running.RunningFile:
    """Take the path for a run that saves as it goes, without losing another run's record.

    Several ranks may have been given one path, and a container that is started again is given the same one.
    """
    is_new = not os.path.exists(path)
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
    except OSError:  # Saving will report it.
        return running.RunningFile(path)
    is_taken = not running.lock(descriptor) or not _is_at(descriptor, path)
    earlier = None if is_taken else _earlier_record(path)
    if not is_taken and not (earlier and (earlier.unfinished or earlier.outcome == "out-of-memory")):
        return running.RunningFile(path, descriptor, is_new)
    try:
        if earlier and not _may_be_written(path):
            kept = _beside(path.resolve(), "killed")
            with contextlib.suppress(OSError):
                path.resolve().rename(kept)
                _log.warning(
                    "leakrepro: %s was of a run that was killed or ran out of memory. It is now %s", path, kept
                )
                return claim_destination(path)
    finally:
        os.close(descriptor)
    other = _beside(path, "watch")
    _log.warning("leakrepro: %s is in use by another run, so this one's record is %s", path, other)
    return claim_destination(other)


def _is_at(descriptor: int, path: Path) -> bool:
    """The file's writer may have replaced it, and so let go of its lock, since it was opened."""
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except OSError:
        return False


def _earlier_record(path: Path) -> Record | None:
    try:
        return load_record(path)
    except BadInputError:
        return None


def _may_be_written(path: Path) -> bool:
    """Whether a leakrepro on another machine, whose lock cannot be seen here, may be writing the file."""
    try:
        beat = msgspec.convert(read_document(path).get("heartbeat"), Heartbeat)
    except (BadInputError, msgspec.ValidationError):
        return False
    return not running.has_fallen_silent(path, beat)


def _beside(path: Path, word: str) -> Path:
    return path.with_name(f"{path.stem[:100]}.{fresh_name(word)}.json")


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
