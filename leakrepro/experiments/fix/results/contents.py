"""Read a file that a trial wrote as lines, so that a date in it does not hide the results beside it.

Nothing in a file is run: a pickle is only taken apart.
"""

import contextlib
import csv
import gzip
import hashlib
import io
import json
import pickletools
import sqlite3
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from leakrepro.experiments.fix.results.texts import hashed
from leakrepro.units import MIB

LARGEST_READ = 16 * MIB  # A larger file is compared by its hash alone.
_UNREADABLE = (ValueError, OSError, EOFError, RuntimeError, csv.Error, sqlite3.Error, zipfile.BadZipFile, zlib.error)


def lines_of(path: Path) -> list[str]:
    with contextlib.suppress(*_UNREADABLE):
        if zipfile.is_zipfile(path):
            return list(_members(path))
        if path.stat().st_size <= LARGEST_READ:
            content = path.read_bytes()
            return _tables(path) if content.startswith(b"SQLite format 3\0") else _lines(content, path.name)
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(MIB):
            digest.update(block)
    return [hashed(digest.hexdigest())]


def _members(path: Path) -> Iterator[str]:
    """A checkpoint is an archive of raw tensors, with a pickle or JSON for the rest."""
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            if member.filename.endswith((".pkl", ".json")) and member.file_size <= LARGEST_READ:
                yield from _lines(archive.read(member), member.filename)
            elif not member.filename.endswith("serialization_id"):  # That is PyTorch's hash of the other members.
                yield hashed(f"{member.CRC:08x}{member.file_size:x} {member.filename}")


def _tables(path: Path) -> list[str]:
    with contextlib.closing(sqlite3.connect(path)) as database:
        return list(database.iterdump())


def _lines(content: bytes, name: str) -> list[str]:
    if content.startswith(b"\x1f\x8b"):
        with gzip.open(io.BytesIO(content)) as file:
            if len(unpacked := file.read(LARGEST_READ + 1)) <= LARGEST_READ:
                return _lines(unpacked, name.removesuffix(".gz"))
    with contextlib.suppress(*_UNREADABLE):
        if content.startswith(b"\x80"):
            return list(_pickled(content))
        if b"\0" not in content:
            return _text_lines(content.decode(), name)
    return [_hash_of(content)]


def _hash_of(content: bytes | bytearray) -> str:
    return hashed(hashlib.sha256(content).hexdigest())


def _pickled(content: bytes) -> Iterator[str]:
    file, name = io.BytesIO(content), ""
    while file.tell() < len(content):
        for code, value, _ in pickletools.genops(file):
            if isinstance(value, bytes | bytearray):
                yield _hash_of(value)
            elif isinstance(value, str):
                yield (name := json.dumps(value))
            elif not code.name.endswith(("PUT", "MEMOIZE", "FRAME")):  # Those only arrange the stream.
                yield code.name if value is None else f"{code.name} {name[:40]}: {value}"


def _text_lines(text: str, name: str) -> list[str]:
    """In a table or a JSON file, each value is put beside its name, which tells a time from a result."""
    with contextlib.suppress(*_UNREADABLE):
        if name.endswith(".json"):
            return list(_leaves("", json.loads(text)))
        if name.endswith((".csv", ".tsv")) and text.lstrip('"')[:1].isidentifier():
            names, *rows = csv.reader(io.StringIO(text), delimiter="," if name.endswith(".csv") else "\t")
            cells = ([f"{name}={cell}" for name, cell in zip(names, row, strict=True)] for row in rows)
            return [",".join(names), *map(", ".join, cells)]
    return text.splitlines()


def _leaves(path: str, value: object) -> Iterator[str]:
    if isinstance(value, dict) and value:
        for key, part in value.items():
            yield from _leaves(f"{path} {key}".strip(), part)
    elif isinstance(value, list) and value:
        for part in value:
            yield from _leaves(path, part)
    else:
        yield f"{path}: {json.dumps(value)}"
