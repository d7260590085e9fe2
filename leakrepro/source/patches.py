"""Write one file's unified diff as git does, and read such diffs back."""

import difflib
import io
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_NO_NEWLINE = "\n\\ No newline at end of file\n"
_NAMES = re.compile(r'^--- (.+)\n\+\+\+ "?b/(.+?)"?\t?\n(?=@@)', re.MULTILINE)
_HUNK = re.compile(r"^@@ -(\d+)(,0)?\S* \+(\d+)(,0)?.*\n((?:[-+ \\].*\n)*)", re.MULTILINE)


def unified_diff(name: Path, before: bytes | None, after: bytes, with_header: bool = False) -> bytes:
    """`before` is None for a new file. `with_header` adds git's own, with which `name` is from a repository's root."""
    old, new = _quoted("a" / name), _quoted("b" / name)
    # Git ends a line only at a line feed, which is also how BytesIO divides them.
    lines = list(difflib.diff_bytes(difflib.unified_diff, list(io.BytesIO(before or b"")), list(io.BytesIO(after))))
    if not lines:
        return b""
    header = b"diff --git %s %s\n%s" % (old, new, b"new file mode 100644\n" if before is None else b"")
    end = b"\t\n" if b" " in old else b"\n"
    names = b"--- " + (b"/dev/null\n" if before is None else old + end) + b"+++ " + new + end
    hunks = (line if line.endswith(b"\n") else line + _NO_NEWLINE.encode() for line in lines[2:])
    return (header if with_header else b"") + names + b"".join(hunks)


def _quoted(name: Path) -> bytes:
    escaped, count = re.subn(rb'[\x00-\x1f"\\]', lambda found: b"\\%03o" % found[0][0], os.fsencode(name))
    return b'"%s"' % escaped if count else escaped


class WrittenDiff(NamedTuple):
    """One file's part of what `unified_diff` wrote, as text."""

    name: str
    is_new: bool
    hunks: str

    def applied(self, text: str, reverse: bool = False) -> str | None:
        """Return None unless the text has the diff's lines, at their numbers. Its lines end in line feeds."""
        lines, result, done = list(io.StringIO(text, newline="\n")), [], 0
        taken, given = "+-" if reverse else "-+"
        for old_start, old_empty, new_start, new_empty, body in _HUNK.findall(self.hunks):
            start = int(new_start) - (not new_empty) if reverse else int(old_start) - (not old_empty)
            result += lines[done:start]
            done = start
            for mark, line, unended in re.findall(r"^([-+ ])(.*)\n(\\)?", body, re.MULTILINE):
                if mark == given:
                    result.append(line.removesuffix("\r").removeprefix("\ufeff") + ("" if unended else "\n"))
                    continue
                if done >= len(lines) or _in_ascii(lines[done]) != _in_ascii(line):
                    return None
                result += [] if mark == taken else [lines[done]]
                done += 1
        return "".join([*result, *lines[done:]])


def _in_ascii(line: str) -> bytes:
    """A diff that was saved as text has lost the other characters of a file that is not in UTF-8."""
    return line.rstrip("\r\n").encode("ascii", "ignore")


def written_diffs(patch: str) -> Iterator[WrittenDiff]:
    pieces = _NAMES.split(patch)[1:]
    for old, name, hunks in zip(pieces[::3], pieces[1::3], pieces[2::3], strict=True):
        yield WrittenDiff(name, old == "/dev/null", hunks)
