"""Find the text of a source's strings and comments.

`tokenize` cannot do this job: it reads f-strings differently before and after Python 3.12, and rejects a line that was
cut short. A record may come from any Python, and it quotes single lines.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

_OPENING = r"(?P<comment>#[^\r\n]*)|(?P<prefix>(?<!\w)(?i:[rbuft]|r[bft]|[bft]r))?(?P<quote>'''|\"\"\"|'|\")"
_IN_CODE = re.compile(_OPENING)
_IN_FIELD = re.compile(rf"{_OPENING}|[()\[\]{{}}:]")
_BRACE = re.compile(r"[{}]")
_MAX_NESTING = 50
# What stands between two parts of one text: in `"a" "b"`, in `"a" + "b"`, or between two lines of a comment.
_BETWEEN_STRINGS = re.compile(r"['\"]+[\s\\+]*(?i:[rbuft]{0,2})['\"]+")
_BETWEEN_COMMENTS = re.compile(r"\r?\n[ \t]*#")
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
_UNESCAPED = {"n": " \n", "r": "  ", "t": "  ", '"': ' "', "'": " '", "\n": "  "}


class Literal(NamedTuple):
    """The text of a string or a comment, without its quotes or `#`.

    An f-string gives one Literal for each stretch of text between its fields.
    """

    start: int
    end: int
    text: str
    is_comment: bool = False
    is_raw: bool = False
    in_field: bool = False  # a string inside an f-string's braces


def find_literals(source: str) -> list[Literal]:
    """Return the source's literals in order. Whatever lies between them is code."""
    scanner = _Scanner(source)
    scanner.code(0, nesting=0)
    return scanner.found


def replace_literals(source: str, changes: dict[Literal, str]) -> str:
    pieces, done = [], 0
    for literal in sorted(changes):
        pieces += [source[done : literal.start], changes[literal]]
        done = literal.end
    return "".join([*pieces, source[done:]])


class Passage(NamedTuple):
    """Neighbouring literals, as the one text that the program sees. Each character keeps its place in its literal."""

    text: str
    starts: dict[Literal, int]


def find_passages(source: str, literals: list[Literal]) -> Iterator[Passage]:
    text, previous = "", None
    starts: dict[Literal, int] = {}
    for literal in literals:
        joint = _joint(source, previous, literal) if previous else ""
        if joint is None:
            yield Passage(text, starts)
            text, starts = "", {}
        text += joint or ""
        starts[literal], previous = len(text), literal
        if literal.is_raw:
            text += literal.text
        else:
            text += _ESCAPE.sub(lambda escape: _UNESCAPED.get(escape[1], escape[0]), literal.text)
    yield Passage(text, starts)


def _joint(source: str, first: Literal, second: Literal) -> str | None:
    """Return the text that joins two literals into one passage, or None if they do not belong together."""
    between = source[first.end : second.start]
    if first.is_comment or second.is_comment:
        return "\n" if first.is_comment and _BETWEEN_COMMENTS.fullmatch(between) else None
    if re.fullmatch(r"\{[^'\"]*\}", between):
        return "{}"
    return "" if _BETWEEN_STRINGS.fullmatch(between) else None


class _Scanner:
    """Each method reads from `at`, and returns where it stopped."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.found: list[Literal] = []

    def code(self, at: int, nesting: int) -> int:
        """Read code up to the end of the source, or of the f-string field that it is in."""
        brackets = 0
        while match := (_IN_FIELD if nesting else _IN_CODE).search(self.source, at):
            at = match.end()
            if match["comment"]:
                self.found.append(Literal(match.start() + 1, at, match[0][1:], is_comment=True, is_raw=True))
            elif match["quote"]:
                at = self._string(at, (match["prefix"] or "").lower(), match["quote"], nesting)
            elif match[0] in "([{":
                brackets += 1
            elif brackets:
                brackets -= match[0] != ":"
            else:
                return self._format_spec(at, nesting) if match[0] == ":" else at
        return len(self.source)

    def _format_spec(self, at: int, nesting: int) -> int:
        while brace := _BRACE.search(self.source, at):
            if brace[0] == "}" or nesting > _MAX_NESTING:
                return brace.end()
            at = self.code(brace.end(), nesting + 1)
        return len(self.source)

    def _string(self, at: int, prefix: str, quote: str, nesting: int) -> int:
        has_fields = bool({"f", "t"} & set(prefix)) and nesting < _MAX_NESTING
        named_character = "" if "r" in prefix else r"\\N\{[\w -]+\}|"
        passed_over = rf"{named_character}\{{\{{|\\(?:\r\n|[^{{])" if has_fields else r"\\(?:\r\n|.)"
        unclosed = r"\Z" if len(quote) == 3 else r"(?=[\r\n])|\Z"
        field = r"|(?P<field>\{)" if has_fields else ""
        start = at
        pattern = re.compile(rf"(?P<text>{passed_over})|{quote}|{unclosed}{field}", re.DOTALL)
        while match := pattern.search(self.source, at):
            at = match.end()
            if match.lastgroup == "text":
                continue
            if text := self.source[start : match.start()]:
                self.found.append(Literal(start, match.start(), text, is_raw="r" in prefix, in_field=nesting > 0))
            if match.lastgroup != "field":
                break
            start = at = self.code(at, nesting + 1)
        return at
