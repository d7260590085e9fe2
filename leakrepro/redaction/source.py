"""Redact Python source by its syntax, and the lines of it that a diagnosis or a log quotes.

Only strings, comments and passwords that are numbers change, and every line keeps its number.
"""

import ast
import collections
import functools
import itertools
import re
from collections.abc import Sequence

from leakrepro.record import secrets
from leakrepro.redaction import stand_ins, tokens
from leakrepro.redaction.configuration import without_secrets
from leakrepro.redaction.labelled import Labelled
from leakrepro.redaction.labels import Labels
from leakrepro.redaction.literals import Literal, find_literals, find_passages, replace_literals
from leakrepro.redaction.stand_ins import HIDDEN, HOST, REDACTED, USER
from leakrepro.redaction.text import Redactor
from leakrepro.source.files import try_parse

SHORTEST_QUOTE = 12  # A source line of fewer characters than this can be in a log by chance.

# These parts of a string are not its text: escapes other than `\\`, and the fields of `str.format` and `%`.
_FIELD = r"\{\w+\}|%\(\w+\)"
_ESCAPE = r"(?<!\\)(?:\\\\)*\\(?:N\{[\w -]+\}|x\w\w|u\w{4}|U[0-9a-fA-F]{8}|[0-7]{1,3}|[abfnrtv\n])"
_LINE_END = re.compile(r"\r\n?|\n")
_FRAME = re.compile(r'([ |]*)File ".*", line \d+')
_WARNING = re.compile(r"\S+\.py:\d+: \w*Warning: ")
_QUOTED_CODE = re.compile(r"( [ |]* )(?!File \")([^ |].*)")
_USER_LABEL = re.compile(r"(^|_)(user_?name|login)$|(^|_)(db|pg|sql|mysql|postgres|redis|s?ftp|ssh|smtp|api)_?user$")
_HOST_LABEL = re.compile(r"(^|_)(host_?(name)?|master_addr|node_?name)$")
_DOUBTFUL_LABEL = re.compile(r"(^|_)(user|author|owner|entity|account|bucket|server|customer|client_id)$")
# A name and its value on one line of YAML, TOML, JSON or an INI file. A value that is filled in later is left out.
_SETTING = re.compile(
    r"""(?:^|(?<=[{,]))[ \t-]*["']?(?P<name>[\w.-]+)["']?[ \t]*[:=][ \t]*["']?"""
    r"""(?P<value>(?![$%?~|>&*])[^\s"'{}\[\],#]+)""",
    re.MULTILINE,
)
# In JSON and TOML, a number's placeholder needs quotes.
_BARE_PLACEHOLDER = re.compile(rf'("[ \t]*:[ \t]*|^[\w.-]+[ \t]*=[ \t]*){REDACTED}(?=[ \t]*([,}}]|\r?$))', re.MULTILINE)
_PUBLIC_SITES = r"([\w-]+\.)*(github\.com|huggingface\.co|(pytorch|tensorflow|python|arxiv|apache|w3)\.org)"
_DOUBTFUL_SHAPES = {
    "an absolute path": re.compile(r"^/(?!(?:usr|proc|sys|dev|etc|tmp|bin|lib|job:)\b)[\w.-]+/(?!USER\b)[\w.-]+"),
    "a web address": re.compile(rf"^https?://(?!HOST|localhost|127\.|192\.0\.2\.|{_PUBLIC_SITES}(/|$))\w"),
}


@functools.lru_cache(maxsize=64)
def _read(source: str) -> tuple[list[Literal], Labels, str]:
    """Return the source's literals, their labels, and the code without the literals' text but with the same lines."""
    literals = find_literals(source)
    code = replace_literals(source, {literal: _line_ends(literal.text) for literal in literals})
    return literals, Labels(source, literals), code


def _line_ends(text: str) -> str:
    return "".join(_LINE_END.findall(text))


def _emptied(text: str) -> str:
    """Return the placeholder, on as many lines as `text` has. A backslash continues a line in any kind of string."""
    return REDACTED + "".join(f"\\{end}" for end in _LINE_END.findall(text))


