"""Help to test the kinds of fix that ask about a library's classes."""

import contextlib
import io
from textwrap import dedent

from tests.support.fixing import SCRIPT


def ask_here(code):
    """Answer as `Case.ask` would, with this process's own libraries."""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(compile(code, "<asked>", "exec"), {"__name__": "__main__"})
    return printed.getvalue()


def texts_by(kind, case):
    """The script after each change of a kind, the likeliest first, without the comments that mark lines."""
    found = []
    for change in sorted(kind(case), key=lambda change: change.likelihood):
        text = change.files[SCRIPT].decode().replace("  # leaks", "")
        compile(text, SCRIPT, "exec")
        found.append(text)
    return found


def text(source):
    return dedent(source).lstrip("\n")


def kept_by(path, *keepers, **seen):
    """The arguments of `case_of` for a holder inside a library's object."""
    names = [path.rpartition(".")[2], path.partition(".")[0]]
    owner = keepers[0].rpartition(".")[0]
    usual = {"names": names, "keepers": list(keepers), "is_foreign": True, "owner": owner}
    return {"cause": "retained-arrays", "holder": path, "seen": usual | seen, "ask": ask_here}
