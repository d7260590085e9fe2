"""Split lines of results into their wording and their numbers, without what is only an accident of one run."""

import re
from collections.abc import Iterable, Iterator

from leakrepro.experiments.fix.results.texts import is_hashed

HOLE = "\0"  # stands for a number in a line's wording
_NUMBER = re.compile(r"(?<![\w.])[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?(?=[a-zA-Zµ]{0,3}\b)|\b(nan|NaN)\b|-?\binf\b")
_ACCIDENTS = [
    (re.compile(pattern), stand_in)
    for pattern, stand_in in [
        (r"\x1b\[[\d;]*[A-Za-z]", ""),
        (r"(?<!\d)20\d\d[-/_]?[01]\d[-/_]?[0-3]\d[T _/-]?[0-2]\d[-:_]?[0-5]\d([-:_]?[0-5]\d)?([.,]\d+)?", "<date>"),
        (r"\b\d\d?:\d\d:\d\d([.,]\d+)?", "<time>"),
        (r"\b0x[0-9a-f]{9,16}\b", "<address>"),
        (r"\b[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\b", "<id>"),
        (r"leakrepro-sandbox-\w+/temporary/([^/\s]*?)[a-z0-9_]{8}\b", r"<temporary>/\1"),
        (r"leakrepro-sandbox-\w+", "<sandbox>"),
        (r"tfevents\.\S+", "tfevents"),
        (r", (grad_fn=<\w+>|requires_grad=True)", ""),  # how a tensor prints, and not its value
    ]
]
_BAR = re.compile(r"━|\[[=>.]{8,}\]|%\|.*\||\d+it \[")
_COUNT = re.compile(r"(\d+)/(\d+)")
# tqdm's [00:03<00:00, 12.3it/s], and Keras's "- 2s 14ms/step" or "ETA: 3s".
_BAR_TIMES = re.compile(r"\[[\d:]+(<[\d:?]+)?, *[\d.?]+ ?\w*/\w+|(ETA: )?\b\d+s\b( -)?( \d+[mu]?s/\w+( -)?)*")


def without_accidents(text: str, is_temporary: bool = False) -> str:
    """`is_temporary` says that the text is a path under $TMPDIR, whose first part may end in random letters."""
    for pattern, stand_in in _ACCIDENTS:
        text = pattern.sub(stand_in, text)
    return re.sub(r"^([^/]*?)[a-z0-9_]{8}\b", r"\1*", text) if is_temporary else text


def settled(lines: Iterable[str]) -> Iterator[str]:
    """The lines as they stand at the end. A progress bar is redrawn by the clock, so only its last state counts."""
    for line in lines:
        if is_hashed(line):
            yield line
            continue
        line = without_accidents(re.split("[\r\b]", line.rstrip("\r\b "))[-1])
        if _BAR.search(line) or re.search(r"\ds/(step|epoch)\b", line):
            count = _COUNT.search(line)
            if count and count[1] != count[2]:
                continue
            line = _BAR_TIMES.sub("", line)
        if line.strip():
            yield line


def split(line: str) -> tuple[str, list[str]]:
    """Spaces are not a part of the wording, since they pad numbers to a width."""
    numbers = [match[0] for match in _NUMBER.finditer(line)]
    wording = " ".join(_NUMBER.sub(HOLE, line.replace(HOLE, "")).split())
    return re.sub(rf" ?{HOLE} ?", HOLE, wording), numbers
