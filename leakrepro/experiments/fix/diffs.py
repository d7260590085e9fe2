"""Divide a patch into the diffs of its files, as people and coding agents write and save them."""

import codecs
import os
import re
from pathlib import Path
from typing import NamedTuple

from leakrepro.errors import BadInputError
from leakrepro.files import decode_as_saved, read_limited
from leakrepro.units import MIB

MAX_PATCH_BYTES = 16 * MIB
REMAKE = "Make it again from the files as they are now, with `git diff` or `diff -u`."
_NO_FILE = "/dev/null"
_NAMES = re.compile(rb"^--- (.+)\n\+\+\+ (.+)\n(?=@@)", re.MULTILINE)
_EMPTY_FILE = re.compile(rb"^diff --git a/(.+) b/\1\r?\nnew file mode 100\d+\r?\nindex 0+\.\.e69de29", re.MULTILINE)
# What follows a file's last hunk: another file or commit, an email's signature, or the end of a Markdown block.
_AFTER_HUNKS = re.compile(rb"^(diff |Index: |Only in |From \w{40}|```|-- \r?\n(?![-+ @\\]))", re.MULTILINE)
_HUNKS = re.compile(rb"(?:(?:@@ -\d[\d,]* \+\d[\d,]* @@.*|[-+ \\].*|\r*)\n)*")
_REFUSED = {
    "deletes a file": rb"deleted file mode |\+\+\+ /dev/null",
    "renames or copies a file": rb"(rename|copy) from .*\n(rename|copy) to ",
    "changes a binary file": rb"GIT binary patch|Binary files .* differ",
    "changes a link or a submodule": rb"(new file mode|new mode|index \S+) 1[26]0000",
}


class FileDiff(NamedTuple):
    old: str
    new: str
    hunks: bytes

    @property
    def is_new(self) -> bool:
        return self.old == _NO_FILE

    @property
    def has_prefixes(self) -> bool:
        """Whether the names start with git's a/ and b/, or with the other letters that it can be set to use."""
        return bool(re.match(r"[bwi2]/", self.new)) and self.old[:2] != self.new[:2]

    @property
    def plain_hunks(self) -> bytes:
        """The hunks without carriage returns, and without the byte-order mark of the file's first line."""
        return re.sub(rb"\r+$|(?<=^[-+ ])\xef\xbb\xbf", b"", self.hunks, flags=re.MULTILINE)

    def names(self, strip: int) -> list[Path]:
        """The names that the file may have, the likeliest first, each without its first `strip` folders."""
        is_backup = self.old.startswith(self.new)  # such as train.py.orig
        paths = map(Path, [self.new] if self.is_new or is_backup else [self.old, self.new])
        return [path if path.is_absolute() else Path(*path.parts[strip:] or path.parts) for path in paths]


def read_diffs(patch: Path) -> list[FileDiff]:
    content = read_limited(patch, MAX_PATCH_BYTES, "Give a patch of the program's code alone.")
    if content.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        try:
            content = decode_as_saved(content).encode()
        except UnicodeError as error:
            raise BadInputError(f"{patch} is cut short or is not text. {REMAKE}") from error
    if not content.strip():
        raise BadInputError(f"{patch} is empty. If the change is staged or committed, give `git diff` that commit.")
    if re.search(rb"^\+\+\+ .*\r\n@@", content, re.MULTILINE):  # The patch itself was saved with CRLF.
        content = content.replace(b"\r\n", b"\n")
    for what, pattern in _REFUSED.items():
        if re.search(rb"^(%s)" % pattern, content, re.MULTILINE):
            raise BadInputError(f"{patch} {what}, and --try can only edit and add text files. Take that part out.")
    pieces = _NAMES.split(content if content.endswith(b"\n") else content + b"\n")[1:]
    if not pieces:
        raise BadInputError(f"{patch} has no unified diff: no lines with ---, +++ and @@ in a row. {REMAKE}")
    diffs = [FileDiff(_NO_FILE, f"b/{os.fsdecode(name)}", b"") for name in _EMPTY_FILE.findall(content)]
    for old, new, text in zip(pieces[::3], pieces[1::3], pieces[2::3], strict=True):
        is_new = text.startswith(b"@@ -0,0 ") and re.search(rb"\t(1970-01-01|1969-12-31) ", old)  # from `diff -N`
        diffs.append(FileDiff(_NO_FILE if is_new else _name(old), _name(new), _hunks(patch, text)))
    return diffs


def _name(field: bytes) -> str:
    if quoted := re.match(rb'"((?:[^"\\]|\\[0-7]{3}|\\[abtnvfr"\\])*)"', field):
        field = quoted[1].decode("unicode_escape").encode("latin-1", "replace")
    else:
        field = re.split(rb"\t| +\d{4}-\d\d-\d\d \d\d:", field)[0].rstrip()  # `diff` adds the file's time.
    return os.fsdecode(field.replace(b"\0", b""))


def _hunks(patch: Path, text: bytes) -> bytes:
    """Find where the hunks end without their counts, which are often wrong."""
    text = _AFTER_HUNKS.split(text, maxsplit=1)[0]
    found = _HUNKS.match(text)
    hunks = found[0] if found else b""
    rest = text[len(hunks) :]
    if re.search(rb"^[-+@]", rest, re.MULTILINE):
        raise BadInputError(
            f"{patch} has a damaged hunk. {REMAKE} This line is neither a hunk's header with line numbers, nor starts "
            "with a space, + or -:",
            rest.partition(b"\n")[0].decode(errors="replace"),
        )
    return hunks.rstrip(b"\n") + b"\n"
