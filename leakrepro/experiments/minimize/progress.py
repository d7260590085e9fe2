"""How far an unfinished `minimize` got, kept on disk so that the same command resumes it."""

import ast
from functools import partial
from pathlib import Path

import msgspec

from leakrepro.experiments.minimize.leak import Leak
from leakrepro.experiments.minimize.trees.editing import Mark, changed, edited, id_of, mark_of, source_of
from leakrepro.files import write_atomically
from leakrepro.record.model import Record
from leakrepro.source.syntax import all_statements


class Progress(msgspec.Struct, kw_only=True):
    original: Record  # of the first run
    digest: str  # of the user's code as it was then
    leak: Leak
    source: str = ""  # the best script so far; empty until a trial has leaked
    marks: list[Mark | None] = []  # one for each of its statements, in order
    note: str = ""  # on how that script was made
    rejected: set[str] = set()  # the hashes of scripts that did not leak
    saved_sha256: str = ""  # If --out still has this hash, it is our own file and may be replaced.

    @property
    def tree(self) -> ast.Module:
        tree = ast.parse(self.source)
        pairs = zip(all_statements(tree), self.marks, strict=True)
        return edited(tree, {id_of(statement): partial(changed, mark=mark) for statement, mark in pairs})

    def take(self, tree: ast.Module) -> None:
        self.source, self.marks = source_of(tree), [mark_of(statement) for statement in all_statements(tree)]


def load_progress(path: Path) -> Progress | None:
    """None if there is none, or it is damaged."""
    try:
        progress = msgspec.json.decode(path.read_bytes(), type=Progress)
        return progress if progress.tree else None
    except (OSError, ValueError, SyntaxError):
        return None


def save_progress(progress: Progress, path: Path) -> None:
    write_atomically(path, msgspec.json.encode(progress), private=True)
