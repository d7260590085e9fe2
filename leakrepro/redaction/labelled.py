"""Find the values that a text gives a name to: in settings, command lines, JSON, YAML, XML and SQL.

Only names that may be a secret's are followed. The caller decides whether the value is one.
"""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from leakrepro.record import secrets

_NAME = r"(?<![\w.-])(?P<name>[A-Za-z_][\w.-]{0,80})"
_ASSIGNMENT = re.compile(rf"{_NAME}['\"]?\]?(?:: ?str)?[ \t]*(?P<sign>:=|=>|=(?!=)|:(?!:|//))[ \t]*")
_FLAG = re.compile(r"(?<![\w-])(?P<name>--[\w.-]{1,80}|-[a-zA-Z])(?: +(?!-)|['\"], ?(?=['\"][^-])|=|(?<=-p)(?![ -]))")
_BEFORE_A_QUOTE = re.compile(rf"{_NAME}(?: +(?:is |was )?| ?\( ?)(?=['\"])")
_BEFORE_A_WORD = re.compile(rf"{_NAME}(?: is| was)?[ \t]+(?=(?P<value>[^\s'\"=:]\S*[^\s'\".,;:)]))")
_ELEMENT = re.compile(
    r"<(?:\w+:)?(?P<name>[\w.-]{1,80})(?:\s[^<>]{0,200})?>\s*(?:<value>\s*)?"
    r"(?:<!\[CDATA\[(?P<data>.{0,4000}?)\]\]>|(?P<text>[^<]{1,4000})</)",
    re.DOTALL,
)
# This is how Kubernetes, Hadoop, Spring and property lists write a setting.
_NAME_THEN_VALUE = re.compile(
    r"\b(?i:name|key)['\"]? ?[=:>]\s*['\"]?(?P<name>[\w.-]{1,80})['\"]?(?:</\w+>)?[\s,]*"
    r"(?:[<'\"]?(?i:value|string)['\"]? ?[=:>]\s*|>(?=[^<>]+</))"
)
_VALUE_THEN_NAME = re.compile(r"\bvalue=(['\"])(?P<value>.{1,300}?)\1\s+(?:name|key)=['\"](?P<name>[\w.-]+)")
_INSERT = re.compile(r"\(([\w\s,`\"]{1,500})\)\s*VALUES\s*\(((?:'[^']*'|[^')])*)\)", re.IGNORECASE)
# Places where only a password can stand.
_BEFORE_A_PASSWORD = re.compile(
    r"\bIDENTIFIED\s+(?:WITH\s+\S+\s+)?(?:BY|AS)\s+(?:PASSWORD\s+)?|(?i:\bidentified\s+(?:with\s+\S+\s+)?by\s+(?=['\"]))"
    r"|(?i:\bSET\s+PASSWORD\s+FOR\s+\S+\s*=\s*)"
    r"|\blogin\s+\S+\s+password\s+(?=\S+\s*$|\S+\s+(?:machine|account)\b)"  # .netrc
    r"|^[ \t]*(?:requirepass|masterauth)[ \t]+|\bsshpass -p ?|\bredis-cli\b.{0,100}? -a "
    r"|\b(?:mysql|mariadb)\w*\b.{0,100}? -p(?=\S)|\b(?:docker|podman) login\b.{0,100}? -p "
    r"|(?<![\w-])(?:-u|--user)[ =]['\"]?[\w.@-]+:(?!\d+\b)"
    r"|^[ \t]*[\w.*-]+:\d{4,5}:[A-Za-z*][\w*-]*:[\w.-]+:(?=\S+[ \t]*$)",  # .pgpass
    re.MULTILINE,
)
_IN_A_LOGIN = re.compile(
    r"://[^\s:/'\"]*:(?!\d+/)([^\s'\"]{1,300}?)@(?=[\w.{}$%\[\]:-]+(?:[/?\s'\",;)]|$))"
    r"|(?<![\w/:.-])[A-Za-z][\w.-]*:(?!//)([^\s'\":/@]{4,100})@(?=tcp\(|[\w.-]+[:/]\w)"
)

_QUOTED = re.compile(r"""[bru]?(?:'((?:[^'\\\n]|\\.|'')*)'|"((?:[^"\\\n]|\\.)*)")|\{([^{}\n]*[^\w{}\n][^{}\n]*)\};""")
# The signs & , and ; end a value only where another setting, or nothing, follows them.
_BARE = re.compile(r"(?![%$][({\w]|[=<{\[(])(?:[^\s'\"`&,;<]|[&,;](?!\s|$|['\"]|[\w .-]{1,40}=)|<(?!/))+")
_REST_OF_LINE = re.compile(r"(?![%$=<{\[(])(?:(?!\s+#|[\s,;&]+[\w.-]+ ?[=:])[^\n])+")
_LINE_START = re.compile(r"([ \t]*(?:- |export |ENV |ARG )?)['\"]?")
_BLOCK_START = re.compile(r"(?P<scalar>[>|][+\d-]{0,2})?[ \t]*(?:#.*)?\r?\n")
_BLOCK_LINE = re.compile(r"([ \t]*)(- +)?([\w.-]+:(?: +|$))?(.*)\n?", re.MULTILINE)
_LIST = re.compile(r"\[[^\[\]]{0,2000}\]")
_FILLED_IN_LATER = re.compile(r"\{[^{}]*\}|\{\{.*\}\}|\$\{.*\}|\$[A-Z_]+|%(\(\w+\))?s|\?|:\w+|<\w+>|\W+")