class SourceRedactor:
    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._lines: dict[str, str] = {}  # the sources' lines, stripped, and what each became

    def study(self, source: str) -> None:
        """Learn the words that the code relies on, before any of them can be taken for a secret."""
        _, labels, code = _read(source)
        self._redactor.code_names.update(re.findall(r"\b[^\W\d]\w*", code))
        self._redactor.code_keys.update(labels.keys)
        self._redactor.long_flags.update(labels.long_flags)

    def study_arguments(self, source: str, arguments: Sequence[str]) -> None:
        """Learn the secrets among a script's arguments that only its source gives a name to."""
        pairs = itertools.pairwise(["", *arguments])
        unflagged = [word for previous, word in pairs if word[:1] != "-" and not re.fullmatch(r"-[\w-]+", previous)]
        for index, name in _read(source)[1].positions.items():
            for value in unflagged[index : index + 1]:
                if self._redactor.is_secret(name, value, setting=True):
                    self._redactor.remember_secret(value, f"given as {name}")

    def source(self, source: str) -> str:
        """Redact a whole source. The result is empty if --redact leaves code that does not compile."""
        self.study(source)
        redacted = self._redact(source, numbered=True)
        for old, new in zip(_LINE_END.split(source), _LINE_END.split(redacted), strict=False):
            if old != new or old.strip() not in self._lines:
                self._lines[old.strip()] = new.strip()
        review = self._redactor.review
        for number, line in enumerate(_LINE_END.split(_read(source)[2]), 1):
            review.place = f"line {number}"
            for name in re.findall(r"\w+", line):
                if self._redactor.knows(name):
                    review.keep(name, "a name in the code")
        return "" if try_parse(source) and not try_parse(redacted) else redacted

    def settings(self, text: str) -> str:
        """Redact a configuration file. Each value is judged by its name, as a string in a source is."""
        redactor = self._redactor

        def redact(setting: re.Match[str]) -> str:
            name, value = setting["name"], setting["value"]
            if redactor.is_secret(name, value):
                value = redactor.learn_secret(value, f"given as {name}")
            elif stand_in := redactor.whole_string(value):
                value = stand_in
            elif doubt := self._doubt(value, [name]):
                value = redactor.doubt(value, doubt)
            return setting[0].removesuffix(setting["value"]) + value

        for setting in _SETTING.finditer(text):
            if secrets.is_public_id(setting["name"], setting["value"]):
                redactor.publish(setting["value"], f"given as {setting['name']}")
        text = redactor.settings(without_secrets(text, redactor))
        return _BARE_PLACEHOLDER.sub(rf'\1"{REDACTED}"', _SETTING.sub(redact, text))

    def line(self, code: str) -> str:
        """Redact one stripped line, of this source or of another file. The line may have been cut short."""
        if code in self._lines:
            return self._lines[code]
        # What is left of a secret at the cut could not be recognised.
        whole = next((old for old in self._lines if len(code) >= 100 and old.startswith(code)), None)
        if whole:
            return self._lines[whole][: len(code)]
        # Without the rest of its file, what looks like code may be the middle of a string. Nothing runs this copy.
        return self._redactor.name(self._redact(code, numbered=False))

    def output(self, text: str) -> str:
        """Redact a log or a traceback. Its lines that quote source are redacted as source."""
        lines: list[str] = []
        prose: list[str] = []
        frame: re.Match[str] | None = None
        for previous, line in itertools.pairwise(["", *text.split("\n")]):
            indent, code = quoted.groups() if (quoted := _QUOTED_CODE.fullmatch(line)) else ("", "")
            if (frame and len(indent) > len(frame[1])) or (len(code) >= SHORTEST_QUOTE and code in self._lines):
                if prose:
                    lines.append(self._prose("\n".join(prose)))
                lines.append(indent + self.line(code))
                prose = []
            else:
                frame = _FRAME.match(line)
                # The line under a warning is its code, or more of its message.
                prose.append(indent + self.line(code) if code and _WARNING.match(previous) else line)
        return "\n".join([*lines, self._prose("\n".join(prose))] if prose else lines)

    def _prose(self, text: str) -> str:
        for old, new in self._lines.items():
            if old != new and len(old) >= SHORTEST_QUOTE:  # as debuggers and rich tracebacks quote it
                text = text.replace(old, new)
        return self._redactor.output(text)

    def _redact(self, source: str, *, numbered: bool) -> str:
        literals, labels, _ = _read(source)
        review = self._redactor.review
        changes: dict[Literal, str] = {}
        keys: dict[str, str] = {}
        labelled = self._labelled(source, literals)
        number, counted = 1, 0
        for literal in literals:
            number, counted = number + source.count("\n", counted, literal.start), literal.start
            if numbered:
                review.place = f"line {number}"
            if literal.is_comment:
                new = self._comment(literal.text, labelled[literal])
            else:
                new = self._string(literal, labels.of(literal), labelled[literal])
            if new == literal.text:
                self._redactor.published_strings.add(new)
            else:
                self._redactor.published_strings.discard(literal.text)
                if literal.text in labels.keys:  # two keys must not become one
                    new = keys.setdefault(literal.text, f"{new}-{len(keys) + 1}" if new in keys.values() else new)
                changes[literal] = new
        numbers: dict[Literal, str] = {}
        for literal, name in labels.numbers:
            if numbered:
                review.place = f"line {len(_LINE_END.findall(source, 0, literal.start)) + 1}"
            if self._redactor.learn_secret(literal.text, f"given as {name}") != literal.text:
                numbers[literal] = stand_ins.NUMBER
        redacted = replace_literals(source, changes | numbers)
        if changes and try_parse(source) and not try_parse(redacted):  # a replacement cut through an escape
            blanks = {
                literal: new if literal.is_comment else _emptied(literal.text) for literal, new in changes.items()
            }
            redacted = replace_literals(source, blanks | numbers)
        return self._redactor.on_request(redacted)

    def _labelled(self, source: str, literals: list[Literal]) -> dict[Literal, list[Labelled]]:
        """Return the secrets inside each literal.

        A secret's name may be on an earlier line, or in the string before.
        """
        found = collections.defaultdict(list)
        for passage in find_passages(source, literals):
            for secret in self._redactor.secrets_in(passage.text, in_source=True):
                for literal, offset in passage.starts.items():
                    start, end = max(secret.start - offset, 0), min(secret.end - offset, len(literal.text))
                    if start < end:
                        found[literal].append(secret._replace(start=start, end=end))
        return found

    def _comment(self, text: str, labelled: list[Labelled]) -> str:
        code = text.lstrip("# ")
        if re.search(r"['\"]", code) and "#" not in code and try_parse(code):  # This is code that was commented out.
            return text.removesuffix(code) + self._redact(code, numbered=False)
        return self._redactor.literal(self._redactor.hide_labelled(text, labelled, in_source=True))

    def _string(self, literal: Literal, labels: list[str], labelled: list[Labelled]) -> str:
        redactor, text = self._redactor, literal.text
        for label in labels:
            if redactor.is_secret(label, text, setting=label.startswith("-")):
                return self._secret(literal, f"given as {label}")
        # A name from the code stays, since getattr or an option may need it.
        if not labelled and text.lstrip("-").replace("-", "_") in redactor.code_names:
            return text
        for label in labels:
            if secrets.is_public_id(label, text):
                return redactor.publish(text, f"given as {label}")
        if "\n" not in text and (stand_in := redactor.whole_string(text)):
            return stand_in
        if tokens.PRIVATE_KEY.search(text):
            return self._secret(literal, "shaped like a key")
        for label in labels if re.fullmatch(r"[A-Za-z][\w.-]*", text) and not redactor.is_common(text) else []:
            for pattern, placeholder in ((_USER_LABEL, USER), (_HOST_LABEL, HOST)):
                if pattern.search(secrets.snake_case(label)):
                    return redactor.learn_name(text, placeholder, f"given as {label}")
        text = redactor.hide_labelled(text, labelled, in_source=True)
        parts = re.split(f"({_FIELD})" if literal.is_raw else f"({_FIELD}|{_ESCAPE})", text)
        new = "".join(part if index % 2 else redactor.literal(part) for index, part in enumerate(parts))
        # What follows a field, an escape or a line break stays, so that the string is still a valid one.
        start = re.split(r"[{}%\\\r\n]", new)[0]
        if doubt := self._doubt(start, labels):
            return redactor.doubt(start, doubt) + new[len(start) :]
        return new

    def _secret(self, literal: Literal, reason: str) -> str:
        stand_in = self._redactor.learn_secret(literal.text, reason)
        if stand_in != REDACTED:
            return stand_in
        if "\\" in literal.text and not literal.is_raw and (tree := try_parse(f'"""{literal.text} """')):
            # A log shows the value, without the escapes.
            for node in ast.walk(tree):
                if isinstance(node, ast.Constant):
                    self._redactor.remember_secret(str(node.value)[:-1], reason)
        for line in literal.text.splitlines()[1:]:
            self._redactor.remember_secret(line.strip(), reason)
        return _emptied(literal.text)

    def _doubt(self, text: str, labels: list[str]) -> str | None:
        """Say why a string that is not a secret may still be private, or return None."""
        is_stand_in = text in (USER, HOST, f"{USER}@{HOST}") or HIDDEN.search(text) or stand_ins.ADDRESS.fullmatch(text)
        if is_stand_in or text in ("0.0.0.0", "127.0.0.1") or self._redactor.is_common(text):
            return None
        for label in labels:
            words = secrets.snake_case(label)
            if any(pattern.search(words) for pattern in (_USER_LABEL, _HOST_LABEL, _DOUBTFUL_LABEL)):
                return f"given as {label}"
            is_suspect = re.search(r"\d", text) or secrets.names_a_password(label)
            if secrets.may_name_a_secret(label) and is_suspect and secrets.may_be_a_secret(text):
                return f"given as {label}"
        if self._redactor.is_withheld(text):
            return "the value of a variable"
        if secrets.may_be_a_password(text):
            return "shaped like a password"
        return next((reason for reason, shape in _DOUBTFUL_SHAPES.items() if shape.search(text)), None)