class Labelled(NamedTuple):
    start: int
    end: int
    name: str
    is_bare: bool = False  # without quotes or tags, so it may be code or the start of a sentence


def find_labelled(text: str, long_flags: Mapping[str, str]) -> list[Labelled]:
    """Return the labelled values in order, the longest first where several start together. None has a line break."""
    found = [*_settings(text, long_flags), *_markup(text), *_logins(text), *_inserted(text)]
    values = [_stripped(text, value) for value in found]
    given = [value for value in values if not _FILLED_IN_LATER.fullmatch(text[value.start : value.end] or "?")]
    return sorted(given, key=lambda value: (value.start, -value.end))


def _stripped(text: str, found: Labelled) -> Labelled:
    value = text[found.start : found.end]
    start = found.end - len(value.lstrip())
    return found._replace(start=start, end=start + len(value.strip()))


def _named(pattern: re.Pattern[str], text: str) -> Iterator[re.Match[str]]:
    return (match for match in pattern.finditer(text) if secrets.may_name_a_secret(match["name"]))


def _settings(text: str, long_flags: Mapping[str, str]) -> Iterator[Labelled]:
    for match in _named(_ASSIGNMENT, text):
        yield from _assigned(text, match)
    for match in _FLAG.finditer(text):
        if secrets.may_name_a_secret(name := long_flags.get(match["name"], match["name"])):
            yield from _value(text, match.end(), name)
    for match in _named(_BEFORE_A_QUOTE, text):
        yield from _value(text, match.end(), match["name"])
    for match in _named(_BEFORE_A_WORD, text):
        is_variable = match["name"].isupper() and text.endswith(("ENV ", "setenv "), 0, match.start())
        if is_variable or secrets.looks_like_password(match["value"]):
            yield Labelled(*match.span("value"), match["name"])


def _assigned(text: str, label: re.Match[str]) -> Iterator[Labelled]:
    name, at = label["name"], label.end()
    before = text[text.rfind("\n", 0, label.start()) + 1 : label.start()]
    if word := re.search(r"([A-Za-z]+) $", before[-20:]):  # "API key: ..."
        name = f"{word[1]} {name}" if name.lower() in ("key", "token", "pass") else name
    line_start = _LINE_START.fullmatch(before)
    if line_start and (block := _BLOCK_START.match(text, at)):
        yield from _block(text, block.end(), name, len(line_start[1]), is_scalar=bool(block["scalar"]))
    elif items := _LIST.match(text, at):
        for item in _QUOTED.finditer(text, *items.span()):
            yield Labelled(*item.span(item.lastindex or 0), name)
    else:
        is_spaced = text[at - 1] in " \t"
        if line_start and is_spaced and secrets.names_a_password(name) and not _QUOTED.match(text, at):
            rest = _REST_OF_LINE.match(text, at)
            if rest:
                yield Labelled(*rest.span(), name, is_bare=True)
        yield from _value(text, at, name)


def _value(text: str, at: int, name: str) -> Iterator[Labelled]:
    if quoted := _QUOTED.match(text, at):
        yield Labelled(*quoted.span(quoted.lastindex or 0), name)
    elif bare := _BARE.match(text, at + text.startswith(("'", '"'), at)):  # a quote may have been cut off
        yield Labelled(bare.start(), bare.start() + len(bare[0].rstrip(")]}\\")), name, is_bare=True)


def _block(text: str, at: int, name: str, indent: int, *, is_scalar: bool) -> Iterator[Labelled]:
    """Yield the values on the lines that YAML, or an INI file, puts under a name."""
    for line in _BLOCK_LINE.finditer(text, at):
        spaces, dash, key, value = line.groups("")
        if (key or value.strip()) and len(spaces) + len(dash) <= indent:
            return
        if is_scalar:
            yield Labelled(line.end(1), line.end(4), name)
        elif quoted := _QUOTED.match(text, line.start(4)):
            yield Labelled(*quoted.span(quoted.lastindex or 0), f"{name}.{key.strip(': ')}".rstrip("."))
        else:
            yield Labelled(*line.span(4), f"{name}.{key.strip(': ')}".rstrip("."))


def _markup(text: str) -> Iterator[Labelled]:
    for match in _named(_ELEMENT, text):
        for line in re.compile(r".+").finditer(text, *match.span("data" if match["data"] else "text")):
            yield Labelled(*line.span(), match["name"])
    for match in _named(_NAME_THEN_VALUE, text):
        if match[0].rstrip().endswith(">") and (end := text.find("<", match.end())) > 0:
            yield Labelled(match.end(), min(end, (text + "\n").index("\n", match.end())), match["name"])
        else:
            yield from (value._replace(is_bare=False) for value in _value(text, match.end(), match["name"]))
    for match in _named(_VALUE_THEN_NAME, text):
        yield Labelled(*match.span("value"), match["name"])


def _logins(text: str) -> Iterator[Labelled]:
    for match in _BEFORE_A_PASSWORD.finditer(text):
        yield from (value._replace(is_bare=False) for value in _value(text, match.end(), "password"))
    for match in _IN_A_LOGIN.finditer(text):
        yield Labelled(*match.span(match.lastindex or 0), "password")


def _inserted(text: str) -> Iterator[Labelled]:
    for match in _INSERT.finditer(text):
        values = re.compile(r"\s*(?:'([^'\n]*)'|[^,]+)\s*,?").finditer(text, *match.span(2))
        for column, value in zip(re.findall(r"\w+", match[1]), values, strict=False):
            if value[1] and secrets.may_name_a_secret(column):
                yield Labelled(*value.span(1), column)
